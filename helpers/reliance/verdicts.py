"""From a concept's amounts and its effect to the audit's estimate, its interval and its verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import stats

from helpers.reliance.detectors import Detector
from helpers.reliance.effects import Effect, Removal
from helpers.reliance.samples import MIN_GROUPS, auc

DEFAULT_BOUND = 0.3
METHOD_ERROR = 0.2  # of the estimate: inputs need not respond to a concept just as its examples do
CROWDING = 1.0  # the error that other concepts on a picture add, as a share of the scatter of one image's effect
FAINT = 0.7  # below this amount, what the inputs show may be something else that resembles the concept

LABELS_DOUBT = (
    "it moves the other logits along with this one, which the margin does not show: end the model in nn.Sigmoid() "
    "if they are separate labels, or in nn.Softmax(1) if they are rivals"
)
UNCALIBRATED = (
    "the random images are unlike the inputs, so the size can at best be given as a minimum: take the examples and the "
    "random images from the inputs' own collection"
)
FAINTER = (
    "the inputs show it more faintly than its examples do, or show only something like it: give examples that look "
    "as it does in the inputs, or edit the pixels"
)
TOO_WIDE = "the interval reaches past the bound, but not clearly: add examples, or give pairs"
CONFOUNDED = "its examples resemble the inputs in more than the concept, and the random images do not: use some that do"


@dataclass(frozen=True)
class Found:
    """One concept in one target's inputs."""

    amounts: np.ndarray
    has_others: np.ndarray  # whether each input holds other concepts too
    detector: Detector
    groups: np.ndarray  # the inputs'
    n_example_groups: int

    @property
    def n_groups(self) -> int:
        return len(np.unique(self.groups))

    @property
    def is_present(self) -> np.ndarray:
        return self.detector.is_present(self.amounts)

    @property
    def is_absent(self) -> bool:
        return bool(self.is_present.mean() <= 0.1 and auc(self.amounts, self.detector.negative_amounts) < 0.75)


def is_faint(amounts: np.ndarray) -> bool:
    """Where the concept is found at all, so each input counts by its own amount."""
    positive = amounts.clip(min=0)
    return bool(positive @ positive <= FAINT * positive.sum())


@dataclass(frozen=True)
class Reliance:
    """The mean fall in one target's margin without one concept, and its interval."""

    falls: np.ndarray  # for each input
    effects: np.ndarray  # what each fall would be if the input showed the concept in full
    low: float
    high: float
    is_absent: bool = False  # from the inputs
    doubt: str = ""  # why the interval was stretched to zero, or has no ends

    @property
    def fall(self) -> float:
        return float(self.falls.mean())


def estimate(found: Found, effect: Effect, contents: np.ndarray, removal: Removal | None) -> Reliance:
    """Each input's fall is its amount of the concept, times the concept's effect on its content."""
    effects = effect.on(contents)
    of_crowding = CROWDING * effect.scatter * np.mean(found.is_present & found.has_others)
    of_effect = math.hypot(effect.error_on(contents, found.amounts, found.n_groups), of_crowding)
    if removal:
        n_changed = len(removal.rows)
        error_there = effect.error_on(contents[removal.rows], np.ones(n_changed), n_changed)
        shift, share_left = removal.revise(effects[removal.rows].mean(), error_there)
        effects += shift
        of_effect *= share_left

    falls = found.amounts * effects
    error = _margin_of_error(found, effects, of_effect)
    ends = [falls.mean() - error, falls.mean() + error]
    doubt = FAINTER if is_faint(found.amounts) else ""
    if doubt:  # it may be something else, or all of the concept in a form that the examples lack
        ends += [0.0, np.mean(found.is_present * effects)]
    return Reliance(falls, effects, min(ends), max(ends), found.is_absent, doubt)


