"""The user's own changes to the inputs' pixels, which check an audit from outside."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from helpers.data.images import Item, opened
from helpers.network.outputs import Target
from helpers.network.probe import Probe
from helpers.reliance.samples import Sample, margin_of_error
from helpers.reliance.summaries import Answers, summarise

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


def measure_edit(probe: Probe, target: Target, inputs: Sample, before: Answers, name: str, edit: PixelEdit) -> EditRow:
    edited = _EditedImages(inputs.items, name, edit).as_items()
    after = summarise(probe, edited, [target]).answers[target]

    weights = inputs.weights().numpy()
    changes = weights @ (after.margins - before.margins) / weights.sum(1)  # (1 + resamples,)
    error = margin_of_error(changes[1:], inputs.n_groups) if inputs.n_groups > 1 else np.nan
    return EditRow(
        target=target.label,
        edit=str(name),
        change=float(changes[0]),
        change_low=float(changes[0] - error),
        change_high=float(changes[0] + error),
        accuracy=float(before.correct.mean()),
        accuracy_edited=float(after.correct.mean()),
        flipped=float(np.abs(after.chosen - before.chosen).clip(max=1).mean()),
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
