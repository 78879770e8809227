import numpy as np
import pytest
import timm
import torch
from torch import nn

from helpers.data.images import items_of
from helpers.network.edits import target_values
from helpers.network.outputs import resolve_target
from helpers.network.probe import Probe
from tests import toys


class Skips(nn.Module):
    """An earlier output is used after the layer, and is written to in place."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.head = nn.Conv2d(3, 2, 1), nn.Conv2d(2, 2, 1), nn.Linear(128, 2)

    def forward(self, x):
        early = self.a(x)
        early += self.b(early)
        return self.head(early.tanh().flatten(1))


class Collects(Skips):
    """An earlier module passes something on by another way than its output."""

    class Collector(nn.Module):
        def forward(self, x, features):
            features.append(x.sum((1, 2, 3)))
            return x

    def __init__(self):
        super().__init__()
        self.collect = self.Collector()

    def forward(self, x):
        features = []
        return super().forward(self.collect(x, features)) + sum(features, torch.zeros(len(x)))[:, None]


@pytest.mark.parametrize(
    ("build", "layer"),
    [(toys.cnn, "norm"), (toys.vit, "blocks.0.attn"), (Skips, "b"), (Collects, "b")]
    + [(lambda: timm.create_model("test_resnet"), "layer2.0.conv1")],
)
def test_edits_equal_whole_passes_with_a_hook(build, layer):
    model, x, factors = build().eval(), toys.noise(11, 0), [1, 0.5, -2, 0.5]
    expected = []
    for factor in factors:
        with model.get_submodule(layer).register_forward_hook(lambda _, x, y, f=factor: f * y), torch.no_grad():
            expected.append(model(x)[:, 1])
    edits = [lambda values, geometry, f=factor: f * values for factor in factors[1:]]
    values = target_values(Probe(model, layer), layer, resolve_target(1, None), items_of(x), edits)
    np.testing.assert_allclose(values, torch.stack(expected), atol=1e-5)
    assert not any("forward" in vars(module) or module._forward_hooks for module in model.modules())


def test_earlier_layers_do_not_run_again_for_each_edit(cnn):
    def count(n_edits):
        seen.clear()
        edits = [lambda values, geometry: 2 * values] * n_edits
        target_values(Probe(cnn, "three"), "three", resolve_target(1, None), items_of(toys.noise(20, 0)), edits)
        return sum(seen)

    seen = []
    cnn.two[0].register_forward_hook(lambda _, x, y: seen.append(len(y)))
    assert count(1) == count(9)
