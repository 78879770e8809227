"""What the audit keeps of a forward pass: each image's pooled activations, and the model's answer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from helpers.data.images import Item
from helpers.network.feeding import Batch
from helpers.network.geometry import Geometry
from helpers.network.outputs import Output, Target
from helpers.network.probe import LOGITS, Probe, check_finite
from helpers.network.store import Store
from helpers.reliance.clouds import has_a_cloud, scatter_within
from helpers.reliance.samples import positions

FLOOR = 0.3  # a share of the mean spread that is added to each feature's, or else a nearly dead one would count most

Features = Mapping[str, np.ndarray]  # by layer: (images, features)


class Answers(NamedTuple):
    """For one target, a value an image. A target function has no classes, so there the last three are NaN."""

    margins: np.ndarray
    label_margins: np.ndarray  # what the margins would be if the outputs were separate labels
    leads: np.ndarray  # over the best rival
    correct: np.ndarray  # whether the model chose the target
    chosen: np.ndarray  # what it chose


@dataclass(frozen=True)
class Summaries:
    features: Features  # with the layers in the network's order
    answers: Mapping[Target, Answers]
    covariance: torch.Tensor | None  # within an image, of the positions at the first layer


class _Pass:
    """Keeps what is needed of one batch, a layer at a time."""

    def __init__(self, probe: Probe, with_scatter: bool) -> None:
        self._probe = probe
        self._with_scatter = with_scatter
        self.pooled: dict[str, torch.Tensor] = {}
        self.scatter: torch.Tensor | None = None

    def visit(self, layer: str, values: torch.Tensor) -> None:
        geometry = self._probe.geometry[layer]
        self.pooled[layer] = pool(values, geometry)
        if self._with_scatter and layer == first_layer(self._probe) and has_a_cloud(geometry):
            self.scatter = scatter_within(values, geometry)


def first_layer(probe: Probe) -> str:
    """In the network's order, which is known once it has run."""
    return next(iter(probe.geometry))


def summarise(
    probe: Probe,
    items: Sequence[Item],
    targets: Sequence[Target],
    store: Store | None = None,
    with_covariance: bool = False,
) -> Summaries:
    """Give no store with a target function, which reads the model's own output, since a store keeps only logits."""

    def run(batch: Batch) -> tuple[_Pass, Output]:
        kept = _Pass(probe, with_covariance)
        return kept, probe.output(batch, kept.visit)

    def recall(by_layer: dict[str, torch.Tensor], squash: str | None) -> tuple[_Pass, Output]:
        kept = _Pass(probe, with_covariance)
        for layer in probe.geometry:
            kept.visit(layer, by_layer[layer])
        return kept, Output(by_layer[LOGITS], len(by_layer[LOGITS]), squash)

    batches = probe.each(run, items, "Activations")
    if store:
        [(_, (_, trial))] = probe.each(run, items[:1], "Checking the model")
        batches = ((start, recall(by_layer, trial.squash)) for start, by_layer in store.activations(items))
    return _gather(batches, items, targets)


def summarise_changed(
    probe: Probe, items: Sequence[Item], target: Target, change: Callable[[slice, torch.Tensor], torch.Tensor]
) -> Summaries:
    """With the first layer's values replaced by `change(which images, their values)`, for two images at a time."""

    def visit(kept: _Pass, rows: slice, layer: str, values: torch.Tensor) -> torch.Tensor:
        if layer == first_layer(probe):
            values = change(rows, values)
        kept.visit(layer, values)
        return values

    def run(start: int, batch: Batch) -> tuple[_Pass, Output]:
        kept = _Pass(probe, with_scatter=False)
        return kept, probe.output(batch, partial(visit, kept, slice(start, start + len(batch))))

    batches = probe.batches(items, "Removing a concept", size=2)
    return _gather(((start, run(start, batch)) for start, batch in batches), items, [target])


def _gather(
    batches: Iterable[tuple[int, tuple[_Pass, Output]]], items: Sequence[Item], targets: Sequence[Target]
) -> Summaries:
    features = defaultdict(list)
    answers = defaultdict(list)
    scatter = None
    for start, (kept, output) in batches:
        if kept.scatter is not None:
            scatter = kept.scatter if scatter is None else scatter + kept.scatter
        for layer, rows in kept.pooled.items():
            check_finite("activations", items[start:], layer, rows.sum(1))
            features[layer].append(rows.cpu().numpy())
        for target in targets:
            columns = _answers(target, output).cpu().numpy().astype(float)
            is_finite = np.isfinite(columns[0])
            if not is_finite.all():
                item = items[start + int(is_finite.argmin())]
                raise ValueError(f"The margin of {target.label!r} is NaN or infinite for {item}.")
            answers[target].append(columns)
    return Summaries(
        features={layer: np.concatenate(parts) for layer, parts in features.items()},
        answers={target: Answers(*np.concatenate(parts, axis=1)) for target, parts in answers.items()},
        covariance=None if scatter is None else scatter.cpu() / len(items),
    )


def pool(values: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """Each channel's mean, its maximum and any CLS token. A small mark is lost in a mean, and shows in a maximum."""
    by_position = positions(values, geometry)  # (images, positions, channels)
    parts = [by_position.mean(1), by_position.amax(1)]
    if geometry.n_prefix:
        parts.append(geometry.by_position(values)[:, 0].float())
    return torch.cat(parts, dim=1)


def _answers(target: Target, output: Output) -> torch.Tensor:
    """(fields of `Answers`, images)"""
    if not target.function:  # in half precision, the sum of the logits would be rounded, or overflow
        output = Output(output.logits.float(), output.n, output.squash)
    margins = target.margin(output).detach()
    # Bare logits may be separate labels, each decided by itself. A final softmax or sigmoid leaves no doubt.
    label_margins = margins if output.squash else target.value(output).detach()
    columns = [margins, label_margins, target.lead(output), target.correct(output), target.answer(output)]
    unknown = torch.full_like(margins, torch.nan, dtype=torch.float32)
    return torch.stack([unknown if column is None else column.float() for column in columns])


class Standard:
    """Centres features on the random images, and gives each whole layer a variance of 1 over all the known images.

    The examples count towards the scale, since a shortcut can raise a feature a thousand times above its usual spread.
    """

    def __init__(self, random: Features, examples: Sequence[Features]) -> None:
        self.means = {layer: rows.mean(0, dtype=float) for layer, rows in random.items()}
        self.scales = {}
        for layer, rows in random.items():
            if not np.ptp(rows, axis=0).any():
                raise ValueError(f"Layer {layer!r} is the same for all the random images. Choose another.")
            spreads = np.concatenate([rows, *(own[layer] for own in examples)]).std(0, dtype=float)
            scales = spreads + FLOOR * spreads.mean()
            self.scales[layer] = scales * np.linalg.norm(spreads / scales)

    def __call__(self, features: Features) -> Features:
        return {layer: (rows - self.means[layer]) / self.scales[layer] for layer, rows in features.items()}

    def by_position(self, layer: str, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """From (images, positions, channels) to how far each position raises a sum of standard features."""
        n_channels = values.shape[2]
        of_mean, of_maximum, *_ = (weights / self.scales[layer]).reshape(-1, n_channels)
        return (values - self.means[layer][:n_channels]) @ (of_mean + of_maximum)
