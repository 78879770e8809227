"""The audit's first question: how much of a concept does an image hold?

A detector is a ridge regression from an image's pooled activations to an *amount*, which is 0 for the random images
and 1 for the concept's examples. That scale is set on held-out images, since a fit flatters its own. The other
concepts' examples count as 0 too, or else any odd picture would seem to hold a little of every concept.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from helpers.reliance.samples import are_separated, auc
from helpers.reliance.summaries import Features

SHRINKAGE = 1.0  # the ridge penalty, as a share of the random images' variance
FALSE_ALARMS = 0.05  # the share of random images in which a concept is taken to be present
INTERCEPT = 100.0  # a constant added to a kernel, which leaves the fit's level almost free


class Ridge:
    """Kernel ridge regression. With more features than images, it is cheapest in terms of the images."""

    def __init__(self, kernel: np.ndarray, penalty: float, groups: np.ndarray) -> None:
        self._inverse = np.linalg.inv(kernel + penalty * np.eye(len(kernel)))
        names, sizes = np.unique(groups, return_counts=True)
        self._large_groups = [np.flatnonzero(groups == name) for name in names[sizes > 1]]

    def weights(self, values: np.ndarray) -> np.ndarray:
        """One for each fitted image. A new image's prediction is its kernel with those images, times these."""
        return self._inverse @ values

    def held_out(self, values: np.ndarray) -> np.ndarray:
        """Each image's prediction by a fit that lacks its group. That has a closed form, so nothing is fitted again."""
        weights = self.weights(values)
        residuals = (weights.T / self._inverse.diagonal()).T
        for rows in self._large_groups:
            residuals[rows] = np.linalg.solve(self._inverse[np.ix_(rows, rows)], weights[rows])
        return values - residuals


@dataclass(frozen=True)
class Detector:
    """One concept, at one layer or at several together."""

    filters: Features  # by layer: (features,)
    offset: float
    example_amounts: np.ndarray  # each by a fit that never saw it
    negative_amounts: np.ndarray
    in_concepts: np.ndarray  # the mean amount in each concept's examples

    @cached_property
    def auc(self) -> float:
        return auc(self.example_amounts, self.negative_amounts)

    @cached_property
    def is_detected(self) -> bool:
        return are_separated(self.example_amounts, self.negative_amounts)

    @property
    def noise(self) -> float:
        """The scatter of its amounts, by which detectors that all have an `auc` of 1 can still be ranked."""
        return float(np.hypot(self.example_amounts.std(), self.negative_amounts.std()))

    def amounts(self, features: Features) -> np.ndarray:
        return self.offset + np.sum([features[layer] @ weights for layer, weights in self.filters.items()], axis=0)

    def is_present(self, amounts: np.ndarray) -> np.ndarray:
        return amounts > np.quantile(self.negative_amounts, 1 - FALSE_ALARMS)


def fit_detectors(images: Features, is_example: np.ndarray, is_zero: np.ndarray, groups: np.ndarray) -> list[Detector]:
    """One for each concept, from one fit.

    is_example, is_zero: (images, concepts). The images whose mean amount is to be 1, and those whose is to be 0.
    """
    is_negative = ~is_example.any(1)
    kernel = np.full((len(groups), len(groups)), INTERCEPT)
    for rows in images.values():
        kernel += rows @ rows.T
    ridge = Ridge(kernel, SHRINKAGE * len(images), groups)

    held_out = ridge.held_out(is_example.astype(float))  # (images, concepts)
    zeros = held_out.mean(0, where=is_zero)
    gaps = held_out.mean(0, where=is_example) - zeros
    # A set that the fit cannot tell from the negatives has no scale of its own, and would get a huge one.
    units = np.maximum(gaps, held_out[is_negative].std(0) + 1e-9)
    amounts = (held_out - zeros) / units
    in_concepts = amounts.T @ is_example / is_example.sum(0)  # (detectors, concepts)

    weights = ridge.weights(is_example.astype(float)) / units  # (images, concepts)
    filters = {layer: weights.T @ rows for layer, rows in images.items()}  # each (concepts, features)
    offsets = INTERCEPT * weights.sum(0) - zeros / units
    return [
        Detector(
            filters={layer: rows[i] for layer, rows in filters.items()},
            offset=float(offsets[i]),
            example_amounts=amounts[is_example[:, i], i],
            negative_amounts=amounts[is_negative, i],
            in_concepts=in_concepts[i],
        )
        for i in range(len(offsets))
    ]
