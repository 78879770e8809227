"""A copy of a model, with concepts projected out of one layer."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import nn

from helpers.base.messages import check_count, check_limit
from helpers.data.images import Images, Item
from helpers.data.sampling import Groups, Random, folds_of, load_sets
from helpers.network import erasure
from helpers.network.hooks import find_layers, unwrapped
from helpers.network.layers import choose_features, main_output
from helpers.network.models import Device, DType, Preprocess
from helpers.network.probe import Probe
from helpers.reliance.detectors import are_apart, auc
from helpers.reliance.judging import MIN_GROUPS
from helpers.reliance.samples import Sample

# The projection that closes the gap between a concept and its negatives. docs/find-and-fix.md gives the reasons.

SHRINKAGE = 0.9  # of the covariance, towards its mean variance. At 1, this is the plain projection
N_FOLDS = 5


@dataclass(frozen=True)
class Features:
    """A row for each image of one set, and the key of its group."""

    values: torch.Tensor
    keys: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return Features(self.values[rows], self.keys[rows])


Contrast = tuple[Features, Features]  # a concept's images, and its negatives


def fit_projection(
    contrasts: Sequence[Contrast], share: float, shrinkage: float = SHRINKAGE
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Filters (width, concepts), offsets and patterns (concepts, width), so that every image holds `share` of each."""
    bases = torch.stack([negatives.values.mean(0) for _, negatives in contrasts])
    patterns = torch.stack([own.values.mean(0) for own, _ in contrasts]) - bases
    sets = {id(one): one.values for contrast in contrasts for one in contrast}  # negatives may be shared
    spread = torch.cat([values - values.mean(0) for values in sets.values()])
    whitened = _whiten(patterns.T, spread, shrinkage)
    filters = whitened @ torch.linalg.pinv(patterns @ whitened, rtol=1e-8)
    return filters, ((bases + share * patterns) * filters.T).sum(1), patterns


def held_out_scores(own: Features, negatives: Features) -> tuple[np.ndarray, np.ndarray]:
    """How much of the concept each image holds, by a filter that never saw its group."""
    folds = np.split(folds_of(np.concatenate([own.keys, negatives.keys]), N_FOLDS), [len(own.keys)])
    scores = np.zeros(len(own.keys)), np.zeros(len(negatives.keys))
    for fold in range(N_FOLDS):
        if all((x != fold).any() for x in folds):
            filters, offsets, _ = fit_projection([(own[folds[0] != fold], negatives[folds[1] != fold])], 0.5)
            for side, x, out in zip((own, negatives), folds, scores, strict=True):
                out[x == fold] = (side.values[x == fold] @ filters - offsets)[:, 0].numpy()
    return scores


def _whiten(columns: torch.Tensor, spread: torch.Tensor, shrinkage: float) -> torch.Tensor:
    """Up to a factor, the inverse covariance times `columns`. Woodbury's identity keeps the smaller side."""
    n, width = spread.shape
    ridge = shrinkage * max(float(spread.square().sum()) / width, 1e-30)
    spread = spread * ((1 - shrinkage) / ridge) ** 0.5
    if width <= n:
        return torch.linalg.solve(spread.T @ spread + torch.eye(width), columns)
    return columns - spread.T @ torch.linalg.solve(spread @ spread.T + torch.eye(n), spread @ columns)


_N_TRIED = 24
MAX_IMAGES = 500  # of a larger set, a seeded sample is used


