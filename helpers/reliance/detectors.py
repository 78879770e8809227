"""Find a concept at each position of a layer, and take it out. docs/audit.md gives the reasons.

All positions here are whitened, as (images, positions, channels).
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats

from helpers.data.sampling import folds_of
from helpers.reliance.background import Background
from helpers.reliance.samples import Sample

N_FOLDS, N_REFITS = 3, 3
GATE = 2.0  # a position counts from this many times the random positions' usual match
FALSE_ALARMS = 0.05  # the share of random images in which a concept is taken to be present
_LEAST_EXTENT = 0.02
_PRESENT_EXTENT = 0.1  # a texture fills its own images, but is present in any of which it fills this share


@dataclass(frozen=True)
class Positions:
    values: torch.Tensor
    sizes: torch.Tensor  # (images, positions, 1): each one's root mean square

    @classmethod
    def of(cls, values: torch.Tensor) -> "Positions":
        sizes = torch.linalg.vector_norm(values, dim=2, keepdim=True) / values.shape[2] ** 0.5
        return cls(values, sizes.clamp(min=1e-12))

    def match(self, filters: torch.Tensor) -> torch.Tensor:
        """(images, positions, filters). It goes by angle, or else anything unusual would match every concept."""
        return self.values @ torch.nn.functional.normalize(filters).T / self.sizes


@dataclass(frozen=True)
class Detector:
    """One concept at one layer. The first row of `filters` and `patterns` is the estimate, and the rest resamples."""

    background: Background
    filters: torch.Tensor  # what to look for
    patterns: torch.Tensor  # what to take away
    gate: float
    extent: float  # the share of an image's positions that its score rests on
    own_scores: np.ndarray  # of its images, each by a detector that never saw it
    random_scores: np.ndarray
    coverage: float  # the share of its own images' positions that stand out
    levels: tuple[float, float]  # the match from which a position stands out, and the usual one of those that do

    @property
    def auc(self) -> float:
        return auc(self.own_scores, self.random_scores)

    @property
    def is_sound(self) -> bool:
        return are_apart(self.own_scores, self.random_scores)

    def scores(self, x: Positions) -> torch.Tensor:
        return _image_scores(x.match(self.filters[:1]), torch.tensor([self.extent]))[:, 0]

    def finds(self, scores: np.ndarray) -> np.ndarray:
        return scores > np.quantile(self.random_scores, 1 - FALSE_ALARMS)

    def amounts(self, x: Positions, n: int | None = 1) -> torch.Tensor:
        """(images, positions, n): how much of the pattern each position holds, by the first `n` filters."""
        filters = self.filters[:n]
        lengths = filters.norm(dim=1).clamp(min=1e-12)
        along = (x.values @ filters.T - (self.background.shifts[: len(filters)] * filters).sum(1)) / lengths
        return along.relu() / lengths * torch.sigmoid(4 * (along / x.sizes / self.gate - 1))

    @property
    def pattern(self) -> torch.Tensor:
        """In the layer's own coordinates."""
        return self.patterns[0] @ self.background.colouring

    def first_order(self, x: Positions, gradients: torch.Tensor) -> torch.Tensor:
        """(images, positions, 1 + resamples): the fall in a value with these whitened gradients, if all were linear."""
        return self.amounts(x, None) * (gradients @ self.patterns.T)


