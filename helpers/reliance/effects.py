"""The audit's second question: how much does a concept add to the margin of an image that shows it in full?

The plain answer is the examples' mean margin less the random images'. But margins vary far more with what else a
picture shows, its *content*, and a few examples may have more than their share of one class. So each example is
compared with the margin that its content predicts, which is learned from the random images.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from helpers.reliance.detectors import Ridge

PENALTY = 0.5  # of the ridge regression
SHARPNESS = 2.0  # how fast the likeness of two images falls with the angle between them
TRUST = 0.75  # the share of the correction for content that is made, since a concept can itself look like content
STEEPER = 1.5  # errors in the predicted content flatten the effect's slope, by about this factor
DAMAGE = 0.6  # the error of a removal's mean fall, as a share of the falls' scatter. Much of it does not cancel
CONFLICT = 2.5  # standard errors between a removal and the effect, past which the removal counts for less
TINY = 1e-12


@dataclass(frozen=True)
class Effect:
    """What a concept adds to a margin: `mean` for the examples, and less for content that it hides."""

    mean: float
    error: float  # the standard error of the mean
    slope: float  # the change in the effect with the content's own margin, which is zero or less
    slope_error: float
    scatter: float  # the standard deviation of one image's own effect
    contents: np.ndarray  # the examples' own, as the margins that they predict

    def distances(self, contents: np.ndarray) -> np.ndarray:
        """From the examples' mean content. Nothing is known of content beyond theirs, so it counts as the nearest."""
        return contents.clip(self.contents.min(), self.contents.max()) - self.contents.mean()

    def on(self, contents: np.ndarray) -> np.ndarray:
        return self.mean + self.slope * self.distances(contents)

    def error_on(self, contents: np.ndarray, amounts: np.ndarray, n_groups: int) -> float:
        """The standard error of the mean fall in inputs with these contents and amounts."""
        return math.hypot(
            amounts.mean() * self.error,
            np.mean(amounts * self.distances(contents)) * self.slope_error,
            math.sqrt(np.mean(amounts**2) / n_groups) * self.scatter,
        )


@dataclass(frozen=True)
class Removal:
    """What came of taking a concept out of some of one target's inputs."""

    rows: np.ndarray  # the inputs that were changed
    falls: np.ndarray  # in their margins
    label_falls: np.ndarray  # the same, if the outputs are separate labels
    taken: float  # the mean amount of the concept that it took out

    def revise(self, effect: float, error: float) -> tuple[float, float]:
        """What to add to the effect on those inputs, and the share of its error that is left.

        The mean fall should be `taken` times the effect. The two are weighed by their precision, as in Kalman's filter,
        so a removal that takes nothing out changes nothing.
        """
        surprise = self.falls.mean() - self.taken * effect
        of_effect = (self.taken * error) ** 2
        of_removal = float(DAMAGE * self.falls.std(ddof=1)) ** 2
        # The concept may reach the margin by a path that goes round the changed layer, and leaves the falls all alike.
        # So a removal has at most two thirds of the weight, and less if the two plainly conflict.
        of_removal = max(of_removal, of_effect / 2, (surprise / CONFLICT) ** 2 - of_effect, TINY)
        variance = of_effect + of_removal
        return float(surprise * self.taken * error**2 / variance), math.sqrt(of_removal / variance)


class Content:
    """Predicts an image's margin from those of the random images that resemble it at the last layer."""

    def __init__(self, random: np.ndarray, groups: np.ndarray) -> None:
        self.random = random  # (images, features)
        self.n_groups = len(set(groups.tolist()))
        self._ridge = Ridge(self.likeness(random), PENALTY, groups)

    def likeness(self, features: np.ndarray) -> np.ndarray:
        """(images, random images). It goes by angle, since a concept that covers the content makes it fainter."""
        return np.exp(SHARPNESS * (cosines(features, self.random) - 1))

    def predict(self, likeness: np.ndarray, random_margins: np.ndarray) -> np.ndarray:
        """Each image's margin less the random images' mean, from its `likeness` to them."""
        return likeness @ self._ridge.weights(random_margins - random_margins.mean())

    def spread(self, random_margins: np.ndarray) -> float:
        """The part of the random images' standard deviation that their content accounts for."""
        predicted = self._ridge.held_out(random_margins - random_margins.mean())
        return max(0.0, _covariance(_standardised(predicted), random_margins))


@dataclass(frozen=True)
class Pattern:
    """What a concept adds to the last layer's features."""

    vector: np.ndarray
    share: float  # of the difference between the two sets' means, whose remainder is luck

    @classmethod
    def of(cls, examples: np.ndarray, random: np.ndarray, n_groups: int) -> "Pattern":
        """FastCAV's difference of means, shrunk by the share that luck alone would give (James and Stein)."""
        difference = examples.mean(0) - random.mean(0)
        luck = examples.var(0).sum() * (1 / max(n_groups - 1, 1) + 1 / len(random))
        share = max(0.0, 1 - float(luck / (difference @ difference + TINY)))
        return cls(share * difference, share)


def paired_effect(margins: np.ndarray, without: np.ndarray, contents: np.ndarray, n_groups: int) -> Effect:
    """From each example's margin with the concept and without it."""
    gains = margins - without
    slope = _covariance(gains, contents) / (contents.var() + TINY)
    error = math.sqrt(gains.var() / max(n_groups - 1, 1))
    steeper = STEEPER * min(slope, 0.0)
    return Effect(
        mean=float(gains.mean()),
        error=error,
        slope=steeper,
        slope_error=math.hypot(error / (contents.std() + TINY), steeper / 3),
        scatter=float(np.std(gains - slope * contents)),
        contents=contents,
    )


def unpaired_effect(
    margins: np.ndarray, contents: np.ndarray, n_groups: int, random_margins: np.ndarray, content: Content, share: float
) -> Effect:
    """Without pairs, each example's margin without the concept is predicted. `share` is that of its pattern."""
    # A concept that hides content weakens the predictions, so they are stretched to the random images' spread.
    spread = content.spread(random_margins)
    stretched = spread * contents / (contents.std() + TINY)
    correction = stretched.mean()
    without = random_margins.mean() + stretched - (1 - TRUST) * correction
    effect = paired_effect(margins, without, contents, n_groups)

    # The pattern took a share of the sets' luck in content with it, and no prediction can give that back.
    variance = effect.scatter**2 + (share * spread) ** 2
    luck = math.sqrt(variance * (1 / max(n_groups - 1, 1) + 1 / content.n_groups))
    return replace(effect, error=math.hypot(luck, correction / 2))


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each row of the first with each of the second."""
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return first @ second.T / (lengths + TINY)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + TINY)


def _covariance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.mean((first - first.mean()) * (second - second.mean())))
