"""Propose concepts from a class's own images, and measure how much its answer rests on each."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import optimize, stats
from torch import nn

from helpers.base.messages import check_choice, check_count, check_limit
from helpers.base.randomness import Stream
from helpers.cavs.gradients import LOW_ACCURACY
from helpers.data.images import Images, ImageSet, distinct, items_of
from helpers.data.sampling import Groups
from helpers.data.words import phrases_of, suggest_names
from helpers.network.feeding import Batch
from helpers.network.geometry import Geometry
from helpers.network.layers import choose_layers
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import Target, TargetSpec, resolve_target
from helpers.network.probe import Probe, check_finite
from helpers.reliance.background import positions
from helpers.reliance.judging import MIN_GROUPS, margin_of_error
from helpers.reliance.samples import Sample
from helpers.reliance.thumbnails import pictures_of

# Non-negative matrix factorisation of a layer's positions, as in CRAFT (Fel et al., 2023).
#
# Each position is a sum of a few patterns, in amounts that are never negative. Amounts and patterns are improved in
# turn, a row at a time. That runs on any device, and gives a position the same amounts whatever batch it is in.

N_ROUNDS, N_SWEEPS = 50, 25


@dataclass(frozen=True)
class Factors:
    """A signed layer, such as a transformer's, has a `centre`. What lies above and below it count as two channels."""

    parts: torch.Tensor  # (concepts, channels, or twice as many)
    centre: torch.Tensor | None

    @property
    def patterns(self) -> torch.Tensor:
        """What one unit of each concept adds to a position."""
        return self.parts if self.centre is None else torch.sub(*self.parts.chunk(2, 1))

    def amounts(self, images: torch.Tensor) -> torch.Tensor:
        """From (images, positions, channels) to (images, positions, concepts), by non-negative least squares."""
        fits = torch.cat([_unsigned(some, self.centre) @ self.parts.T for some in images.split(16)])
        gram, columns = self.parts @ self.parts.T, fits.flatten(0, 1).T.contiguous()
        amounts = torch.zeros_like(columns)
        for _ in range(N_SWEEPS):
            _improve(amounts, gram, columns)
        return amounts.T.reshape(fits.shape)


def factorise(rows: torch.Tensor, n_concepts: int, centre: torch.Tensor | None, rng: np.random.Generator) -> Factors:
    """`rows` is (positions, channels)."""
    x = _unsigned(rows, centre)
    sizes = x.norm(dim=1, keepdim=True).clamp(min=1e-12)
    x = x * (sizes.quantile(0.99) / sizes).clamp(max=1)  # a few huge tokens would each take a concept
    parts = x[rng.choice(len(x), n_concepts, replace=False)] + x.mean(0)
    amounts = x.new_zeros(n_concepts, len(x))
    for _ in range(N_ROUNDS):
        _improve(amounts, parts @ parts.T, parts @ x.T, sweeps=2)
        _improve(parts, amounts @ amounts.T, amounts @ x, sweeps=2)
    return Factors(torch.nn.functional.normalize(parts), centre)


def _unsigned(values: torch.Tensor, centre: torch.Tensor | None) -> torch.Tensor:
    return values if centre is None else torch.cat([values - centre, centre - values], -1).relu_()


def _improve(rows: torch.Tensor, gram: torch.Tensor, fits: torch.Tensor, sweeps: int = 1) -> None:
    """In place, give each row the best value that the others allow."""
    scales = gram.diagonal()[:, None].clamp(min=1e-20)
    gram, fits = gram / scales, fits / scales
    for _ in range(sweeps):
        for row, own_gram, fit in zip(rows, gram, fits, strict=True):
            row.add_(fit - own_gram @ rows).relu_()


# What `discover` returns.


@dataclass(frozen=True, eq=False)
class Discovery:
    """`table` has a row a concept, the most relied on first. docs/find-and-fix.md defines its columns.

    `crops` has each concept's clearest places, for `plots.gallery`. `concepts` has the inputs that show each most,
    paired with those that show it least, for `audit` and `erase`.
    """

    table: pd.DataFrame
    crops: dict[str, list[Image.Image]] = field(repr=False)
    concepts: dict[str, ImageSet] = field(repr=False)
    _probe: Probe = field(repr=False)
    _factors: Factors = field(repr=False)
    _columns: dict[str, tuple[int, float]] = field(repr=False)  # by name: which factor, and its usual amount

    def presence(self, images: Images) -> pd.DataFrame:
        """A row an image, in the order given, and a column a concept. 1 is as much as the inputs hold on average."""
        means = torch.cat([amounts.mean(1) for amounts in self._amounts(images)]).double().numpy()
        return pd.DataFrame({name: means[:, i] / usual for name, (i, usual) in self._columns.items()})

    def maps(self, concept: str, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """The images as the model sees them, and the concept's presence at each place, for `plots.heat_maps`."""
        check_choice("concept", concept, self._columns)
        (i, usual), grid = self._columns[concept], self._probe.geometry[self._probe.layers[0]].grid()
        maps = torch.cat([amounts[..., i] for amounts in self._amounts(images)]).reshape(-1, *grid) / usual
        views = [x for _, batch in self._probe.batches(items_of(images), "Pictures") for x in pictures_of(batch)]
        return np.array(views), maps.numpy()

    def _amounts(self, images: Images) -> Iterator[torch.Tensor]:
        [layer] = self._probe.layers
        for _, by_layer in self._probe.activations(items_of(images)):
            yield self._factors.amounts(positions(by_layer[layer], self._probe.geometry[layer])).cpu()

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, float_format="{:.2f}".format)


