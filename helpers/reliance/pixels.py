"""The user's own changes to the pixels, which are the truth where they can be had."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image

from helpers.data.images import Item, opened
from helpers.network.outputs import Target
from helpers.network.probe import Probe, check_finite
from helpers.reliance.judging import margin_of_error
from helpers.reliance.measuring import Measured, read_out
from helpers.reliance.samples import Sample

PixelEdit = Callable[[Image.Image], Image.Image]
COLUMNS = ["target", "edit", "change", "change_low", "change_high", "accuracy", "accuracy_edited", "flipped"]


@dataclass(frozen=True)
class _Edited:
    items: Sequence[Item]
    name: str
    edit: PixelEdit

    def __getitem__(self, i: int) -> Any:
        entry = self.items[i].entry()
        if not isinstance(picture := opened(entry.main), Image.Image):
            raise TypeError(f"edits= changes pixels, so it needs files or PIL images, but {self.items[i]} is a tensor.")
        if not isinstance(changed := self.edit(picture.copy()), Image.Image):
            raise TypeError(f"The edit {self.name!r} must return a PIL image, not {type(changed).__name__}.")
        return changed if entry.key is None else {entry.key: changed, **entry.others}


def edited(items: Sequence[Item], name: str, edit: PixelEdit) -> list[Item]:
    source = _Edited(items, name, edit)
    return [Item(f"{item.name}, after {name!r}", source, i) for i, item in enumerate(items)]


def check_edits(edits: Mapping[str, PixelEdit], examples: Sequence[Item]) -> None:
    if not isinstance(edits, Mapping) or not all(map(callable, edits.values())):
        raise TypeError("edits must be a mapping of name to a function from a PIL image to a PIL image.")
    for name, edit in edits.items():
        for item in edited(examples, name, edit):
            item.entry()


def try_edit(probe: Probe, target: Target, inputs: Sample, before: Measured, name: str, edit: PixelEdit) -> list[Any]:
    """A row of COLUMNS."""
    items = edited(inputs.items, name, edit)
    parts = probe.each(lambda batch: torch.stack(read_out(target, probe.output(batch))).cpu(), items, f"Trying {name}")
    values = torch.cat([part for _, part in parts], 1)
    check_finite("outputs", items, "output", values[0])
    (margins, correct, answers), weights = values.numpy(), inputs.weights().numpy()
    changes = weights @ (margins - before.margins) / weights.sum(1)
    error = margin_of_error(changes[1:], inputs.n_groups) if inputs.n_groups > 1 else float("nan")
    flipped = abs(answers - before.answers).clip(max=1).mean()
    numbers = [changes[0], changes[0] - error, changes[0] + error, before.correct.mean(), correct.mean(), flipped]
    return [target.label, str(name), *map(float, numbers)]
