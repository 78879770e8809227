"""The audit's third step: from the removals at several layers to one estimate, its interval, and a verdict."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats

from helpers.network.outputs import Output, Target
from helpers.reliance.detectors import N_PLACEBOS, Detector, LearnedConcept
from helpers.reliance.removal import Removal
from helpers.reliance.samples import MIN_GROUPS, Sample, auc, margin_of_error

METHOD_ERROR = 0.25  # of the estimate: an edit to a layer only imitates one to the pixels
MIN_LIKENESS = 0.7  # below this, what moves the inputs may be another mark that resembles this one
SAME_COSINE = 0.75  # from which two concepts are nearly the same


@dataclass(frozen=True)
class Reliance:
    """The mean fall in one target's margin without one concept, and its interval."""

    layer: str
    fall: float
    low: float
    high: float
    is_detected: bool  # on held-out images
    is_absent: bool  # from the inputs
    outside_fall: float = 0  # what a mark's fainter look-alikes would add
    is_faint: bool = False  # whether the inputs that a mark moves match it much less than its own images do


def estimate(concept: LearnedConcept, removals: Mapping[str, Removal], inputs: Sample, placebo: float) -> Reliance:
    # Use the layers that detect the concept about as well as the best, or all of them if none does.
    detectors = concept.detectors
    has_enough_groups = concept.sample.n_groups >= MIN_GROUPS
    detecting = [layer for layer, detector in detectors.items() if detector.is_detected and has_enough_groups]
    best_auc = max((detectors[layer].auc for layer in detecting), default=0)
    layers = [layer for layer in detecting if detectors[layer].auc >= best_auc - 0.1] or list(detectors)

    weights = inputs.weights().numpy().T  # (inputs, 1 + resamples)
    totals = np.stack([(_resampled_falls(removals[layer]) * weights).sum(0) for layer in layers])
    means = totals / weights.sum(0)  # (layers, 1 + resamples)

    # Choose one of them, and again in every resample. Within a mark's outline a layer can miss some of it, but can
    # hardly take too much, so a mark gets the largest.
    largest = np.abs(means).argmax(0)
    chosen = largest if concept.outline_layer else median_index(means)
    fall, *resamples = means[chosen, np.arange(len(chosen))].tolist()
    layer = layers[chosen[0]]

    n_groups = concept.sample.n_groups
    if inputs.n_groups > 2:
        n_groups = min(n_groups, inputs.n_groups)
    error = math.hypot(margin_of_error(np.array(resamples), n_groups), METHOD_ERROR * fall, placebo)
    # A layer may hold only part of a concept, and what lies outside a mark's outline may be the mark after all.
    # So the interval also reaches the largest estimate of any layer, and the estimate with no outline.
    outside_fall = float(np.median([removals[name].outside_falls.mean() for name in layers]))
    ends = [fall - error, fall + error, float(means[largest[0], 0]), fall + outside_fall]

    is_faint = False
    if outline_layer := concept.outline_layer:
        moved = np.abs(removals[layer].falls)
        is_faint = _likeness(detectors[outline_layer], removals[outline_layer].scores, moved) < MIN_LIKENESS
    return Reliance(
        layer=layer,
        fall=fall,
        low=min(ends),
        high=max(ends),
        is_detected=bool(detecting),
        is_absent=bool(detecting) and _is_absent(detectors[layer], removals[layer].scores),
        outside_fall=outside_fall,
        is_faint=is_faint,
    )


def placebo_size(falls: np.ndarray) -> float:
    """The largest reliance, in size, of a set of random images. `falls` is (layers, placebos)."""
    medians = falls[median_index(falls), np.arange(falls.shape[1])]
    return float(np.abs(medians).max())


