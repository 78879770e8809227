"""Take each concept out of each input, and see how far the target's margin falls."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from helpers.data.images import Item
from helpers.network.edits import Editor
from helpers.network.feeding import Batch
from helpers.network.geometry import Geometry
from helpers.network.outputs import Output, Target
from helpers.network.probe import Probe, check_finite
from helpers.reliance.background import positions
from helpers.reliance.detectors import Positions
from helpers.reliance.learning import Learned
from helpers.reliance.outlines import outlines

N_MAPPED = 64  # the first so many inputs keep their maps, for the page


@dataclass(frozen=True)
class Removal:
    """One concept at one layer, with a row an input."""

    falls: np.ndarray
    flips: np.ndarray
    first_order: np.ndarray  # (inputs, 1 + resamples)
    outside: np.ndarray  # to first order, the fall from what resembles a mark outside its outline
    scores: np.ndarray
    maps: np.ndarray


@dataclass(frozen=True)
class Measured:
    """For one target: its margins, which inputs the model gets right, and the removals by concept and layer."""

    margins: np.ndarray
    correct: np.ndarray
    answers: np.ndarray
    removals: dict[str, dict[str, Removal]]
    placebos: np.ndarray  # (placebos, layers): the mean fall, to first order


def measure(
    probe: Probe, target: Target, items: list[Item], concepts: Mapping[str, Learned], placebos: Sequence[Learned]
) -> Measured:
    editor = Editor(probe)

    def step(batch: Batch) -> dict[object, torch.Tensor]:
        with editor.recording(batch):
            plain, activations, gradients = probe.gradients(batch, target.margin, target)
        margins, correct, answers = read_out(target, plain)
        rows: dict[object, torch.Tensor] = {"margins": margins, "correct": correct, "answers": answers}
        backgrounds = {x: placebos[0].detectors[x].background for x in probe.layers}
        inputs = {
            x: Positions.of(y.whiten(positions(activations[x], probe.geometry[x]))) for x, y in backgrounds.items()
        }
        insides = {name: outlines(x.detectors, x.outlined_by, inputs, probe.geometry) for name, x in concepts.items()}
        for layer, x in inputs.items():
            slopes = positions(gradients[layer], probe.geometry[layer]) @ backgrounds[layer].colouring.T
            for name, concept in concepts.items():
                detector, inside = concept.detectors[layer], insides[name][layer]
                amounts, linear = detector.amounts(x) * inside, detector.first_order(x, slopes)
                [output] = editor.outputs(batch, plain, layer, [partial(_remove, amounts, detector.pattern)])
                after, _, new_answers = read_out(target, output)
                parts = [margins - after, (new_answers - answers).abs().clamp(max=1), (linear * inside).sum(1)]
                parts += [(linear[..., :1] * (1 - inside)).sum((1, 2)), detector.scores(x) * inside.amax((1, 2))]
                for i, part in enumerate([*parts, amounts[..., 0].half()]):
                    rows[name, layer, i] = part
            fakes = [y.detectors[layer].first_order(x, slopes)[..., 0].sum(1) for y in placebos]
            rows["placebos", layer] = torch.stack(fakes, 1)
        return rows

    # Filled in place: many small arrays that outlive a batch would keep its memory from being used again.
    table: dict[object, np.ndarray] = {}
    for start, rows in probe.each(step, items, f"Removing concepts from {target.label}", probe.gradient_batch_size):
        for key, part in rows.items():
            values, is_map = part.detach().cpu().numpy(), part.dtype == torch.float16
            if key not in table:
                table[key] = np.empty(
                    (min(len(items), N_MAPPED) if is_map else len(items), *part.shape[1:]), values.dtype
                )
            room = table[key][start : start + len(values)]
            room[:] = values[: len(room)]
    removals: dict[str, dict[str, Removal]] = defaultdict(dict)
    for name in concepts:
        for layer in probe.layers:
            removals[name][layer] = removal = Removal(*(table[name, layer, i] for i in range(6)))
            check_finite(
                "outputs or gradients", items, layer, torch.from_numpy(removal.falls + removal.first_order[:, 0])
            )
    fakes = np.stack([table["placebos", layer].mean(0) for layer in probe.layers], 1)
    return Measured(table["margins"], table["correct"], table["answers"], removals, fakes)


def read_out(target: Target, output: Output) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each input's margin, whether the model chose the target, and what it chose. For a function, those are NaN."""
    margins = target.margin(output).detach().float()
    correct, answers = (
        margins * torch.nan if x is None else x.float() for x in (target.correct(output), target.answer(output))
    )
    return margins, correct, answers


def _remove(amounts: torch.Tensor, pattern: torch.Tensor, values: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    edited = geometry.by_position(values).clone()
    edited[:, geometry.n_prefix :] -= (amounts * pattern).to(values.dtype)
    return geometry.from_positions(edited)
