"""Samples of images, and the statistics on them that `audit`, `discover` and `erase` share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from scipy import stats

from helpers.base.randomness import Stream
from helpers.data.images import ImageSet, Item
from helpers.data.sampling import Groups, group_keys
from helpers.network.feeding import Batch
from helpers.network.geometry import Geometry
from helpers.network.probe import Probe

N_RESAMPLES = 100
MIN_GROUPS = 5
MIN_AUC = 0.7  # below this, a concept is not detected

Grid = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Sample:
    """Images, and a key for each one's group, such as its patient. Without groups, each image is its own."""

    items: list[Item]
    keys: np.ndarray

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
    def paired_negatives(self) -> "Sample | None":
        """The same images without the concept, if all of them came in pairs."""
        negatives = [item.twin for item in self.items if item.twin]
        return Sample(negatives, self.keys) if len(negatives) == len(self) else None

    @property
    def fingerprints(self) -> np.ndarray:
        """A number for each image's content."""
        return np.array([int(item.digest[:15], 16) for item in self.items], np.int64)

    def at_most(self, n: int) -> "Sample":
        """In a seeded order, with as many groups as can be had: one image of each, and then a second."""
        digests = np.array([item.digest for item in self.items])
        by_group = np.lexsort((digests, self.keys))
        sorted_keys = self.keys[by_group]
        place_in_group = np.arange(len(self)) - np.searchsorted(sorted_keys, sorted_keys)
        order = by_group[np.argsort(place_in_group, kind="stable")]
        return self[order[:n]]

    def weights(self) -> torch.Tensor:
        """(1 + resamples, images): ones, and then a Bayesian bootstrap. A group has the same weights in every set."""
        weights = np.ones((1 + N_RESAMPLES, len(self)), order="F")
        for image, key in enumerate(self.keys):
            rng = np.random.default_rng([key, Stream.GROUP_WEIGHTS])
            weights[1:, image] = rng.exponential(size=N_RESAMPLES)
        return torch.from_numpy(weights).float()


def margin_of_error(resamples: np.ndarray, n_groups: int) -> float:
    """Half of a 95% interval. The bootstrap's spread is too small for a few groups, which the factors make up for."""
    n = max(n_groups, 2)
    return float(stats.t.isf(0.025, n - 1) * np.sqrt((n + 1) / (n - 1)) * resamples.std(ddof=1))


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive scores higher than a negative."""
    return float((np.sign(positives[:, None] - negatives).mean() + 1) / 2)


def are_separated(positives: np.ndarray, negatives: np.ndarray) -> bool:
    """Whether held-out scores tell the two apart, clearly and beyond chance."""
    return bool(auc(positives, negatives) >= MIN_AUC and stats.mannwhitneyu(positives, negatives).pvalue < 0.01)


def positions(values: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """A layer's output as (images, positions, channels), without the CLS token or registers."""
    return geometry.by_position(values)[:, geometry.n_prefix :].float()


def grid_of(probe: Probe, layer: str, example: Item) -> Grid:
    """The sides of a layer's grid. It is () if its positions lie on none, or are not in the image's order."""
    try:
        grid = probe.geometry[layer].grid()
    except ValueError:
        return ()
    [(_, batch)] = probe.batches([example], "Checking the model")
    return grid if probe.keeps_positions(layer, batch) else ()


def pictures_of(batch: Batch) -> list[Image.Image]:
    """Each input as the model sees it, stretched from black to white. Inputs that are not pictures give none."""
    if batch.main.ndim != 4 or batch.main.shape[1] not in (1, 3):
        return []
    pictures = []
    for values in batch.main.cpu().float():
        low, high = values.aminmax()
        scaled = ((values - low) * (255 / (high - low).clamp(min=1e-12))).byte()
        pictures.append(Image.fromarray(scaled.expand(3, -1, -1).permute(1, 2, 0).numpy()))
    return pictures
