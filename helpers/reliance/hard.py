"""Find the training images that may break a shortcut, for a person to tick.

The FastCAV between two classes is the difference of their mean features. So simple a classifier leans on whatever
goes with the class, and the images that it finds least typical are often those that lack the shortcut.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from helpers.base.messages import check_count, warn_all
from helpers.data.images import Images, ImageSet
from helpers.network.models import Device, DType, Preprocess
from helpers.reliance.classes import Classes, Pass, TrainingSet, load_classes, order_problem, probe_for, run, thumbnail

MAX_SHOWN = 2000


def hard_examples(
    model: nn.Module,
    classes: Classes,
    n: int = 100,
    *,
    layer: str | None = None,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> "HardExamples":
    """Return each class's least typical images, as a mapping of class to images with the least typical first.

    In a notebook, the result shows itself as a grid. Tick every picture that breaks its class's pattern, such as a
    waterbird on land, and give the result's `ticked` to `repair`. To save the ticks, keep the list `ticked.names`. To
    repeat them, or to tick without a browser, assign that list, or any paths or images from the classes, to `ticked`.

    classes: the training images, as a folder of class folders, or a mapping of class name or index to images.
    n: how many to show in all. The classes share it equally, and none shows more than half of its images.
    layer: whose features are compared. By default, the last one before the model's head.
    """
    check_count("n", n, most=MAX_SHOWN)
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    notices: list[str] = []
    training = load_classes(model, classes, notices)
    warn_all(notices)
    seen = run(probe_for(model, training, layer, compute), training)
    if problem := order_problem(training, seen.logits):  # `repair` will refuse it, so say it before the ticking
        warnings.warn(problem, stacklevel=2)
    return HardExamples(training, seen, least_typical(seen.features, training.labels, n))


def class_means(values: torch.Tensor, labels: np.ndarray) -> torch.Tensor:
    """(classes, width), for the classes that occur, in order."""
    return torch.stack([values[labels == label].mean(0) for label in np.unique(labels)])


def typicality(features: torch.Tensor, labels: np.ndarray) -> np.ndarray:
    """Each image's score along the FastCAV between its class and the nearest other. Below 0 is the wrong side."""
    centred = features - features.mean(0)
    means = class_means(centred, labels)
    scores = (centred @ means.T - means.square().sum(1) / 2).numpy()  # (images, classes)
    is_own = labels[:, None] == np.arange(len(means))
    return scores[is_own] - np.where(is_own, -np.inf, scores).max(1)


def least_typical(features: torch.Tensor, labels: np.ndarray, n: int) -> np.ndarray:
    """The rows of `n` images: the least typical of each class, then the second of each, and so on."""
    scores = typicality(features, labels)
    places = np.empty(len(labels), int)  # each image's place in its class
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        places[rows[np.argsort(scores[rows], kind="stable")]] = np.arange(len(rows))
    order = np.lexsort((scores, places))
    in_first_half = places < np.bincount(labels)[labels] // 2
    return order[in_first_half[order]][:n]


@dataclass(frozen=True, eq=False, repr=False)
class Ticked(ImageSet):
    """It carries the pass that found it, so that `repair` need not make another."""

    seen: Pass


class HardExamples(dict[str | int, ImageSet]):
    """Each class's least typical images, and which of them are ticked."""

    def __init__(self, training: TrainingSet, seen: Pass, shown: np.ndarray) -> None:
        self._training = training
        self._seen = seen
        self._rows = {training.names[k]: shown[training.labels[shown] == k] for k in np.unique(training.labels[shown])}
        self._ticks: set[int] = set()
        self._grids: list[Callable[[set[int]], None]] = []  # each sets the boxes of one grid on the screen
        for name, rows in self._rows.items():
            self[name] = ImageSet(f"the least typical of {name!r}", [training.items[row] for row in rows])

    @property
    def ticked(self) -> ImageSet:
        """The images that are ticked now. Assign names, paths or images to replace them."""
        return Ticked("ticked", [self._training.items[row] for row in sorted(self._ticks)], self._seen)

    @ticked.setter
    def ticked(self, images: Images) -> None:
        self._tick(set(self._training.rows_of(images).tolist()))

    def _tick(self, rows: set[int]) -> None:
        self._ticks = rows
        for show_ticks in self._grids:
            show_ticks(rows)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        from helpers.plots.ticking import Grid

        def on_click(row: int, is_ticked: bool) -> None:
            self._tick(self._ticks | {row} if is_ticked else self._ticks - {row})

        items = self._training.items
        pictures = {name: {row: thumbnail(items[row]) for row in rows.tolist()} for name, rows in self._rows.items()}
        grid = Grid(pictures, on_click)
        grid.show_ticks(self._ticks)
        self._grids.append(grid.show_ticks)
        return grid.bundle()
