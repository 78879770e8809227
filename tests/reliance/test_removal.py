"""Taking a concept out at the audit's first layer, and what that does to its estimates."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from torch import nn

import helpers
from helpers.data.images import items_of
from helpers.network.geometry import Geometry
from helpers.network.probe import Probe
from helpers.reliance import clouds, effects
from helpers.reliance.concepts import Images
from helpers.reliance.samples import Sample
from helpers.reliance.summaries import Standard, summarise
from tests.reliance.test_audit import CLASS, UNUSED, USED, WORTH, images, job, network, rows_of
from tests.reliance.test_audit_method import TwoStreams, scenes

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:With only")
TWO_LAYERS = ["0", "1"]


@given(st.integers(1, 8), st.integers(0, 99))
def test_the_transport_equals_scipys_and_gives_the_other_covariance(width, seed):
    rng = np.random.default_rng(seed)
    source, target = (x.T @ x for x in rng.normal(size=(2, 5, width)))
    matrix = clouds.transport(torch.tensor(source), torch.tensor(target)).double().numpy()

    ridge = clouds.SHRINKAGE * np.trace(target) / width * np.eye(width)
    np.testing.assert_allclose(matrix @ (source + ridge) @ matrix, target + ridge, atol=1e-3)
    expected = np.linalg.solve(source + ridge, sqrtm((source + ridge) @ (target + ridge)))
    np.testing.assert_allclose(matrix, expected, atol=1e-4)


def test_a_cloud_has_the_mean_of_the_positions_and_their_covariance_within_an_image():
    x = scenes(6, 7, 0, USED)
    sample = Sample.of(items_of(x), None, 0)
    summaries = summarise(Probe(network(), TWO_LAYERS, batch_size=5), sample.items, [], with_covariance=True)
    cloud = Images.of(sample, summaries, Standard(summaries.features, [])).cloud
    by_image = x.flatten(2).double().numpy()
    within = np.mean([np.cov(one, bias=True) for one in by_image], axis=0)
    np.testing.assert_allclose(cloud.means.mean(0)[0], by_image.mean((0, 2)), atol=1e-5)
    np.testing.assert_allclose(cloud.covariance, within, atol=1e-5)


@given(st.floats(0, 1), st.floats(0, 2), st.floats(0.01, 1), st.integers(0, 99))
def test_a_revision_equals_weighted_least_squares(taken, effect, error, seed):
    falls = np.random.default_rng(seed).normal(1, 5, 8)
    assume(abs(falls.mean() - taken * effect) < falls.std() > 2)  # so that neither limit on its weight applies
    noise = effects.DAMAGE * falls.std(ddof=1)
    design = np.array([[1 / error], [taken / noise]])
    [best], *_ = np.linalg.lstsq(design, [effect / error, falls.mean() / noise])
    shift, share_left = effects.Removal(np.arange(8), falls, falls, taken).revise(effect, error)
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
    for layers in ["near.0", "far.1"], ["near.0", "near.1"]:
        row = rows_of(TwoStreams(), layers=layers).loc["used"]
        assert row.verdict == "relies" and row.reliance == pytest.approx(WORTH[USED], abs=0.3)


def test_a_removal_with_no_scatter_never_has_all_the_weight():
    shift, share_left = effects.Removal(np.arange(16), np.zeros(16), np.zeros(16), taken=1).revise(1.0, 0.45)
    assert (shift, share_left) == pytest.approx((-2 / 3, 3**-0.5))


def test_a_texture_in_the_classs_own_channel_is_not_blamed_for_the_class():
    def chequered(x):
        x[:, CLASS] += 2 * (torch.arange(6)[:, None] + torch.arange(6)) % 4 * 2 - 2
        return x

    for seed in range(0, 40, 10):
        given = {"concepts": {"chequers": chequered(scenes(15, 15, seed + 1))}, "random": scenes(60, 60, seed + 2)}
        row = rows_of(Noisy(), **given, inputs=chequered(scenes(16, 0, seed + 3)), layers=["first", "rest.0"]).iloc[0]
        assert row.reliance_low < 0 < row.reliance_high


def test_the_cls_token_is_moved_by_its_own_mean():
    shifted = clouds.Cloud(torch.tensor([1.0, 9, 5]).reshape(1, 3, 1).expand(16, 3, 2), torch.eye(2))
    centred = clouds.Cloud(torch.zeros(16, 3, 2), torch.eye(2))
    move = clouds.Move(centred, shifted, Geometry("tokens", (18, 2), "last", (4, 4)))
    moved = move(torch.tensor([1, 0.5]), slice(0, 2), torch.zeros(2, 18, 2))
    np.testing.assert_allclose(moved[..., 0], np.outer([1, 0.5], [5, 0] + 16 * [1]), atol=1e-6)


def test_a_model_that_squeezes_its_batch_axis_and_twins_that_are_blank_work():
    class Squeeze(nn.Module):
        def forward(self, x):
            return x.squeeze()

    first, pool, _, last = network()
    model = nn.Sequential(first, pool, Squeeze(), last, nn.LogSoftmax(1))
    given = job(concepts={"used": images(16, 1, USED)}, inputs=images(14, 7, USED), layers=TWO_LAYERS)
    assert rows_of(model, **given).verdict.item() == "relies"

    pairs = helpers.data.pairs(images(16, 1, USED), images(16, 1) - 5)
    rectified = nn.Sequential(nn.ReLU(), *network())
    assert rows_of(rectified, **given | {"concepts": {"used": pairs}}).verdict.item() == "relies"


def test_many_concepts_in_the_inputs_share_a_fixed_number_of_passes():
    def n_passed(layers):
        model = network()
        sizes = []
        model.register_forward_hook(lambda module, given, output: sizes.append(len(output)))
        concepts = {str(mark): images(15, 1 + mark, mark) for mark in range(8)}
        rows_of(model, concepts=concepts, inputs=images(40, 20, *range(8)), layers=layers)
        return sum(sizes)

    assert n_passed(TWO_LAYERS) - n_passed("0") == 48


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
