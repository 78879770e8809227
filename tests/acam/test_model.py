import copy
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.utils.data import default_collate
from torchvision.transforms.functional import to_tensor

import helpers
from helpers import acam
from helpers.acam.data.annotated import Vocabulary
from helpers.acam.feed import Feed
from helpers.acam.heads import HEADS
from tests import toys

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 1, "num_heads": 2}
SMALL = {"image_size": 32, "patch_size": 8, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SWIN = {"patch_size": 4, "embed_dim": 16, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
NETWORKS = {
    "timm vit": lambda: timm.models.VisionTransformer(**VIT),
    "timm registers": lambda: timm.models.VisionTransformer(**VIT, reg_tokens=16),
    "timm deit": lambda: timm.models.deit.VisionTransformerDistilled(**VIT),
    "timm swin": lambda: timm.models.SwinTransformer(img_size=32, **SWIN),
    "hf vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)),
    "hf deit": lambda: transformers.DeiTModel(transformers.DeiTConfig(**SMALL)),
    "hf dino": lambda: transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**SMALL)),
    "hf swin": lambda: transformers.SwinModel(transformers.SwinConfig(image_size=32, **SWIN)),
}


def backbone(name="timm vit", size=32):
    torch.manual_seed(0)
    return acam.Backbone(helpers.load_model(NETWORKS[name](), preprocess=lambda x: 4 * to_tensor(x) - 2), size)


@pytest.fixture(scope="module")
def data():
    return acam.load_dataset("scenes", n_images=36)


@pytest.mark.parametrize("name", NETWORKS)
def test_any_backbone_at_another_size(name, data):
    model = acam.ConceptModel(backbone(name, 48), data)
    assert (model.backbone.grid, model.backbone.width) == ((6, 6), 32)
    assert model(torch.randn(2, 3, 48, 48))["spatial"].shape == (2, 36, 6)


def test_prefix_tokens_are_dropped_and_a_cnns_map_serves_too():
    own, x = backbone("timm registers"), torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(own(x), own.network.forward_features(x)[:, [0, *range(17, 33)]])
    torch.testing.assert_close(own.preprocess(picture := toys.picture(0, (32, 32))), 4 * to_tensor(picture) - 2)
    cnn = acam.Backbone("resnet10t", 64, pretrained=False)
    features = cnn.network.forward_features(x := torch.randn(1, 3, 64, 64))
    torch.testing.assert_close(cnn(x)[0, [0, 2]], torch.stack([features[0].mean((1, 2)), features[0, :, 0, 1]]))


@pytest.mark.parametrize("head", ["acam", "cram_mse"])
@pytest.mark.parametrize("concepts", [("ab", ""), ("", "ab"), ("ab", "cd")])
def test_the_pyramid_reaches_the_logits(head, concepts):
    model = acam.ConceptModel(backbone(), Vocabulary(*map(tuple, ("xy", *concepts))), head)
    model(torch.randn(2, 3, 32, 32))["logits"][:, 0].sum().backward()
    assert model.head.pyramid.stem[0][0].weight.grad.abs().max() > 0


@pytest.mark.parametrize("head", HEADS)
def test_each_head_learns_explains_and_reloads(head, data, tmp_path):
    frozen = backbone()
    model, tokens = acam.ConceptModel(frozen, data, head, pyramid_size=16), acam.Tokens(frozen, data, memory_gb=0)
    history = acam.fit(model, tokens, helpers.Recipe(epochs=4, batch_size=12, learning_rate=0.01, keep="last"))
    assert history.loss.iloc[-1] < history.loss[1]
    pd.testing.assert_series_equal(acam.evaluate(model, tokens), acam.evaluate(model, data), atol=1e-4)

    model.save(tmp_path / "m.safetensors")
    first, again = (
        x.explain(data.images[0]) for x in (model, acam.ConceptModel.load(tmp_path / "m.safetensors", backbone()))
    )
    pd.testing.assert_frame_equal(first.contributions, again.contributions)
    pd.testing.assert_series_equal(first.probabilities, again.probabilities)
    if head != "linear":
        np.testing.assert_allclose(
            torch.tensor(first.contributions.sum().to_numpy()).softmax(0), first.probabilities, atol=1e-5
        )
    if head not in ("linear", "cbm"):
        np.testing.assert_allclose(sum(first.maps.values()), np.ones((4, 4)), atol=1e-5)


