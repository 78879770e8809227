import copy

import numpy as np
import pytest
import torch
from torch import nn

import helpers
from tests import toys


class Awkward(nn.Module):
    """Calls .view, runs one module twice, never runs another, and has layers that return a tuple and a dict."""

    class Wrap(nn.Module):
        def __init__(self, wrap):
            super().__init__()
            self.wrap = wrap

        def forward(self, x):
            return self.wrap(2 * x)

    def __init__(self):
        super().__init__()
        self.conv, self.act, self.unused, self.fc = nn.Conv2d(3, 2, 1), nn.Tanh(), nn.ReLU(), nn.Linear(128, 3)
        self.pair, self.named = self.Wrap(lambda x: (x, None)), self.Wrap(lambda x: {"loss": None, "hidden": x})

    def forward(self, x):
        x = self.act(self.named(self.pair(self.act(self.conv(x)))[0])["hidden"])
        return self.fc(x.view(len(x), -1))


@pytest.mark.filterwarnings("ignore:The model's accuracy")
def test_awkward_models_work_unchanged(job):
    model, x = Awkward(), toys.noise(11, 0)
    found = helpers.activations(model, ["act#1", "pair", "named", "act#2"], x)
    first = model.conv(x).tanh().flatten(1).detach()
    for values, expected in zip(found.values(), [first, 2 * first, 4 * first, (4 * first).tanh()], strict=True):
        np.testing.assert_allclose(values, expected, atol=1e-5)
    scores = helpers.tcav(model, **job | {"layers": ["act#1", "pair", "named"]}).table.groupby("concept").score
    assert (scores.nunique() == 1).all()  # the three layers differ only in scale
    assert list(helpers.list_layers(model, x).name) == ["conv", "act#1", "pair", "named", "act#2", "fc"]


@pytest.mark.parametrize(
    ("layer", "message"), [("act", "runs 2 times.*act#2"), ("unused", "did not run"), ("cnov", "Did you mean 'conv'")]
)
def test_unusable_layers_are_explained(layer, message):
    with pytest.raises(ValueError, match=message):
        helpers.activations(Awkward(), layer, toys.noise(2, 0))


def test_a_later_in_place_operation_does_not_reach_the_activations(cnn):
    assert helpers.activations(cnn, ["norm", "two"], toys.noise(3, 0))["norm"].min() < 0


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("dtype", [None, "float64", "bfloat16"])
def test_the_model_is_left_as_found(cnn, job, fails, dtype):
    cnn.train().two.eval()
    cnn.one.weight.requires_grad_(False)
    cnn.one.bias.grad = torch.ones(6)

    def state():
        modules = [(m.training, len(m._forward_hooks), sorted(vars(m))) for m in cnn.modules()]
        weights = [(p.requires_grad, p.grad is None or p.grad.tolist(), p.stride(), p.dtype) for p in cnn.parameters()]
        values = {name: value.tolist() for name, value in cnn.state_dict().items()}
        return modules, weights, values, torch.get_rng_state().tolist(), torch.is_grad_enabled()

    before = state()
    if fails:
        with pytest.raises(ZeroDivisionError):
            helpers.tcav(cnn, **job | {"target": lambda output: 1 / 0}, dtype=dtype)
    else:
        helpers.tcav(cnn, **job, dtype=dtype)
    assert state() == before


def test_each_image_passes_once_and_only_as_deep_as_needed(cnn, job):
    seen = {"one": 0, "three": 0}
    for name in seen:
        cnn.get_submodule(name).register_forward_pre_hook(lambda _, x, n=name: seen.update({n: seen[n] + len(x[0])}))
    helpers.tcav(cnn, **job)
    assert seen == {"one": 4 + 15 + 20 + 26 + 4 * 12 + 14, "three": 4 + 15}  # the trial pass takes four


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_work_wherever_the_caller_is(cnn, job, mode):
    expected = helpers.tcav(cnn, **job).table
    frozen = copy.deepcopy(cnn).requires_grad_(False)
    with mode():
        assert helpers.tcav(frozen, **job).table.score.equals(expected.score)


@pytest.mark.parametrize("position", [0, 10])
def test_nan_activations_name_the_layer_and_image(cnn, position):
    x = toys.noise(11, 0)
    x[position, 0, 0, 0] = torch.nan
    with pytest.raises(ValueError, match=rf"'two' has NaN .* images\[{position}\]"):
        helpers.activations(cnn, "two", x)


def test_a_random_transform_warns(cnn):
    with pytest.warns(UserWarning, match="preprocessing is random"):
        helpers.activations(cnn, "one", [toys.picture(0)], preprocess=lambda image: torch.rand(3, 8, 8))


def test_a_layer_cut_off_from_the_gradient_is_named(cnn, job):
    cnn.relu.register_forward_hook(lambda _, x, y: y.detach())
    with pytest.raises(ValueError, match="No gradient reaches layer 'one'"):
        helpers.tcav(cnn, **job)


def test_pooling(cnn):
    x, vit = toys.noise(3, 0), toys.vit()
    maps = cnn.one(x).detach()
    tokens = helpers.activations(vit, "blocks.0", x)["blocks.0"].reshape(3, 17, 12)
    for model, layer, pool, expected in [
        (cnn, "one", "mean", maps.mean((2, 3))),
        (cnn, "one", "max", maps.amax((2, 3))),
        (vit, "blocks.0", "mean", tokens.mean(1)),
        (vit, "blocks.0", "cls", tokens[:, 0]),
    ]:
        np.testing.assert_allclose(helpers.activations(model, layer, x, pool=pool)[layer], expected, atol=1e-5)
    with pytest.raises(ValueError, match="needs tokens"):
        helpers.activations(cnn, "one", x, pool="cls")


@pytest.mark.skipif(not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="needs a GPU")
@pytest.mark.parametrize("method", ["fastcav", "ridge"])
def test_an_accelerator_agrees_with_the_cpu(cnn, job, method):
    cpu, best = (helpers.tcav(cnn, **job, method=method, device=device) for device in ("cpu", None))
    assert best.provenance["settings"]["device"] != "cpu" == next(cnn.parameters()).device.type
    np.testing.assert_allclose(best.table[["score", "effect"]], cpu.table[["score", "effect"]], atol=0.04)
