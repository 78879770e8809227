"""A classifier's training images by class, and their features and logits from one pass."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import optimize
from torch import nn

from helpers.base.digests import differences
from helpers.base.files import StrPath
from helpers.data.images import Images, ImageSet, Item, digest_of, distinct, items_of, load_concepts, opened
from helpers.network.feeding import MAIN, Batch
from helpers.network.layers import choose_features
from helpers.network.models import card_of
from helpers.network.outputs import resolve_target
from helpers.network.probe import LOGITS, Probe
from helpers.network.reuse import N_SAMPLES, reuse_key
from helpers.reliance.erase import check_layer, pool
from helpers.reliance.samples import pictures_of

Classes = Mapping[Any, Images] | StrPath

MIN_IMAGES = 10  # of each class
N_WITNESSED = 8  # classes, of which a few images show whether an earlier pass still holds
THUMBNAIL = (160, 160)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    names: list[str | int]  # of the classes
    outputs: np.ndarray  # each class's place among the model's logits
    items: list[Item]
    labels: np.ndarray  # each image's class, as its place in `names`

    def rows_of(self, images: Images) -> np.ndarray:
        """Where these images are in the set. They are found by name, by content, or else by their file."""
        if isinstance(images, list | tuple | np.ndarray | pd.Series) and all(isinstance(x, str) for x in images):
            by_name = {item.name: row for row, item in enumerate(self.items)}
            rows = [by_name[name] for name in images if name in by_name]
            others = [name for name in images if name not in by_name]
            return np.array(rows + self._find(others), int)
        return np.array(self._find(images), int)

    def _find(self, images: Images) -> list[int]:
        if isinstance(images, ImageSet | list) and not len(images):
            return []
        by_digest = {item.digest: row for row, item in enumerate(self.items)}
        given = items_of(images, "the ticked images")
        rows = [by_digest[item.digest] for item in given if item.digest in by_digest]
        others = [item for item in given if item.digest not in by_digest]
        if not others:
            return rows

        # A file has another digest than the picture that was opened from it.
        by_file = {item.path.resolve(): row for row, item in enumerate(self.items) if item.path}
        for item in others:
            if item.path is None or item.path.resolve() not in by_file:
                raise ValueError(
                    f"A ticked image is in none of the classes: {item}. Give the ticks by their paths or names, or in "
                    "the same form as the classes."
                )
            rows.append(by_file[item.path.resolve()])
        return rows


def load_classes(model: nn.Module, classes: Classes, notices: list[str]) -> TrainingSet:
    sets = load_concepts(classes, "class")
    names: list[Any] = list(classes if isinstance(classes, Mapping) else sets)  # a mapping's may be indices
    outputs = [resolve_target(name, card_of(model).class_names).index for name in names]
    if None in outputs or len(set(outputs)) < max(len(names), 2):
        raise ValueError(f"Give at least two of the model's classes, each once, by name or index. These are {names}.")

    label_of = {}
    for label, images in enumerate(sets.values()):
        for item in map(copy.copy, items_of(images)):
            item.name = str(item)  # its whole path, since two class folders may hold the same names
            label_of[item] = label
    items = distinct(list(label_of), "the classes", notices)
    labels = np.array([label_of[item] for item in items])
    for name, count in zip(names, np.bincount(labels, minlength=len(names)), strict=True):
        if count < MIN_IMAGES:
            raise ValueError(f"Class {name!r} has {count} distinct images. Give at least {MIN_IMAGES}, and better all.")

    # Ticks are saved by name, and sets that were loaded from memory may all have the same names.
    if len({item.name for item in items}) < len(items):
        for item in items:
            if item.path is None:
                item.name = f"{item.name} of class {names[label_of[item]]!r}"
    return TrainingSet(names, np.array(outputs), items, labels)


@dataclass(frozen=True, eq=False)
class Pass:
    """What the model made of a training set."""

    features: torch.Tensor  # (images, width)
    logits: torch.Tensor  # (images, outputs)
    key: dict[str, Any]  # what they were made from


def probe_for(model: nn.Module, training: TrainingSet, layer: str | None, compute: dict[str, Any]) -> Probe:
    """One that reads out the logits and a layer, which by default is the last before the head."""
    check_layer(layer)
    probe = Probe(model, layer or choose_features(model, training.items, **compute), **compute).with_logits()
    n_outputs = logits_of(probe, training.items[:2]).shape[1]
    if training.outputs.max() >= n_outputs:
        raise ValueError(f"There is a class {training.outputs.max()}, but the model tells only {n_outputs} apart.")
    return probe


def run(probe: Probe, training: TrainingSet, earlier: Pass | None = None) -> Pass:
    """One pass over the images, unless the `earlier` one was of the same images and model."""
    witnesses = []
    for label in range(min(len(training.names), N_WITNESSED)):
        rows = np.flatnonzero(training.labels == label)[:N_SAMPLES]
        witnesses.append([training.items[row] for row in rows])
    key = reuse_key(probe, witnesses) | {"all images": digest_of(training.items), "layers": probe.layers}
    if earlier and not differences(key, earlier.key):
        return earlier

    [layer] = probe.layers
    features = []
    logits = []
    for _, by_layer in probe.activations(training.items):
        features.append(pool(by_layer[layer], probe.geometry[layer]).float().cpu())
        logits.append(_by_class(by_layer[LOGITS]))
    return Pass(torch.cat(features), torch.cat(logits), key)


def order_problem(training: TrainingSet, logits: torch.Tensor) -> str | None:
    """What to tell the user, if the model's answers fit the classes in another order."""
    n_classes = len(training.names)
    answers = logits[:, training.outputs].argmax(1).numpy()
    counts = np.zeros((n_classes, n_classes))  # (true class, answer)
    np.add.at(counts, (training.labels, answers), 1)
    shares = counts / counts.sum(1, keepdims=True)

    # A weak class may be taken for a strong one. In a wrong order, two or more classes take each other's places.
    own, matched = optimize.linear_sum_assignment(shares, maximize=True)
    misplaced = own[(matched != own) & (shares[own, matched] > 0.5)]
    if len(misplaced) < 2:
        return None
    first = misplaced[0]
    return (
        f"The model takes most images of {len(misplaced)} classes for another class. Class {training.names[first]!r} "
        f"is given as output {training.outputs[first]}, but fits output {training.outputs[matched[first]]}. Check that "
        "the classes' indices, or the model's class_names, are in the order of its outputs."
    )


def logits_of(probe: Probe, items: Sequence[Item]) -> torch.Tensor:
    return torch.cat([_by_class(by_layer[LOGITS]) for _, by_layer in probe.with_logits().activations(items)])


def _by_class(logits: torch.Tensor) -> torch.Tensor:
    """A lone logit speaks for the second class, and against the first."""
    return torch.cat([-logits, logits], 1).cpu() / 2 if logits.shape[1] == 1 else logits.cpu()


def thumbnail(item: Item) -> Image.Image:
    """A small copy. An input that is not a picture is a grey square."""
    picture = opened(item.fetch())
    if isinstance(picture, torch.Tensor):
        [picture] = pictures_of(Batch({MAIN: picture[None]})) or [Image.new("RGB", THUMBNAIL, "grey")]
    small = picture.copy()
    small.thumbnail(THUMBNAIL)
    return small