def test_a_model_reloads_by_its_backbones_name(data, tmp_path):
    model = acam.ConceptModel(acam.Backbone("test_vit", 32, pretrained=False), data, psi=3, n_heads=4)
    model.save(tmp_path / "m")
    x = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(acam.ConceptModel.load(tmp_path / "m")(x), model(x))


def test_fine_tuning_leaves_the_shared_backbone_and_outdates_its_tokens(data):
    shared = backbone()
    model, tokens = acam.ConceptModel(shared, data, "cram"), acam.Tokens(shared, data)
    acam.fit(model, data, helpers.Recipe(epochs=1, batch_size=12))
    torch.testing.assert_close(shared.state_dict(), backbone().state_dict())
    with pytest.raises(ValueError, match="another backbone"):
        acam.evaluate(model, tokens)


@pytest.mark.parametrize(
    ("name", "block"),
    [("timm deit", "blocks.0."), ("timm swin", "layers.1.blocks.0."), ("hf dino", ".0."), ("hf swin", "1.blocks.0.")],
)
def test_only_the_last_blocks_are_tuned(name, block, data):
    shared = backbone(name)
    model = acam.ConceptModel(shared, data, "cram")
    acam.fit(model, data, helpers.Recipe(epochs=1, batch_size=12), n_blocks=1)
    changed = {key for key, x in model.backbone.named_parameters() if not torch.equal(x, shared.get_parameter(key))}
    inside = {key for key, x in shared.named_parameters() if block in key}
    assert inside >= {key for key in changed if "norm" not in key.split(".")[-2]} and len(inside - changed) <= 1
    assert all(weight.requires_grad for weight in model.parameters())


def test_blocks_that_cannot_be_tuned_are_refused(data):
    model, recipe = acam.ConceptModel(backbone(), data, "cram"), helpers.Recipe(epochs=1)
    with pytest.raises(ValueError, match="n_blocks must be at most 1, not 2"):
        acam.fit(model, data, recipe, n_blocks=2)
    with pytest.raises(ValueError, match="give the data itself"):
        acam.fit(model, acam.Tokens(model.backbone, data), recipe, n_blocks=1)


def test_a_baseline_trains_until_its_validation_likelihood_stops_rising(data):
    model = acam.ConceptModel(backbone(), data, "cbm")
    tokens = acam.Tokens(model.backbone, data)
    assert not acam.fit(copy.deepcopy(model), tokens, helpers.Recipe(epochs=2)).attrs["converged"]
    history = acam.fit(model, tokens, helpers.Recipe(epochs=40, schedule="cosine", keep="last"), converge=True)
    assert history.attrs["converged"] and history.epoch.max() == history.score[1:].idxmax() + 20
    chances = [model.explain(data.images[i]).probabilities.iloc[data.labels[i]] for i in data.rows("validate")]
    assert history.score[1:].max() == pytest.approx(np.log(chances).mean(), abs=0.0051)


