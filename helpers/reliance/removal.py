"""The audit's second step: take each concept out of each input, and see how far the target's margin falls.

`measure` does that at every layer, and `estimate` turns a concept's falls into one number with an interval.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from helpers.data.images import Item, opened
from helpers.network.edits import Editor
from helpers.network.feeding import Batch
from helpers.network.geometry import Geometry
from helpers.network.outputs import Output, Target
from helpers.network.probe import Probe, check_finite
from helpers.reliance.detectors import Detector, LearnedConcept, Positions
from helpers.reliance.samples import MIN_GROUPS, Grid, Sample, auc, margin_of_error, positions

N_MAPPED = 64  # the first so many inputs keep their maps, for the page
STRICTNESS = 0.75  # how far a match must rise, from the threshold to the mark's usual one, to be inside its outline
METHOD_ERROR = 0.25  # of the estimate: an edit to a layer only imitates one to the pixels
MIN_LIKENESS = 0.7  # below this, what moves the inputs may be another mark that resembles this one


@dataclass(frozen=True)
class Removal:
    """One concept at one layer, with a row an input."""

    falls: np.ndarray  # in the margin
    label_falls: np.ndarray  # in the margin that the target would have if the outputs were separate labels
    flips: np.ndarray  # 1 where the answer changes
    linear_falls: np.ndarray  # (inputs, 1 + resamples): to first order
    outside_falls: np.ndarray  # to first order, from what resembles a mark outside its outline
    scores: np.ndarray  # how clearly the input shows the concept
    maps: np.ndarray  # (at most N_MAPPED inputs, positions): its amount in each place


@dataclass(frozen=True)
class Measurements:
    """For one target: the model's own answers, with a row an input, and what each removal does to them."""

    margins: np.ndarray
    correct: np.ndarray
    answers: np.ndarray
    removals: dict[str, dict[str, Removal]]  # by concept and layer
    placebo_falls: np.ndarray  # (layers, placebos): the mean, to first order


def measure(
    probe: Probe,
    target: Target,
    items: list[Item],
    concepts: Mapping[str, LearnedConcept],
    placebos: Sequence[LearnedConcept],
    grids: Mapping[str, Grid],
) -> Measurements:
    """One pass over the inputs, in which the rest of the network runs again for each concept at each layer."""
    editor = Editor(probe)
    backgrounds = {layer: detector.background for layer, detector in placebos[0].detectors.items()}

    def step(batch: Batch) -> dict[Any, dict[str, torch.Tensor]]:
        """The columns of the plain pass, of each concept at each layer, and of the placebos."""
        with editor.recording(batch):
            plain, activations, gradients = probe.gradients(batch, target.margin, target)
        before = _read_out(target, plain)
        tables: dict[Any, dict[str, torch.Tensor]] = {"plain": before._asdict(), "placebos": {}}

        inputs = {}
        for layer, background in backgrounds.items():
            inputs[layer] = Positions.of(background.whiten(positions(activations[layer], probe.geometry[layer])))
        outlines = {name: _outlines(concept, inputs, grids) for name, concept in concepts.items()}

        for layer, x in inputs.items():
            whitened_gradients = positions(gradients[layer], probe.geometry[layer]) @ backgrounds[layer].colouring.T
            for name, concept in concepts.items():
                detector = concept.detectors[layer]
                inside = outlines[name][layer]  # (images, positions, 1)
                amounts = detector.amounts(x) * inside
                [output] = editor.outputs(batch, plain, layer, [partial(_subtract, amounts, detector.pattern)])
                after = _read_out(target, output)
                linear_falls = detector.linear_falls(x, whitened_gradients)
                tables[name, layer] = {
                    "falls": before.margins - after.margins,
                    "label_falls": _label_margin(target, plain) - _label_margin(target, output),
                    "flips": (after.answers - before.answers).abs().clamp(max=1),
                    "linear_falls": (linear_falls * inside).sum(1),
                    "outside_falls": (linear_falls[..., :1] * (1 - inside)).sum((1, 2)),
                    "scores": detector.scores(x) * inside.amax((1, 2)),
                    "maps": amounts[..., 0].half(),
                }
            falls = [placebo.detectors[layer].linear_falls(x, whitened_gradients)[..., 0] for placebo in placebos]
            tables["placebos"][layer] = torch.stack([by_position.sum(1) for by_position in falls], 1)
        return tables

    # Filled in place: many small arrays that outlive a batch would keep its memory from being used again.
    whole: dict[Any, dict[str, np.ndarray]] = defaultdict(dict)
    for start, tables in probe.each(step, items, f"Removing concepts from {target.label}", probe.gradient_batch_size):
        for key, columns in tables.items():
            for column, tensor in columns.items():
                values = tensor.detach().cpu().numpy()
                if column not in whole[key]:
                    is_map = column == "maps" and key != "placebos"
                    n_rows = min(len(items), N_MAPPED) if is_map else len(items)
                    whole[key][column] = np.empty((n_rows, *values.shape[1:]), values.dtype)
                rows = whole[key][column][start : start + len(values)]
                rows[:] = values[: len(rows)]

    removals = {name: {layer: Removal(**whole[name, layer]) for layer in probe.layers} for name in concepts}
    for by_layer in removals.values():
        for layer, removal in by_layer.items():
            check_finite("outputs or gradients", items, layer, torch.tensor(removal.falls + removal.linear_falls[:, 0]))
    placebo_falls = np.stack([whole["placebos"][layer].mean(0) for layer in probe.layers])
    return Measurements(**whole["plain"], removals=removals, placebo_falls=placebo_falls)


