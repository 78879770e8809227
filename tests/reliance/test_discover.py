"""Discovery, on inputs that are made of known parts."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.decomposition import NMF
from torch import nn

import helpers
from helpers.reliance import discover as discovering
from helpers.reliance.discover import Factors, factorise
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:With only")
WEIGHTS = torch.tensor([6.0, 0, -3])


def network():
    """Class 1's margin is the mean over positions of three colours, by WEIGHTS."""
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    state = {"0.weight": torch.eye(3)[..., None, None], "0.bias": torch.zeros(3), "3.bias": torch.tensor([0, 5.0])}
    model.load_state_dict(state | {"3.weight": torch.stack([0 * WEIGHTS, WEIGHTS])})
    return model


def images(n, seed):
    """Each position is pure red, green or blue, in shares that differ from image to image."""
    rng = np.random.default_rng(seed)
    colours = np.array([rng.choice(3, (6, 9), p=rng.dirichlet([1, 1, 1])) for _ in range(n)])
    return torch.eye(3)[colours].movedim(-1, 1) * torch.tensor(rng.uniform(0.8, 1.2, (n, 1, 6, 9))).float()


@pytest.fixture(scope="module")
def found():
    return helpers.discover(network(), images(60, 0), 1, n_concepts=3)


def test_the_parts_are_found_and_ranked(found):
    table, shares = found.table, images(60, 0).mean((0, 2, 3))
    assert table.concept.tolist() == ["concept 1", "concept 2", "concept 3"] and (table.stability > 0.99).all()
    assert table.reliance.tolist() == pytest.approx((WEIGHTS * shares).tolist(), abs=0.02)
    assert (table.reliance_low <= WEIGHTS.numpy() / 3 + 0.01).all() and (
        table.reliance_high >= WEIGHTS.numpy() / 3 - 0.01
    ).all()
    assert table.reliance_low[0] > 1 and table.reliance_high[2] < -0.5
    assert np.mean(found.crops["concept 1"], (0, 1, 2)).argmax() == 0


def test_presence_and_maps_follow_new_images(found):
    new = images(7, 1)[[0, 1, 2, 3, 4, 5, 6, 0]]
    expected = new.mean((2, 3)) / images(60, 0).mean((0, 2, 3))
    np.testing.assert_allclose(found.presence(new), expected, atol=0.02)
    np.testing.assert_allclose(found.presence(new[3:4]), found.presence(new)[3:4], atol=1e-5)
    views, maps = found.maps("concept 3", new)
    assert views.shape == (8, 6, 9, 3) and ((maps > 0.5) == (new[:, 2] > 0).numpy()).all()


def test_patterns_times_presence_give_the_layer_back(found):
    new = images(7, 1)
    np.testing.assert_allclose(found.presence(new) @ found.patterns, new.mean((2, 3)), atol=0.01)


def test_shuffled_positions_give_no_crops_and_no_maps():
    model = network()
    model[0].register_forward_hook(lambda module, inputs, output: output.flip(2, 3))
    found = helpers.discover(model, images(20, 0), 1, n_concepts=3, layer="0")
    assert found.crops["concept 1"] == []
    with pytest.raises(ValueError, match="not in the image's order"):
        found.maps("concept 1", images(2, 1))


def test_a_concept_goes_to_audit_and_erase(found):
    red, new = found.concepts["concept 1"], images(40, 3)
    before, after = (helpers.predict(x, new, 1) for x in (network(), helpers.erase(network(), red, share=0.5)))
    reds = new[:, 0].mean((1, 2))
    assert torch.stack([before, reds]).corrcoef()[0, 1] > 0.8 and after.std() < 0.4 * before.std()
    table = helpers.audit(network(), found.concepts, images(90, 2), new, 1).table.set_index("concept")
    assert table.reliance["concept 1"] > 0.5 and table.reliance["concept 3"] < 0


def test_the_order_of_the_inputs_does_not_matter(found):
    assert helpers.discover(network(), images(60, 0).flip(0), 1, n_concepts=3).table.equals(found.table)


def test_noise_is_not_stable():
    model = nn.Sequential(nn.Conv2d(40, 40, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(40, 2))
    model[0].load_state_dict({"weight": torch.eye(40)[..., None, None], "bias": torch.zeros(40)})
    assert helpers.discover(model, toys.noise(20, 0, shape=(40, 3, 3)), 0).table.stability.mean() < 0.6


def test_on_a_transformer_reliance_is_the_slope_of_the_removal():
    model, x = toys.vit(), toys.noise(20, 0)
    found = helpers.discover(model, x, 1, n_concepts=4)
    assert found.table.layer[0] == "blocks.0"  # the last block's patches do not reach the answer
    i, factors, step = found._indices["concept 1"], found._factors, 1e-3

    def remove(module, inputs, tokens):
        removed = factors.amounts(tokens[:, 1:].float())[..., i, None] * factors.patterns[i]
        return torch.cat([tokens[:, :1], tokens[:, 1:] - step * removed], 1)

    with torch.no_grad():
        plain = model.double()(x.double())
        model.blocks[0].register_forward_hook(remove)
        fall = (plain - model(x.double())).mean(0) / step
    assert found.table.reliance[0] == pytest.approx(float(fall[1] - fall[[0, 2]].mean()), rel=0.01)


def test_names_say_that_a_model_chose_them(monkeypatch):
    def by_colour(crops, words, **compute):
        return {name: words[np.mean(own, (0, 1, 2)).argmax()] for name, own in crops.items()}

    monkeypatch.setattr(discovering, "suggest_names", by_colour)
    table = helpers.discover(network(), images(60, 0), 1, n_concepts=3, vocabulary=["red", "green", "blue"]).table
    assert table.name_by_model.tolist() == ["red", "green", "blue"]


@given(st.integers(0, 999))
def test_amounts_are_non_negative_least_squares(seed):
    rng = np.random.default_rng(seed)
    parts, x = rng.random((4, 30)) ** 4, rng.random((2, 3, 30))
    expected = [[nnls(parts.T, position)[0] for position in image] for image in x]
    np.testing.assert_allclose(Factors(torch.tensor(parts), None).amounts(torch.tensor(x)), expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_factors_fit_as_well_as_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    x = torch.tensor(rng.random((300, 6)) ** 3 @ rng.random((6, 40)) ** 3 + 0.1 * rng.random((300, 40)))
    factors = factorise(x, 6, None, rng)
    error = (x - factors.amounts(x[None])[0] @ factors.components).norm()
    assert error < 1.05 * NMF(6, max_iter=2000, random_state=0).fit(x.numpy()).reconstruction_err_


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": images(5, 0)}, "at least 12"),
        ({"n_concepts": 101}, "limit is 100"),
        ({"n_concepts": 4}, "3 concepts at most"),
        ({"vocabulary": []}, "list of words"),
        ({"target": 7}, "2 outputs"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        helpers.discover(network(), **{"inputs": images(20, 0), "target": 1} | changes)
