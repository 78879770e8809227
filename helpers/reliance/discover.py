"""Propose concepts from a class's own images, and measure how much its answer rests on each.

As in CRAFT (Fel et al., 2023), a layer's positions are factorised: each is a sum of a few patterns, in amounts that
are never negative. Each pattern is a concept.
"""

import math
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

from helpers.base.messages import check_choice, check_count, check_limit, warn_all
from helpers.base.randomness import Stream
from helpers.cavs.gradients import accuracy_notices
from helpers.data.images import Images, ImageSet, distinct, items_of
from helpers.data.sampling import Groups
from helpers.data.words import phrases_of, suggest_names
from helpers.network.feeding import Batch
from helpers.network.layers import choose_layers
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import Target, TargetSpec, resolve_target
from helpers.network.probe import Probe, check_finite
from helpers.reliance.samples import MIN_GROUPS, Grid, Sample, grid_of, margin_of_error, pictures_of, positions

MIN_IMAGES = 12
MAX_IMAGES = 500
MAX_BYTES = 150e6  # of activations, and as much again of gradients
N_POSITIONS = 4000  # that one factorisation is fitted on
N_ROUNDS = 50  # of improving the amounts and the patterns in turn
N_SWEEPS = 25  # of improving the amounts alone, for new images
N_REFITS = 5
N_CROPS = 8
N_NAMED_CROPS = 4
N_EXAMPLES = 40
PICTURE_SIDE = 256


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
    _factors: "Factors" = field(repr=False)
    _indices: dict[str, int] = field(repr=False)  # each concept's place among the factors
    _usual_amounts: dict[str, float] = field(repr=False)  # its mean amount in the inputs

    @property
    def patterns(self) -> np.ndarray:
        """(concepts, channels), in the table's order: what a presence of 1 adds to a position of the layer."""
        patterns = self._factors.patterns.cpu().numpy()
        return np.stack([patterns[i] * self._usual_amounts[name] for name, i in self._indices.items()])

    def presence(self, images: Images) -> pd.DataFrame:
        """A row an image, in the order given, and a column a concept. 1 is as much as the inputs hold on average."""
        means = torch.cat([amounts.mean(1) for amounts in self._amounts(images)]).double().numpy()
        return pd.DataFrame({name: means[:, i] / self._usual_amounts[name] for name, i in self._indices.items()})

    def maps(self, concept: str, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """The images as the model sees them, and the concept's presence at each place, for `plots.heat_maps`."""
        check_choice("concept", concept, self._indices)
        [layer] = self._probe.layers
        grid = self._probe.geometry[layer].grid()
        [(_, example)] = self._probe.batches(items_of(images)[:1], "Checking the model")
        self._probe.check_positions(layer, example)
        amounts = torch.cat([batch[..., self._indices[concept]] for batch in self._amounts(images)])
        maps = amounts.reshape(-1, *grid) / self._usual_amounts[concept]
        views = [x for _, batch in self._probe.batches(items_of(images), "Pictures") for x in pictures_of(batch)]
        return np.array(views), maps.numpy()

    def _amounts(self, images: Images) -> Iterator[torch.Tensor]:
        [layer] = self._probe.layers
        for _, by_layer in self._probe.activations(items_of(images)):
            yield self._factors.amounts(positions(by_layer[layer], self._probe.geometry[layer])).cpu()

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, float_format="{:.2f}".format)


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
    # Check the settings and the images before the network runs.
    check_count("n_concepts", n_concepts, 2)
    check_limit("concepts to discover", n_concepts, "Lower n_concepts.")
    check_count("seed", seed, 0)
    if not isinstance(layer, str | None):
        raise ValueError(f"layer must be one layer's name, not {layer!r}.")
    phrases = None if vocabulary is None else phrases_of(vocabulary)
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe = Probe(model, ... if layer is None else layer, **compute)
    resolved = resolve_target(target, probe.card.class_names)
    notices: list[str] = []
    items = distinct(items_of(inputs, "inputs"), "the inputs", notices)
    sample = Sample.of(items, groups, seed).at_most(MAX_IMAGES)
    if len(sample) < MIN_IMAGES or sample.n_groups < MIN_GROUPS:
        raise ValueError(
            f"There are {len(sample)} distinct inputs in {sample.n_groups} groups. Give at least {MIN_IMAGES} in "
            f"{MIN_GROUPS}, and better 200."
        )

    # Take the inputs' activations and gradients at one layer.
    if layer is None:
        layer = _choose_layer(model, resolved, sample, compute)
        probe = Probe(model, layer, **compute)
    at_layer = _run_inputs(probe, resolved, sample)
    warn_all(notices + accuracy_notices(resolved, at_layer.accuracy))

    # Factorise them, and number the concepts by their reliance.
    factors, amounts, table = _rank(at_layer, n_concepts, np.random.default_rng([seed, Stream.FACTORS]))
    indices = {f"concept {rank}": i for rank, i in enumerate(table.index, 1)}
    table = table.reset_index(drop=True).assign(layer=layer, n_inputs=len(at_layer.sample))
    table.insert(0, "concept", list(indices))

    # Show what each one is.
    maps = {name: amounts[..., i] for name, i in indices.items()}  # each (images, positions)
    grid = grid_of(probe, layer, sample.items[0])
    crops = {name: _crops(at_layer.pictures, maps[name], grid) for name in maps}
    if phrases:
        clearest = {name: crops[name][:N_NAMED_CROPS] for name in crops}
        suggested = suggest_names(clearest, phrases, device=device, dtype=dtype, batch_size=batch_size)
        table.insert(1, "name_by_model", table.concept.map(suggested))
    return Discovery(
        table=table,
        crops=crops,
        concepts={name: _paired_examples(name, at_layer.sample, maps[name].mean(1)) for name in maps},
        _probe=probe,
        _factors=factors,
        _indices=indices,
        _usual_amounts={name: float(maps[name].mean()) for name in maps},
    )


