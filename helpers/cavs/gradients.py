"""The inputs, and each one's gradient at each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from helpers.base.matrices import Budget, Rows, Store, combine
from helpers.data.images import Images, Item, distinct, items_of
from helpers.data.sampling import folds_of
from helpers.network.geometry import Geometry
from helpers.network.outputs import Target, TargetSpec, resolve_target
from helpers.network.probe import Probe, check_finite

Inputs = Images | Mapping[TargetSpec, Images]
LOW_ACCURACY = 0.5
N_FOLDS = 8


def load_inputs(
    inputs: Inputs | None, target: TargetSpec | None, class_names: Sequence[str] | None, notices: list[str]
) -> dict[Target, list[Item]]:
    if inputs is None or isinstance(inputs, Mapping) and not inputs:
        raise ValueError("Give inputs=: the images whose predictions are to be explained.")
    if isinstance(inputs, Mapping) == (target is not None):
        raise ValueError("Give inputs= with one target=, or inputs= as a mapping of target to images and no target=.")
    given = inputs.items() if isinstance(inputs, Mapping) else [(target, inputs)]
    sources = [(resolve_target(spec, class_names), images) for spec, images in given]  # type: ignore[arg-type]
    if len({str(resolved.label) for resolved, _ in sources}) < len(sources):
        raise ValueError("Two targets have the same name. Give each target function a __name__ of its own.")
    return {
        resolved: distinct(items_of(images, "inputs"), f"the inputs of {resolved.label!r}", notices)
        for resolved, images in sources
    }


@dataclass(frozen=True)
class Gradients:
    """For one target. By layer: the gradients, their mean, and what a reader should know about them."""

    target: Target
    items: list[Item]
    accuracy: float
    rows: dict[str, Rows]
    mean: dict[str, torch.Tensor]
    notes: dict[str, list[str]]

    def jackknife(self, layer: str, keys: np.ndarray) -> torch.Tensor:
        """The mean gradient without each of several folds of the inputs, whose groups have these `keys`."""
        folds = folds_of(keys, N_FOLDS)
        kept = folds != np.unique(folds)[:, None]
        return combine(kept / kept.sum(1, keepdims=True).clip(min=1), self.rows[layer])


def take_gradients(probe: Probe, target: Target, items: list[Item], correct_only: bool, budget: Budget) -> Gradients:
    if correct_only and target.function:
        raise ValueError("correct_only needs a class as the target, not a function.")
    tallies: dict[str, _Tally] = {}
    right: list[bool] = []
    kept: list[Item] = []
    remarks: list[str] = []
    is_bounded = not target.function
    step = partial(probe.gradients, value=target.value, target=target)
    for start, (output, _, gradients) in probe.each(step, items, "Gradients", probe.gradient_batch_size):
        own, correct = items[start : start + output.n], target.correct(output)
        right += [] if correct is None else correct.tolist()
        keep = np.flatnonzero(right[start:]) if correct_only else np.arange(output.n)
        is_bounded = is_bounded and not output.squash and bool(((output.logits - 0.5).abs() <= 0.5).all())
        if output.squash and not target.function:
            remarks = [f"the model ends in a {output.squash}, so the logits before its probabilities are explained"]
        for layer, gradient in gradients.items():
            check_finite("gradients", own, layer, gradient.flatten(1).sum(1, dtype=torch.float32))
            geometry = probe.geometry[layer]
            rows = geometry.pool_gradient(gradient, probe.pool).cpu()[keep]
            if layer not in tallies:
                tallies[layer] = _Tally(budget.allocate(len(items), rows.shape[1]), geometry)
            tallies[layer].add(rows, gradient)
        kept += [own[i] for i in keep]
    if is_bounded and len(items) >= 10:
        remarks = ["every output lies between 0 and 1, but is read as a logit: for probabilities, use torch.sigmoid"]
    if not kept:
        raise ValueError(f"correct_only left no inputs: the model calls none of the {len(items)} {target.label!r}.")
    return Gradients(
        target,
        kept,
        float(np.mean(right)) if right else np.nan,
        {layer: Rows(tally.store, np.arange(tally.n)) for layer, tally in tallies.items()},
        {layer: (tally.total / tally.n).float() for layer, tally in tallies.items()},
        {layer: tally.notes() + remarks for layer, tally in tallies.items()},
    )


class _Tally:
    """One layer's gradients, and whether they are too alike for a score to mean much."""

    def __init__(self, store: Store, geometry: Geometry) -> None:
        self.store, self.n = store, 0
        self.total = torch.zeros(store.shape[1], dtype=torch.float64)
        self._direction: torch.Tensor | None = None
        self._parallel = True
        self._only_cls = geometry.is_tokens and geometry.shape[0] > 1

    def add(self, rows: torch.Tensor, unpooled: torch.Tensor) -> None:
        self.store[np.arange(self.n, self.n + len(rows))] = rows
        self.n += len(rows)
        self.total += rows.sum(0)
        self._only_cls = self._only_cls and not unpooled[:, 1:].any()
        if self._parallel and len(rows):
            units = rows / rows.square().sum(1, keepdim=True).sqrt().clamp(min=1e-30)
            self._direction = units[0].clone() if self._direction is None else self._direction
            self._parallel = bool((units - self._direction).square().sum(1).max() < 1e-8)

    def notes(self) -> list[str]:
        if self._parallel and not self.total.any():
            return ["the target does not depend on this layer: every gradient is zero"]
        notes = []
        if self._parallel:
            notes.append("all inputs share one gradient, so each score can only be 0 or 1")
        if self._only_cls:
            notes.append("only the CLS token has a gradient, and the patch tokens none")
        return notes