def test_the_single_scale_control_has_acams_weights_and_one_scale(data):
    full, single = (acam.ConceptModel(backbone(size=64), data, head).head for head in ("acam", "acam_single"))
    torch.testing.assert_close(full.state_dict(), single.state_dict())
    assert repr(full) != repr(single)  # so that neither resumes from the other's checkpoint
    x = torch.randn(2, 3, 160, 160, requires_grad=True)

    def seen(level):
        """How many columns of pixels reach the level's middle cell."""
        middle = level.shape[-1] // 2
        return int(torch.autograd.grad(level[..., middle, middle].sum(), x, retain_graph=True)[0].any((0, 1, 2)).sum())

    assert [(level.shape[-1], seen(level)) for level in full.maps(x)] == [(20, 23), (10, 39), (5, 71)]
    assert [(level.shape[-1], seen(level)) for level in single.maps(x)] == [(10, 71)] * 3
    sum(level.sum() for level in single.maps(x)).backward()
    assert all(weight.grad.any() for weight in single.pyramid.parameters())


@pytest.mark.parametrize("base", ["cram", "acam"])
def test_the_third_stream_has_its_own_rows_and_leaves_the_maps_alone(base, data):
    plain, more = (acam.ConceptModel(backbone(), data, x).explain(data.images[0]) for x in (base, f"{base}_anywhere"))
    np.testing.assert_equal(more.maps, plain.maps)
    pd.testing.assert_frame_equal(more.contributions[:12], plain.contributions)
    assert list(more.contributions.index[12:]) == [f"{name} (anywhere)" for name in data.vocabulary.spatial_concepts]
    assert acam.ConceptModel(backbone(), Vocabulary(("x", "y"), ("a", "b")), f"{base}_anywhere").head.anywhere is None


def test_corrections(data):
    model, image = acam.ConceptModel(backbone(), data, "cram"), data.images[3]
    truth, before = data.truth(3, (4, 4))[0], model.explain(image)
    after = model.explain(image, truth)
    np.testing.assert_allclose(after.concepts, pd.Series(truth) / sum(truth.values()), atol=1e-6)
    assert not np.allclose(before.probabilities, after.probabilities)
    one = model.explain(image, {"striped": False}).concepts
    assert one.striped == 0 and one.sum() == pytest.approx(1)
    np.testing.assert_allclose(model.explain(image, dict.fromkeys(truth, False)).concepts, before.concepts, atol=1e-6)
    assert acam.ConceptModel(backbone(), data, "cbm").explain(image, {"plain": True}).concepts.plain == 1
    with pytest.raises(ValueError, match="Did you mean 'striped'"):
        model.explain(image, {"stripes": True})


def test_the_figures_match_a_naive_count(data):
    data = replace(data, examples=[replace(x, split="test") for x in data.examples[:12]])
    model = acam.ConceptModel(backbone(), data, "cram")
    images, targets = default_collate(list(Feed.of(model, data, "test")))
    output, hits, chances, right = model(images), [], [], []
    for attention, truth in zip(output["spatial"].flatten(0, 1), targets["spatial"].flatten(0, 1), strict=True):
        right.append(truth[attention.argmax()].item())
        if not truth[-1]:
            hits.append(right[-1])
            chances.append(truth.mean().item())
    errors = [
        2 * (t.sum() - t[a.topk(int(t.sum())).indices].sum()) / 6
        for a, t in zip(output["global"], targets["global"], strict=True)
    ]
    expected = {"accuracy": (output["logits"].argmax(1) == targets["label"]).double().mean(), "px_tpr": np.mean(hits)}
    expected |= {"px_tpr_chance": np.mean(chances), "pixel_accuracy": np.mean(right), "concept_error": np.mean(errors)}
    figures = acam.evaluate(model, data, batch_size=5)
    np.testing.assert_allclose(figures[list(expected)], list(expected.values()), atol=1e-6)
    assert acam.evaluate(acam.ConceptModel(backbone(), data, "linear"), data).count() == 1


def test_confirming_what_the_model_believes_changes_nothing(data):
    head = acam.ConceptModel(backbone(), data, "cram").head
    tokens = torch.randn(2, 17, head.norm.normalized_shape[0], generator=torch.Generator().manual_seed(0))
    before = head((tokens, None))
    strongest = before["global"] == before["global"].amax(1, keepdim=True)
    after = head((tokens, None), torch.where(strongest, 1.0, torch.nan))
    torch.testing.assert_close(after["logits"], before["logits"])


