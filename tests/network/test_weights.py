"""Checkpoints as frameworks save them, wrapped models, and image-text models."""

import argparse
import collections
import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

import helpers
from tests import toys

pytestmark = [pytest.mark.filterwarnings("ignore:The model's accuracy"), pytest.mark.usefixtures("few_permutations")]
SETTINGS = {"args": argparse.Namespace(out=Path("a")), "best": np.float64(0.9), "curve": np.ones(3)}
SETTINGS |= {"saved": datetime.date(2020, 1, 1), "log": collections.defaultdict(list, a=[1]), "epoch": 3}


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def other(state):
    return {name: value + 1 for name, value in state.items()}


@pytest.mark.parametrize(
    "form",
    [
        lambda x: {"net": x, "optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}}},
        lambda x: {"state_dict": under("model.", x) | {"criterion.weight": torch.ones(3)}} | SETTINGS,
        lambda x: {"checkpoint": {"network_weights": under("module._orig_mod.", x)}},
        lambda x: x | {"epoch": 4, "n_averaged": torch.tensor(2)},
        lambda x: {name.replace("layer1.", "layer1._orig_mod."): value for name, value in x.items()},
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_frameworks_checkpoint_loads(form, tmp_path):
    state = timm.create_model("test_resnet", num_classes=3).state_dict()
    torch.save(form(state), tmp_path / "last.ckpt")
    assert_close(helpers.load_model("test_resnet", weights=tmp_path / "last.ckpt").state_dict(), state)


def test_a_choice_among_weights_is_told_or_refused(cnn, tmp_path):
    def load(content):
        torch.save(content, tmp_path / "w.pt")
        return helpers.load_model(toys.cnn(), weights=tmp_path / "w.pt").state_dict()

    state = other(cnn.state_dict())
    with pytest.warns(UserWarning, match="'net/' is loaded"):
        assert_close(load({"net_ema": other(state), "net": state}), state)
    with pytest.raises(ValueError, match="student.*teacher"):
        load({"student": state, "teacher": other(state)})
    with pytest.raises(ValueError, match="also had.*fc.weight"):
        load(under("backbone.", state) | {"fc.weight": torch.ones(2)})
    with pytest.raises(ValueError, match="do not fit"):  # a deeper network has all of a shallower one's names
        load(state | {"three.1.weight": torch.ones(2)})


def test_code_in_a_checkpoint_never_runs(cnn, tmp_path):
    class Trap:
        def __init__(self, function, *arguments):
            self.call = function, arguments

        def __reduce__(self):
            return self.call

    marker = tmp_path / "marker.npy"
    torch.save({"model": cnn.state_dict(), "x": Trap(np.save, str(marker), 1)}, tmp_path / "w.pt")
    helpers.load_model(cnn, weights=tmp_path / "w.pt")
    torch.save({"model": cnn.state_dict(), "x": Trap(open, str(marker), "w")}, tmp_path / "w.pt")
    with pytest.raises(ValueError, match="unsafe"):
        helpers.load_model(cnn, weights=tmp_path / "w.pt")
    assert not marker.exists()


def compiled(model):
    model = torch.compile(model, backend="eager")
    model(toys.noise(8, 0))
    return model


@pytest.mark.parametrize(("wrap", "prefix"), [(nn.DataParallel, "module."), (compiled, "_orig_mod.")])
def test_a_wrapped_model_is_the_model(cnn, job, wrap, prefix):
    expected = helpers.tcav(cnn, **job)
    model = wrap(helpers.load_model(cnn, class_names=["a", "b", "c"]))
    for layers in job["layers"], [prefix + layer for layer in job["layers"]]:
        for given in model, helpers.load_model(model):
            table = helpers.tcav(given, **job | {"layers": layers, "target": "b"}).table
            np.testing.assert_allclose(table.effect, expected.table.effect)
    pd.testing.assert_frame_equal(*(helpers.ablate(x, expected, job["inputs"], 1) for x in (model, cnn)))
    pd.testing.assert_frame_equal(*(helpers.list_layers(x, job["inputs"]) for x in (model, cnn)))


def test_a_compiled_part_can_be_watched(cnn):
    x = toys.noise(8, 1)
    expected = helpers.activations(cnn, "two.0", x)
    cnn.two = torch.compile(cnn.two, backend="eager")
    cnn(x)
    assert_close(helpers.activations(cnn, "two.0", x), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_predicts_and_is_otherwise_refused_by_name(cnn, job, tmp_path):
    scripted = torch.jit.script(cnn)
    assert_close(helpers.predict(scripted, job["inputs"]), cnn(job["inputs"]))
    scripted.save(str(tmp_path / "model.pt"))
    for call in (
        lambda: helpers.tcav(scripted, **job),
        lambda: helpers.list_layers(scripted, job["inputs"]),
        lambda: helpers.activations(nn.Sequential(scripted), "0.one", job["inputs"]),
        lambda: helpers.load_model(cnn, weights=tmp_path / "model.pt"),
    ):
        with pytest.raises(ValueError, match="TorchScript"):
            call()


def test_a_saved_cav_knows_its_weights(cnn, job, tmp_path):
    rows = [helpers.activations(cnn, "two", x)["two"] for x in (job["inputs"], job["random"])]
    cavs = helpers.tcav(cnn, **job).cavs["dark", "two"], helpers.fit_cav(*rows, model=cnn, layer="two")
    tuned = toys.cnn()
    tuned.one.bias.data += 0.01
    for cav in cavs:
        cav.save(tmp_path / "cav")
        for use in helpers.rank_images, helpers.concept_maps:
            use(cnn, helpers.CAV.load(tmp_path / "cav"), job["inputs"])
            with pytest.raises(ValueError, match="other weights"):
                use(tuned, helpers.CAV.load(tmp_path / "cav"), job["inputs"])


@pytest.mark.slow
def test_siglip_is_a_zero_shot_classifier():
    name, prompts = "google/siglip-base-patch16-224", ["a zebra", "a brown horse"]
    with pytest.raises(ValueError, match="zero-shot"):
        helpers.load_model(f"hf:{name}")
    model = helpers.load_model(f"hf:{name}", class_names=prompts)
    images = [helpers.data.load_images(f"synthetic:{coat}_horse:1")[0] for coat in ("striped", "plain")]
    given = transformers.AutoProcessor.from_pretrained(name)(images, prompts, padding="max_length", return_tensors="pt")
    logits = helpers.predict(model, images)
    assert_close(logits, transformers.AutoModel.from_pretrained(name)(**given).logits_per_image, atol=1e-3, rtol=0)
    assert logits.argmax(1).tolist() == [0, 1]
    job = {"s": "synthetic:striped:3"}, {"r": "synthetic:random:2", "q": "synthetic:red:2"}, images[:1], "a zebra"
    assert helpers.tcav(model, "vision_model.encoder.layers.9", *job, set_size=2).table.input_accuracy[0] == 1


def test_a_depthwise_kernel_or_a_parallel_part_does_not_mislead(tmp_path):
    state = timm.create_model("test_efficientnet", num_classes=2).state_dict()
    save_file({name.replace("blocks.", "blocks.module."): x for name, x in state.items()}, tmp_path / "w.safetensors")
    assert_close(helpers.load_model("test_efficientnet", weights=tmp_path / "w.safetensors").state_dict(), state)


def test_a_checkpoint_without_batch_norms_counters_loads_but_none_without_a_weight(cnn, tmp_path):
    state = {name: x for name, x in other(cnn.state_dict()).items() if "num_batches" not in name}
    save_file(state, tmp_path / "old.safetensors")
    assert_close(helpers.load_model(cnn, weights=tmp_path / "old.safetensors").norm.bias, state["norm.bias"])
    del state["norm.bias"]
    save_file(state, tmp_path / "part.safetensors")
    with pytest.raises(ValueError, match="norm.bias"):
        helpers.load_model(cnn, weights=tmp_path / "part.safetensors")


def test_a_weights_file_gets_no_preprocessing_unasked(tmp_path):
    trained = helpers.load_model("test_resnet", pretrained=False)
    save_file(trained.state_dict(), path := tmp_path / "w.safetensors")
    pictures = [toys.picture(0)]
    with pytest.raises(ValueError, match="preprocess='default'"):
        helpers.predict(helpers.load_model("test_resnet", weights=path), pictures)
    usual = helpers.load_model("test_resnet", weights=path, preprocess="default")
    assert_close(helpers.predict(usual, pictures), helpers.predict(trained, pictures))