MIN_IMAGES, MAX_IMAGES = 12, 500
N_REFITS, N_CROPS, N_EXAMPLES = 5, 8, 40
_N_ROWS = 4000  # positions that one factorisation is fitted on
_MAX_BYTES = 150e6  # of activations, and as much again of gradients
_PICTURE_SIDE, _N_NAMED = 256, 4


def discover(
    model: nn.Module,
    inputs: Images,
    target: TargetSpec,
    *,
    n_concepts: int = 10,
    layer: str | None = None,
    vocabulary: Sequence[str] | None = None,
    groups: Groups | None = None,
    seed: int = 0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> Discovery:
    """Split a layer's positions in images of the target class into concepts, and rank them by reliance.

    inputs: about 200 images of the class. Of more than 500, or than fit in memory, a seeded sample is used.
    layer: by default a CNN's last stage, or the block at three quarters of a transformer's depth.
    vocabulary: words or phrases, from which SigLIP suggests a name for each concept.
    """
    check_count("n_concepts", n_concepts, 2)
    check_limit("concepts to discover", n_concepts, "Lower n_concepts.")
    check_count("seed", seed, 0)
    if not isinstance(layer, str | None):
        raise ValueError(f"layer must be one layer's name, not {layer!r}.")
    phrases = None if vocabulary is None else phrases_of(vocabulary)
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe, notices = Probe(model, ... if layer is None else layer, **compute), []  # type: ignore[var-annotated]
    resolved = resolve_target(target, probe.card.class_names)
    sample = Sample.of(distinct(items_of(inputs, "inputs"), "the inputs", notices), groups, seed).at_most(MAX_IMAGES)
    if len(sample) < MIN_IMAGES or sample.n_groups < MIN_GROUPS:
        raise ValueError(
            f"There are {len(sample)} distinct inputs in {sample.n_groups} groups. Give at least {MIN_IMAGES} in "
            f"{MIN_GROUPS}, and better 200."
        )
    *spares, layer = choose_layers(model, sample.items, **compute) if layer is None else [layer]
    while spares and not _reaches(Probe(model, layer, **compute), resolved, sample):
        layer = spares.pop()
    seen = _look(probe := Probe(model, layer, **compute), resolved, sample)
    if seen.accuracy < LOW_ACCURACY:
        notices.append(
            f"The model's accuracy on the inputs of {resolved.label!r} is low: {seen.accuracy:.0%}. "
            "Check the preprocessing and the class names."
        )
    for notice in notices:
        warnings.warn(notice, stacklevel=2)

    factors, amounts, table = _rank(seen, n_concepts, np.random.default_rng([seed, Stream.FACTORS]))
    names = {f"concept {rank}": i for rank, i in enumerate(table.index, 1)}
    table = table.reset_index(drop=True).assign(layer=layer, n_inputs=len(seen.sample))
    table.insert(0, "concept", list(names))
    crops = {name: _crops(seen.pictures, amounts[..., i], probe.geometry[layer]) for name, i in names.items()}
    if phrases:
        suggested = suggest_names(
            {x: own[:_N_NAMED] for x, own in crops.items()}, phrases, device=device, dtype=dtype, batch_size=batch_size
        )
        table.insert(1, "name_by_model", table.concept.map(suggested))
    concepts = {name: _examples(name, seen.sample, amounts[..., i].mean(1)) for name, i in names.items()}
    columns = {name: (i, float(amounts[..., i].mean())) for name, i in names.items()}
    return Discovery(table, crops, concepts, probe, factors, columns)


@dataclass(frozen=True)
class _Seen:
    """The inputs at the layer, as (images, positions, channels), with the gradients of their margins."""

    sample: Sample
    values: torch.Tensor
    gradients: torch.Tensor
    pictures: list[Image.Image]
    accuracy: float

    def falls(self, factors: Factors) -> tuple[torch.Tensor, np.ndarray]:
        """The amounts; and (images, concepts), the margin's fall without each concept, to first order."""
        amounts = factors.amounts(self.values)
        return amounts.cpu(), (amounts * (self.gradients @ factors.patterns.T)).sum(1).cpu().numpy()


def _reaches(probe: Probe, target: Target, sample: Sample) -> bool:
    """Whether the layer's positions bear on the target, as those of a side branch or a ViT's last block do not."""
    with suppress(ValueError):  # any other fault shows again at the earliest layer
        return bool(_look(probe, target, sample[np.arange(1)]))
    return False


def _look(probe: Probe, target: Target, sample: Sample) -> _Seen:
    [layer] = probe.layers

    def step(batch: Batch) -> tuple[torch.Tensor, torch.Tensor | None, list[Image.Image]]:
        output, *by_layer = probe.gradients(batch, target.margin, target)
        both = torch.stack([positions(x[layer], probe.geometry[layer]) for x in by_layer])
        return both, target.correct(output), pictures_of(batch)

    [(_, (first, _, _))] = probe.each(step, sample.items[:1], "Checking the model")
    if not first[1].any():
        raise ValueError(f"The positions of {layer!r} do not reach the answer. Choose an earlier layer.")
    sample = sample.at_most(max(int(_MAX_BYTES // first[0].nbytes), MIN_IMAGES))
    kept, correct, pictures = first.new_empty(2, len(sample), *first.shape[2:]), [], []
    for start, (both, is_right, own) in probe.each(step, sample.items, "Discovering", probe.gradient_batch_size):
        kept[:, start : start + both.shape[1]] = both
        correct += [] if is_right is None else is_right.tolist()
        for picture in own:
            picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        pictures += own
    check_finite("activations or gradients", sample.items, layer, kept.sum((0, 2, 3)))
    return _Seen(sample, kept[0], kept[1], pictures, float(np.mean(correct or [1])))


def _rank(seen: _Seen, n_concepts: int, rng: np.random.Generator) -> tuple[Factors, torch.Tensor, pd.DataFrame]:
    """The factors, their amounts in the inputs, and a row for each that is not empty, indexed by its place in them."""
    rows, n_positions = seen.values.flatten(0, 1), seen.values.shape[1]
    centre = rows.mean(0) if rows.min() < 0 else None
    owners, keys = np.repeat(seen.sample.keys, n_positions), np.unique(seen.sample.keys)
    if n_concepts > (most := min(len(keys) // 2 * n_positions, rows.shape[1])):
        raise ValueError(f"These inputs and this layer can give {most} concepts at most. Lower n_concepts.")

    def fit(groups: np.ndarray, n_rows: int) -> Factors:
        chosen = rng.permutation(np.flatnonzero(np.isin(owners, groups)))[:n_rows]
        return factorise(rows[chosen], n_concepts, centre, rng)

    factors = fit(keys, _N_ROWS)
    amounts, falls = seen.falls(factors)
    agreements, moves = [], []
    for _ in range(N_REFITS):  # on half of the groups, and from another start
        half = rng.permutation(keys)[: len(keys) // 2]
        other_amounts, other_falls = seen.falls(fit(half, _N_ROWS // 2))
        both = torch.cat([amounts, other_amounts], 2)[~np.isin(seen.sample.keys, half)].flatten(0, 1).T
        correlations = both.corrcoef().nan_to_num()[:n_concepts, n_concepts:].numpy()
        own, matches = optimize.linear_sum_assignment(correlations, maximize=True)
        agreements.append(correlations[own, matches])
        moves.append(other_falls.mean(0)[matches] - falls.mean(0))

    weights = seen.sample.weights().numpy()
    reliance, *resamples = weights @ falls / weights.sum(1, keepdims=True)
    of_inputs = [margin_of_error(column, len(keys)) for column in np.transpose(resamples)]
    error = np.hypot(of_inputs, stats.t.isf(0.025, N_REFITS) * np.sqrt(np.square(moves).mean(0)))
    table = pd.DataFrame({"reliance": reliance, "reliance_low": reliance - error, "reliance_high": reliance + error})
    table = table.assign(stability=np.mean(agreements, 0))[amounts.mean((0, 1)).numpy() > 0].astype(float)
    return factors, amounts, table.sort_values("reliance", ascending=False, kind="stable")


def _crops(pictures: list[Image.Image], amounts: torch.Tensor, geometry: Geometry) -> list[Image.Image]:
    """A third of the picture's side around the concept's peak, in the inputs where that is highest."""
    crops = []
    with suppress(ValueError):  # no grid, and so no places
        if pictures and len(grid := geometry.grid()) == 2:
            peaks, places = amounts.max(1)
            for i in peaks.argsort(descending=True, stable=True)[:N_CROPS].tolist():
                size, cell = np.array(pictures[i].size), np.array(divmod(int(places[i]), grid[1]))[::-1]
                side = math.ceil(size.min() / 3)
                left, top = ((cell + 0.5) / grid[::-1] * size - side / 2).clip(0, size - side).astype(int).tolist()
                crops.append(pictures[i].crop((left, top, left + side, top + side)))
    return crops


def _examples(name: str, sample: Sample, presence: torch.Tensor) -> ImageSet:
    """Those that show it least are of the same class, so the difference does not carry the class."""
    items = sample[presence.argsort(descending=True, stable=True).numpy()].items
    n = max(min(N_EXAMPLES, len(items) // 4), MIN_IMAGES // 2)
    return ImageSet(name, [replace(item, twin=twin) for item, twin in zip(items[:n], items[::-1], strict=False)])
