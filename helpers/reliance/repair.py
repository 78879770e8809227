"""Repair a shortcut from the biased training set alone. counterexamples.py has the arithmetic."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from helpers.base.messages import check_count, warn_all
from helpers.data.images import Images
from helpers.data.sampling import Groups
from helpers.network.models import Device, DType, Preprocess
from helpers.network.probe import Probe
from helpers.reliance.classes import (
    Classes,
    TrainingSet,
    load_classes,
    logits_of,
    order_problem,
    probe_for,
    run,
    thumbnail,
)
from helpers.reliance.counterexamples import MIN_TICKS, MIN_UNTICKED, Erasure, Examples, Fit, fit_repair
from helpers.reliance.erase import erased_copy
from helpers.reliance.hard import HardExamples, Ticked
from helpers.reliance.samples import Sample

N_CHECKED = 12  # ticked images, and as many others, on which the copy's logits are checked
LARGE_COST = 0.15  # in accuracy, which only a larger gain for the ticked images can justify
N_PICTURES = 8  # from each end
N_PICTURED_CLASSES = 3


@dataclass(frozen=True, eq=False)
class RepairReport:
    """What a repair did, and what that cost. In a notebook it shows itself."""

    summary: str
    accuracy: pd.DataFrame = field(repr=False)  # of the ticked images and the rest: overall, and then by class
    ends: dict[str, list[Image.Image]] = field(repr=False)  # both ends of what was erased, for `plots.gallery`

    def _repr_html_(self) -> str:
        from helpers.plots.ticking import repair_page

        return repair_page(self.summary, self.accuracy, self.ends)


def repair(
    model: nn.Module,
    classes: Classes,
    ticked: Images,
    *,
    layer: str | None = None,
    groups: Groups | None = None,
    seed: int = 0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> nn.Module:
    """Return a copy of the model without the shortcut that the ticked images break, and print what that cost.

    The copy's `repair_report` has that `summary`, the table `accuracy`, and pictures from both `ends` of what was
    erased. Save the copy by its `state_dict()`, and load it with `load_model(..., weights=)`.

    classes: the training images, as a folder of class folders, or a mapping of class name or index to images.
    ticked: at least 8 of them that break their class's pattern, from one class or several. Give the `ticked` of
        `hard_examples`, which saves a pass over the images, or any other form, such as a list of paths.
    layer: where to erase. By default, the last one before the model's head.
    groups: a function from an image's path to its patient or the like, whose images are held out together.
    """
    # Check the images and the ticks before the long pass.
    check_count("seed", seed, 0)
    if isinstance(ticked, HardExamples):
        raise TypeError("This is the whole result of hard_examples. Tick some of its pictures, and give its .ticked.")
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    notices: list[str] = []
    training = load_classes(model, classes, notices)
    sample = Sample.of(training.items, groups, seed)
    is_ticked = np.isin(np.arange(len(sample)), training.rows_of(ticked))
    _check_counts(training, sample.keys, is_ticked)
    warn_all(notices)

    # Take the features and the logits, and fit the erasure to them.
    probe = probe_for(model, training, layer, compute)
    seen = run(probe, training, ticked.seen if isinstance(ticked, Ticked) else None)
    targets = training.outputs[training.labels]
    examples = Examples(seen.features, seen.logits, training.labels, targets, sample.keys, is_ticked)
    chance = 1 / len(training.names)
    before = examples.accuracy(examples.logits, of_ticked=False)
    if before < chance + 0.1:
        raise ValueError(
            f"The model is right on only {before:.0%} of the unticked images. Check that its class_names are in the "
            "order of its outputs, and that the preprocessing is the one that it was trained with."
        )
    if problem := order_problem(training, seen.logits):
        raise ValueError(problem)
    fit = fit_repair(examples)

    def with_erasure(erasure: Erasure) -> nn.Module:
        return erased_copy(model, probe, erasure.projection, sample.fingerprints)

    def real_logits(network: nn.Module, rows: np.ndarray) -> torch.Tensor:
        return logits_of(Probe(network, ..., **compute), sample[rows].items)

    # The held-out logits were worked out as for a linear head. If the copy gives others, they take a second pass.
    repaired = with_erasure(fit.erasure)
    checked = np.concatenate([np.flatnonzero(is_ticked)[:N_CHECKED], np.flatnonzero(~is_ticked)[:N_CHECKED]])
    expected = fit.erasure.logits(seen.features[checked], seen.logits[checked])
    if (real_logits(repaired, checked) - expected).norm() > 0.05 * (expected - seen.logits[checked]).norm():
        for rows, erasure in fit.folds:
            fit.logits[rows] = real_logits(with_erasure(erasure), rows)

    check_cost(examples, fit.logits)
    report = _report(training, examples, fit, probe.layers[0])
    vars(repaired)["repair_report"] = report
    print(report.summary)
    return repaired


def _check_counts(training: TrainingSet, keys: np.ndarray, is_ticked: np.ndarray) -> None:
    n_ticks = len(set(keys[is_ticked]))
    if n_ticks < MIN_TICKS:
        raise ValueError(
            f"{n_ticks} distinct images or groups are ticked, and a repair needs {MIN_TICKS}, and better 30. If none "
            "of those shown breaks a pattern, there may be no shortcut. A larger n in hard_examples shows more."
        )
    for label, name in enumerate(training.names):
        n_left = len(set(keys[~is_ticked & (training.labels == label)]))
        if n_left < MIN_UNTICKED:
            raise ValueError(
                f"Class {name!r} has {n_left} unticked images or groups, and needs {MIN_UNTICKED} to show what is "
                "usual in it. Tick only the exceptions."
            )


def check_cost(examples: Examples, repaired_logits: torch.Tensor) -> None:
    """Refuse a repair that does more harm than good, to images that were held out from its fit."""
    before = examples.accuracy(examples.logits, of_ticked=False)
    after = examples.accuracy(repaired_logits, of_ticked=False)
    gain = examples.accuracy(repaired_logits, of_ticked=True) - examples.accuracy(examples.logits, of_ticked=True)
    chance = 1 / len(np.unique(examples.labels))
    if after < chance + 0.1:
        raise ValueError(
            f"Without what the ticked images share, the model is right on only {after:.0%} of the other images. It "
            "has learned little but the shortcut, and must be trained again, with more images like the ticked ones."
        )
    if before - after > max(LARGE_COST, gain):
        raise ValueError(
            f"Erasing what the ticked images share takes the others from {before:.0%} right to {after:.0%}, which is "
            "more than the ticked ones gain. They may share too much of their class: tick more, with a larger n."
        )


def _report(training: TrainingSet, examples: Examples, fit: Fit, layer: str) -> RepairReport:
    def row(name: str | int, rows: np.ndarray, of_ticked: bool) -> dict[str, Any]:
        some = examples[rows]
        return {
            "target": name,
            "images": "ticked" if of_ticked else "the rest",
            "n": int((some.is_ticked == of_ticked).sum()),
            "before": some.accuracy(some.logits, of_ticked=of_ticked),
            "after": some.accuracy(fit.logits[rows], of_ticked=of_ticked),
        }

    everything = np.arange(len(examples.labels))
    ticked = row("all", everything, True)
    rest = row("all", everything, False)
    table = [ticked, rest]
    for label, name in enumerate(training.names):
        rows = np.flatnonzero(examples.labels == label)
        table += [row(name, rows, of_ticked) for of_ticked in (True, False) if of_ticked in examples.is_ticked[rows]]

    # Both ends are shown within one class, so that they differ in the shortcut alone.
    ends = {}
    for label in pd.Series(examples.labels[examples.is_ticked]).value_counts().index[:N_PICTURED_CLASSES]:
        rows = np.flatnonzero(examples.labels == label)
        rows = rows[np.argsort(fit.oddness[rows])]
        for end, order in {"usual end": rows, "ticked end": rows[::-1]}.items():
            ends[f"{training.names[label]}, {end}"] = [thumbnail(training.items[i]) for i in order[:N_PICTURES]]

    n = len(fit.erasure.effects)
    summary = (
        f"Erased {n} direction{'s' * (n > 1)} from layer {layer!r}. On images held out from the fit, accuracy went "
        f"from {ticked['before']:.0%} to {ticked['after']:.0%} on the {ticked['n']} ticked ones, and from "
        f"{rest['before']:.0%} to {rest['after']:.0%} on the other {rest['n']:,}. If the model was trained on these "
        "images, it will do worse on new ones."
    )
    return RepairReport(summary, pd.DataFrame(table), ends)