def erase(
    model: nn.Module,
    concept: Images | Mapping[str, Images],
    random: Random | None = None,
    *,
    layer: str | None = None,
    share: float = 0.5,
    groups: Groups | None = None,
    seed: int = 0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> nn.Module:
    """Return a copy of the model in which a concept is projected out of one layer.

    Along the concept's direction, no image then has more of it than another. Run `check_erasure` on the copy.

    concept: its images, or a mapping of name to images for several concepts.
    random: images that lack it, and are otherwise alike, with the same mix of classes. Pairs need none.
    layer: where to erase. By default, the last one before the model's head.
    share: how much of the concept every image is left with: at 0 as much as the random images, and at 1 as its own.
        The default suits two sides of equal standing, such as backgrounds. Use 0 for a mark that is normally absent.

    Save it by its `state_dict()`, and load it with `load_model(..., weights=)`.
    """
    if not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise ValueError(f"share must be a number from 0 to 1, not {share!r}.")
    if not isinstance(layer, str | None) or "#" in (layer or ""):
        raise ValueError(f"layer must name one layer that runs once in a pass, not {layer!r}.")
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    Probe(model, ... if layer is None else layer, **compute)  # a bad setting shows before any image is read
    samples = load_contrasts(concept, random, groups, seed)
    if layer is None:
        layer = choose_features(model, next(iter(samples.values()))[0].items, **compute)
    probe = Probe(model, layer, **compute)
    contrasts = contrasts_of(probe, samples)
    for name, contrast in contrasts.items():
        if not are_apart(*(scores := held_out_scores(*contrast))):
            raise ValueError(
                f"At layer {layer!r}, {name!r} cannot be told from its negatives: the held-out AUC is "
                f"{auc(*scores):.2f}, and 0.7 is needed, at p < 0.01. Erasing it would remove only noise. Add images, "
                "use random ones that lack it, or choose an earlier layer."
            )
    repaired, geometry = copy.deepcopy(model), probe.geometry[layer]
    factors = [x.float() for x in fit_projection(list(contrasts.values()), share)]
    fitted = torch.from_numpy(np.unique(np.concatenate([x.fingerprints for both in samples.values() for x in both])))
    layout = probe.batch_axes.get(layer) or 0, geometry.channels_last, geometry.n_prefix
    erasure.attach(unwrapped(repaired), find_layers(repaired, [layer])[layer], layout, *factors, fitted)
    for name, both in samples.items():
        after, chance = _gap(Probe(repaired, ..., **compute), both)
        if after > 3 * chance and after > (before := _gap(Probe(model, ..., **compute), both)[0]) / 3:
            warnings.warn(
                f"Erasing at {layer!r} leaves {after / max(before, 1e-12):.0%} of the gap that {name!r} makes in the "
                "model's output. Try another layer=, nearer to the head.",
                stacklevel=2,
            )
    return repaired


def load_contrasts(
    concept: Images | Mapping[str, Images], random: Random | None, groups: Groups | None, seed: int
) -> dict[str, tuple[Sample, Sample]]:
    """Each concept's images and its negatives, which are its twins if it has them."""
    check_count("seed", seed, 0)
    concepts, notices = concept if isinstance(concept, Mapping) else {"the concept": concept}, []  # type: ignore[var-annotated]
    check_limit("concepts to erase", len(concepts), "Each takes a direction from the layer.")
    named, _, sources = load_sets(concepts, random, notices, None if random is None else MAX_IMAGES, seed, groups, {})
    folders = {x.name.split("/")[0] for own in named.values() for x in own if x.path and "/" in x.name}
    if isinstance(concept, str | PathLike) and len(folders) > 1:
        notices.append(f"The subfolders of {concept} count as one concept. For one each, give data.load_concepts(it).")
    shared = Sample.of(sources.get("the random images", []), groups, seed).at_most(MAX_IMAGES)
    samples = {}
    for name, items in named.items():
        own = Sample.of(items, groups, seed).at_most(MAX_IMAGES)
        twins = [item.twin for item in own.items if item.twin]
        negatives = Sample(twins, own.keys) if len(twins) == len(own) else shared
        if not len(negatives):
            raise ValueError(f"Give random=: images that lack {name!r}, and are otherwise like its own.")
        if min(own.n_groups, negatives.n_groups) < MIN_GROUPS:
            raise ValueError(
                f"There are {own.n_groups} distinct images or groups of {name!r}, and {negatives.n_groups} of its "
                f"negatives. Each side needs {MIN_GROUPS}, and better 100."
            )
        samples[name] = own, negatives
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return samples


def contrasts_of(probe: Probe, samples: Mapping[str, tuple[Sample, Sample]]) -> dict[str, Contrast]:
    sets = {id(sample): sample for both in samples.values() for sample in both}
    features = {key: Features(_pooled(probe, sample.items), sample.keys) for key, sample in sets.items()}
    return {name: (features[id(own)], features[id(negatives)]) for name, (own, negatives) in samples.items()}


def _pooled(probe: Probe, items: list[Item]) -> torch.Tensor:
    """The mean over positions. A CLS token or a register is unlike the others, and stands before their mean."""
    [layer], rows = probe.layers, []
    for _, by_layer in probe.activations(items):
        x, n = probe.geometry[layer].by_position(by_layer[layer]), probe.geometry[layer].n_prefix
        rows.append(torch.cat([x[:, :n].flatten(1), x[:, n:].mean(1)], 1))
    return torch.cat(rows).cpu().double()


def _gap(probe: Probe, both: tuple[Sample, Sample]) -> tuple[float, float]:
    """Between the two sides' mean outputs, on a few images: the distance, and what chance alone would give."""
    sides = []
    for sample in both:
        parts = probe.each(lambda batch: main_output(probe.output(batch).raw), sample.items[:_N_TRIED], "Checking")
        sides.append(torch.cat([values.cpu().double() for _, values in parts]))
    noise = sum(float(x.var(0).sum()) / len(x) for x in sides)
    return float((sides[0].mean(0) - sides[1].mean(0)).norm()), noise**0.5