@dataclass(frozen=True)
class _InputsAtLayer:
    sample: Sample
    values: torch.Tensor  # (images, positions, channels)
    gradients: torch.Tensor  # of the margin, in the same shape
    pictures: list[Image.Image]
    accuracy: float

    def falls(self, factors: "Factors") -> tuple[torch.Tensor, np.ndarray]:
        """The amounts; and (images, concepts), the margin's fall without each concept, to first order."""
        amounts = factors.amounts(self.values)
        slopes = self.gradients @ factors.patterns.T
        return amounts.cpu(), (amounts * slopes).sum(1).cpu().numpy()


def _choose_layer(model: nn.Module, target: Target, sample: Sample, compute: dict[str, Any]) -> str:
    """The last of the audit's layers that reaches the answer, as a side branch or a ViT's last block does not."""
    earliest, *later = choose_layers(model, sample.items, **compute)
    for layer in reversed(later):
        with suppress(ValueError):  # any other fault shows again at the earliest layer
            _run_inputs(Probe(model, layer, **compute), target, sample[np.arange(1)])
            return layer
    return earliest


def _run_inputs(probe: Probe, target: Target, sample: Sample) -> _InputsAtLayer:
    [layer] = probe.layers

    def step(batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None, list[Image.Image]]:
        output, values, gradients = probe.gradients(batch, target.margin, target)
        geometry = probe.geometry[layer]
        correct = target.correct(output)
        return positions(values[layer], geometry), positions(gradients[layer], geometry), correct, pictures_of(batch)

    # One image shows whether the layer will do, and how many images fit in memory.
    [(_, (values, gradients, _, _))] = probe.each(step, sample.items[:1], "Checking the model")
    if not gradients.any():
        raise ValueError(f"The positions of {layer!r} do not reach the answer. Choose an earlier layer.")
    sample = sample.at_most(max(int(MAX_BYTES // values.nbytes), MIN_IMAGES))

    all_values = values.new_empty(len(sample), *values.shape[1:])
    all_gradients = torch.empty_like(all_values)
    all_correct = []
    all_pictures = []
    batches = probe.each(step, sample.items, "Discovering", probe.gradient_batch_size)
    for start, (values, gradients, correct, pictures) in batches:
        all_values[start : start + len(values)] = values
        all_gradients[start : start + len(values)] = gradients
        if correct is not None:
            all_correct += correct.tolist()
        for picture in pictures:
            picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
            all_pictures.append(picture)
    check_finite("activations or gradients", sample.items, layer, all_values.sum((1, 2)) + all_gradients.sum((1, 2)))
    accuracy = float(np.mean(all_correct)) if all_correct else math.nan
    return _InputsAtLayer(sample, all_values, all_gradients, all_pictures, accuracy)


def _rank(
    inputs: _InputsAtLayer, n_concepts: int, rng: np.random.Generator
) -> tuple["Factors", torch.Tensor, pd.DataFrame]:
    """The factors, their amounts in the inputs, and a row for each that is not empty, indexed by its place in them."""
    _, n_positions, n_channels = inputs.values.shape
    rows = inputs.values.flatten(0, 1)
    row_groups = np.repeat(inputs.sample.keys, n_positions)
    groups = np.unique(inputs.sample.keys)
    most = min(len(groups) // 2 * n_positions, n_channels)
    if n_concepts > most:
        raise ValueError(f"These inputs and this layer can give {most} concepts at most. Lower n_concepts.")
    centre = rows.mean(0) if rows.min() < 0 else None

    def fit(some_groups: np.ndarray, n_rows: int) -> Factors:
        chosen = rng.permutation(np.flatnonzero(np.isin(row_groups, some_groups)))[:n_rows]
        return factorise(rows[chosen], n_concepts, centre, rng)

    factors = fit(groups, N_POSITIONS)
    amounts, falls = inputs.falls(factors)

    # Fit again on half of the groups, and match the new concepts to the old by their maps in the other half.
    stabilities = []
    changes = []
    for _ in range(N_REFITS):
        half = rng.permutation(groups)[: len(groups) // 2]
        new_amounts, new_falls = inputs.falls(fit(half, N_POSITIONS // 2))
        held_out = ~np.isin(inputs.sample.keys, half)
        maps = torch.cat([amounts, new_amounts], 2)[held_out].flatten(0, 1).T  # (old and new concepts, positions)
        correlations = maps.corrcoef().nan_to_num()[:n_concepts, n_concepts:].numpy()
        old, new = optimize.linear_sum_assignment(correlations, maximize=True)
        stabilities.append(correlations[old, new])
        changes.append(new_falls.mean(0)[new] - falls.mean(0))

    # The interval allows for other inputs, and for another factorisation.
    weights = inputs.sample.weights().numpy()
    means = weights @ falls / weights.sum(1, keepdims=True)  # (1 + resamples, concepts)
    reliance = means[0]
    input_error = [margin_of_error(resamples, len(groups)) for resamples in means[1:].T]
    refit_error = stats.t.isf(0.025, N_REFITS) * np.sqrt(np.square(changes).mean(0))
    error = np.hypot(input_error, refit_error)
    table = pd.DataFrame({"reliance": reliance, "reliance_low": reliance - error, "reliance_high": reliance + error})
    table["stability"] = np.mean(stabilities, 0)
    is_used = amounts.mean((0, 1)).numpy() > 0
    return factors, amounts, table[is_used].astype(float).sort_values("reliance", ascending=False, kind="stable")


def _crops(pictures: list[Image.Image], amounts: torch.Tensor, grid: Grid) -> list[Image.Image]:
    """A third of the picture's side around the concept's peak, in the inputs where that is highest."""
    if not pictures or len(grid) != 2:
        return []
    n_rows, n_columns = grid
    peaks, places = amounts.max(1)
    crops = []
    for i in peaks.argsort(descending=True, stable=True)[:N_CROPS].tolist():
        row, column = divmod(int(places[i]), n_columns)
        width, height = pictures[i].size
        side = math.ceil(min(width, height) / 3)
        left = int(np.clip((column + 0.5) / n_columns * width - side / 2, 0, width - side))
        top = int(np.clip((row + 0.5) / n_rows * height - side / 2, 0, height - side))
        crops.append(pictures[i].crop((left, top, left + side, top + side)))
    return crops


def _paired_examples(name: str, sample: Sample, presence: torch.Tensor) -> ImageSet:
    """The inputs that show it least are of the same class, so the pairs' differences do not carry the class."""
    ranked = sample[presence.argsort(descending=True, stable=True).numpy()].items
    n = max(min(N_EXAMPLES, len(ranked) // 4), MIN_IMAGES // 2)
    pairs = zip(ranked[:n], reversed(ranked), strict=False)
    return ImageSet(name, [replace(positive, twin=negative) for positive, negative in pairs])


# Non-negative matrix factorisation. Amounts and components are improved in turn, a row at a time. That runs on any
# device, and gives a position the same amounts whatever batch it is in.


@dataclass(frozen=True)
class Factors:
    """A signed layer, such as a transformer's, has a `centre`. What lies above and below it count as two channels."""

    components: torch.Tensor  # (concepts, channels, or twice as many)
    centre: torch.Tensor | None

    @property
    def patterns(self) -> torch.Tensor:
        """(concepts, channels): what one unit of each concept adds to a position."""
        if self.centre is None:
            return self.components
        above, below = self.components.chunk(2, 1)
        return above - below

    def amounts(self, images: torch.Tensor) -> torch.Tensor:
        """From (images, positions, channels) to (images, positions, concepts), by non-negative least squares."""
        products = torch.cat([_unsigned(some, self.centre) @ self.components.T for some in images.split(16)])
        by_concept = products.flatten(0, 1).T.contiguous()  # (concepts, all positions)
        amounts = torch.zeros_like(by_concept)
        _improve(amounts, self.components @ self.components.T, by_concept, sweeps=N_SWEEPS)
        return amounts.T.reshape(products.shape)


def factorise(rows: torch.Tensor, n_concepts: int, centre: torch.Tensor | None, rng: np.random.Generator) -> Factors:
    """`rows` is (positions, channels)."""
    x = _unsigned(rows, centre)
    sizes = x.norm(dim=1, keepdim=True).clamp(min=1e-12)
    x = x * (sizes.quantile(0.99) / sizes).clamp(max=1)  # a few huge tokens would each take a concept
    components = x[rng.choice(len(x), n_concepts, replace=False)] + x.mean(0)
    amounts = x.new_zeros(n_concepts, len(x))
    for _ in range(N_ROUNDS):
        _improve(amounts, components @ components.T, components @ x.T, sweeps=2)
        _improve(components, amounts @ amounts.T, amounts @ x, sweeps=2)
    return Factors(torch.nn.functional.normalize(components), centre)


def _unsigned(values: torch.Tensor, centre: torch.Tensor | None) -> torch.Tensor:
    return values if centre is None else torch.cat([values - centre, centre - values], -1).relu_()


def _improve(rows: torch.Tensor, gram: torch.Tensor, products: torch.Tensor, sweeps: int) -> None:
    """Solve gram @ rows = products for rows >= 0, in place: give each row the best value that the others allow."""
    scales = gram.diagonal()[:, None].clamp(min=1e-20)
    gram = gram / scales
    products = products / scales
    for _ in range(sweeps):
        for row, gram_row, product in zip(rows, gram, products, strict=True):
            row.add_(product - gram_row @ rows).relu_()
