"""The compiled pass in 8-bit integers. Whether it counts as faster is set here, so that no test depends on a clock."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import helpers
from helpers.data.images import items_of
from helpers.network import compiled
from helpers.network.probe import Probe
from tests import toys

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "ignore:The model's accuracy"),
    pytest.mark.usefixtures("few_permutations"),
]


@pytest.fixture(autouse=True)
def always_faster(monkeypatch):
    monkeypatch.setattr(compiled, "MIN_SPEED_UP", 0)


@pytest.fixture
def job(job):
    """Large enough for int8."""
    concepts = {"dark": toys.noise(24, 11) - 0.5, "light": toys.noise(24, 12) + 0.5}
    return job | {"concepts": concepts, "random": toys.noise(80, 13), "n_sets": 4, "set_size": 20}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 1, bias=False))
        self.branch[0].weight.data[0] = 0  # a dead channel, which still has a bias
        self.branch[2].weight.data[0] = -9  # and one that the last ReLU always cuts off

    def forward(self, x):
        return (x + self.branch(x)).relu()


def resnet():
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 1), nn.ReLU(), nn.MaxPool2d(2))
    return nn.Sequential(stem, Residual(), Residual(), nn.Flatten(), nn.Linear(128, 3)).eval()


def transformer_with_an_outlier():
    model = toys.vit()
    model.blocks[0].norm2.weight.data[0] *= 300
    model.blocks[0].mlp.fc1.weight.data[:, 0] /= 300
    for module in model.blocks[0].mlp.fc1, model.blocks[0].mlp.fc2:
        module.weight.data *= 20  # so that the block's output rests on them
    return model


def rounded(model, layer, *sets):
    sets = [items_of(images) for images in sets]
    source = compiled.Compiled(Probe(model, layer, batch_size=7), "int8", sets)
    rows = [batch[layer] for _, batch in source.activations(sum(sets, []))]
    return source, torch.cat(rows).flatten(1).numpy()


@pytest.mark.parametrize("largest_weight", [None, 63])
def test_activations_are_near_those_in_float64(largest_weight, monkeypatch):
    if largest_weight:
        monkeypatch.setattr(compiled, "_largest_weight", lambda: largest_weight)
    model, images = resnet(), toys.noise(45, 0)
    source, found = rounded(model, "2", images)
    exact, _ = toys.naive(model, "2", images)
    error = np.linalg.norm(found - exact) / np.linalg.norm(exact - exact.mean(0))
    assert 1e-3 < error < 0.1 and source.trial.exact_share == 0
    assert source.trial.error == pytest.approx(error, rel=0.5)


def test_a_small_set_of_unusual_images_is_not_clipped():
    model, usual, unusual = resnet(), toys.noise(300, 0), 5 * toys.noise(4, 1)
    _, found = rounded(model, "2", usual, unusual)
    exact, _ = toys.naive(model, "2", unusual)
    assert np.linalg.norm(found[-4:] - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize(("model", "layers"), [(resnet, ["1", "2"]), (transformer_with_an_outlier, "blocks.0")])
@pytest.mark.parametrize("pool", [None, "mean"])
def test_tcav_agrees_with_float32_and_names_int8(model, layers, pool, job):
    model, job = model(), job | {"layers": layers, "pool": pool}
    fast, exact = helpers.tcav(model, **job, compile="int8"), helpers.tcav(model, **job)
    assert fast.provenance["settings"]["compiled"] == "int8" and exact.provenance["settings"]["compiled"] is False
    np.testing.assert_allclose(fast.table.effect, exact.table.effect, rtol=0.05, atol=0.05)
    assert (fast.table.effect != exact.table.effect).all()


def lopsided(at):
    """One channel, after this many of 20 convolutions, is so large that the others round to zero."""
    layers = [nn.Conv2d(3, 3, 1, bias=False) for _ in range(20)]
    for layer in layers:
        nn.init.dirac_(layer.weight)
    layers[at - 1].weight.data[0] *= 1e4
    layers[at].weight.data[:, 0] /= 1e4
    return nn.Sequential(nn.Sequential(*layers), toys.cnn()).eval()


def test_more_of_the_first_layers_stay_exact_if_they_must():
    model, images = lopsided(at=4), toys.noise(30, 0)
    source, found = rounded(model, "0", images)
    assert (source.in_use, source.trial.exact_share) == ("int8", 1 / 3)
    assert np.linalg.norm(found - images.flatten(1).numpy()) < 0.05 * images.norm()  # the layers change nothing


@pytest.mark.parametrize(
    ("model", "layers", "speed_up", "reason"),
    [
        (lambda: lopsided(at=15), "0", 0, "its error at '0' is"),
        (resnet, "2", 1e9, "not faster"),
        (toys.cnn, "one", 0, "too few convolutions"),
    ],
)
def test_it_falls_back_to_float32_and_says_why(model, layers, speed_up, reason, job, monkeypatch):
    monkeypatch.setattr(compiled, "MIN_SPEED_UP", speed_up)
    model, job = model(), job | {"layers": layers}
    with pytest.warns(UserWarning, match=f"compile='int8' is not used.*{reason}"):
        result = helpers.tcav(model, **job, compile="int8")
    pd.testing.assert_frame_equal(result.table, helpers.tcav(model, **job).table, atol=1e-3)
    assert result.provenance["settings"]["compiled"] is True and reason in "".join(result.provenance["warnings"])


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"set_size": 19}, "a set of 19 images"),
        ({"random": {"large": toys.noise(80, 13), "small": toys.noise(8, 14)}}, "a set of 8 images"),
        ({"random": {"one": toys.noise(20, 13), "two": toys.noise(20, 14)}}, "88 images do not repay"),
    ],
)
def test_too_few_images_run_in_float32(changes, reason, job):
    model, job = resnet(), job | {"layers": "2"} | changes
    with pytest.warns(UserWarning, match=f"compile='int8' is not used.*{reason}"):
        result = helpers.tcav(model, **job, compile="int8")
    np.testing.assert_allclose(result.table.effect, helpers.tcav(model, **job).table.effect, atol=1e-4)
    assert result.provenance["settings"]["compiled"] is True and reason in "".join(result.provenance["warnings"])


def test_a_store_gets_only_exact_activations(job, tmp_path):
    model, job = resnet(), job | {"layers": "2"}
    with pytest.warns(UserWarning, match="path= keeps exact activations"):
        first = helpers.tcav(model, **job, compile="int8", path=tmp_path)
    assert first.provenance["settings"]["compiled"] is True
    exact = helpers.tcav(model, **job).table
    for table in first.table, helpers.tcav(model, **job, path=tmp_path).table:
        np.testing.assert_allclose(table.effect, exact.effect, atol=1e-5)


def test_rounding_hides_no_nan():
    images = toys.noise(300, 0)
    images[-1] = torch.nan
    with pytest.raises(ValueError, match=r"NaN or infinite activations for images\[299\]"):
        rounded(resnet(), "2", images)


def test_another_word_is_refused(cnn, job):
    with pytest.raises(ValueError, match="False, True or 'int8', not 'int4'"):
        helpers.tcav(cnn, **job, compile="int4")
