"""The audit's check: take a concept out of some inputs at the first layer, and see how far their margins fall.

A set's positions at that layer form a cloud. The removal is the least change that gives the examples' cloud the mean
and the covariance of the negatives' (Olkin and Pukelsheim, 1982), so it serves marks, textures, casts and blur alike.
It is steadier than the examples' margins, which carry the luck of their content. But it seldom takes out all of the
concept, so the detectors measure how much it took.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from helpers.network.geometry import Geometry
from helpers.reliance.samples import Sample, positions

N_REMOVALS = 16  # inputs for each concept
MIN_POSITIONS = 16  # with fewer, 30 examples give no covariance
MAX_WIDTH = 1536  # every set's covariance is held at once
SHRINKAGE = 0.2  # the share of the mean variance that is added to each channel's
NOISE = 0.6  # the error of the mean fall, as a share of the falls' scatter. Most of it is damage, which does not cancel
CONFLICT = 2.5  # standard errors between the removal and the effect, past which the removal counts for less
LUCK = 2.0  # the examples' luck is in both the removal and their margins, so it counts twice


@dataclass(frozen=True)
class Cloud:
    """A sample's positions at one layer."""

    means: torch.Tensor  # (removals, channels). They differ as resamples do, so the falls' scatter holds that luck too
    covariance: torch.Tensor

    @classmethod
    def of(cls, sample: Sample, image_means: torch.Tensor, within_images: torch.Tensor) -> "Cloud":
        """within_images: the mean covariance of an image's positions about its own mean."""
        weights = sample.weights()[1 : 1 + N_REMOVALS // 2]
        mean = image_means.mean(0)
        luck = weights @ image_means / weights.sum(1, keepdim=True) - mean
        means = mean + LUCK * torch.stack([luck, -luck], dim=1).flatten(0, 1)  # each pair cancels in the mean fall
        return cls(means, within_images + image_means.T.cov(correction=0))


def can_remove_at(geometry: Geometry) -> bool:
    width = math.prod(geometry.shape) // geometry.n_positions
    return geometry.n_positions >= MIN_POSITIONS and width <= MAX_WIDTH


def scatter_within(values: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """The sum, over a batch's images, of the covariance of each one's positions."""
    by_position = positions(values, geometry)  # (images, positions, channels)
    deviations = (by_position - by_position.mean(1, keepdim=True)).flatten(0, 1)
    with torch.autocast(values.device.type, enabled=False):  # in half precision, the sum would overflow
        return deviations.T @ deviations / by_position.shape[1]


def transport(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The symmetric matrix that turns the first covariance into the second, once both are shrunk."""
    ridge = SHRINKAGE * target.diagonal().mean() * torch.eye(len(target))
    source = (source + ridge).double()
    target = (target + ridge).double()
    root = _root(source)
    inverse_root = torch.linalg.inv(root)
    return (inverse_root @ _root(root @ target @ root) @ inverse_root).float()


def _root(matrix: torch.Tensor) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp(min=0).sqrt() @ vectors.T


class Remover:
    """Takes one concept out of a layer's output."""

    def __init__(self, examples: Cloud, negatives: Cloud, geometry: Geometry) -> None:
        self._examples = examples
        self._negatives = negatives
        self._geometry = geometry
        self._matrix = transport(examples.covariance, negatives.covariance)

    def __call__(self, values: torch.Tensor, amount: float, turn: int) -> torch.Tensor:
        """One input's values, changed as far as it holds the concept. Each turn has another resample's means."""
        before = positions(values, self._geometry)
        deviations = before - self._examples.means[turn].to(before)
        after = self._negatives.means[turn].to(before) + deviations @ self._matrix.to(before)
        change = values.new_zeros(values.shape)
        self._geometry.by_position(change)[:, self._geometry.n_prefix :] = min(amount, 1) * (after - before)
        return (values + change).clamp(min=values.min())  # what follows a ReLU may take a root or a logarithm


@dataclass(frozen=True)
class Removal:
    """What came of it, for one concept in one target's inputs."""

    rows: np.ndarray  # the inputs that were changed
    falls: np.ndarray  # in their margins
    label_falls: np.ndarray  # the same, if the outputs are separate labels
    taken: float  # the mean amount of the concept that it took out


def revision(falls: np.ndarray, taken: float, effect: float, error: float) -> tuple[float, float]:
    """What to add to an effect, and the share of its error that is left.

    The mean fall should be `taken` times the effect. The two are weighed by their precision, as in Kalman's filter, so
    a removal that takes nothing out changes nothing.
    """
    surprise = falls.mean() - taken * effect
    of_effect = (taken * error) ** 2
    of_removal = (NOISE * falls.std(ddof=1)) ** 2
    # If the two plainly conflict, the concept reaches the margin by a path that goes round the changed layer.
    of_removal = max(of_removal, (surprise / CONFLICT) ** 2 - of_effect)
    variance = of_effect + of_removal
    if variance == 0:
        return 0.0, 1.0
    return float(surprise * taken * error**2 / variance), math.sqrt(of_removal / variance)