@pytest.mark.parametrize("name", ["timm vit", "hf vit"])
def test_the_patches_cover_an_image_of_any_size(name):
    vit, images = backbone(name, 39), torch.randn(1, 3, 39, 39, requires_grad=True)
    vit(images)[..., 0].sum().backward()
    assert vit.grid == (4, 4) and images.grad[..., -3:, -3:].any()


@pytest.mark.parametrize("setting", [{"psi": 2}, {"pyramid_size": 24}])
def test_a_checkpoint_is_tied_to_the_heads_settings(data, setting, tmp_path):
    vit, recipe = backbone(), helpers.Recipe(epochs=1, batch_size=8)
    tokens = acam.Tokens(vit, data)
    acam.fit(acam.ConceptModel(vit, data), tokens, recipe, path=tmp_path)
    with pytest.raises(ValueError, match="architecture"):
        acam.fit(acam.ConceptModel(vit, data, **setting), tokens, recipe, path=tmp_path)


BY_STAGE = {"depths": [2, 2, 1], "num_heads": [1, 1, 1], "window_size": (2, 4, 2)}
SWINS = {
    "first": lambda size: timm.models.SwinTransformer(img_size=size, **SWIN | {"window_size": 4}),
    "by stage": lambda size: timm.models.SwinTransformer(img_size=size, **SWIN | BY_STAGE),
    "second": lambda size: timm.models.SwinTransformerV2(img_size=size, **SWIN | {"window_size": 4}),
    "second, cr": lambda size: timm.models.SwinTransformerV2Cr(img_size=(size, size), **SWIN | {"window_size": 4}),
}


def swin(name, size):
    torch.manual_seed(0)
    network = SWINS[name](32).eval()
    for weight in network.parameters():  # some blocks start as the identity, whatever their window
        torch.nn.init.normal_(weight, std=0.3)
    return acam.Backbone(helpers.load_model(network, preprocess=to_tensor), size)


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("name", SWINS)
def test_a_swin_keeps_its_windows(name, size):
    ours, built_for_it, x = swin(name, size), SWINS[name](size).eval(), torch.randn(1, 3, size, size)
    built_for_it.load_state_dict(swin(name, 32).network.state_dict())
    torch.testing.assert_close(ours.network.forward_features(x), built_for_it.forward_features(x))


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_swin_that_was_saved_with_scaled_windows_gets_them_back(name, data, tmp_path):
    model, path, x = acam.ConceptModel(swin(name, 64), data, "cram"), tmp_path / "m", torch.randn(1, 3, 64, 64)
    model.save(path)
    torch.testing.assert_close(acam.ConceptModel.load(path, swin(name, 64))(x), model(x))

    model.backbone.network.set_input_size(img_size=(64, 64))
    model.save(path)
    with safe_open(path, "pt") as file:
        header = file.metadata()
    content = {key: value for key, value in json.loads(header["model"]).items() if key != "own_windows"}
    save_file(load_file(path), tmp_path / "old", header | {"model": json.dumps(content)})
    acam.ConceptModel.load(tmp_path / "old", swin(name, 64)).save(path)
    torch.testing.assert_close(acam.ConceptModel.load(path, swin(name, 64))(x), model(x))


def test_a_worker_is_sent_its_split_and_no_network(data):
    model = acam.ConceptModel(backbone(), data, "cram")
    sent = pickle.dumps(Feed.of(model, data, "validate"))
    assert b"timm" not in sent and len(sent) < len(pickle.dumps(data)) / 5 and model.backbone.network
    row = data.rows("validate")[1]
    image, targets = pickle.loads(sent)[1]
    assert torch.equal(image, model.backbone.preprocess(data.images[row])) and targets["label"] == data.labels[row]
