"""The inputs whose predictions are explained, and the target's gradient for each of them at each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from helpers.base.matrices import Budget, Matrix, Rows, combine
from helpers.data.images import Images, Item, distinct, items_of
from helpers.data.sampling import Groups, folds_of, group_keys
from helpers.network.outputs import Target, TargetSpec, resolve_target
from helpers.network.probe import Probe, check_finite

Inputs = Images | Mapping[TargetSpec, Images]

LOW_ACCURACY = 0.5  # a model that recognises fewer of the inputs than this has little to explain
N_FOLDS = 8  # of the inputs, for the jackknife


def load_inputs(
    inputs: Inputs | None, target: TargetSpec | None, class_names: Sequence[str] | None, notices: list[str]
) -> dict[Target, list[Item]]:
    """Each target with its distinct images. What the user should know is added to `notices`."""
    if inputs is None or (isinstance(inputs, Mapping) and not inputs):
        raise ValueError("Give inputs=: the images whose predictions are to be explained.")
    if isinstance(inputs, Mapping) != (target is None):
        raise ValueError("Give inputs= with one target=, or inputs= as a mapping of target to images and no target=.")

    given: Any = inputs.items() if isinstance(inputs, Mapping) else [(target, inputs)]
    images_by_target = {resolve_target(spec, class_names): images for spec, images in given}
    if len({str(resolved.label) for resolved in images_by_target}) < len(given):
        raise ValueError("Two targets have the same name. Give each target function a __name__ of its own.")
    return {
        resolved: distinct(items_of(images, "inputs"), f"the inputs of {resolved.label!r}", notices)
        for resolved, images in images_by_target.items()
    }


def accuracy_notices(target: Target, accuracy: float) -> list[str]:
    """A model that does not recognise the inputs has no answer to explain."""
    if accuracy < LOW_ACCURACY:
        problem = f"The model's accuracy on the inputs of {target.label!r} is low: {accuracy:.0%}."
        return [f"{problem} If that is unexpected, check the preprocessing and the class names."]
    return []


@dataclass(frozen=True)
class Gradients:
    """One target's gradients. Each dict has an entry for each layer."""

    target: Target
    inputs: list[Item]
    accuracy: float  # the share of the given inputs that the model calls the target; NaN if that is not known
    rows: dict[str, Rows]  # (inputs, dimension)
    notes: dict[str, list[str]]  # why a score at this layer may mislead

    def means(self, layer: str, groups: Groups | None, seed: int) -> torch.Tensor:
        """(1 + folds, dimension): the mean gradient, and then the same with each fold of the inputs left out.

        The further rows show how much a result depends on which inputs were given.
        """
        folds = folds_of(group_keys(self.inputs, groups, seed), N_FOLDS)
        left_out = np.arange(-1, folds.max() + 1)  # there is no fold -1
        is_kept = folds != left_out[:, None]  # (1 + folds, inputs)
        n_kept = is_kept.sum(1, keepdims=True).clip(min=1)
        return combine(is_kept / n_kept, self.rows[layer])


def take_gradients(probe: Probe, target: Target, inputs: list[Item], correct_only: bool, budget: Budget) -> Gradients:
    """One forward and one backward pass over the inputs give the gradients of all the layers."""
    if correct_only and target.function:
        raise ValueError("correct_only needs a class as the target, not a function.")
    matrices: dict[str, Matrix] = {}
    beyond_cls: set[str] = set()  # the layers in which more than a CLS token has a gradient
    used: list[Item] = []
    is_correct: list[bool] = []
    squash = None  # the sigmoid or softmax that the model ends in
    looks_like_probabilities = len(inputs) >= 10 and not target.function
    n_outputs = 0

    backward = partial(probe.gradients, value=target.value, target=target)
    for start, (output, _, by_layer) in probe.each(backward, inputs, "Gradients", probe.gradient_batch_size):
        batch = inputs[start : start + output.n]
        correct = target.correct(output)
        if correct is not None:  # the target is a class
            is_correct += correct.tolist()
            n_outputs = output.logits.shape[1]
            squash = squash or output.squash
            looks_like_probabilities &= bool(((output.logits >= 0) & (output.logits <= 1)).all())
        chosen = np.flatnonzero(is_correct[start:]) if correct_only else np.arange(output.n)

        for layer, gradient in by_layer.items():
            check_finite("gradients", batch, layer, gradient.flatten(1).sum(1, dtype=torch.float32))
            geometry = probe.geometry[layer]
            rows = geometry.pool_gradient(gradient, probe.pool).cpu()  # (batch, dimension)
            if layer not in matrices:
                matrices[layer] = budget.allocate(len(inputs), rows.shape[1])
            matrices[layer][len(used) + np.arange(len(chosen))] = rows[chosen]
            if not geometry.is_tokens or geometry.shape[0] == 1 or gradient[:, 1:].any():
                beyond_cls.add(layer)
        used += [batch[i] for i in chosen]
    if not used:
        raise ValueError(f"correct_only left no inputs: the model calls none of the {len(inputs)} {target.label!r}.")

    accuracy = float(np.mean(is_correct)) if is_correct else np.nan
    notes = []
    if squash:
        notes.append(f"the model ends in a {squash}, so the logits before its probabilities are explained")
    elif looks_like_probabilities:
        notes.append("every output lies between 0 and 1, but is read as a logit: for probabilities, use torch.sigmoid")
        if n_outputs == 1:  # a logit says yes above 0, and a probability above one half
            accuracy = np.nan
            if correct_only:
                raise ValueError(
                    "correct_only cannot tell which inputs are right: the model's one output always lies between 0 "
                    "and 1, so it may be a logit or a probability. Let the model return its logit, or end in "
                    "torch.sigmoid."
                )
    if accuracy < LOW_ACCURACY:
        notes.append(f"low input accuracy: {accuracy:.0%}")
    by_input = {layer: Rows(matrix, np.arange(len(used))) for layer, matrix in matrices.items()}
    layer_notes = {layer: _layer_notes(by_input[layer], layer not in beyond_cls) + notes for layer in by_input}
    return Gradients(target, used, accuracy, by_input, layer_notes)


def _layer_notes(gradients: Rows, only_cls: bool) -> list[str]:
    """Signs that a layer's gradients are too alike for a score to mean much."""
    rows = (gradients.pick(np.array([i])).read().double() for i in range(len(gradients)))
    directions = (torch.nn.functional.normalize(row, eps=1e-30) for row in rows)
    first = next(directions)
    notes = []
    if all(torch.dist(first, other) < 1e-4 for other in directions):
        if not first.any():
            return ["the target does not depend on this layer: every gradient is zero"]
        notes.append("all inputs share one gradient, so each score can only be 0 or 1")
    if only_cls:
        notes.append("only the CLS token has a gradient, and the patch tokens none")
    return notes
