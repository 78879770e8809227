"""TCAV's tests and intervals. docs/statistics.md gives the reasons for them.

Each image is one number here: its projection on the inputs' mean gradient. A concept's images are one sample of such
numbers, and the random images another. The *effect* is the difference of their means, its interval comes from a
bootstrap, and its p-value from a permutation test. Related images form a *group*, which is resampled and shuffled
whole. Where none are related, each image is a group.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from helpers.base.messages import check_choice, progress
from helpers.base.randomness import Stream

ALPHA = 0.05
N_BOOTSTRAP = 2000
N_PERMUTATIONS = 9999

# Among more tests than this, even the least p-value of plain shuffles could hardly survive Holm's correction.
# There, each p-value up to SMALL_P is computed again by importance sampling.
MAX_PLAIN_TESTS = 250
SMALL_P = 1e-3
# How far its draws lean to a high or low mean, and to a narrow spread, in standard errors. The thresholds of thousands
# of tests lie near 4.5, and Welch's t also gets there with a smaller difference if the first side's values are alike.
TILTS = np.array([[4.5, 0], [-4.5, 0], [3, 4], [-3, 4]])


@dataclass(frozen=True)
class Evidence:
    """All that the tests need. A result keeps it, so that concepts can be compared later."""

    projections: np.ndarray  # (images, columns)
    columns: list[tuple[str | int, str]]  # the target and the layer of each
    groups: np.ndarray  # (images,)
    members: dict[str, np.ndarray]  # by concept, the rows of its images
    reference: dict[str, np.ndarray]  # by concept, the rows of the random images that it is set against
    seed: int

    def tests(self) -> pd.DataFrame:
        """Each concept against its random images, for each target and layer."""
        n_tests = len(self.members) * len(self.columns)
        tables = []
        with progress("Permutation tests", len(self.members), "concept") as bar:
            for concept in self.members:
                table = self._test(self.members[concept], self.reference[concept], n_tests)
                tables.append(table.assign(concept=concept))
                bar.update()
        return _with_holm(pd.concat(tables, ignore_index=True))

    def compare(self, concept: str, other: str) -> pd.DataFrame:
        """One concept against another, leaving out the images that they share."""
        check_choice("concept", concept, self.members)
        check_choice("concept", other, self.members)
        first, second = sorted([concept, other])  # so that either order draws the same permutations
        only_first = _without(self.members[first], self.members[second])
        only_second = _without(self.members[second], self.members[first])
        if len(only_first) + len(only_second) == 0:
            raise ValueError(f"Compare two different concepts: {concept!r} and {other!r} hold the same images.")

        # The unit is the random images' standard deviation, as it is for each concept's own effect.
        random = np.union1d(self.reference[first], self.reference[second])
        scale = self.projections[random].std(0, ddof=1, dtype=float)
        table = self._test(only_first, only_second, len(self.columns), scale)
        if first != concept:
            table = table.assign(effect=-table.effect, effect_low=-table.effect_high, effect_high=-table.effect_low)
        table.insert(1, "concept", concept)
        table.insert(2, "other", other)
        return _with_holm(table.drop(columns=["n_concept", "n_random", "testable"]))

    def _test(
        self, first: np.ndarray, second: np.ndarray, n_tests: int, scale: np.ndarray | None = None
    ) -> pd.DataFrame:
        """Two sets of rows against each other, with a row of the table for each target and layer."""
        samples = TwoSamples.of(self.projections, self.groups, first, second)
        effect = samples.effect(np.random.default_rng([self.seed, Stream.BOOTSTRAP]), scale)
        p_values = samples.p_value(N_PERMUTATIONS, seed=(self.seed, Stream.PERMUTATIONS))
        if n_tests > MAX_PLAIN_TESTS:
            for column in np.flatnonzero(p_values <= SMALL_P):
                rng = np.random.default_rng([self.seed, Stream.PERMUTATIONS, 1])
                p_values[column] = samples.small_p_value(int(column), 2 * N_PERMUTATIONS, rng)
        return pd.DataFrame(self.columns, columns=["target", "layer"]).assign(
            effect=effect.value,
            effect_low=effect.low,
            effect_high=effect.high,
            p_value=p_values,
            n_concept=int(samples.counts[0].sum()),
            n_random=int(samples.counts[1].sum()),
            testable=samples.testable,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "projections": self.projections.tolist(),
            "columns": self.columns,
            "groups": self.groups.tolist(),
            "members": {concept: rows.tolist() for concept, rows in self.members.items()},
            "reference": {concept: rows.tolist() for concept, rows in self.reference.items()},
            "seed": self.seed,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Evidence":
        return cls(
            projections=np.array(content["projections"]),
            columns=[(target, layer) for target, layer in content["columns"]],
            groups=np.array(content["groups"]),
            members={concept: np.array(rows, int) for concept, rows in content["members"].items()},
            reference={concept: np.array(rows, int) for concept, rows in content["reference"].items()},
            seed=content["seed"],
        )


class Effect(NamedTuple):
    """An effect and the ends of its 95% interval, each with a value a column."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class TwoSamples:
    """Two samples, or *sides*, reduced to sums by group. Each column is a test of its own."""

    counts: np.ndarray  # (2, groups)
    sums: np.ndarray  # (2, groups, columns)
    squares: np.ndarray  # (2, groups, columns)

    @classmethod
    def of(cls, values: np.ndarray, groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> "TwoSamples":
        """`first` and `second` pick rows of `values` (images, columns). An image in both counts for the first."""
        rows = np.concatenate([first, _without(second, first)])
        side = (np.arange(len(rows)) >= len(first)).astype(int)
        group, distinct_groups = pd.factorize(groups[rows])
        centred = values[rows].astype(float) - values[rows].mean(0, dtype=float)  # so that the squares lose no digits

        counts = np.zeros((2, len(distinct_groups)))
        sums = np.zeros((*counts.shape, values.shape[1]))
        squares = np.zeros_like(sums)
        np.add.at(counts, (side, group), 1)
        np.add.at(sums, (side, group), centred)
        np.add.at(squares, (side, group), centred**2)
        return cls(counts, sums, squares)

    @property
    def n_groups(self) -> np.ndarray:
        """(2,): how many groups have images on each side."""
        return (self.counts > 0).sum(1)

    @property
    def testable(self) -> bool:
        return bool(self.n_groups.min() >= 2)

    @property
    def _is_first(self) -> np.ndarray:
        """(groups,): whether a group has images on the first side."""
        return self.counts[0] > 0

    @property
    def _is_pure(self) -> np.ndarray:
        """(groups,): a *pure* group lies on one side, and a *mixed* one on both."""
        return (self.counts == 0).any(0)

    # The effect, and its bootstrap interval

    def effect(self, rng: np.random.Generator, scale: np.ndarray | None = None) -> Effect:
        """The difference of the means, over `scale`.

        The default scale is the second sample's standard deviation, which is then resampled too.
        """
        n_groups = self.counts.shape[1]
        [value] = self._weighted_effects(np.ones((1, n_groups)), scale)
        if not self.testable:
            unknown = np.full_like(value, np.nan)
            return Effect(value, low=unknown, high=unknown)

        # Groups on the first side, on the second and on both are each resampled among themselves.
        strata = self._is_first + 2 * (self.counts[1] > 0)
        resampled = []
        for n_draws in _chunks(N_BOOTSTRAP, n_groups):
            times_drawn = np.empty((n_groups, n_draws))
            for stratum in np.unique(strata):
                is_member = strata == stratum
                times_drawn[is_member] = _resample(int(is_member.sum()), n_draws, rng).T
            resampled.append(self._weighted_effects(times_drawn.T, scale))
        low, high = pd.DataFrame(np.concatenate(resampled)).quantile([ALPHA / 2, 1 - ALPHA / 2]).to_numpy()
        return Effect(value, low, high)

    def _weighted_effects(self, weights: np.ndarray, scale: np.ndarray | None) -> np.ndarray:
        """(draws, columns): the effect if each group counts as often as `weights` (draws, groups) says."""
        n_images = (self.counts @ weights.T)[..., None]  # (2, draws, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            means = weights @ self.sums / n_images  # (2, draws, columns)
            if scale is None:
                squared_deviations = weights @ self.squares[1] - n_images[1] * means[1] ** 2
                scale = np.sqrt(squared_deviations / (n_images[1] - 1))
            effects = (means[0] - means[1]) / scale
        return np.where(np.isfinite(effects), effects, np.nan)

    # The permutation test

    def p_value(self, n_shuffles: int, seed: tuple[int, ...]) -> np.ndarray:
        """(columns,): a two-sided permutation test of equal means, on Welch's t.

        In a shuffle, the pure groups are dealt to the two sides anew, and each mixed one may swap its two parts.
        """
        if not self.testable:
            return np.full(self.sums.shape[-1], np.nan)
        # Welch's t needs only totals over the groups. A shuffle's are the real ones, plus a change for each group
        # that moved, so one matrix product gives those of many shuffles.
        totals = self._moments.totals
        changes = self._moments.changes.reshape(-1, totals.size)  # (groups, columns * 20)
        pure_changes = changes[self._is_pure]
        mixed_changes = changes[~self._is_pure]
        was_first = self._is_first[self._is_pure]
        observed = _welch(totals, self.n_groups)

        n_extreme = np.zeros(len(observed))
        chunks = tuple(_chunks(n_shuffles, max(changes.shape)))
        for first_bits, swap_bits in _shuffles(seed, chunks, len(was_first), int(was_first.sum()), len(mixed_changes)):
            is_first = np.unpackbits(first_bits, axis=1, count=len(was_first))  # (shuffles, pure groups)
            is_swapped = np.unpackbits(swap_bits, axis=1, count=len(mixed_changes))  # (shuffles, mixed groups)
            change = (is_first != was_first) @ pure_changes + is_swapped @ mixed_changes
            t = _welch(totals + change.reshape(-1, *totals.shape), self.n_groups)  # (shuffles, columns)
            n_extreme += _is_as_extreme(t, observed).sum(0)
        p_values = (n_extreme + 1) / (n_shuffles + 1)  # the real labels count as one more shuffle
        return np.where(np.isnan(observed), np.nan, p_values)

    def small_p_value(self, column: int, n_draws: int, rng: np.random.Generator) -> float:
        """The same test by importance sampling, which reaches far below 1 / n_draws.

        Each group's side is drawn by itself, with odds that lean to one tail or the other, and a draw is weighted by
        its chance as a fair shuffle over its chance here. With the observed sides counted as one more draw, and odds
        that do not depend on them, that is a valid p-value (Harrison, 2012).
        """
        is_pure = self._is_pure
        n_pure = int(is_pure.sum())
        n_mixed = len(is_pure) - n_pure
        n_first = int(self._is_first[is_pure].sum())
        log_odds = _leaning_log_odds(self.sums[:, :, column], is_pure, n_first)  # (tilts, groups)
        chances = special.expit(log_odds).astype(np.float32)
        log_chance_if_fair = -math.log(math.comb(n_pure, n_first)) - n_mixed * math.log(2)
        log_chance_of_none = special.log_expit(-log_odds).sum(1)  # (tilts,): that no group is drawn as first

        def weight_of(draws: np.ndarray) -> float:
            log_chance_by_tilt = draws @ log_odds.T + log_chance_of_none  # (draws, tilts)
            log_chance = special.logsumexp(log_chance_by_tilt, axis=1) - math.log(len(TILTS))
            return float(np.exp(log_chance_if_fair - log_chance).sum())

        totals = self._moments.totals[column]
        changes = self._moments.changes[:, column]
        observed = _welch(totals, self.n_groups)
        weight = weight_of(self._is_first[None])
        for size in _chunks(n_draws, len(is_pure)):
            uniform = rng.random((size, len(is_pure)), np.float32)
            tilts = rng.integers(len(TILTS), size=size)
            draws = uniform < chances[tilts]  # (draws, groups): on the first side or, if mixed, not swapped
            draws = draws[(draws & is_pure).sum(1) == n_first]  # no shuffle gives the others, so they weigh nothing
            t = _welch(totals + (draws != self._is_first) @ changes, self.n_groups)
            extreme = draws[_is_as_extreme(t, observed)]
            if len(extreme):
                weight += weight_of(extreme)
        return float(np.clip(weight / (n_draws + 1), 1e-300, 1))

    @cached_property
    def _moments(self) -> "_Moments":
        counts = np.broadcast_to(self.counts[..., None], self.sums.shape)
        as_given = _with_products(np.stack([self.sums[0], counts[0], self.sums[1], counts[1]], axis=-1))
        swapped = _with_products(np.stack([self.sums[1], counts[1], self.sums[0], counts[0]], axis=-1))
        return _Moments(totals=as_given.sum(0), changes=swapped - as_given)


class _Moments(NamedTuple):
    """A group has 20 moments: its sum and its count on each side, and the 16 products of those four."""

    totals: np.ndarray  # (columns, 20): over all the groups
    changes: np.ndarray  # (groups, columns, 20): how the totals change if one group changes sides


def _with_products(values: np.ndarray) -> np.ndarray:
    """From (..., 4) to (..., 20)."""
    products = values[..., :, None] * values[..., None, :]
    return np.concatenate([values, products.reshape(*values.shape[:-1], 16)], axis=-1)


def _welch(totals: np.ndarray, n_groups: np.ndarray) -> np.ndarray:
    """Welch's t from totals of moments (..., 20), with groups as its units. With one image a group, it is the usual."""
    sum_a, n_a, sum_b, n_b = np.moveaxis(totals[..., :4], -1, 0)
    products = totals[..., 4:].reshape(*totals.shape[:-1], 4, 4)
    mean_a = sum_a / n_a
    mean_b = sum_b / n_b
    # A group's share of the error in mean_a - mean_b is linear in its sums and counts, with these slopes.
    # The variance is the sum of the squared shares. `a` and `b` are Bessel's corrections.
    a, b = np.sqrt(n_groups / (n_groups - 1))
    slopes = np.stack([a / n_a, -a * mean_a / n_a, -b / n_b, b * mean_b / n_b], axis=-1)
    variance = np.einsum("...i,...ij,...j", slopes, products, slopes)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (mean_a - mean_b) / np.sqrt(variance.clip(min=0))


def _is_as_extreme(t: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Ties within rounding count, and so does a NaN, so that neither can make a p-value too small."""
    return ~(np.abs(t) < np.abs(observed) * (1 - 1e-9))


@lru_cache(2)  # concepts of one size share their shuffles
def _shuffles(
    seed: tuple[int, ...], chunks: tuple[int, ...], n_pure: int, n_first: int, n_mixed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each chunk of shuffles, as packed bits: which pure groups are on the first side, and which mixed swap."""
    rng = np.random.default_rng(seed)
    packed = []
    for size in chunks:
        is_first = np.zeros((size, n_pure), bool)
        for shuffle in is_first:
            shuffle[rng.choice(n_pure, n_first, replace=False, shuffle=False)] = True
        is_swapped = rng.integers(2, size=(size, n_mixed))
        packed.append((np.packbits(is_first, axis=1), np.packbits(is_swapped, axis=1)))
    return packed


def _leaning_log_odds(sums: np.ndarray, is_pure: np.ndarray, n_first: int) -> np.ndarray:
    """(tilts, groups): the log odds that a pure group is drawn for the first side, or a mixed one is not swapped."""
    n_pure = int(is_pure.sum())
    # Values become normal scores by their ranks, so that an outlier does not take up all the tilt.
    # A mixed group enters twice: as it is, and swapped.
    half_gaps = (sums[0] - sums[1])[~is_pure] / 2
    ranks = stats.rankdata(np.concatenate([sums.sum(0)[is_pure], half_gaps, -half_gaps]))
    normal_scores = special.ndtri(ranks / (len(ranks) + 1))
    as_given, swapped = normal_scores[n_pure:].reshape(2, -1)

    # What each group does for a high mean on the first side, and for a narrow spread there.
    high = np.zeros(len(is_pure))
    high[is_pure] = normal_scores[:n_pure]
    high[~is_pure] = as_given - swapped
    narrow = np.where(is_pure, 1 - high**2, 0)

    # Scale both to a standard error of 1 under fair shuffles, which is the unit of TILTS.
    share_first = n_first / max(n_pure, 1)
    variances = np.where(is_pure, share_first * (1 - share_first), 1 / 4)
    log_odds = TILTS @ [lean / (math.sqrt(variances @ lean**2) or 1) for lean in (high, narrow)]

    # Shift each tilt, so that on average it draws as many groups for the first side as really lie there.
    def surplus(shift: float, of_pure: np.ndarray) -> float:
        return special.expit(of_pure + shift).sum() - n_first

    for tilt in log_odds:
        if 0 < n_first < n_pure:
            tilt[is_pure] += optimize.brentq(surplus, -1e3, 1e3, args=(tilt[is_pure],))
        else:  # the pure groups all lie on one side, and stay there
            tilt[is_pure] = 30 if n_first else -30
    return log_odds


def _resample(n: int, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, n): how often each of n things is picked, when n are picked with replacement."""
    picks = rng.integers(n, size=(n_draws, n))
    cells = picks + n * np.arange(n_draws)[:, None]  # numbered through all the draws, so that one count does
    return np.bincount(cells.ravel(), minlength=n_draws * n).reshape(n_draws, n)


def _chunks(n_draws: int, width: int) -> Iterator[int]:
    """Split draws of this width into chunks of about a million values."""
    step = max(1, 2**20 // width)
    return (min(step, n_draws - start) for start in range(0, n_draws, step))


def _without(rows: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    return rows[~np.isin(rows, unwanted)]


def margin_over_inputs(projections: np.ndarray, members: np.ndarray, reference: np.ndarray) -> float:
    """Half the width of the effect's 95% interval over inputs, by the jackknife.

    projections: (images, folds), on the mean gradient with each fold of the inputs left out.
    """
    n_folds = projections.shape[1]
    concept = projections[members]
    random = projections[_without(reference, members)]
    if n_folds < 2 or len(random) < 2:
        return math.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        effects = (concept.mean(0) - random.mean(0)) / random.std(0, ddof=1)  # (folds,)
        standard_error = np.sqrt((n_folds - 1) * effects.var())
    return float(stats.t.isf(ALPHA / 2, n_folds - 1) * standard_error)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment: of n p-values, the least is multiplied by n, the next by n - 1, and so on."""
    n_tests = np.isfinite(p_values).sum()  # a NaN is not a test, and stays NaN
    order = np.argsort(p_values)[:n_tests]
    multiplied = p_values[order] * np.arange(n_tests, 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(multiplied).clip(max=1)  # none overtakes a smaller one
    return adjusted


def _with_holm(table: pd.DataFrame) -> pd.DataFrame:
    adjusted = holm(table.p_value.to_numpy())
    return table.assign(p_adjusted=adjusted, significant=adjusted < ALPHA)


def classic_p(scores: np.ndarray, random_scores: np.ndarray) -> float:
    """The papers' test: a two-sided t-test of a concept's scores against those of CAVs between random sets."""
    if min(len(scores), len(random_scores)) < 2:
        return math.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        test = stats.ttest_ind_from_stats(
            mean1=scores.mean(),
            std1=scores.std(ddof=1),
            nobs1=len(scores),
            mean2=random_scores.mean(),
            std2=random_scores.std(ddof=1),
            nobs2=len(random_scores),
        )
    return float(test.pvalue)
