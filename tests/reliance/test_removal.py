"""Taking a concept out at the audit's first layer, and what that does to its estimates."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from torch import nn

from helpers.data.images import items_of
from helpers.network.probe import Probe
from helpers.reliance import removal
from helpers.reliance.concepts import Images
from helpers.reliance.samples import Sample
from helpers.reliance.summaries import Standard, summarise
from tests.reliance.test_audit import UNUSED, USED, WORTH, images, job, network, rows_of
from tests.reliance.test_audit_method import scenes

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:With only")
TWO_LAYERS = ["0", "1"]


@given(st.integers(1, 8), st.integers(0, 99))
def test_the_transport_equals_scipys_and_gives_the_other_covariance(width, seed):
    rng = np.random.default_rng(seed)
    source, target = (x.T @ x for x in rng.normal(size=(2, 5, width)))
    matrix = removal.transport(torch.tensor(source), torch.tensor(target)).double().numpy()

    ridge = removal.SHRINKAGE * np.trace(target) / width * np.eye(width)
    np.testing.assert_allclose(matrix @ (source + ridge) @ matrix, target + ridge, atol=1e-3)
    expected = np.linalg.solve(source + ridge, sqrtm((source + ridge) @ (target + ridge)))
    np.testing.assert_allclose(matrix, expected, atol=1e-4)


def test_a_cloud_has_the_mean_and_covariance_of_all_the_positions():
    x = scenes(6, 7, 0, USED)
    sample = Sample.of(items_of(x), None, 0)
    summaries = summarise(Probe(network(), TWO_LAYERS, batch_size=5), sample.items, [])
    cloud = Images.of(sample, summaries, Standard(summaries.features, [])).cloud
    every_position = x.movedim(1, -1).reshape(-1, 12).double().numpy()
    np.testing.assert_allclose(cloud.means.mean(0), every_position.mean(0), atol=1e-5)
    np.testing.assert_allclose(cloud.covariance, np.cov(every_position.T, bias=True), atol=1e-5)


@given(st.floats(0, 1), st.floats(0, 2), st.floats(0.01, 3), st.integers(0, 99))
def test_a_revision_equals_weighted_least_squares(taken, effect, error, seed):
    falls = np.random.default_rng(seed).normal(1, 5, 8)
    assume(abs(falls.mean() - taken * effect) < falls.std())  # so that the two do not conflict
    noise = removal.NOISE * falls.std(ddof=1)
    design = np.array([[1 / error], [taken / noise]])
    [best], *_ = np.linalg.lstsq(design, [effect / error, falls.mean() / noise])
    shift, share_left = removal.revision(falls, taken, effect, error)
    assert effect + shift == pytest.approx(best, abs=1e-6)
    assert error * share_left == pytest.approx(1 / np.linalg.norm(design))


class Noisy(nn.Module):
    """Its margin also rests on how unevenly a channel is spread, which no mean or covariance of a set shows."""

    def __init__(self):
        super().__init__()
        self.first = nn.Identity()
        self.rest = network()

    def forward(self, x):
        x = self.first(x)
        content = 40 * (x[:, 6, :3].mean((1, 2)) - x[:, 6, 3:].mean((1, 2)))
        return self.rest(x) + torch.stack([0 * content, content], dim=1)


def test_a_removal_sees_past_the_luck_of_the_examples_margins():
    def errors_and_widths(layers):
        rows = []
        for seed in range(0, 80, 10):
            given = job(seed, concepts={"used": images(15, seed + 1, USED)}, inputs=images(12, seed + 7, USED))
            rows.append(rows_of(Noisy(), **given, layers=layers))
        table = pd.concat(rows)
        assert ((table.reliance_low < WORTH[USED]) & (WORTH[USED] < table.reliance_high)).sum() >= 7
        return (table.reliance - WORTH[USED]).abs().mean(), (table.reliance_high - table.reliance_low).median()

    plain_error, plain_width = errors_and_widths("first")
    error, width = errors_and_widths(["first", "rest.1"])
    assert error < plain_error / 2 and width < 0.75 * plain_width


def test_luck_that_reaches_the_removal_too_is_still_in_the_interval():
    """In a linear network, the removal only repeats the examples' margins."""

    def drawn(n, seed, *marks):
        n_first = np.random.default_rng(seed).binomial(n, 0.5)
        return scenes(n_first, n - n_first, seed, *marks)

    rows = []
    for seed in range(0, 300, 10):
        given = {"concepts": {"unused": drawn(30, seed + 1, UNUSED)}, "random": drawn(120, seed + 2)}
        rows.append(rows_of(**given, inputs=drawn(16, seed + 3, UNUSED), layers=TWO_LAYERS))
    table = pd.concat(rows)
    assert ((table.reliance_low < 0) & (table.reliance_high > 0)).mean() >= 0.85


def test_a_removal_that_never_reaches_the_answer_clears_nothing():
    class TwoStreams(nn.Module):
        def __init__(self):
            super().__init__()
            self.near = network(0.0)
            self.far = network()

        def forward(self, x):
            return 0 * self.near(x) + self.far(x)

    for layers in ["near.0", "far.1"], ["near.0", "near.1"]:
        row = rows_of(TwoStreams(), layers=layers).loc["used"]
        assert row.verdict == "relies" and row.reliance == pytest.approx(WORTH[USED], abs=0.3)


def test_a_root_after_a_relu_gets_no_negative_values():
    class Root(nn.Module):
        def forward(self, x):
            return x.sqrt()

    model = nn.Sequential(nn.ReLU(), Root(), *network())
    assert rows_of(model, layers=["0", "2"]).verdict["used"] == "relies"


def test_the_order_of_the_images_changes_nothing():
    given = job(inputs=images(24, 7, USED), layers=TWO_LAYERS)
    turned = given | {"random": given["random"].flip(0), "inputs": given["inputs"].flip(0)}
    pd.testing.assert_frame_equal(rows_of(**turned), rows_of(**given), atol=1e-4)
