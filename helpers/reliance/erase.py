"""Erase concepts from one layer of a model.

A concept's *pattern* is the gap between the mean features of its images and of its negatives. Its *filter* reads how
much of that pattern an image holds: 0 at the negatives' mean, and 1 at the concept's. The erased layer moves every
image along the pattern until that reading is `share`:

    x - (x @ filter - offset) * pattern

This is LEACE (Belrose et al., 2023) with a shrunk covariance.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from helpers.base.messages import check_count, check_limit
from helpers.data.images import Images
from helpers.data.sampling import Groups, Random, folds_of, load_sets
from helpers.network import erasure
from helpers.network.geometry import Geometry
from helpers.network.hooks import find_layers, unwrapped
from helpers.network.layers import choose_features, main_output
from helpers.network.models import Device, DType, Preprocess, independent_copy
from helpers.network.probe import Probe
from helpers.reliance.samples import MIN_GROUPS, Sample, are_separated, auc

SHRINKAGE = 0.9  # of the covariance, towards its mean variance. At 1, the filter points along the pattern
N_FOLDS = 5
MAX_IMAGES = 500  # of a larger set, a seeded sample is used
N_CHECKED = 24  # images of each side, on which the copy's outputs are checked

T = TypeVar("T")


class Sides(NamedTuple, Generic[T]):
    """What has a concept, and what lacks it. Several concepts may share their negatives."""

    positives: T
    negatives: T


@dataclass(frozen=True, eq=False)
class Features:
    """One set of images at the layer."""

    values: torch.Tensor  # (images, width)
    keys: np.ndarray  # of the images' groups

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return Features(self.values[rows], self.keys[rows])


class Projection(NamedTuple):
    filters: torch.Tensor  # (width, concepts)
    offsets: torch.Tensor  # (concepts,)
    patterns: torch.Tensor  # (concepts, width)


def erase(
    model: nn.Module,
    concept: Images | Mapping[str, Images],
    random: Random | None = None,
    *,
    layer: str | None = None,
    share: float | None = None,
    groups: Groups | None = None,
    seed: int = 0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> nn.Module:
    """Return a copy of the model in which a concept is projected out of one layer.

    Along the concept's direction, no image then has more of it than another. Run `check_erasure` on the copy.
    If you have only class folders, in which the concept goes with the class, use `repair`.

    concept: its images, or a mapping of name to images for several concepts.
    random: images that lack it, and are otherwise alike, with the same mix of classes. Pairs need none.
    layer: where to erase. By default, the last one before the model's head.
    share: how much of the concept every image is left with: at 0 as much as the random images, and at 1 as its own.
        It must be given: 0 for a mark that is normally absent, or 0.5 for one of two equal sides, such as backgrounds.

    Save it by its `state_dict()`, and load it with `load_model(..., weights=)`.
    """
    # Check the settings before any image is read.
    if share is None:
        raise ValueError(
            "Give share=, which is how much of the concept every image is left with. Use share=0 for a mark that is "
            "normally absent, such as a ruler or a watermark, so that marked images are treated as clean ones. Use "
            "share=0.5 for one of two sides of equal standing, such as water and land, so that neither is favoured."
        )
    if not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise ValueError(f"share must be a number from 0 to 1, not {share!r}.")
    check_layer(layer)
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}

    # Take the features of each concept's images, and of its negatives.
    samples = load_sides(concept, random, groups, seed)
    is_default_layer = layer is None
    if layer is None:
        layer = choose_features(model, next(iter(samples.values())).positives.items, **compute)
    original = Probe(model, layer, **compute)  # runs the model, and reads out this layer
    features = features_of(original, samples)
    for name, sides in features.items():
        _check_separated(name, sides, layer)

    # Fit the projection, and put it on that layer of a copy.
    projection = fit_projection(list(features.values()), share)
    fingerprints = np.concatenate([side.fingerprints for sides in samples.values() for side in sides])
    repaired = erased_copy(model, original, projection, fingerprints)

    # Only the layer's means were made equal, so see whether the concept still gets through to the output.
    erased = Probe(repaired, layer, **compute)
    for name, images in samples.items():
        left = _gap_left(original, erased, images)
        if left > 1 / 3:
            problem = f"Erasing at {layer!r} leaves {left:.0%} of the gap that {name!r} makes in the model's output."
            if is_default_layer:
                raise ValueError(f"{problem} Try another layer=, or give layer={layer!r} to accept a partial repair.")
            warnings.warn(f"{problem} Try another layer=, nearer to the head.", stacklevel=2)
    return repaired


def check_layer(layer: str | None) -> None:
    if not isinstance(layer, str | None) or "#" in (layer or ""):  # "relu#2" is the second call of "relu"
        raise ValueError(f"layer must name one layer that runs once in a pass, not {layer!r}.")


def fit_projection(concepts: Sequence[Sides[Features]], share: float, shrinkage: float = SHRINKAGE) -> Projection:
    """The projection that leaves every image with `share` of each concept."""
    positive_means = torch.stack([positives.values.mean(0) for positives, _ in concepts])  # (concepts, width)
    negative_means = torch.stack([negatives.values.mean(0) for _, negatives in concepts])
    patterns = positive_means - negative_means

    # A filter turns down the directions in which the images of a set vary anyway. Shared negatives count once.
    sets = dict.fromkeys(side for sides in concepts for side in sides)
    deviations = torch.cat([side.values - side.values.mean(0) for side in sets])  # (images, width)
    directions = solve_covariance(deviations, patterns.T, shrinkage)  # (width, concepts)

    # Scale and mix them, so that each filter reads 1 for its own pattern and 0 for the others.
    filters = directions @ torch.linalg.pinv(patterns @ directions, rtol=1e-8)

    # The offset is the filter's reading of the point that lies `share` of the way from the negatives to the concept.
    goals = negative_means + share * patterns
    offsets = (goals * filters.T).sum(1)
    return Projection(filters, offsets, patterns)


def solve_covariance(deviations: torch.Tensor, columns: torch.Tensor, shrinkage: float) -> torch.Tensor:
    """The inverse of the shrunk covariance times `columns`, up to a factor."""
    n_images, width = deviations.shape
    mean_variance = max(float(deviations.square().sum()) / width, 1e-30)
    # With the deviations on this scale, the shrunk covariance is a multiple of x.T @ x + I.
    x = deviations * ((1 - shrinkage) / (shrinkage * mean_variance)) ** 0.5
    if width <= n_images:
        return torch.linalg.solve(x.T @ x + torch.eye(width), columns)
    # Woodbury's identity gives the same from an (images, images) system, which is now the smaller.
    return columns - x.T @ torch.linalg.solve(x @ x.T + torch.eye(n_images), x @ columns)


def load_sides(
    concept: Images | Mapping[str, Images], random: Random | None, groups: Groups | None, seed: int
) -> dict[str, Sides[Sample]]:
    """Each concept's images and its negatives, which are the random images unless it came in pairs."""
    check_count("seed", seed, 0)
    concepts = concept if isinstance(concept, Mapping) else {"the concept": concept}
    check_limit("concepts to erase", len(concepts), "Each takes a direction from the layer.")
    notices: list[str] = []
    n_random = None if random is None else MAX_IMAGES
    concept_sets, _, all_sets = load_sets(concepts, random, notices, n_random, seed, groups, inputs={})
    shared_negatives = Sample.of(all_sets.get("the random images", []), groups, seed).at_most(MAX_IMAGES)

    samples = {}
    for name, items in concept_sets.items():
        positives = Sample.of(items, groups, seed).at_most(MAX_IMAGES)
        negatives = positives.paired_negatives or shared_negatives
        if len(negatives) == 0:
            raise ValueError(f"Give random=: images that lack {name!r}, and are otherwise like its own.")
        if min(positives.n_groups, negatives.n_groups) < MIN_GROUPS:
            raise ValueError(
                f"There are {positives.n_groups} distinct images or groups of {name!r}, and {negatives.n_groups} of "
                f"its negatives. Each side needs {MIN_GROUPS}, and better 100."
            )
        samples[name] = Sides(positives, negatives)

    if isinstance(concept, str | PathLike):  # `audit` would take each subfolder for a concept
        names = [item.name for item in concept_sets["the concept"] if item.path]
        if len({name.split("/")[0] for name in names if "/" in name}) > 1:
            notices.append(
                f"The subfolders of {concept} count as one concept. For one each, give data.load_concepts(it)."
            )
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return samples


