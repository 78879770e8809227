import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file

import helpers
from helpers.network.outputs import resolve_target
from tests import toys


@pytest.mark.parametrize(
    ("name", "pretrained", "layer", "dimension", "mean"),
    [
        ("resnet18.a1_in1k", True, "layer4", 25_088, -2.118),
        ("torchvision:resnet18", False, "layer4", 25_088, -2.118),
        pytest.param("hf:google/vit-base-patch16-224", True, "vit.layers.11", 151_296, -1, marks=pytest.mark.slow),
    ],
)
def test_each_library_brings_its_preprocessing_and_names(name, pretrained, layer, dimension, mean):
    model = helpers.load_model(name, pretrained=pretrained)
    black = model.card.preprocess(toys.picture(0).point(lambda _: 0))
    assert black.shape == (3, 224, 224)
    assert black[0].mean() == pytest.approx(mean, abs=0.01)
    assert [resolve_target(t, model.card.class_names).index for t in ("zebra", "Police_Van", "ladybug")] == [
        340,
        734,
        301,
    ]
    assert helpers.list_layers(model).set_index("name").dimension[layer] == dimension


@pytest.mark.filterwarnings("ignore:No image of")
def test_a_backbone_gets_no_random_head_and_takes_a_function_as_target():
    model = helpers.load_model("hf:facebook/dinov2-small")
    images = [toys.picture(i) for i in range(6)]
    job = (model, "encoder.layer.1", {"c": images[:2]}, {"r": images[2:4]}, images[4:])
    assert model.card.class_names is None
    with pytest.raises(ValueError, match="function from its output"):
        helpers.tcav(*job, 0, set_size=2)
    table = helpers.tcav(*job, lambda output: output.pooler_output[:, 0], set_size=2).table
    assert table.input_accuracy.isna().all() and table.effect.notna().all()


