"""A set's positions at one layer form a cloud. Moving the examples' cloud onto the negatives' takes a concept out.

The move shifts the mean, and makes the least change to the covariance within an image that gives it the negatives'
(Olkin and Pukelsheim, 1982). So it serves marks, textures, casts and blur alike.
"""

import math
from dataclasses import dataclass

import torch

from helpers.network.geometry import Geometry
from helpers.reliance.samples import Sample, positions

N_TURNS = 16  # inputs that a concept can be taken out of
MIN_POSITIONS = 16  # with fewer, 30 examples give no covariance
MAX_WIDTH = 1536  # every set's covariance is held at once
SHRINKAGE = 0.2  # the share of the mean variance that is added to each channel's
LUCK = 2.0  # the examples' luck is in both the move and their margins, so it counts twice


@dataclass(frozen=True)
class Cloud:
    """Each turn has other means, which differ as resamples do, so that the turns' results scatter by that luck too."""

    means: torch.Tensor  # (turns, parts, channels), with the parts that `summaries.pool` gives
    covariance: torch.Tensor  # of an image's positions, about its own mean

    @classmethod
    def of(cls, sample: Sample, pooled: torch.Tensor, covariance: torch.Tensor) -> "Cloud":
        weights = sample.weights()[1 : 1 + N_TURNS // 2]
        mean = pooled.mean(0)
        luck = weights @ pooled / weights.sum(1, keepdim=True) - mean
        in_pairs = torch.stack([luck, -luck], dim=1)  # so that the turns' mean is the sample's own
        return cls((mean + LUCK * in_pairs).reshape(N_TURNS, -1, len(covariance)), covariance)


def has_a_cloud(geometry: Geometry) -> bool:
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


class Move:
    """Takes one concept out of a layer's output."""

    def __init__(self, examples: Cloud, negatives: Cloud, geometry: Geometry) -> None:
        self._geometry = geometry
        self._shifts = negatives.means - examples.means
        self._matrix = transport(examples.covariance, negatives.covariance)

    def __call__(self, amounts: torch.Tensor, turns: slice, values: torch.Tensor) -> torch.Tensor:
        """The values of these turns' inputs, each moved as far as its amount of the concept."""
        before = positions(values, self._geometry)  # (inputs, positions, channels)
        deviations = before - before.mean(1, keepdim=True)  # the mean holds the input's class, which must not shrink
        shifts = self._shifts[turns].to(before)
        shares = amounts[turns, None, None].to(before).clamp(max=1)

        change = values.new_zeros(values.shape)
        by_position = self._geometry.by_position(change)
        n_prefix = self._geometry.n_prefix
        by_position[:, n_prefix:] = shares * (shifts[:, :1] + deviations @ self._matrix.to(before) - deviations)
        if n_prefix:
            by_position[:, :1] = shares * shifts[:, -1:]  # the CLS token
        return (values + change).clamp(min=values.min())  # what follows a ReLU may take a root or a logarithm
