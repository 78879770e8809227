"""From the removals at several layers to one estimate, its interval, and a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from helpers.reliance.detectors import Detector, auc
from helpers.reliance.learning import N_PLACEBOS, Learned
from helpers.reliance.measuring import Removal
from helpers.reliance.samples import Sample

VERDICTS = RELIES, OPPOSES, NEGLIGIBLE, UNCLEAR = "relies", "opposes", "negligible", "unclear"
MIN_GROUPS = 5
LIKENESS = 0.7  # below this, what moves the inputs may be another mark that resembles this one
METHOD_ERROR = 0.25  # of the estimate: an edit to a layer only imitates one to the pixels


@dataclass(frozen=True)
class Finding:
    layer: str
    reliance: float
    low: float
    high: float
    is_detected: bool
    is_absent: bool
    outside: float = 0  # what a mark's fainter look-alikes would add
    is_faint: bool = False  # whether the inputs that a mark moves match it much less than its own images do


def middle(values: np.ndarray) -> np.ndarray:
    """Along the first axis, the index of the median; of two, the larger in size. One layer can fail either way."""
    order, n = np.argsort(values, 0, kind="stable"), len(values)
    lower, upper = order[(n - 1) // 2], order[n // 2]
    sizes = [np.abs(np.take_along_axis(values, np.asarray(i)[None], 0)[0]) for i in (lower, upper)]
    return np.where(sizes[0] > sizes[1], lower, upper)


def margin_of_error(resamples: np.ndarray, n_groups: int) -> float:
    """Half of a 95% interval. The bootstrap's spread is too small for a few groups, which the factors make up for."""
    n = max(n_groups, 2)
    return float(stats.t.isf(0.025, n - 1) * np.sqrt((n + 1) / (n - 1)) * resamples.std(ddof=1))


def estimate(concept: Learned, removals: Mapping[str, Removal], inputs: Sample, placebo: float) -> Finding:
    detectors = concept.detectors
    sound = [layer for layer, x in detectors.items() if x.is_sound and concept.sample.n_groups >= MIN_GROUPS]
    best = max((detectors[layer].auc for layer in sound), default=0)
    layers = [layer for layer in sound if detectors[layer].auc >= best - 0.1] or list(detectors)
    weights = inputs.weights().numpy().T
    values = np.stack([(_resampled(removals[layer]) * weights).sum(0) / weights.sum(0) for layer in layers])
    # Again in every resample. Within a mark's outline a layer can miss some of it, but can hardly take too much.
    chosen = np.abs(values).argmax(0) if concept.outlined_by else middle(values)
    reliance, *resamples = values[chosen, np.arange(len(chosen))].tolist()
    n_groups = min(concept.sample.n_groups, inputs.n_groups) if inputs.n_groups > 2 else concept.sample.n_groups
    error = math.hypot(margin_of_error(np.array(resamples), n_groups), METHOD_ERROR * reliance, placebo)
    # A layer may hold only part of a concept, so the interval reaches the largest estimate of any.
    largest = float(values[np.abs(values[:, 0]).argmax(), 0])
    layer = layers[chosen[0]]
    detector, scores = detectors[layer], removals[layer].scores
    is_absent = bool(sound) and detector.finds(scores).mean() <= 0.1 and auc(scores, detector.random_scores) < 0.75
    # What lies outside a mark's outline may be the mark after all, only fainter than in its examples.
    outside = float(np.median([removals[x].outside.mean() for x in layers]))
    ends = [reliance - error, reliance + error, largest, reliance + outside]
    first, moved = concept.outlined_by, np.abs(removals[layer].falls)
    is_faint = first is not None and _likeness(detectors[first], removals[first].scores, moved) < LIKENESS
    return Finding(layer, reliance, min(ends), max(ends), bool(sound), bool(is_absent), outside, is_faint)


def _likeness(detector: Detector, scores: np.ndarray, weights: np.ndarray) -> float:
    """The inputs' mean score, from 0 for the random images' usual one to 1 for the concept's."""
    random, own = np.median(detector.random_scores), np.median(detector.own_scores)
    return float((np.average(scores, weights=weights + 1e-12) - random) / (own - random))


def doubt(concept: Learned, finding: Finding, removal: Removal, bound: float, is_bypassed: bool) -> str | None:
    """Why a small mean would not clear the concept, if there is a reason."""
    detector = concept.detectors[finding.layer]
    present = detector.finds(removal.scores)
    if concept.sample.n_groups < MIN_GROUPS:
        return f"its images are of only {concept.sample.n_groups} groups, and {MIN_GROUPS} are needed: add some"
    if not finding.is_detected:
        return (
            "no layer tells its held-out images from the random ones: add images from more sources, "
            "or use random images that lack it"
        )
    if is_bypassed:
        return "part of the answer goes around these layers: give layers that all of it passes, or edit the pixels"
    if (share := (detector.random_scores >= np.median(detector.own_scores)).mean()) > 0.1:
        return f"{share:.0%} of the random images show it as plainly as its own, which hides it: use some that lack it"
    if removal.flips.mean() >= 0.25 or present.sum() >= 3 and np.abs(removal.falls[present]).mean() > 2 * bound:
        return "it is small on average, but moves some inputs or answers: see by_input, and audit those by themselves"
    return None


def judge(finding: Finding, doubt: str | None, placebo: float, bound: float) -> tuple[str, str]:
    """The verdict and, if it is unclear, what would settle it."""
    size, near = abs(finding.reliance), finding.low if finding.reliance > 0 else -finding.high
    is_small = -bound < finding.low and finding.high < bound
    if not finding.is_detected or is_small and doubt:
        return UNCLEAR, doubt or ""
    if is_small:
        return NEGLIGIBLE, ""
    if finding.is_faint and max(size, abs(finding.reliance + finding.outside)) >= bound:
        return UNCLEAR, (
            "something that resembles it, more faintly than its examples, moves the answer: "
            "give examples that look as it does in the inputs, or edit the pixels"
        )
    if finding.is_absent:
        return UNCLEAR, "try inputs that show it"
    if size < bound or near <= bound / 2:
        return (
            UNCLEAR,
            "the interval reaches past the bound, but not clearly: add images, give pairs, or edit the pixels",
        )
    if size <= placebo:
        return UNCLEAR, f"one of {N_PLACEBOS} sets of random images does as much: give pairs, or edit the pixels"
    return RELIES if finding.reliance > 0 else OPPOSES, ""


def _resampled(removal: Removal) -> np.ndarray:
    """(inputs, 1 + resamples). Each resampled detector would cost a pass, so its change is taken to first order."""
    linear = removal.first_order
    gain = np.linalg.norm(removal.falls) / max(np.linalg.norm(linear[:, 0]), 1e-12)
    return removal.falls[:, None] + np.clip(gain, 0.5, 4) * (linear - linear[:, :1])
