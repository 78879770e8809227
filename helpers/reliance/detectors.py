"""The audit's first step: learn to find each concept at each position of each layer. docs/audit.md has the reasons.

A *filter* says where a concept is, and a *pattern* what it adds there. Both are in whitened coordinates, in which
the random images' positions have mean zero and about unit spread in every direction.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from helpers.base.randomness import Stream
from helpers.data.images import Item
from helpers.data.sampling import folds_of
from helpers.network.probe import LOGITS, Probe
from helpers.network.store import Store
from helpers.reliance.samples import Grid, Sample, are_separated, auc, positions

MAX_HELD = 80  # images whose activations are held at once: a concept's, or the held-out random ones
MAX_FITTING = 400  # the other random images, which only stream by
MAX_BYTES = 250e6  # of one set's activations
MAX_CHANNELS = 8192
N_PLACEBOS = 3
PLACEBO_SIZE = 30

SHRINKAGE = 0.1  # of the covariance, towards its mean variance
N_FOLDS = 3
N_REFITS = 3
GATE = 2.0  # a position counts from this many times the random positions' usual match
FALSE_ALARMS = 0.05  # the share of random images in which a concept is taken to be present
MIN_AREA = 0.02  # a filter is fitted on at least this share of the positions
PRESENT_AREA = 0.1  # a texture fills its own images, but is present in any of which it fills this share
MARK_AREA = 1 / 3  # a mark covers less than this of its own images,
MARK_CONTRAST = 1.3  # and there matches so many times better than nearly any random position


@dataclass(frozen=True)
class Positions:
    """Some images at one layer, whitened."""

    values: torch.Tensor  # (images, positions, channels)
    sizes: torch.Tensor  # (images, positions, 1): each position's root mean square

    @classmethod
    def of(cls, values: torch.Tensor) -> "Positions":
        sizes = torch.linalg.vector_norm(values, dim=2, keepdim=True) / values.shape[2] ** 0.5
        return cls(values, sizes.clamp(min=1e-12))

    def __getitem__(self, images: np.ndarray) -> "Positions":
        return Positions(self.values[images], self.sizes[images])

    def match(self, filters: torch.Tensor) -> torch.Tensor:
        """(images, positions, filters). It goes by angle, or else anything unusual would match every concept."""
        return self.values @ torch.nn.functional.normalize(filters).T / self.sizes


@dataclass(frozen=True)
class Background:
    """What a layer's positions look like in random images."""

    mean: torch.Tensor  # (positions, channels): padding and position embeddings give each place its own
    whitening: torch.Tensor  # (channels, channels)
    colouring: torch.Tensor  # its inverse
    shifts: torch.Tensor  # (1 + resamples, channels): how far the whitened mean moves in each resample

    def whiten(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean) @ self.whitening


@dataclass(frozen=True)
class Detector:
    """One concept at one layer. The first row of `filters` and `patterns` is the estimate, and the rest resamples."""

    background: Background
    filters: torch.Tensor  # (1 + resamples, channels): what to look for
    patterns: torch.Tensor  # (1 + resamples, channels): what to take away
    gate: float  # the match from which a position's amount counts
    scored_area: float  # the share of an image's positions that its score rests on
    concept_scores: np.ndarray  # of its images, each by a filter that never saw it
    random_scores: np.ndarray
    threshold: float  # the match that 1% of the random positions exceed
    area: float  # the share of its own images' positions that are above the threshold
    usual_match: float  # the median match of those

    @cached_property
    def auc(self) -> float:
        return auc(self.concept_scores, self.random_scores)

    @cached_property
    def is_detected(self) -> bool:
        return are_separated(self.concept_scores, self.random_scores)

    @property
    def is_mark(self) -> bool:
        """Whether the concept is small and clear, as a stamp is and a texture is not."""
        return self.area < MARK_AREA and self.usual_match > MARK_CONTRAST * self.threshold > 0

    @property
    def pattern(self) -> torch.Tensor:
        """In the layer's own coordinates."""
        return self.patterns[0] @ self.background.colouring

    def scores(self, x: Positions) -> torch.Tensor:
        """(images,): how clearly each shows the concept."""
        return _image_scores(x.match(self.filters[:1]), torch.tensor([self.scored_area]))[:, 0]

    def is_present(self, scores: np.ndarray) -> np.ndarray:
        return scores > np.quantile(self.random_scores, 1 - FALSE_ALARMS)

    def amounts(self, x: Positions, n_filters: int = 1) -> torch.Tensor:
        """(images, positions, n_filters): how much of the pattern each position holds."""
        filters = self.filters[:n_filters]
        lengths = filters.norm(dim=1).clamp(min=1e-12)
        baselines = (self.background.shifts[:n_filters] * filters).sum(1)
        along = (x.values @ filters.T - baselines) / lengths
        # Without this soft gate on the angle, anything unusual would be removed as every concept.
        passed = torch.sigmoid(4 * (along / x.sizes / self.gate - 1))
        return along.relu() / lengths * passed

    def linear_falls(self, x: Positions, gradients: torch.Tensor) -> torch.Tensor:
        """(images, positions, 1 + resamples): to first order, the fall in a value with these whitened gradients."""
        return self.amounts(x, len(self.filters)) * (gradients @ self.patterns.T)