def fit_detector(
    x: Positions, sample: Sample, random: Positions, background: Background, twins: torch.Tensor | None = None
) -> Detector:
    """From a concept's positions, those of held-out random images, and those of its images' twins if it has any."""
    signal = x.values if twins is None else x.values - twins
    folds = torch.from_numpy(folds_of(sample.keys, N_FOLDS)).to(signal.device)
    # One fit has all the images, and each of the others lacks a fold.
    members = torch.stack([folds != fold for fold in range(-1, N_FOLDS)], 1)[:, None]  # (images, 1, fits)

    def fit(chosen: torch.Tensor) -> _Fit:
        filters = chosen.flatten(0, 1).T.float() @ signal.flatten(0, 1)
        return _Fit(chosen, members, folds, x.match(filters), random.match(filters))

    whole = narrow = fit(members.expand(-1, signal.shape[1], -1))
    for _ in range(N_REFITS):  # a small mark is lost in the mean of a picture, so fit it again where it was found
        narrow = fit(narrow.standing_out)
    best = max(whole, narrow, key=lambda one: one.separation)

    weights, chosen = sample.weights().to(signal), best.chosen[:, None, :, 0].float()
    shifts = background.shifts if twins is None else 0 * background.shifts
    filters = weights @ (chosen @ signal)[:, 0] / (weights @ chosen.sum(2)).clamp(min=1e-12) - shifts
    gate = GATE * max(float(best.random[..., 0].square().mean().sqrt()), 1e-6)
    extents = best.extents.clamp(max=_PRESENT_EXTENT)
    own, others = best.held_out_scores(extents)
    detector = Detector(background, filters, filters, gate, float(extents[0]), own, others, *best.outstanding)
    # The pattern is the regression of the positions on their amounts, so that faint ones count for less.
    amounts = detector.amounts(x).mT
    totals = weights @ (amounts @ signal)[:, 0] - weights @ amounts.sum(2) * shifts
    return replace(detector, patterns=totals / (weights @ amounts.square().sum(2)).clamp(min=1e-12))


@dataclass(frozen=True)
class _Fit:
    """Filters from the `chosen` positions, and how well the concept's and the random positions match them."""

    chosen: torch.Tensor
    members: torch.Tensor
    folds: torch.Tensor
    own: torch.Tensor
    random: torch.Tensor

    @property
    def standing_out(self) -> torch.Tensor:
        """The members' positions that match better than 99% of the random ones, or else their best few."""
        own = self.own.masked_fill(~self.members, torch.nan).flatten(0, 1)
        least = torch.fmin(_quantile(self.random.flatten(0, 1), 0.99), _quantile(own, 1 - _LEAST_EXTENT))
        return (self.own >= least) & self.members

    @property
    def extents(self) -> torch.Tensor:
        return self.standing_out.sum((0, 1)) / (self.members.sum((0, 1)) * self.own.shape[1]).clamp(min=1)

    def held_out_scores(self, extents: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """On the scale of the whole fit: the concept's images by the fit that lacks them, and the random ones."""
        own, random = _image_scores(self.own, extents), _image_scores(self.random, extents)
        own = (own - random.mean(0)) / random.std(0).clamp(min=1e-12) * random[:, 0].std() + random[:, 0].mean()
        return own.gather(1, self.folds[:, None] + 1)[:, 0].cpu().numpy(), random[:, 0].cpu().numpy()

    @property
    def outstanding(self) -> tuple[float, tuple[float, float]]:
        """`Detector.coverage` and `levels`, from each of the concept's images by the fit that lacks it."""
        spread = self.random.square().mean((0, 1)).sqrt().clamp(min=1e-12)
        own = (self.own * spread[0] / spread)[torch.arange(len(self.own)), :, self.folds + 1]
        least = float(_quantile(self.random[..., :1].flatten(0, 1), 0.99))
        return float((own > least).float().mean()), (least, float(own[own > least].median()))

    @property
    def separation(self) -> float:
        own, random = self.held_out_scores(self.extents)
        return float((own.mean() - random.mean()) / np.sqrt(own.var() + random.var() + 1e-12))


def auc(first: np.ndarray, second: np.ndarray) -> float:
    """The chance that one of the first scores higher than one of the second."""
    return float((np.sign(first[:, None] - second).mean() + 1) / 2)


def are_apart(own: np.ndarray, random: np.ndarray) -> bool:
    """Whether held-out scores tell a concept's images from random ones, clearly and beyond chance."""
    return bool(auc(own, random) >= 0.7 and stats.mannwhitneyu(own, random).pvalue < 0.01)


def _image_scores(matches: torch.Tensor, extents: torch.Tensor) -> torch.Tensor:
    """(images, filters): the mean match of as many of an image's best positions as the concept usually fills."""
    counts = (extents * matches.shape[1]).round().clamp(min=1).int().tolist()
    return torch.stack([matches[..., i].topk(n, sorted=False).values.mean(1) for i, n in enumerate(counts)], 1)


def _quantile(columns: torch.Tensor, share: float) -> torch.Tensor:
    finite = (column[~np.isnan(column)] for column in columns.T.cpu().numpy())
    return columns.new_tensor([np.quantile(column, share) if len(column) else np.nan for column in finite])
