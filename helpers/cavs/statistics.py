"""Each image's projection on the mean gradient: all that the tests and intervals need."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from helpers.base.messages import check_choice, progress
from helpers.base.randomness import Stream

# Tests and intervals on the images' projections. docs/statistics.md gives the reasons.

ALPHA = 0.05
N_BOOTSTRAP, N_PERMUTATIONS = 2000, 9999
# With more tests than this, the least p-value of the plain shuffles could hardly survive Holm's correction.
MAX_PLAIN_TESTS = 250
SMALL_P = 1e-3
# How far draws lean to a high or low mean, and to a narrow spread, in standard errors. The thresholds of thousands of
# tests lie near 4.5, and Welch's t also gets there with a smaller difference if the first side's values are alike.
TILTS = np.array([[4.5, 0], [-4.5, 0], [3, 4], [-3, 4]])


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

    def p_value(self, n: int, seed: tuple[int, ...]) -> np.ndarray:
        """Two-sided permutation test of equal means, on Welch's t with groups as the independent units.

        A group that lies on one side trades sides with other such groups. One that is on both swaps its two parts.
        """
        if not self.testable:
            return np.full(self.sums.shape[-1], np.nan)
        present = self.counts > 0
        pure = ~present.all(0)
        base, change = self._totals
        change = change.reshape(len(change), -1)
        n_groups, sides, n_first = present.sum(1), present[0, pure], int(present[0, pure].sum())
        observed = np.abs(_welch(base, n_groups))
        extreme = np.zeros(len(observed))
        chunks, of_pure, of_mixed = tuple(_chunks(n, max(change.shape))), change[pure], change[~pure]
        for firsts, swaps in _shuffles(seed, chunks, len(sides), n_first, len(of_mixed)):
            traded = np.unpackbits(firsts, axis=1, count=len(sides)) != sides
            moved = traded @ of_pure + np.unpackbits(swaps, axis=1, count=len(of_mixed)) @ of_mixed
            t = _welch(base + moved.reshape(len(moved), *base.shape), n_groups)
            extreme += (~(np.abs(t) < observed * (1 - 1e-9))).sum(0)
        return np.where(np.isnan(observed), np.nan, (extreme + 1) / (n + 1))

    def small_p_value(self, variable: int, n: int, rng: np.random.Generator) -> float:
        """The same test by importance sampling, which reaches far below 1 / n.

        Each group's side is drawn by itself, with odds that lean to one tail or the other, and a draw is weighted by
        its chance as a fair shuffle over its chance here. With the observed sides counted as one more draw, and odds
        that do not depend on them, that is a valid p-value (Harrison, 2012).
        """
        present = self.counts > 0
        pure, sides, n_groups = ~present.all(0), present[0], present.sum(1)
        n_pure, n_first = int(pure.sum()), int(sides[pure].sum())
        odds = _leaning_odds(self.sums[:, :, variable], pure, n_first)  # (tilt, group), as logarithms
        log_fair = -math.log(math.comb(n_pure, n_first)) - (len(pure) - n_pure) * math.log(2)
        log_none, chances = special.log_expit(-odds).sum(1), special.expit(odds).astype(np.float32)
        base, change = self._totals[0][variable], self._totals[1][:, variable]
        observed = abs(_welch(base, n_groups))

        def weights(drawn: np.ndarray) -> np.ndarray:
            return np.exp(log_fair - special.logsumexp(drawn @ odds.T + log_none, 1) + math.log(len(odds)))

        total = float(weights(sides[None])[0])
        for size in _chunks(n, len(pure)):
            drawn = rng.random((size, len(pure)), np.float32) < chances[rng.integers(len(odds), size=size)]
            drawn = drawn[(drawn & pure).sum(1) == n_first]  # no shuffle gives the others, so they weigh nothing
            t = _welch(base + (drawn != sides) @ change, n_groups)
            if len(extreme := drawn[~(np.abs(t) < observed * (1 - 1e-9))]):
                total += weights(extreme).sum()
        return min(1.0, max(total / (n + 1), 1e-300))

    @cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        """What `_welch` takes, (variable, 20), and how that changes if a group changes sides, (group, variable, 20)."""
        parts = np.stack([self.sums, np.broadcast_to(self.counts[..., None], self.sums.shape)], -1)
        kept = np.concatenate([parts[0], parts[1]], -1)  # (group, variable, 4): sum and count of each side
        kept, swapped = (_with_products(x) for x in (kept, np.roll(kept, 2, -1)))
        return kept.sum(0), swapped - kept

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


@lru_cache(2)
def _shuffles(
    seed: tuple[int, ...], chunks: tuple[int, ...], n_pure: int, n_first: int, n_mixed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """By chunk, as bits: the groups drawn for the first side, and those swapped. Concepts of one size share these."""
    rng, drawn = np.random.default_rng(seed), []
    for size in chunks:
        firsts = np.zeros((size, n_pure), bool)
        for row in firsts:
            row[rng.choice(n_pure, n_first, replace=False, shuffle=False)] = True
        drawn.append((np.packbits(firsts, axis=1), np.packbits(rng.integers(2, size=(size, n_mixed)), axis=1)))
    return drawn


def _leaning_odds(sums: np.ndarray, pure: np.ndarray, n_first: int) -> np.ndarray:
    """(tilts, groups): the log odds that a group is on the first side, or unswapped.

    They follow the groups' ranks, so that an outlier does not take up all the tilt.
    """
    n_pure, gaps = pure.sum(), (sums[0] - sums[1])[~pure]
    ranks = stats.rankdata(np.concatenate([sums.sum(0)[pure], gaps / 2, -gaps / 2]))
    scores = special.ndtri(ranks / (len(ranks) + 1))
    high, narrow, share = np.zeros(len(pure)), np.zeros(len(pure)), n_first / max(n_pure, 1)
    high[pure], high[~pure] = scores[:n_pure], np.subtract(*scores[n_pure:].reshape(2, -1))
    narrow[pure] = 1 - high[pure] ** 2
    variances = np.where(pure, share * (1 - share), 1 / 4)
    odds = TILTS @ [x / (math.sqrt(variances @ x**2) or 1) for x in (high, narrow)]
    for row in odds:  # so that as many groups as really lie on the first side are drawn for it, on average
        if 0 < n_first < n_pure:
            row[pure] += optimize.brentq(lambda x, row=row: special.expit(row[pure] + x).sum() - n_first, -1e3, 1e3)
        else:
            row[pure] = 30 if n_first else -30
    return odds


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


@dataclass(frozen=True)
class Evidence:
    """`projections` is (images, columns), a column a target and layer. The mappings pick a concept's rows."""

    projections: np.ndarray
    columns: list[tuple[str | int, str]]
    groups: np.ndarray
    members: dict[str, np.ndarray]
    reference: dict[str, np.ndarray]
    seed: int

    def tests(self) -> pd.DataFrame:
        """Each concept against its reference images."""
        n_tests = len(self.members) * len(self.columns)
        tables = []
        with progress("Permutation tests", len(self.members), "concept") as bar:
            for name, rows in self.members.items():
                tables.append(self._test(rows, self.reference[name], n_tests).assign(concept=name))
                bar.update()
        return _corrected(pd.concat(tables, ignore_index=True))

    def compare(self, concept: str, other: str) -> pd.DataFrame:
        for name in (concept, other):
            check_choice("concept", name, self.members)
        if concept == other:
            raise ValueError(f"Compare two different concepts, not {concept!r} with itself.")
        first, second = sorted([concept, other])  # so that either order draws the same permutations
        a, b = self.members[first], self.members[second]
        scale = self.projections[np.union1d(self.reference[first], self.reference[second])].std(0, ddof=1, dtype=float)
        table = self._test(a[~np.isin(a, b)], b[~np.isin(b, a)], len(self.columns), scale)
        if first != concept:
            table = table.assign(effect=-table.effect, effect_low=-table.effect_high, effect_high=-table.effect_low)
        table.insert(1, "concept", concept)
        table.insert(2, "other", other)
        return _corrected(table.drop(columns=["n_concept", "n_random", "testable"]))

    def _test(
        self, first: np.ndarray, second: np.ndarray, n_tests: int, scale: np.ndarray | None = None
    ) -> pd.DataFrame:
        if not len(first) + len(second):
            raise ValueError("The two concepts hold the same images, so there is nothing to compare.")
        samples = TwoSamples.of(self.projections, self.groups, first, second)
        effect, low, high = samples.effect(np.random.default_rng([self.seed, Stream.BOOTSTRAP]), scale)
        p_value = samples.p_value(N_PERMUTATIONS, (self.seed, Stream.PERMUTATIONS))
        if n_tests > MAX_PLAIN_TESTS:
            for i in np.flatnonzero(p_value <= SMALL_P):
                rng = np.random.default_rng([self.seed, Stream.PERMUTATIONS, 1])
                p_value[i] = samples.small_p_value(int(i), 2 * N_PERMUTATIONS, rng)
        n_concept, n_random = samples.counts.sum(1).astype(int)
        table = pd.DataFrame(self.columns, columns=["target", "layer"])
        table = table.assign(effect=effect, effect_low=low, effect_high=high, p_value=p_value)
        return table.assign(n_concept=n_concept, n_random=n_random, testable=samples.testable)

    def to_json(self) -> dict[str, Any]:
        def lists(arrays: dict[str, np.ndarray]) -> dict[str, list[int]]:
            return {name: rows.tolist() for name, rows in arrays.items()}

        arrays = {"projections": self.projections.tolist(), "groups": self.groups.tolist()}
        return vars(self) | arrays | {"members": lists(self.members), "reference": lists(self.reference)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Evidence":
        members, reference = (
            {k: np.array(v, int) for k, v in content[key].items()} for key in ("members", "reference")
        )
        columns = [(target, layer) for target, layer in content["columns"]]
        return cls(
            np.array(content["projections"]), columns, np.array(content["groups"]), members, reference, content["seed"]
        )


def _corrected(table: pd.DataFrame) -> pd.DataFrame:
    adjusted = holm(table.p_value.to_numpy())
    return table.assign(p_adjusted=adjusted, significant=adjusted < ALPHA)