def features_of(probe: Probe, samples: Mapping[str, Sides[Sample]]) -> dict[str, Sides[Features]]:
    """At the probe's one layer. Shared negatives go through the network once."""
    sets = dict.fromkeys(side for sides in samples.values() for side in sides)
    features = {sample: _pooled(probe, sample) for sample in sets}
    return {name: Sides(features[positives], features[negatives]) for name, (positives, negatives) in samples.items()}


def _pooled(probe: Probe, sample: Sample) -> Features:
    [layer] = probe.layers
    rows = [pool(by_layer[layer], probe.geometry[layer]) for _, by_layer in probe.activations(sample.items)]
    return Features(torch.cat(rows).cpu().double(), sample.keys)


def pool(activations: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """The mean over positions. A CLS token or a register is unlike the others, so it stands whole before that mean."""
    values = geometry.by_position(activations)  # (images, positions, channels)
    leading_tokens = values[:, : geometry.n_prefix].flatten(1)
    mean = values[:, geometry.n_prefix :].mean(1)
    return torch.cat([leading_tokens, mean], 1)


def _check_separated(name: str, sides: Sides[Features], layer: str) -> None:
    """Any two sets have some gap between their means. Refuse a concept whose gap does not hold on new images."""
    positives, negatives = sides
    folds = folds_of(np.concatenate([positives.keys, negatives.keys]), N_FOLDS)
    is_positive = np.arange(len(folds)) < len(positives.keys)
    values = torch.cat([positives.values, negatives.values])

    # Read each image with a filter that never saw its group.
    readings = np.zeros(len(folds))
    for fold in range(N_FOLDS):
        held_out = folds == fold
        training = Sides(positives[~held_out[is_positive]], negatives[~held_out[~is_positive]])
        if all(len(side.keys) for side in training):
            filters, offsets, _ = fit_projection([training], share=0.5)
            readings[held_out] = (values[held_out] @ filters - offsets)[:, 0].numpy()

    scores = Sides(readings[is_positive], readings[~is_positive])
    if not are_separated(*scores):
        raise ValueError(
            f"At layer {layer!r}, {name!r} cannot be told from its negatives: the held-out AUC is "
            f"{auc(*scores):.2f}, and 0.7 is needed, at p < 0.01. Erasing it would remove only noise. Add images, "
            "use random ones that lack it, or choose an earlier layer."
        )


def erased_copy(model: nn.Module, probe: Probe, projection: Projection, fingerprints: np.ndarray) -> nn.Module:
    """A copy with the projection on the probe's layer. network/erasure.py applies it.

    fingerprints: of the images that the projection was fitted on, which `check_erasure` leaves out.
    """
    [layer] = probe.layers
    geometry = probe.geometry[layer]
    # Where the layer's output has its images and its channels, and how many tokens come before the patches.
    layout = (probe.batch_axes.get(layer) or 0, geometry.channels_last, geometry.n_prefix)
    tensors = [*(part.float() for part in projection), torch.from_numpy(np.unique(fingerprints))]
    copied = independent_copy(model)
    erasure.attach(unwrapped(copied), find_layers(copied, [layer])[layer], layout, *tensors)
    return copied


def _gap_left(original: Probe, repaired: Probe, images: Sides[Sample]) -> float:
    """The gap between the two sides' mean outputs after the erasure, as a share of that before. 0 if it is noise."""
    gap_after, noise = _output_gap(repaired, images)
    if gap_after <= 3 * noise:
        return 0
    gap_before, _ = _output_gap(original, images)
    return gap_after / max(gap_before, 1e-12)


def _output_gap(probe: Probe, images: Sides[Sample]) -> tuple[float, float]:
    """The distance between the two sides' mean outputs, and the distance that chance alone would give."""

    def outputs(sample: Sample) -> torch.Tensor:
        parts = probe.each(lambda batch: main_output(probe.output(batch).raw), sample.items[:N_CHECKED], "Checking")
        return torch.cat([values.cpu().double() for _, values in parts])

    positives = outputs(images.positives)
    negatives = outputs(images.negatives)
    gap = (positives.mean(0) - negatives.mean(0)).norm()
    variance = positives.var(0).sum() / len(positives) + negatives.var(0).sum() / len(negatives)
    return float(gap), float(variance.sqrt())
