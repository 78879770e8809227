"""Tests and intervals on the images' projections. docs/statistics.md gives the reasons."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
N_BOOTSTRAP = 2000


def n_permutations(n_tests: int) -> int:
    """Enough that the smallest p-value, times the number of tests, is at most half of ALPHA."""
    return max(9999, math.ceil(2 * n_tests / ALPHA))


@dataclass(frozen=True)
class TwoSamples:
    """Two samples of several variables, reduced to sums by group: (side, group) and (side, group, variable)."""

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> "TwoSamples":
        """`first` and `second` pick rows of `values` (images, variables). An image in both counts for the first."""
        rows = np.concatenate([first, second[~np.isin(second, first)]])
        side, group = (np.arange(len(rows)) >= len(first)).astype(int), pd.factorize(groups[rows])[0]
        centred = values[rows].astype(float) - values[rows].mean(0, dtype=float)
        totals = np.zeros((3, 2, group.max() + 1, values.shape[1]))
        for power in range(3):
            np.add.at(totals[power], (side, group), centred**power)
        return cls(totals[0, :, :, 0], totals[1], totals[2])

    @property
    def testable(self) -> bool:
        return bool(((self.counts > 0).sum(1) >= 2).all())

    def p_value(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Two-sided permutation test of equal means, on Welch's t with groups as the independent units.

        A group that lies on one side trades sides with other such groups. One that is on both swaps its two parts.
        """
        if not self.testable:
            return np.full(self.sums.shape[-1], np.nan)
        present = self.counts > 0
        pure = ~present.all(0)
        parts = np.stack([self.sums, np.broadcast_to(self.counts[..., None], self.sums.shape)], -1)
        kept = np.concatenate([parts[0], parts[1]], -1)  # (group, variable, 4): sum and count of each side
        kept, swapped = (_with_products(x) for x in (kept, np.roll(kept, 2, -1)))
        base, change = kept.sum(0), (swapped - kept).reshape(len(kept), -1)
        n_groups, sides, n_first = present.sum(1), present[0, pure].astype(float), int(present[0, pure].sum())
        observed = np.abs(_welch(base, n_groups))
        extreme = np.zeros(len(observed))
        for size in _chunks(n, max(change.shape)):
            traded = np.tile(sides, (size, 1))
            for row in traded:
                row[rng.choice(len(sides), n_first, replace=False, shuffle=False)] -= 1
            moved = np.abs(traded) @ change[pure] + rng.integers(2, size=(size, (~pure).sum())) @ change[~pure]
            t = _welch(base + moved.reshape(size, *base.shape), n_groups)
            extreme += (~(np.abs(t) < observed * (1 - 1e-9))).sum(0)
        return np.where(np.isnan(observed), np.nan, (extreme + 1) / (n + 1))

    def effect(self, rng: np.random.Generator, scale: np.ndarray | None = None) -> np.ndarray:
        """(3, variables): the difference of means over `scale`, and the ends of its 95% bootstrap interval.

        The default scale is the second sample's standard deviation, which is then resampled too.
        """
        effect = self._effect(np.ones((1, self.counts.shape[1])), scale)
        if not self.testable:
            return np.concatenate([effect, np.full((2, effect.shape[1]), np.nan)])
        kinds = (self.counts[0] > 0) + 2 * (self.counts[1] > 0)
        draws = []
        for size in _chunks(N_BOOTSTRAP, len(kinds)):
            weights = np.empty((len(kinds), size))
            for kind in np.unique(kinds):
                n = (kinds == kind).sum()
                picks = rng.integers(n, size=(size, n)) + n * np.arange(size)[:, None]
                weights[kinds == kind] = np.bincount(picks.ravel(), minlength=size * n).reshape(size, n).T
            draws.append(self._effect(weights.T, scale))
        ends = pd.DataFrame(np.concatenate(draws)).quantile([ALPHA / 2, 1 - ALPHA / 2])
        return np.concatenate([effect, ends.to_numpy()])

    def _effect(self, weights: np.ndarray, scale: np.ndarray | None) -> np.ndarray:
        n = (self.counts @ weights.T)[..., None]
        with np.errstate(divide="ignore", invalid="ignore"):
            means = weights @ self.sums / n
            if scale is None:
                scale = np.sqrt((weights @ self.squares[1] - n[1] * means[1] ** 2) / (n[1] - 1))
            effect = (means[0] - means[1]) / scale
        return np.where(np.isfinite(effect), effect, np.nan)


def error_over_inputs(projections: np.ndarray, members: np.ndarray, reference: np.ndarray) -> float:
    """Half of the effect's 95% interval over inputs, by the jackknife: each column lacks one fold of them."""
    n, others = projections.shape[1], projections[reference[~np.isin(reference, members)]]
    if min(n, len(others)) < 2:
        return math.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = (projections[members].mean(0) - others.mean(0)) / others.std(0, ddof=1)
        return float(stats.t.isf(ALPHA / 2, n - 1) * np.sqrt((n - 1) * effects.var()))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment. A NaN is not a test, and stays NaN."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def classic_p(scores: np.ndarray, random_scores: np.ndarray) -> float:
    """The papers' test: a two-sided t-test of a concept's scores against those of random CAVs."""
    if min(len(scores), len(random_scores)) < 2:
        return math.nan
    summaries = [value for x in (scores, random_scores) for value in (x.mean(), x.std(ddof=1), len(x))]
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(stats.ttest_ind_from_stats(*summaries).pvalue)


def _with_products(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x, (x[..., :, None] * x[..., None, :]).reshape(*x.shape[:-1], 16)], -1)


def _welch(totals: np.ndarray, n_groups: np.ndarray) -> np.ndarray:
    """From the totals over groups of `_with_products`. With one image a group, this is Welch's t exactly."""
    sum_a, n_a, sum_b, n_b = np.moveaxis(totals[..., :4], -1, 0)
    mean_a, mean_b = sum_a / n_a, sum_b / n_b
    a, b = np.sqrt(n_groups / (n_groups - 1))
    # A group's share of the error in mean_a - mean_b is linear in its sums and counts.
    share = np.stack([a / n_a, -a * mean_a / n_a, -b / n_b, b * mean_b / n_b], -1)
    variance = np.einsum("...i,...ij,...j", share, totals[..., 4:].reshape(*share.shape, 4), share)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (mean_a - mean_b) / np.sqrt(variance.clip(min=0))


def _chunks(total: int, width: int) -> Iterator[int]:
    step = max(1, 2**20 // width)
    return (min(step, total - start) for start in range(0, total, step))