@pytest.mark.parametrize("form", ["safetensors", "plain", "nested"])
def test_own_weights_set_the_number_of_classes(tmp_path, form):
    state = timm.create_model("resnet10t", num_classes=3).state_dict()
    path = tmp_path / ("w.safetensors" if form == "safetensors" else "w.pt")
    if form == "safetensors":
        save_file(state, path)
    else:
        torch.save(
            state if form == "plain" else {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, path
        )
    model = helpers.load_model("resnet10t", weights=path)
    assert torch.equal(model.fc.weight, state["fc.weight"])
    assert model.card.class_names is None


def test_bad_weights_and_names(tmp_path, cnn):
    torch.save(cnn, tmp_path / "whole.pt")
    torch.save(cnn.state_dict(), tmp_path / "other.pt")
    with pytest.raises(ValueError, match="whole.pt .* unsafe"):
        helpers.load_model("resnet10t", weights=tmp_path / "whole.pt")
    with pytest.raises(ValueError, match="other.pt do not fit"):
        helpers.load_model("resnet10t", weights=tmp_path / "other.pt")
    for name, hint in [
        ("resnte50", "'resnet50'"),
        ("resnet18.a1_in1", "a1_in1k'"),
        ("torchvison:resnet18", "torchvision:"),
    ]:
        with pytest.raises(ValueError, match=hint):
            helpers.load_model(name)


def test_a_tuned_googlenet_loads_as_it_was_trained(tmp_path):
    tuned = torchvision.models.googlenet(num_classes=2, aux_logits=False, transform_input=True, init_weights=False)
    torch.save(tuned.state_dict(), tmp_path / "w.pt")
    x = toys.noise(1, 0, shape=(3, 64, 64))
    assert torch.equal(helpers.load_model("torchvision:googlenet", weights=tmp_path / "w.pt")(x), tuned.eval()(x))


def test_class_names_must_list_the_outputs(cnn, job):
    with pytest.raises(TypeError, match="in the order"):
        helpers.load_model(cnn, class_names={"dog": 1, "cat": 0})
    with pytest.raises(ValueError, match="2 class names, but the model has 3"):
        helpers.tcav(helpers.load_model(cnn, class_names=["a", "b"]), **job | {"target": "b"})


def test_a_module_gets_a_card_without_being_changed(cnn):
    model = helpers.load_model(cnn, preprocess=toys.preprocess, class_names=["a", "b", "c"])
    assert model.one is cnn.one and model.card.class_names[1] == "b"
    assert not hasattr(cnn, "card")


def test_class_names():
    names = ["crane", "zebra", "crane", "police van, police wagon", "7"]
    assert [resolve_target(t, names).index for t in ("police wagon", "7", "1", 3)] == [3, 4, 1, 3]
    for target, message in [
        ("crane", "ambiguous: 0 .* 2"),
        ("zerba", "'zebra'"),
        ("van", "'police van'"),
        (-1, "index"),
    ]:
        with pytest.raises(ValueError, match=message):
            resolve_target(target, names)


@pytest.mark.parametrize(("name", "head"), [("resnet18.a1_in1k", "fc"), ("hf:facebook/dinov2-small", "classifier")])
def test_a_new_head_keeps_the_pretrained_body(name, head):
    body, model = helpers.load_model(name), helpers.load_model(name, n_classes=3)
    assert model.get_submodule(head).out_features == 3 and model.card.class_names is None
    assert torch.equal(next(body.parameters()), next(model.parameters()))


@pytest.mark.parametrize("name", ["shufflenet_v2_x0_5", "squeezenet1_1", "mnasnet0_5", "googlenet"])
def test_a_new_head_on_torchvisions_weights_loads_back(name, monkeypatch, tmp_path):
    options = {"init_weights": False} if name == "googlenet" else {}
    state = torchvision.models.get_model(name, **options).state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    model = helpers.load_model(f"torchvision:{name}", n_classes=3)
    assert torch.equal(next(model.parameters()), next(iter(state.values())))
    torch.save(model.state_dict(), tmp_path / "w.pt")
    again = helpers.load_model(f"torchvision:{name}", weights=tmp_path / "w.pt")
    x = toys.noise(1, 0, shape=(3, 64, 64))
    assert model(x).shape == (1, 3) and torch.equal(again(x), model(x))


def test_a_googlenet_from_scratch_loads_back_with_an_auxiliary_head_of_any_size(tmp_path):
    model = helpers.load_model("torchvision:googlenet", pretrained=False, n_classes=2)
    model.aux1.fc2 = torch.nn.Linear(1024, 7)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    again = helpers.load_model("torchvision:googlenet", weights=tmp_path / "w.pt")
    assert again.transform_input == model.transform_input and torch.equal(again.aux1.fc2.bias, model.aux1.fc2.bias)


def test_torchvisions_classes_have_their_own_names_and_the_synonyms():
    names = helpers.load_model("torchvision:squeezenet1_1", pretrained=False).card.class_names
    assert [resolve_target(name, names).index for name in ("crane bird", "police wagon")] == [134, 734]


def test_a_timm_folder_keeps_its_names_and_its_head_unless_a_new_one_is_asked_for(tmp_path):
    saved = timm.create_model("test_resnet", num_classes=2)
    timm.models._hub.save_for_hf(saved, tmp_path, {"label_names": {1: "b", 0: "a"}}, safe_serialization=True)
    assert helpers.load_model(f"local-dir:{tmp_path}").card.class_names == ["a", "b"]
    assert torch.equal(helpers.load_model(f"hf:{tmp_path}").timm_model.fc.weight, saved.fc.weight)
    assert not torch.equal(helpers.load_model(f"local-dir:{tmp_path}", n_classes=2).fc.weight, saved.fc.weight)


@pytest.fixture
def vit_config():
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.ViTConfig(image_size=8, patch_size=4, **sizes)


def test_a_transformers_folder_gives_no_random_tensor(vit_config, tmp_path):
    transformers.ViTModel(vit_config, add_pooling_layer=False).save_pretrained(tmp_path)
    model = helpers.load_model(f"hf:{tmp_path}")
    assert model.pooler is None and model.card.preprocess is None
    torch.save(model.state_dict(), tmp_path / "w.pt")
    assert helpers.load_model(f"hf:{tmp_path}", weights=tmp_path / "w.pt").pooler is None
    state = {name: x.clone() for name, x in load_file(tmp_path / "model.safetensors").items()}
    del state["layernorm.bias"]
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    for n_classes in None, 3:
        with pytest.raises(ValueError, match="missing.*layernorm.bias"):
            helpers.load_model(f"hf:{tmp_path}", n_classes=n_classes)


def test_a_half_precision_classifier_is_tuned_and_loaded_in_float32(vit_config, tmp_path):
    saved = transformers.ViTForImageClassification(vit_config).bfloat16()
    saved.save_pretrained(tmp_path)
    tuned = helpers.load_model(f"hf:{tmp_path}", n_classes=2)
    assert not torch.equal(tuned.classifier.weight, saved.classifier.weight.float())
    torch.save(tuned.state_dict(), tmp_path / "w.pt")
    again = helpers.load_model(f"hf:{tmp_path}", weights=tmp_path / "w.pt")
    assert torch.equal(again.classifier.weight, tuned.classifier.weight)


def test_predict_gives_logits_or_a_target(cnn):
    x = toys.noise(5, 0)
    torch.testing.assert_close(helpers.predict(cnn, x, batch_size=2), cnn(x))
    torch.testing.assert_close(helpers.predict(cnn, x, 2), cnn(x)[:, 2])