@dataclass(frozen=True)
class LearnedConcept:
    sample: Sample
    detectors: dict[str, Detector]  # by layer
    logits: torch.Tensor | None = None  # the model's, for the sample
    outline_layer: str | None = None  # for a mark, the earliest layer that detects it


class Learner:
    """Learns the backgrounds from the random images, and then one concept at a time.

    `layers_only` and `with_logits` give activations. They are probes, or stores of what those probes give.
    """

    def __init__(self, probe: Probe, layers_only: Probe | Store, with_logits: Probe | Store, random: Sample) -> None:
        self._geometry = probe.geometry
        self._with_logits = with_logits
        bytes_per_image = 4 * sum(math.prod(probe.geometry[layer].shape) for layer in probe.layers)
        self._max_images = int(np.clip(MAX_BYTES // bytes_per_image, 30, MAX_HELD))
        self._held_out, fitting = random.split(self._max_images, MAX_FITTING)
        self.n_random = len(self._held_out) + len(fitting)

        moments: dict[str, Moments] = {}
        for _, by_layer in layers_only.activations(fitting.items):
            for layer in probe.layers:
                values = positions(by_layer[layer], probe.geometry[layer])
                if layer not in moments:
                    moments[layer] = Moments(values, layer)
                moments[layer].add(values)
        weights = fitting.weights()
        self._backgrounds = {layer: moments.pop(layer).background(weights) for layer in probe.layers}
        self._random, self.random_logits = self._whitened(self._held_out.items)

    def learn(self, sample: Sample, grids: Mapping[str, Grid]) -> LearnedConcept:
        sample = sample.at_most(self._max_images // 2 if sample.paired_negatives else self._max_images)
        concept, logits = self._whitened(sample.items)
        paired: dict[str, Positions] = {}
        if sample.paired_negatives:
            paired, _ = self._whitened(sample.paired_negatives.items)
        detectors = {
            layer: fit_detector(concept[layer], sample, self._random[layer], background, paired.get(layer))
            for layer, background in self._backgrounds.items()
        }
        # A mark is outlined by the first layer that detects it. The probe's geometry is in the network's order.
        first = next((layer for layer in self._geometry if layer in detectors and detectors[layer].is_detected), None)
        has_outline = first is not None and detectors[first].is_mark and 1 <= len(grids[first]) <= 3
        return LearnedConcept(sample, detectors, logits=logits, outline_layer=first if has_outline else None)

    def placebos(self, seed: int) -> list[LearnedConcept]:
        """Sets of held-out random images, each treated as a concept against the rest."""
        rng = np.random.default_rng([seed, Stream.PLACEBOS])
        size = min(PLACEBO_SIZE, len(self._held_out) // 2)
        placebos = []
        for _ in range(N_PLACEBOS):
            chosen, rest = np.split(rng.permutation(len(self._held_out)), [size])
            sample = self._held_out[chosen]
            detectors = {
                layer: fit_detector(random[chosen], sample, random[rest], self._backgrounds[layer])
                for layer, random in self._random.items()
            }
            placebos.append(LearnedConcept(sample, detectors))
        return placebos

    def _whitened(self, items: list[Item]) -> tuple[dict[str, Positions], torch.Tensor | None]:
        """The images' positions by layer, and their logits if the model has any."""
        whitened = {layer: x.mean.new_empty(len(items), *x.mean.shape) for layer, x in self._backgrounds.items()}
        logits = []
        for start, by_layer in self._with_logits.activations(items):
            for layer, background in self._backgrounds.items():
                values = positions(by_layer[layer], self._geometry[layer])
                whitened[layer][start : start + len(values)] = background.whiten(values)
            if LOGITS in by_layer:
                logits.append(by_layer[LOGITS].cpu().clone())
        return {layer: Positions.of(x) for layer, x in whitened.items()}, torch.cat(logits) if logits else None


class Moments:
    """Sums over the random images at one layer, as they stream by."""

    def __init__(self, first_batch: torch.Tensor, layer: str) -> None:
        width = first_batch.shape[2]
        if width > MAX_CHANNELS:
            raise ValueError(
                f"Layer {layer!r} has {width:,} channels, and the limit is {MAX_CHANNELS:,}. Choose another."
            )
        self._layer = layer
        self._centre = first_batch.mean(0)  # sums of uncentred values would lose their digits
        self._total = torch.zeros_like(self._centre)
        self._products = first_batch.new_zeros(width, width)
        self._image_means: list[torch.Tensor] = []

    def add(self, values: torch.Tensor) -> None:
        centred = values - self._centre  # (images, positions, channels)
        rows = centred.flatten(0, 1)
        self._total += centred.sum(0)
        self._products.addmm_(rows.T, rows)
        self._image_means.append(centred.mean(1))

    def background(self, weights: torch.Tensor) -> Background:
        """`weights` is (1 + resamples, images)."""
        image_means = torch.cat(self._image_means)  # (images, channels)
        n = len(image_means)
        offset = self._total.cpu().double() / n  # (positions, channels)
        covariance = (self._products.cpu().double() - n * offset.T @ offset) / ((n - 1) * len(offset))
        variance = covariance.diagonal().mean()
        if not variance > 0:
            raise ValueError(f"Layer {self._layer!r} is the same for all the random images. Choose another.")

        # A position's own mean is noisy, so it is drawn towards the common one by the share of it that is noise.
        position_means = self._centre.cpu().double() + offset
        common = position_means.mean(0)
        deviations = position_means - common
        noise_share = variance / n / deviations.square().mean().clamp(min=1e-300)
        mean = common + (1 - noise_share).clamp(min=0) * deviations

        # The shrunk covariance is colouring.T @ colouring.
        covariance *= 1 - SHRINKAGE
        covariance.diagonal().add_(SHRINKAGE * variance)
        colouring = torch.linalg.cholesky(covariance).T.float()
        whitening = torch.linalg.solve_triangular(colouring, torch.eye(len(colouring)), upper=True).to(image_means)

        shares = weights / weights.sum(1, keepdim=True)
        resampled_means = shares.to(image_means) @ image_means @ whitening
        return Background(
            mean=mean.to(image_means),
            whitening=whitening,
            colouring=colouring.to(image_means),
            shifts=resampled_means - resampled_means[0],
        )


def fit_detector(
    concept: Positions, sample: Sample, random: Positions, background: Background, paired: Positions | None = None
) -> Detector:
    """From a concept's positions, those of held-out random images, and those of its paired negatives if it has any."""
    # What the concept adds: to the background's mean, which is zero here, or to the same image without it.
    signal = concept.values if paired is None else concept.values - paired.values
    shifts = background.shifts if paired is None else torch.zeros_like(background.shifts)
    fit = _choose_positions(concept, signal, sample, random)

    # The filter is the mean of the chosen positions, in the sample and in each resample.
    weights = sample.weights().to(signal)  # (1 + resamples, images)
    chosen = fit.chosen[:, None, :, 0].float()  # (images, 1, positions)
    sums = weights @ (chosen @ signal)[:, 0]  # (1 + resamples, channels)
    counts = weights @ chosen.sum(2)  # (1 + resamples, 1)
    filters = sums / counts.clamp(min=1e-12) - shifts

    random_matches = fit.random_matches[..., 0]
    scored_areas = fit.areas().clamp(max=PRESENT_AREA)
    concept_scores, random_scores = fit.held_out_scores(scored_areas)
    threshold = float(_quantiles(random_matches.reshape(-1, 1), 0.99))
    matches = fit.held_out_matches()
    is_above = matches > threshold
    detector = Detector(
        background=background,
        filters=filters,
        patterns=filters,  # until the amounts are known
        gate=GATE * max(float(random_matches.square().mean().sqrt()), 1e-6),
        scored_area=float(scored_areas[0]),
        concept_scores=concept_scores,
        random_scores=random_scores,
        threshold=threshold,
        area=float(is_above.float().mean()),
        usual_match=float(matches[is_above].median()),
    )

    # The pattern is the regression of the positions on their amounts, so that faint ones count for less.
    amounts = detector.amounts(concept).mT  # (images, 1, positions)
    products = weights @ (amounts @ signal)[:, 0] - weights @ amounts.sum(2) * shifts
    squares = weights @ amounts.square().sum(2)
    return replace(detector, patterns=products / squares.clamp(min=1e-12))


def _choose_positions(concept: Positions, signal: torch.Tensor, sample: Sample, random: Positions) -> "_CrossFit":
    """All of the concept's positions, or only those where it is found: whichever does better on held-out images."""
    folds = torch.from_numpy(folds_of(sample.keys, N_FOLDS)).to(signal.device)
    # The first fit has all the images, and each of the others lacks a fold.
    is_training = torch.stack([folds != fold for fold in range(-1, N_FOLDS)], 1)[:, None]

    def fit(chosen: torch.Tensor) -> _CrossFit:
        filters = chosen.flatten(0, 1).T.float() @ signal.flatten(0, 1)  # (fits, channels)
        matches = concept.match(filters)
        return _CrossFit(folds, is_training, chosen, matches, random_matches=random.match(filters))

    whole = fit(is_training.expand(-1, signal.shape[1], -1))
    narrow = whole
    for _ in range(N_REFITS):  # a small mark is lost in the mean of a picture, so fit it again where it was found
        narrow = fit(narrow.above_threshold())
    return max(whole, narrow, key=_CrossFit.separation)


@dataclass(frozen=True)
class _CrossFit:
    """Several fits of one filter to the `chosen` positions, and how well all positions match each."""

    folds: torch.Tensor  # (images,)
    is_training: torch.Tensor  # (images, 1, fits)
    chosen: torch.Tensor  # (images, positions, fits)
    matches: torch.Tensor  # (images, positions, fits)
    random_matches: torch.Tensor  # (random images, positions, fits)

    def above_threshold(self) -> torch.Tensor:
        """The training positions that match better than 99% of the random ones, or else their best few."""
        training_matches = self.matches.masked_fill(~self.is_training, torch.nan)
        best_random = _quantiles(self.random_matches.flatten(0, 1), 0.99)
        best_few = _quantiles(training_matches.flatten(0, 1), 1 - MIN_AREA)
        return (self.matches >= torch.fmin(best_random, best_few)) & self.is_training

    def areas(self) -> torch.Tensor:
        """(fits,): the share of the training positions that are above the threshold."""
        n_positions = self.is_training.sum((0, 1)) * self.matches.shape[1]
        return self.above_threshold().sum((0, 1)) / n_positions.clamp(min=1)

    def held_out_scores(self, areas: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The concept's images, each by the fit that lacks it, and the random ones. All on the first fit's scale."""
        concept = _image_scores(self.matches, areas)  # (images, fits)
        random = _image_scores(self.random_matches, areas)
        standardised = (concept - random.mean(0)) / random.std(0).clamp(min=1e-12)
        rescaled = standardised * random[:, 0].std() + random[:, 0].mean()
        held_out = rescaled.gather(1, self.folds[:, None] + 1)[:, 0]
        return held_out.cpu().numpy(), random[:, 0].cpu().numpy()

    def held_out_matches(self) -> torch.Tensor:
        """(images, positions): each of the concept's images by the fit that lacks it, on the first fit's scale."""
        spreads = self.random_matches.square().mean((0, 1)).sqrt().clamp(min=1e-12)
        rescaled = self.matches * spreads[0] / spreads
        return rescaled[torch.arange(len(rescaled)), :, self.folds + 1]

    def separation(self) -> float:
        concept, random = self.held_out_scores(self.areas())
        return float((concept.mean() - random.mean()) / np.sqrt(concept.var() + random.var() + 1e-12))


def _image_scores(matches: torch.Tensor, areas: torch.Tensor) -> torch.Tensor:
    """(images, filters): the mean match of as many of an image's best positions as the concept usually fills."""
    counts = (areas * matches.shape[1]).round().clamp(min=1).int().tolist()
    return torch.stack([matches[..., i].topk(n, sorted=False).values.mean(1) for i, n in enumerate(counts)], 1)


def _quantiles(columns: torch.Tensor, share: float) -> torch.Tensor:
    """Of each column, without its NaNs."""
    finite = (column[~np.isnan(column)] for column in columns.T.cpu().numpy())
    return columns.new_tensor([np.quantile(column, share) if len(column) else np.nan for column in finite])
