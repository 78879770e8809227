from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from helpers.cavs.statistics import Evidence, TwoSamples, classic_p, holm

TRIALS = 600  # one column a trial: the rate's standard error is 0.009


def samples(first, second, groups=None):
    values = np.concatenate([first, second]).reshape(len(first) + len(second), -1)
    rows = np.arange(len(values))
    return TwoSamples.of(values, rows if groups is None else groups, rows[: len(first)], rows[len(first) :])


def rate(*arguments):
    return (samples(*arguments).p_value(399, (1,)) <= 0.05).mean()


def test_the_p_value_matches_a_full_enumeration_of_welchs_t():
    x = np.random.default_rng(0).normal(size=12) * ([3] * 4 + [1] * 8) + ([2] * 4 + [0] * 8)
    t = np.abs(
        [stats.ttest_ind(x[list(c)], np.delete(x, c), equal_var=False).statistic for c in combinations(range(12), 4)]
    )
    found = samples(x[:4], x[4:]).p_value(99_999, (0,))
    assert found[0] == pytest.approx((t >= t[0]).mean(), abs=0.005)


@pytest.mark.parametrize("spread", [1, 3, 1 / 3])
def test_fake_concepts_pass_one_time_in_twenty(spread):
    rng = np.random.default_rng(0)
    assert 0.025 < rate(spread * rng.normal(size=(60, TRIALS)), rng.normal(size=(400, TRIALS))) < 0.08


@pytest.mark.parametrize("shared", [0, 6, 12])
def test_and_with_grouped_images(shared):
    """Twelve patients give the concept, and `shared` of them also give random images."""
    rng = np.random.default_rng(0)
    groups = np.concatenate(
        [np.repeat(np.arange(12), 5), np.repeat(np.arange(40) + 12 - shared, rng.integers(2, 9, 40))]
    )
    x = 2 * rng.normal(size=(52, TRIALS))[groups] + rng.normal(size=(len(groups), TRIALS))
    assert 0.025 < rate(x[:60], x[60:], groups) < 0.08
    assert rate(x[:60], x[60:]) > 0.2  # what ignoring the groups would do
    low, high = samples(x[:60], x[60:], groups).effect(rng)[1:]
    assert ((low < 0) & (high > 0)).mean() > 0.88


def test_the_interval_covers_the_true_effect():
    rng = np.random.default_rng(0)
    first, second = rng.normal(2, 3, (60, TRIALS)), rng.normal(0, 2, (200, TRIALS))
    effect, low, high = samples(first, second).effect(rng)
    np.testing.assert_allclose(effect, (first.mean(0) - second.mean(0)) / second.std(0, ddof=1))
    assert 0.92 < ((low < 1) & (high > 1)).mean() < 0.975


def test_nothing_to_test_gives_nan():
    assert np.isnan(samples(np.zeros(5), np.zeros(5)).p_value(99, (0,))).all()
    assert np.isnan(samples(np.arange(3), np.arange(3), np.array([0, 0, 0, 1, 2, 3])).p_value(99, (0,))).all()
    assert np.isnan(classic_p(np.ones(4), np.ones(4)))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_matches_its_definition_and_ignores_nan(p):
    expected = [min(1, max(q * sum(r >= q for r in p) for q in p if q <= own)) for own in p]
    np.testing.assert_allclose(holm(np.array([np.nan, *p])), [np.nan, *expected])


def all_labellings(x, n_first):
    """Each way to pick the first side, with its exact p-value, the most extreme first."""
    firsts = np.array(list(combinations(range(len(x)), n_first)))
    seconds = np.array([np.delete(np.arange(len(x)), first) for first in firsts])
    t = np.abs(stats.ttest_ind(x[firsts], x[seconds], axis=1, equal_var=False).statistic)
    order = np.argsort(-t)
    return firsts[order], seconds[order], np.arange(1, len(t) + 1) / len(t)


@pytest.mark.parametrize("kind", ["normal", "exponential"])
def test_small_p_values_match_a_full_enumeration(kind):
    x = getattr(np.random.default_rng(0), kind)(size=24)
    firsts, seconds, exact = all_labellings(x, 5)  # 42,504 of them
    for i in (0, 3, 10, 40):
        found = samples(x[firsts[i]], x[seconds[i]]).small_p_value(0, 19_998, np.random.default_rng(i))
        assert found == pytest.approx(exact[i], rel=0.4)


def test_small_p_values_of_groups_on_both_sides_match_a_full_enumeration():
    rng = np.random.default_rng(0)
    first, second = rng.normal(1.5, 1, 16), rng.normal(0, 1, 16)
    signs = np.array(list(product([1, -1], repeat=16)))
    t = np.abs(stats.ttest_1samp(signs * (first - second), 0, axis=1).statistic)
    exact = (t >= t[0] * (1 - 1e-9)).mean()
    found = samples(first, second, np.tile(np.arange(16), 2)).small_p_value(0, 19_998, rng)
    assert exact < 2e-3 and found == pytest.approx(exact, rel=0.3)


def test_small_p_values_hold_their_level_even_with_few_draws():
    x = np.random.default_rng(1).exponential(size=14)
    firsts, seconds, _ = all_labellings(x, 4)  # under the null, each of the 1,001 is as likely
    rng = np.random.default_rng(0)
    found = np.array([samples(x[a], x[b]).small_p_value(0, 30, rng) for a, b in zip(firsts, seconds, strict=True)])
    for level in (0.005, 0.02, 0.05):
        assert (found <= level).mean() <= 1.2 * level


def test_a_clear_effect_survives_holm_among_many_tests():
    """Plain shuffles stop at 1e-4, which 600 tests would turn into 0.06."""
    projections = np.random.default_rng(0).normal(size=(60, 600))
    projections[:20, :3] += 3
    rows = np.arange(60)
    evidence = Evidence(projections, [(0, str(i)) for i in range(600)], rows, {"a": rows[:20]}, {"a": rows[20:]}, 0)
    assert np.flatnonzero(evidence.tests().significant).tolist() == [0, 1, 2]
