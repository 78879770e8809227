import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from helpers.scorecard.estimates import Estimate, Lacking, average, greatest, least, mean_of, ratio_of, share_of
from helpers.scorecard.verdicts import Rule


@pytest.mark.parametrize(("n_tests", "level"), [(1, 0.95), (5, 0.99)])
def test_a_mean_has_students_interval(n_tests, level):
    values = [0.3, 0.1, 0.25, 0.7]
    found = mean_of(pd.Series([*values, np.nan]), n_tests)
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(level))


@pytest.mark.parametrize("values", [[0.3], [0.1, 0.1, 0.1]])
def test_repeats_without_a_spread_decide_nothing(values):
    assert Rule(above=0).side(mean_of(pd.Series(values))) == "undecided"


def test_blanks_are_no_figure():
    with pytest.raises(Lacking):
        mean_of(pd.Series([np.nan, np.nan]))


@pytest.mark.parametrize(("k", "n"), [(0, 39), (3, 3), (7, 20)])
def test_a_share_has_wilsons_interval(k, n):
    found = share_of(k / n, n)
    assert (found.low, found.high) == pytest.approx(stats.binomtest(k, n).proportion_ci(method="wilson"), abs=1e-12)


def test_intervals_hold_the_truth():
    rng = np.random.default_rng(0)
    ratios = [ratio_of(pd.Series(rng.gamma(20, 5, 4)), pd.Series(rng.gamma(20, 1, 30))) for _ in range(300)]
    assert 0.93 < np.mean([x.low < 5 < x.high for x in ratios]) < 1
    ties = [least([mean_of(pd.Series(rng.normal(1, 1, 5)), 3) for _ in range(3)]) for _ in range(200)]
    assert 0.92 < np.mean([x.low < 1 < x.high for x in ties]) < 1


def test_combinations():
    first, second = Estimate(10, 7, 16), Estimate(12, 8, 20)
    assert average([first, second]) == Estimate(11, 11 - 5 / 2, 11 + 10 / 2)
    assert (least([first, second]), greatest([first, second])) == (first, second)
    assert not average([first, Estimate(3)]).has_interval


@settings(derandomize=True, deadline=None, max_examples=60)
@given(*[st.integers(-3, 3)] * 2, *[st.integers(0, 3)] * 2, st.booleans(), st.booleans())
def test_a_side_is_one_that_the_whole_interval_takes(low, limit, width, room, has_floor, has_ceiling):
    floor, ceiling = limit if has_floor else -math.inf, limit + room + 1 if has_ceiling else math.inf
    inside = {floor < x < ceiling for x in np.arange(low, low + width + 0.25, 0.5)}
    expected = "undecided" if len(inside) == 2 else "agrees" if True in inside else "differs"
    assert Rule(floor, ceiling).side(Estimate(low, low, low + width)) == expected
