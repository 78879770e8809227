"""Figures with 95% intervals, and ways to combine them.

With `n_tests`, an interval is widened by Bonferroni's rule, so that the least or the greatest of so many can be taken.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from scipy import stats


class Lacking(Exception):
    """A run bears on a claim, but lacks what the message names."""


@dataclass(frozen=True)
class Estimate:
    """An end that nothing bounds is infinite. An exact count has both ends at its value."""

    value: float
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if math.isnan(self.value):
            raise Lacking("values to measure, where its tables have blanks")

    @property
    def has_interval(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)


def around(value: float, error: float, degrees: float = math.inf, n_tests: int = 1) -> Estimate:
    """Student's interval. Repeats that happen to be equal give none, since they say nothing of the spread."""
    if degrees < 1 or not error > 1e-12:
        return Estimate(value)
    margin = stats.t.isf(0.025 / n_tests, degrees) * error
    return Estimate(value, value - margin, value + margin)


def mean_of(repeats: pd.Series, n_tests: int = 1) -> Estimate:
    return around(repeats.mean(), repeats.sem(), repeats.count() - 1, n_tests)


def ratio_of(first: pd.Series, second: pd.Series, n_tests: int = 1) -> Estimate:
    """The ratio of two samples' means, with an interval on the log scale."""
    error = math.hypot(first.sem() / first.mean(), second.sem() / second.mean())
    log = around(math.log(first.mean() / second.mean()), error, min(first.count(), second.count()) - 1, n_tests)
    if not log.has_interval:
        return Estimate(math.exp(log.value))
    return Estimate(math.exp(log.value), math.exp(log.low), math.exp(log.high))


def share_of(share: float, n: int) -> Estimate:
    """Wilson's interval, which has a width even at a share of 0 or 1."""
    if n < 1:
        return Estimate(share)
    z = stats.norm.isf(0.025)
    centre, margin = share + z**2 / (2 * n), z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))
    return Estimate(share, (centre - margin) / (1 + z**2 / n), (centre + margin) / (1 + z**2 / n))


def share_error(share: float, n: int) -> float:
    """Agresti and Coull's standard error."""
    share = (share * n + 2) / (n + 4)
    return math.sqrt(share * (1 - share) / (n + 4))


def least(estimates: Sequence[Estimate]) -> Estimate:
    return Estimate(min(x.value for x in estimates), min(x.low for x in estimates), min(x.high for x in estimates))


def greatest(estimates: Sequence[Estimate]) -> Estimate:
    return Estimate(max(x.value for x in estimates), max(x.low for x in estimates), max(x.high for x in estimates))


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of just these independent figures, and not of others like them."""
    n = len(estimates)
    value = sum(x.value for x in estimates) / n
    down, up = math.hypot(*(x.value - x.low for x in estimates)), math.hypot(*(x.high - x.value for x in estimates))
    return Estimate(value, value - down / n, value + up / n)