def median_index(values: np.ndarray) -> np.ndarray:
    """The row of each column's median, or of the two middle values the larger in size. A layer can fail either way."""
    order = np.argsort(values, axis=0, kind="stable")
    lower = order[(len(values) - 1) // 2]
    upper = order[len(values) // 2]
    columns = np.arange(values.shape[1])
    return np.where(np.abs(values[lower, columns]) > np.abs(values[upper, columns]), lower, upper)


def _resampled_falls(removal: Removal) -> np.ndarray:
    """(inputs, 1 + resamples). Each resampled detector would cost a pass, so its change is taken to first order."""
    linear = removal.linear_falls
    gain = np.linalg.norm(removal.falls) / max(np.linalg.norm(linear[:, 0]), 1e-12)
    return removal.falls[:, None] + np.clip(gain, 0.5, 4) * (linear - linear[:, :1])


def _is_absent(detector: Detector, scores: np.ndarray) -> bool:
    return bool(detector.is_present(scores).mean() <= 0.1 and auc(scores, detector.random_scores) < 0.75)


def _likeness(detector: Detector, scores: np.ndarray, weights: np.ndarray) -> float:
    """The inputs' mean score, from 0 for the random images' usual one to 1 for the concept's."""
    random = np.median(detector.random_scores)
    concept = np.median(detector.concept_scores)
    return float((np.average(scores, weights=weights + 1e-12) - random) / (concept - random))


def judge(reliance: Reliance, doubt: str, placebo: float, bound: float) -> tuple[str, str]:
    """The verdict and, if it is unclear, what would settle it."""
    if not reliance.is_detected:
        return "unclear", doubt
    if -bound < reliance.low and reliance.high < bound:
        return ("unclear", doubt) if doubt else ("negligible", "")

    size = abs(reliance.fall)
    end_nearest_zero = reliance.low if reliance.fall > 0 else -reliance.high
    if reliance.is_faint and max(size, abs(reliance.fall + reliance.outside_fall)) >= bound:
        advice = "give examples that look as it does in the inputs, or edit the pixels"
        return "unclear", f"something that resembles it, more faintly than its examples, moves the answer: {advice}"
    if reliance.is_absent:
        return "unclear", "try inputs that show it"
    if size < bound or end_nearest_zero <= bound / 2:
        advice = "add images, give pairs, or edit the pixels"
        return "unclear", f"the interval reaches past the bound, but not clearly: {advice}"
    if size <= placebo:
        return "unclear", f"one of {N_PLACEBOS} sets of random images does as much: give pairs, or edit the pixels"
    return ("relies" if reliance.fall > 0 else "opposes"), ""


def doubt_about(concept: LearnedConcept, reliance: Reliance, removal: Removal, bound: float, is_bypassed: bool) -> str:
    """Why a small mean would not clear the concept, or "" if it would."""
    if concept.sample.n_groups < MIN_GROUPS:
        return f"its images are of only {concept.sample.n_groups} groups, and {MIN_GROUPS} are needed: add some"
    if not reliance.is_detected:
        advice = "add images from more sources, or use random images that lack it"
        return f"no layer tells its held-out images from the random ones: {advice}"
    if is_bypassed:
        return "part of the answer goes around these layers: give layers that all of it passes, or edit the pixels"

    detector = concept.detectors[reliance.layer]
    share = (detector.random_scores >= np.median(detector.concept_scores)).mean()
    if share > 0.1:
        return f"{share:.0%} of the random images show it as plainly as its own, which hides it: use some that lack it"

    falls_where_present = removal.falls[detector.is_present(removal.scores)]
    moves_some = len(falls_where_present) >= 3 and np.abs(falls_where_present).mean() > 2 * bound
    if moves_some or removal.flips.mean() >= 0.25:
        return "it is small on average, but moves some inputs or answers: see by_input, and audit those by themselves"
    return ""


# Signs that a concept's images carry more than the concept.


def class_caution(concept: Output, random: Output, target: Target, class_names: Sequence[str] | None) -> str:
    """A caution if the model gives the concept's images another class than the random ones, or else ""."""
    advice = "either it decides the answer, or its images carry that class too, and pairs or an edit would tell which"
    is_target = np.asarray(target.correct(concept))
    if is_target.mean() >= 0.5 and _is_commoner(is_target, np.asarray(target.correct(random)), gap=0.25):
        return f"the model takes {is_target.mean():.0%} of its images for {target.label!r}: {advice}"

    answers = np.asarray(target.answer(concept))
    random_answers = np.asarray(target.answer(random))
    gap = 0.25 if random.logits.shape[1] <= 100 else 0.6  # among very many classes, any texture looks like one
    for answer in np.unique(answers):
        in_concept = answers == answer
        in_random = random_answers == answer
        if _is_commoner(in_concept, in_random, gap):
            if answers.dtype == bool:  # a lone logit says only whether it is the target
                label = "another"
            else:
                label = repr(class_names[answer] if class_names and answer < len(class_names) else int(answer))
            shares = f"{in_concept.mean():.0%} are called {label}, against {in_random.mean():.0%}"
            return f"its images differ from the random ones in class ({shares}): {advice}"
    return ""


def _is_commoner(in_concept: np.ndarray, in_random: np.ndarray, gap: float) -> bool:
    counts = [[hits.sum(), (~hits).sum()] for hits in (in_concept, in_random)]
    return bool(in_concept.mean() - in_random.mean() >= gap and stats.fisher_exact(counts).pvalue < 0.01)


def similar_concepts(concepts: Mapping[str, LearnedConcept]) -> dict[str, list[str]]:
    """For each detected concept, the others whose filters point nearly the same way at the median layer."""
    names = [name for name, concept in concepts.items() if any(x.is_detected for x in concept.detectors.values())]
    if not names:
        return {}
    layers = concepts[names[0]].detectors
    by_layer = [torch.stack([concepts[name].detectors[layer].filters[0] for name in names]) for layer in layers]
    directions = [torch.nn.functional.normalize(filters).cpu().numpy() for filters in by_layer]

    similar = {}
    for i, name in enumerate(names):
        cosines = np.median([rows @ rows[i] for rows in directions], axis=0)  # (concepts,)
        similar[name] = [names[other] for other in np.flatnonzero(cosines >= SAME_COSINE) if other != i]
    return similar
