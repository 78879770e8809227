"""From the random and concept images to a detector for each concept and layer."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from helpers.base.randomness import Stream
from helpers.cavs.summary import Source
from helpers.data.images import Item
from helpers.network.probe import LOGITS, Probe
from helpers.reliance.background import Moments, positions
from helpers.reliance.detectors import Detector, Positions, fit_detector
from helpers.reliance.outlines import outlining_layer
from helpers.reliance.samples import Sample

N_PLACEBOS, PLACEBO_SIZE = 3, 30
MAX_HELD, MAX_FITTING = 80, 400  # images: of one concept, or held-out random ones; and the other random ones
_MAX_BYTES = 250e6  # of one set's activations


@dataclass(frozen=True)
class Learned:
    """A concept's detectors by layer, and the model's logits for its images, if it has any."""

    sample: Sample
    detectors: dict[str, Detector]
    logits: torch.Tensor | None = None
    outlined_by: str | None = None  # a layer, if the concept is a mark


class Learner:
    """`fitting` gives the layers, and `whole` gives the logits as well. Only one concept is held at a time."""

    def __init__(self, probe: Probe, fitting: Source, whole: Source, random: Sample) -> None:
        self._probe, self._whole = probe, whole
        size = 4 * sum(math.prod(probe.geometry[layer].shape) for layer in probe.layers)
        self._limit = int(np.clip(_MAX_BYTES // size, 30, MAX_HELD))
        self.held, self.fitted = random.split(self._limit, MAX_FITTING)
        moments: dict[str, Moments] = {}
        for _, by_layer in fitting.activations(self.fitted.items):
            for layer in probe.layers:
                values = positions(by_layer[layer], probe.geometry[layer])
                if layer not in moments:
                    moments[layer] = Moments(values, layer)
                moments[layer].add(values)
        weights = self.fitted.weights()
        self.backgrounds = {layer: moments.pop(layer).background(weights) for layer in probe.layers}
        self._random, self.random_logits = self._whitened(self.held.items)

    def learn(self, sample: Sample) -> Learned:
        has_twins = all(item.twin for item in sample.items)
        sample = sample.at_most(self._limit // 2 if has_twins else self._limit)
        own, logits = self._whitened(sample.items)
        twins = self._whitened([item.twin for item in sample.items if item.twin])[0] if has_twins else {}
        detectors = {
            layer: fit_detector(own[layer], sample, self._random[layer], x, twins[layer].values if twins else None)
            for layer, x in self.backgrounds.items()
        }
        return Learned(sample, detectors, logits, outlining_layer(detectors, self._probe.geometry))

    def placebos(self, seed: int) -> list[Learned]:
        """Sets of held-out random images, each treated as a concept against the rest."""
        rng, placebos = np.random.default_rng([seed, Stream.PLACEBOS]), []
        for _ in range(N_PLACEBOS):
            own, rest = np.split(rng.permutation(len(self.held)), [min(PLACEBO_SIZE, len(self.held) // 2)])
            detectors = {}
            for layer, x in self._random.items():
                fake, others = (Positions(x.values[rows], x.sizes[rows]) for rows in (own, rest))
                detectors[layer] = fit_detector(fake, self.held[own], others, self.backgrounds[layer])
            placebos.append(Learned(self.held[own], detectors))
        return placebos

    def _whitened(self, items: list[Item]) -> tuple[dict[str, Positions], torch.Tensor | None]:
        whitened = {layer: x.mean.new_empty(len(items), *x.mean.shape) for layer, x in self.backgrounds.items()}
        logits = []
        for start, by_layer in self._whole.activations(items):
            for layer, background in self.backgrounds.items():
                values = positions(by_layer[layer], self._probe.geometry[layer])
                whitened[layer][start : start + len(values)] = background.whiten(values)
            if LOGITS in by_layer:
                logits.append(by_layer[LOGITS].cpu().clone())
        return {layer: Positions.of(x) for layer, x in whitened.items()}, torch.cat(logits) if logits else None
