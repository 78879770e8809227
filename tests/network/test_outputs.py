"""Probabilities, lone logits, and other shapes than (batch, classes)."""

from collections import namedtuple

import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import helpers
from helpers.network.outputs import Output
from tests.network.test_axes import Do
from tests.toys import noise

pytestmark = [pytest.mark.filterwarnings("ignore:The model's accuracy"), pytest.mark.usefixtures("few_permutations")]
NUMBERS = ["score", "effect", "input_accuracy"]


def network(n_outputs, *ending, scale=1):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(72, n_outputs), *ending)
    model[3].weight.data *= scale
    return model


def table(model, job, target=0, **card):
    return helpers.tcav(helpers.load_model(model, **card), **job | {"layers": "0", "target": target}).table


@pytest.mark.parametrize("scale", [1, 300], ids=["mild", "saturated"])
@pytest.mark.parametrize(
    ("n_outputs", "ending"),
    [
        (1, nn.Sigmoid()),
        (1, Do(lambda x: x.sigmoid().squeeze().clamp(1e-7, 1 - 1e-7))),
        (1, Do(torch.sigmoid_)),
        (1, Do(lambda x: torch.cat([0 * x, x], 1).softmax(1)[:, 1])),
        (3, nn.Softmax(1)),
        (3, nn.LogSoftmax(1)),
        (3, Do(lambda x: {"logits": x.softmax(-1)[:, None]})),
    ],
)
def test_probabilities_are_explained_by_their_logits(job, n_outputs, ending, scale):
    squashed, plain = (table(network(n_outputs, *x, scale=scale), job) for x in ([ending], []))
    pd.testing.assert_frame_equal(squashed[NUMBERS], plain[NUMBERS])
    assert squashed.note.str.contains("probabilities").all() and not plain.note.str.contains("probabilities").any()


def test_a_softmax_written_by_hand_is_noticed_and_a_gate_is_not(job):
    assert (
        table(network(3, Do(lambda x: x.exp() / x.exp().sum(1, keepdim=True))), job).note.str.contains("softmax").all()
    )
    assert table(network(1, Do(lambda x: 1 / (1 + x.exp()))), job).note.str.contains("between 0 and 1").all()
    assert not table(network(3, Do(lambda x: x * x.sigmoid())), job).note.str.contains("sigmoid").any()


def test_each_of_several_sigmoids_answers_for_itself(job):
    chosen = (network(3)(job["inputs"])[:, 2] > 0).double().mean()
    assert table(network(3, nn.Sigmoid()), job, 2).input_accuracy[0] == pytest.approx(float(chosen))


def test_predict_gives_what_the_model_gives():
    model, x = helpers.load_model(network(1, nn.Sigmoid()), class_names=["well", "ill"]), noise(9, 0)
    assert_close(helpers.predict(model, x), model(x))
    assert_close(helpers.predict(model, x, "ill"), model(x)[:, 0])
    assert_close(helpers.predict(model, x, "well"), 1 - model(x)[:, 0])


def test_a_lone_logit_has_two_sides(job):
    well, ill = (table(network(1), job, x, class_names=["well", "ill"]) for x in ("well", 1))
    pd.testing.assert_frame_equal(ill[NUMBERS], table(network(1), job)[NUMBERS])
    assert well.effect.tolist() == pytest.approx((-ill.effect).tolist())
    assert well.input_accuracy[0] == pytest.approx(1 - ill.input_accuracy[0])


@pytest.mark.parametrize("change", [torch.squeeze, lambda x: x[:, None], lambda x: x[..., None, None]])
def test_axes_of_length_one_do_not_count(change):
    assert_close(helpers.predict(network(3, Do(change)), noise(9, 0)), network(3)(noise(9, 0)))


@pytest.mark.parametrize("n_outputs", [4, 8])
@pytest.mark.parametrize(
    "change", [torch.t, torch.flatten, lambda x: x.repeat(2, 1), lambda x: x.unflatten(1, (2, -1)), lambda x: x.mean(0)]
)
def test_other_shapes_are_refused(change, n_outputs):
    with pytest.raises(ValueError, match="not one row of class logits"):
        helpers.predict(network(n_outputs, Do(change)), noise(8, 0))


@pytest.mark.parametrize("order", [1, -1])
def test_features_beside_the_logits_are_never_explained(job, order):
    both = network(3, Do(lambda x: (x.flip(1).repeat(1, 2), x)[::order]))
    with pytest.raises(ValueError, match="nothing shows which holds the logits"):
        table(both, job)
    named = table(both, job, class_names=["a", "b", "c"])
    pd.testing.assert_frame_equal(named[NUMBERS], table(network(3), job)[NUMBERS])


def test_a_field_called_logits_is_taken():
    pair = namedtuple("Pair", "features logits")
    model = network(3, Do(lambda x: pair(x.repeat(1, 2), x)))
    assert_close(helpers.predict(model, noise(4, 0)), network(3)(noise(4, 0)))


@pytest.mark.parametrize("nest", [lambda x: [x, x], lambda x: {"logits": x}])
def test_features_are_not_taken_for_logits_that_lie_deeper(nest):
    features, logits = torch.rand(4, 8), torch.rand(4, 3)
    with pytest.raises(ValueError, match="nothing shows which holds the logits"):
        _ = Output((features, nest(logits)), 4).scores
    assert Output((features, nest(logits)), 4, n_names=3).scores.equal(logits)
    assert Output(([torch.rand(4, 8, 2, 2)], logits), 4).scores.equal(logits)