def lower_bound(found: Found, effect: Effect, is_confounded: bool) -> Reliance:
    """For inputs that are unlike the random images, and in which a concept therefore looks weaker than it is.

    The estimate counts the concept in full wherever it is present. Its amounts give the interval's nearer end.
    is_confounded: what sets the examples apart may be only that they come from the inputs' collection.
    """
    contents = np.full(len(found.amounts), effect.contents.mean())
    effects = effect.on(contents)
    falls = found.is_present * effects
    least = max(0.0, found.amounts.mean()) * effect.mean
    error = _margin_of_error(found, effects, effect.error_on(contents, found.amounts, found.n_groups))
    ends = [least - error, least + error, falls.mean(), math.copysign(math.inf, effect.mean)]
    if is_confounded:
        ends = [-math.inf, math.inf]
    return Reliance(falls, effects, min(ends), max(ends), doubt=CONFOUNDED if is_confounded else "")


def _margin_of_error(found: Found, effects: np.ndarray, of_effect: float) -> float:
    """Half of a 95% interval, from the standard error that the effect brings, and from the luck of the inputs."""
    falls = found.amounts * effects
    if found.n_groups > 2:
        group_of = np.unique(found.groups, return_inverse=True)[1]
        totals = np.bincount(group_of, falls - falls.mean())  # the images of one group may go together
        of_inputs = math.sqrt(found.n_groups * totals.var(ddof=1)) / len(falls)
        degrees = min(found.n_groups, found.n_example_groups) - 1
    else:  # too few to show how their amounts scatter
        of_inputs = effects.mean() * found.detector.noise / math.sqrt(found.n_groups)
        degrees = found.n_example_groups - 1
    of_luck = stats.t.isf(0.025, max(degrees, 1)) * math.hypot(of_effect, of_inputs)
    return math.hypot(of_luck, METHOD_ERROR * falls.mean())


def doubt_about_detection(detector: Detector, n_groups: int) -> str:
    """Why there can be no verdict at all, or "" if there can."""
    if n_groups < MIN_GROUPS:
        groups = "one group" if n_groups == 1 else f"{n_groups} groups"
        return f"its images are of only {groups}, and {MIN_GROUPS} are needed: add some"
    if not detector.is_detected:
        advice = "add images from more sources, or use random images that lack it"
        return f"no layer tells its held-out images from the random ones: {advice}"
    return ""


def doubt_about_clearing(detector: Detector, falls_where_present: np.ndarray, flipped: float, bound: float) -> str:
    """Why a small mean would not clear the concept, or "" if it would."""
    share = np.mean(detector.negative_amounts >= np.median(detector.example_amounts))
    if share > 0.1:
        return f"{share:.0%} of the random images show it as plainly as its own, which hides it: use some that lack it"
    moves_some = len(falls_where_present) >= 3 and np.abs(falls_where_present).mean() > 2 * bound
    if moves_some or flipped >= 0.25:
        return "it is small on average, but moves some inputs or answers: see by_input, and audit those by themselves"
    return ""


def disagreement(by_layer: Mapping[str, float], bound: float) -> str:
    """A caution if one layer's fall reaches the bound, and another is over half of it away, or else ""."""
    falls = list(by_layer.values())
    largest = max(map(abs, falls), default=0)
    if largest < bound or max(falls) - min(falls) <= largest / 2:
        return ""
    listed = ", ".join(f"{fall:z.2f} at {layer}" for layer, fall in by_layer.items())
    return f"the layers disagree ({listed}), so the size is uncertain: an edit of the pixels would settle it"


def judge(reliance: Reliance, label_fall: float, doubt: str, bound: float) -> tuple[str, str]:
    """A detected concept's verdict and, if that is unclear, what would settle it.

    label_fall: the fall if the outputs are separate labels, and not rival classes.
    doubt: any reason not to clear the concept.
    """
    if -bound < reliance.low and reliance.high < bound:
        doubt = doubt or (LABELS_DOUBT if abs(label_fall) >= bound else "")
        return ("unclear", doubt) if doubt else ("negligible", "")
    if reliance.is_absent:
        return "unclear", "try inputs that show it"
    if reliance.doubt:
        return "unclear", reliance.doubt

    end_nearest_zero = reliance.low if reliance.fall > 0 else -reliance.high
    if abs(reliance.fall) < bound or end_nearest_zero <= bound / 2:
        return "unclear", UNCALIBRATED if math.isinf(reliance.high - reliance.low) else TOO_WIDE
    if label_fall * np.sign(reliance.fall) <= -bound:  # its own logit goes the other way
        return "unclear", LABELS_DOUBT
    return ("relies" if reliance.fall > 0 else "opposes"), ""
