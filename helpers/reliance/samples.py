"""The images that an audit uses, and the weights that resample them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from helpers.base.randomness import Stream
from helpers.data.images import ImageSet, Item
from helpers.data.sampling import Groups, folds_of, group_keys

N_RESAMPLES = 100


@dataclass(frozen=True)
class Sample:
    items: list[Item]
    keys: np.ndarray  # of their groups

    @classmethod
    def of(cls, items: Sequence[Item], groups: Groups | None, seed: int) -> "Sample":
        return cls(list(items), group_keys(items, groups, seed))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return Sample([self.items[i] for i in rows], self.keys[rows])

    @property
    def n_groups(self) -> int:
        return len(set(self.keys.tolist()))

    @property
    def images(self) -> ImageSet:
        return ImageSet("a sample", self.items)

    @property
    def fingerprints(self) -> np.ndarray:
        """A number for each image's content."""
        return np.array([int(item.digest[:15], 16) for item in self.items], np.int64)

    def at_most(self, n: int) -> "Sample":
        """In a seeded order, with as many groups as can be had: one image of each, and then a second."""
        order = np.lexsort((np.array([item.digest for item in self.items]), self.keys))
        place_in_group = np.arange(len(self)) - np.searchsorted(self.keys[order], self.keys[order])
        return self[order[np.argsort(place_in_group, kind="stable")][:n]]

    def split(self, n_held: int, n_fitting: int) -> tuple["Sample", "Sample"]:
        """A third of the groups are held out, but no more than `n_held` images need."""
        folds = folds_of(self.keys, max(3, len(self) // n_held))
        return self[np.flatnonzero(folds == 0)].at_most(n_held), self[np.flatnonzero(folds)].at_most(n_fitting)

    def weights(self) -> torch.Tensor:
        """(1 + resamples, images): ones, and then a Bayesian bootstrap. A group has the same weights in every set."""
        drawn = [np.random.default_rng([key, Stream.GROUP_WEIGHTS]).exponential(size=N_RESAMPLES) for key in self.keys]
        return torch.from_numpy(np.vstack([np.ones(len(self)), np.transpose(drawn)])).float()