class _ReadOut(NamedTuple):
    """One value an input. A target function has no classes, so there `correct` and `answers` are NaN."""

    margins: torch.Tensor
    correct: torch.Tensor  # whether the model chose the target
    answers: torch.Tensor  # what it chose


def _read_out(target: Target, output: Output) -> _ReadOut:
    margins = target.margin(output).detach().float()
    correct = target.correct(output)
    answers = target.answer(output)
    if correct is None or answers is None:
        correct = answers = torch.full_like(margins, torch.nan)
    return _ReadOut(margins, correct.float(), answers.float())


def _label_margin(target: Target, output: Output) -> torch.Tensor:
    """Bare logits may be separate labels, each decided by itself. A final softmax or sigmoid leaves no doubt."""
    margins = target.margin(output) if output.squash else target.value(output)
    return margins.detach().float()


def _subtract(amounts: torch.Tensor, pattern: torch.Tensor, values: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    edited = geometry.by_position(values).clone()
    edited[:, geometry.n_prefix :] -= (amounts * pattern).to(values.dtype)
    return geometry.from_positions(edited)


def _outlines(
    concept: LearnedConcept, inputs: Mapping[str, Positions], grids: Mapping[str, Grid]
) -> dict[str, torch.Tensor]:
    """For each layer: (images, positions, 1), from 0 outside a mark to 1 inside.

    Late layers merge what the model uses alike, so there a date stamp can pass for a ruler. An early one still tells
    them apart. A texture gets no outline: it fills its examples, and is rightly much fainter in the inputs.
    """
    layer = concept.outline_layer
    if layer is None:
        return {name: torch.ones_like(x.sizes) for name, x in inputs.items()}

    detector = concept.detectors[layer]
    grid = grids[layer]
    matches = inputs[layer].match(detector.filters[:1])
    rise = (matches - detector.threshold) / (detector.usual_match - detector.threshold)
    core = torch.sigmoid(10 * (rise - STRICTNESS)).reshape(-1, 1, *grid).cpu()
    max_pool = getattr(functional, f"max_pool{len(grid)}d")
    widened = max_pool(core, kernel_size=3, stride=1, padding=1)  # a mark's rim is fainter than its core

    # Bring it to each layer's grid. On another kind of grid, all of an image is inside if any of it is.
    resize = getattr(functional, f"adaptive_max_pool{len(grid)}d")
    outlines = {}
    for name, x in inputs.items():
        inside = resize(widened, grids[name] if len(grids[name]) == len(grid) else 1)
        outlines[name] = inside.flatten(1)[..., None].to(x.sizes).expand_as(x.sizes)
    return outlines


# From the removals at several layers to one estimate


@dataclass(frozen=True)
class Reliance:
    """The mean fall in one target's margin without one concept, and its interval."""

    layer: str
    fall: float
    low: float
    high: float
    is_detected: bool  # on held-out images
    is_absent: bool  # from the inputs
    label_fall: float = 0  # the fall if the outputs are separate labels, and not rival classes
    outside_fall: float = 0  # what a mark's fainter look-alikes would add
    is_faint: bool = False  # whether the inputs that a mark moves match it much less than its own images do
    by_layer: Mapping[str, float] = field(default_factory=dict)  # the fall at every layer that detects the concept


def estimate(concept: LearnedConcept, removals: Mapping[str, Removal], inputs: Sample, placebo: float) -> Reliance:
    # Use the layers that detect the concept about as well as the best, or all of them if none does.
    detectors = concept.detectors
    has_enough_groups = concept.sample.n_groups >= MIN_GROUPS
    detecting = [layer for layer, detector in detectors.items() if detector.is_detected and has_enough_groups]
    best_auc = max((detectors[layer].auc for layer in detecting), default=0)
    layers = [layer for layer in detecting if detectors[layer].auc >= best_auc - 0.1] or list(detectors)

    weights = inputs.weights().numpy().T  # (inputs, 1 + resamples)
    totals = np.stack([(_resampled_falls(removals[layer]) * weights).sum(0) for layer in layers])
    means = totals / weights.sum(0)  # (layers, 1 + resamples)

    # Choose one of them, and again in every resample. Within a mark's outline a layer can miss some of it, but can
    # hardly take too much, so a mark gets the largest.
    largest = np.abs(means).argmax(0)
    chosen = largest if concept.outline_layer else median_index(means)
    fall, *resamples = means[chosen, np.arange(len(chosen))].tolist()
    layer = layers[chosen[0]]

    n_groups = concept.sample.n_groups
    if inputs.n_groups > 2:
        n_groups = min(n_groups, inputs.n_groups)
    error = math.hypot(margin_of_error(np.array(resamples), n_groups), METHOD_ERROR * fall, placebo)
    # A layer may hold only part of a concept, and what lies outside a mark's outline may be the mark after all.
    # So the interval also reaches the largest estimate of any layer, and the estimate with no outline.
    outside_fall = float(np.median([removals[name].outside_falls.mean() for name in layers]))
    ends = [fall - error, fall + error, float(means[largest[0], 0]), fall + outside_fall]

    is_faint = False
    if outline_layer := concept.outline_layer:
        moved = np.abs(removals[layer].falls)
        is_faint = _likeness(detectors[outline_layer], removals[outline_layer].scores, moved) < MIN_LIKENESS
    return Reliance(
        layer=layer,
        fall=fall,
        low=min(ends),
        high=max(ends),
        is_detected=bool(detecting),
        is_absent=bool(detecting) and _is_absent(detectors[layer], removals[layer].scores),
        label_fall=float(removals[layer].label_falls.mean()),
        outside_fall=outside_fall,
        is_faint=is_faint,
        by_layer={name: float(removals[name].falls.mean()) for name in detecting},
    )


def placebo_size(falls: np.ndarray) -> float:
    """The largest reliance, in size, of a set of random images. `falls` is (layers, placebos)."""
    medians = falls[median_index(falls), np.arange(falls.shape[1])]
    return float(np.abs(medians).max())


def median_index(values: np.ndarray) -> np.ndarray:
    """The row of each column's median, or of the two middle values the larger in size. A layer can fail either way."""
    order = np.argsort(values, axis=0, kind="stable")
    lower = order[(len(values) - 1) // 2]
    upper = order[len(values) // 2]
    columns = np.arange(values.shape[1])
    return np.where(np.abs(values[lower, columns]) > np.abs(values[upper, columns]), lower, upper)


def _resampled_falls(removal: Removal) -> np.ndarray:
    """(inputs, 1 + resamples). Each resampled detector would cost a pass, so its change is taken to first order."""
    linear = removal.linear_falls
    gain = np.linalg.norm(removal.falls) / max(np.linalg.norm(linear[:, 0]), 1e-12)
    return removal.falls[:, None] + np.clip(gain, 0.5, 4) * (linear - linear[:, :1])


def _is_absent(detector: Detector, scores: np.ndarray) -> bool:
    return bool(detector.is_present(scores).mean() <= 0.1 and auc(scores, detector.random_scores) < 0.75)


def _likeness(detector: Detector, scores: np.ndarray, weights: np.ndarray) -> float:
    """The inputs' mean score, from 0 for the random images' usual one to 1 for the concept's."""
    random = np.median(detector.random_scores)
    concept = np.median(detector.concept_scores)
    return float((np.average(scores, weights=weights + 1e-12) - random) / (concept - random))


# The user's own changes to the pixels, which are the truth where they can be had.

PixelEdit = Callable[[Image.Image], Image.Image]


class EditRow(NamedTuple):
    target: str | int
    edit: str
    change: float
    change_low: float
    change_high: float
    accuracy: float
    accuracy_edited: float
    flipped: float


def check_edits(edits: Mapping[str, PixelEdit], examples: Sequence[Item]) -> None:
    if not isinstance(edits, Mapping) or not all(map(callable, edits.values())):
        raise TypeError("edits must be a mapping of name to a function from a PIL image to a PIL image.")
    for name, edit in edits.items():
        for item in _EditedImages(examples, name, edit).as_items():
            item.entry()


def measure_edit(
    probe: Probe, target: Target, inputs: Sample, before: Measurements, name: str, edit: PixelEdit
) -> EditRow:
    def step(batch: Batch) -> torch.Tensor:
        return torch.stack(_read_out(target, probe.output(batch))).cpu()

    items = _EditedImages(inputs.items, name, edit).as_items()
    after = _ReadOut(*torch.cat([part for _, part in probe.each(step, items, f"Trying {name}")], 1))
    check_finite("outputs", items, "output", after.margins)

    weights = inputs.weights().numpy()
    changes = weights @ (after.margins.numpy() - before.margins) / weights.sum(1)  # (1 + resamples,)
    error = margin_of_error(changes[1:], inputs.n_groups) if inputs.n_groups > 1 else np.nan
    return EditRow(
        target=target.label,
        edit=str(name),
        change=float(changes[0]),
        change_low=float(changes[0] - error),
        change_high=float(changes[0] + error),
        accuracy=float(before.correct.mean()),
        accuracy_edited=float(after.correct.numpy().mean()),
        flipped=float(np.abs(after.answers.numpy() - before.answers).clip(max=1).mean()),
    )


@dataclass(frozen=True)
class _EditedImages:
    """Images that are edited as they are read."""

    originals: Sequence[Item]
    name: str
    edit: PixelEdit

    def as_items(self) -> list[Item]:
        return [Item(f"{item.name}, after {self.name!r}", self, i) for i, item in enumerate(self.originals)]

    def __getitem__(self, i: int) -> Any:
        entry = self.originals[i].entry()
        picture = opened(entry.main)
        if not isinstance(picture, Image.Image):
            raise TypeError(
                f"edits= changes pixels, so it needs files or PIL images, but {self.originals[i]} is a tensor."
            )
        edited = self.edit(picture.copy())
        if not isinstance(edited, Image.Image):
            raise TypeError(f"The edit {self.name!r} must return a PIL image, not {type(edited).__name__}.")
        return edited if entry.key is None else {entry.key: edited, **entry.others}
