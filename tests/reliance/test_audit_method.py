"""The audit's estimates, against plain references and against truths that are known exactly."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from torch import nn

import helpers
from helpers.data.images import items_of
from helpers.reliance.detectors import Ridge
from helpers.reliance.samples import Sample
from helpers.reliance.verdicts import Reliance, disagreement, judge
from tests import toys
from tests.reliance.test_audit import CLASS, OPPOSED, UNUSED, USED, WORTH, foreign, images, job, network, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:With only")
SHIFT = 1.5  # what a scene's class adds to the margin, or takes from it


def margins(x):
    with torch.no_grad():
        return network()(x).diff(dim=1)[:, 0].double().numpy()


def scenes(n_first, n_second, seed, *marks, visible=1.0):
    """Images of two classes, which differ in all the channels that hold no mark. Only a share of that is `visible`."""
    x = images(n_first + n_second, seed, *marks)
    x[:n_first, CLASS:] += visible * SHIFT
    x[n_first:, CLASS:] -= visible * SHIFT
    return x


def holds(row, truth):
    return row.reliance_low < truth < row.reliance_high


@given(st.lists(st.integers(0, 8), max_size=25), st.integers(1, 30), st.floats(0.1, 10), st.integers(0, 99))
def test_held_out_predictions_equal_refitting_without_each_group(more_groups, n_features, penalty, seed):
    groups = np.array([0, 1, *more_groups])
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(len(groups), n_features))
    values = rng.normal(size=(len(groups), 2))
    expected = np.empty_like(values)
    for group in set(groups):
        is_held = groups == group
        expected[is_held] = KernelRidge(alpha=penalty).fit(x[~is_held], values[~is_held]).predict(x[is_held])

    ridge = Ridge(x @ x.T, penalty, groups)
    np.testing.assert_allclose(ridge.held_out(values), expected, atol=1e-7)
    np.testing.assert_allclose(ridge.held_out(values[:, 0]), expected[:, 0], atol=1e-7)
    np.testing.assert_allclose(ridge.weights(values), KernelRidge(alpha=penalty).fit(x, values).dual_coef_, atol=1e-7)


def test_the_effect_of_pairs_is_their_mean_difference():
    """With foreign inputs, each one that shows the concept is given its mean effect."""
    without = scenes(17, 3, 1)
    strengths = torch.linspace(0.8, 1.2, 20)[:, None, None, None]
    marked = without + strengths * (scenes(17, 3, 1, USED) - without)
    inputs = scenes(12, 0, 7, USED)
    inputs[:, OPPOSED] -= 5
    concepts = {"used": helpers.data.pairs(marked, without)}
    row = rows_of(concepts=concepts, random=scenes(60, 60, 6), inputs=inputs).loc["used"]
    assert row.present == 1 and row.reliance_high == math.inf
    assert row.reliance == pytest.approx(np.mean(margins(marked) - margins(without)), abs=1e-5)


def test_an_unlucky_mix_of_classes_among_the_examples_is_corrected():
    plain = []
    rows = []
    for seed in range(0, 40, 10):
        examples = scenes(21, 9, seed + 1, UNUSED)
        random = scenes(60, 60, seed + 2)
        plain.append(margins(examples).mean() - margins(random).mean())
        rows.append(rows_of(concepts={"unused": examples}, random=random, inputs=scenes(6, 6, seed + 3, UNUSED)))
    table = pd.concat(rows)
    assert np.mean(plain) == pytest.approx(0.4 * SHIFT, abs=0.1)
    assert table.reliance.abs().mean() < np.mean(plain) / 2
    assert all(holds(row, 0) and row.verdict != "relies" for row in table.itertuples())


@pytest.mark.parametrize("is_paired", [False, True])
def test_a_concept_that_hides_content_is_worth_less_where_that_content_helps(is_paired):
    examples = scenes(15, 15, 1, USED, visible=0.4)
    concepts = {"cover": helpers.data.pairs(examples, scenes(15, 15, 1)) if is_paired else examples}
    for sizes in (12, 0), (0, 12):
        inputs = scenes(*sizes, 7, USED, visible=0.4)
        truth = np.mean(margins(inputs) - margins(scenes(*sizes, 7)))
        row = rows_of(concepts=concepts, random=scenes(60, 60, 6), inputs=inputs).loc["cover"]
        assert abs(truth - WORTH[USED]) == pytest.approx(0.6 * SHIFT, abs=1e-4)
        assert holds(row, truth) and abs(row.reliance - truth) < abs(WORTH[USED] - truth)


def test_each_input_counts_by_its_own_amount():
    inputs = torch.cat([images(12, 7, USED), images(12, 8)])
    report = helpers.audit(network(), **job(inputs=inputs), layers="0")
    row = report.table.iloc[0]
    assert (row.concept, row.verdict) == ("used", "relies") and 0.5 <= row.present < 0.65
    assert row.reliance == pytest.approx(WORTH[USED] / 2, abs=0.15) and holds(row, WORTH[USED] / 2)
    by_input = report.by_input[report.by_input.concept == "used"]
    np.testing.assert_allclose(by_input.reliance, np.repeat([WORTH[USED], 0], 12), atol=0.4)


def test_intervals_hold_the_truth_of_several_shortcuts_in_one_picture():
    tables = pd.concat([rows_of(**job(10 * seed)) for seed in range(12)])
    truths = tables.index.map({"used": WORTH[USED], "opposed": WORTH[OPPOSED], "unused": 0, "fake": 0}).to_numpy()
    assert ((tables.reliance_low < truths) & (truths < tables.reliance_high)).mean() >= 0.9

    used = tables.loc["used"]
    assert (used.reliance_high - used.reliance_low).median() < 0.6 * WORTH[USED]  # so not by width alone
    assert set(used.verdict) == {"relies"} and set(tables.verdict["opposed"]) == {"opposes"}
    assert set(tables.verdict["fake"]) == {"unclear"} and set(tables.verdict["unused"]) <= {"negligible", "unclear"}


def test_the_interval_counts_the_inputs_and_keeps_their_groups_together():
    def width(inputs):
        row = rows_of(inputs=inputs).loc["used"]
        return row.reliance_high - row.reliance_low

    mixed = torch.cat([images(6, 1, USED), images(4, 2)])
    assert math.inf > width(mixed) > 1.3 * width(images(10, 1, USED))
    grouped = [item.__class__(item.name, item.source, i, group=i // 2) for i, item in enumerate(items_of(mixed))]
    assert math.inf > width(helpers.data.ImageSet("grouped", grouped)) > 1.3 * width(mixed)


def test_foreign_random_images_give_only_a_least_size():
    table = rows_of(inputs=foreign(job()["inputs"]))
    used = table.loc["used"]
    opposed = table.loc["opposed"]
    assert used.verdict == "relies" and WORTH[USED] / 2 < used.reliance_low < WORTH[USED]
    assert opposed.verdict == "opposes" and WORTH[OPPOSED] < opposed.reliance_high < WORTH[OPPOSED] / 2
    assert (used.reliance_high, opposed.reliance_low) == (math.inf, -math.inf)
    assert table.verdict["unused"] == "unclear" and (table.note.str.count("unlike the inputs") == 1).all()


def test_examples_that_alone_share_the_inputs_collection_get_no_verdict():
    given = job()
    concepts = {name: foreign(examples) for name, examples in given["concepts"].items()}
    table = rows_of(concepts=concepts, inputs=foreign(images(12, 7, USED)))
    assert (table.reliance_low == -math.inf).all() and (table.reliance_high == math.inf).all()
    assert set(table.verdict) == {"unclear"} and table.note.str.contains("in more than the concept").all()


def test_pairs_leave_out_what_else_the_images_hold():
    marked = images(20, 1, UNUSED, shift=1.5)
    given = {"inputs": images(12, 2, UNUSED, shift=1.5)}
    with pytest.warns(UserWarning, match="'mark': the model takes 100% of its images for 1"):
        assert rows_of(concepts={"mark": marked}, **given).reliance.item() > 1
    paired = rows_of(concepts={"mark": helpers.data.pairs(marked, images(20, 1, shift=1.5))}, **given)
    assert paired.verdict.item() == "negligible" and paired.reliance.item() == pytest.approx(0, abs=1e-4)


class TwoStreams(nn.Module):
    def __init__(self):
        super().__init__()
        self.near = network(0.0)
        self.far = network()

    def forward(self, x):
        return 0 * self.near(x) + self.far(x)


def test_a_layer_need_only_see_the_concept_and_not_carry_the_answer():
    row = rows_of(TwoStreams(), layers="near.0").loc["used"]
    assert row.verdict == "relies" and row.reliance == pytest.approx(WORTH[USED], abs=0.15)


def merging():
    """From its second layer on, it cannot tell the unused channel's mark from the used one's, and relies on both."""
    first, *rest = network()
    merge = nn.Conv2d(12, 12, 1, bias=False)
    merge.weight.data = torch.eye(12)[..., None, None].clone()
    merge.weight.data[[USED, UNUSED], UNUSED] = torch.tensor([1.0, 0])[:, None, None]
    return nn.Sequential(first, merge, nn.Identity(), *rest)


def test_a_mark_gets_no_credit_for_one_that_late_layers_confuse_with_it():
    concepts = {"there": images(15, 1, USED), "elsewhere": images(15, 2, UNUSED)}
    table = rows_of(merging(), concepts=concepts, inputs=images(12, 7, USED), layers=["2", "1", "0"])
    assert table.reliance[["there", "elsewhere"]].tolist() == pytest.approx([WORTH[USED], 0], abs=0.2)
    assert table.verdict["there"] == "relies" and table.verdict["elsewhere"] == "unclear"
    assert table.note["elsewhere"].count("the layers disagree") == 1


def test_a_mark_that_is_fainter_in_the_inputs_is_not_cleared():
    faint = 0.85 * images(30, 7) + 0.15 * images(30, 7, USED)
    row = rows_of(network(40.0), concepts={"used": images(15, 1, USED)}, inputs=faint).loc["used"]
    assert row.verdict in ("relies", "unclear") and holds(row, 0.15 * 40 / 3)


@pytest.mark.parametrize(
    ("fall", "low", "high", "changes", "verdict"),
    [
        (1, 0.5, 1.5, {}, "relies"),
        (-1, -1.5, -0.5, {}, "opposes"),
        (1, 0.5, math.inf, {}, "relies"),
        (-1, -math.inf, -0.5, {}, "opposes"),
        (0.1, -0.1, 0.29, {"is_absent": True}, "negligible"),
        (0, -0.01, math.inf, {}, "unclear"),
        (1, -math.inf, math.inf, {}, "unclear"),
        (0.2, 0.1, 0.31, {}, "unclear"),
        (1, 0.1, 1.9, {}, "unclear"),
        (1, 0.5, 1.5, {"is_absent": True}, "unclear"),
        (1, 0.5, 1.5, {"doubt": "why"}, "unclear"),
    ],
)
def test_the_rule(fall, low, high, changes, verdict):
    falls = np.array([fall])
    given, advice = judge(Reliance(falls, falls, low, high, **changes), label_fall=fall, doubt="", bound=0.3)
    assert given == verdict and bool(advice) == (verdict == "unclear")


def test_layers_that_disagree_are_named():
    assert "disagree (0.01 at a, -0.22 at b, 4.70 at c)" in disagreement({"a": 0.01, "b": -0.22, "c": 4.7}, bound=0.3)
    for falls in [0.2, -0.2], [3, 4.7], [5], []:  # too small to matter, near enough, or nothing to compare
        assert not disagreement(dict(enumerate(falls)), bound=0.3)


@given(st.lists(st.integers(0, 12), min_size=8, max_size=60), st.integers(2, 30))
def test_a_sample_is_cut_to_as_many_groups_as_it_can_hold_and_each_has_its_own_weights(groups, n):
    sample = Sample(items_of(toys.noise(len(groups), 0)), np.array(groups))
    cut = sample.at_most(n)
    assert (len(cut), cut.n_groups) == (min(n, len(groups)), min(n, sample.n_groups))
    assert len({(key, *row) for key, row in zip(groups, sample.weights().T.tolist(), strict=True)}) == sample.n_groups
