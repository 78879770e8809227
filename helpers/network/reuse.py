"""The key of whatever is computed from a model and images. `helpers.base.digests` says how keys are compared."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import nn

from helpers.base.digests import bytes_of, digest_of_facts, sketch, weights_digest, without_addresses
from helpers.data.images import Item
from helpers.network.probe import Probe

N_SAMPLES = 3  # from each set


def reuse_key(probe: Probe, sets: Iterable[Sequence[Item]]) -> dict[str, Any]:
    """The model, the images as it gets them, and what it does with some from each set. Add the job's settings."""
    sets = list(sets)
    images = hashlib.sha256()
    for _, batch in probe.batches([item for items in sets for item in items], "Identifying the images"):
        for tensor in batch.tensors.values():
            images.update(bytes_of(tensor))
    return model_key(probe) | {"images": images.hexdigest()} | behaviour(probe, sets)


def model_key(probe: Probe) -> dict[str, Any]:
    """What can be known of a model without running it."""
    return {
        "weights": weights_digest(probe.model),
        "architecture": digest_of_facts(architecture(probe.model)),
        "pool": probe.pool,
        "precision": str(probe.dtype),
    }


def behaviour(probe: Probe, sets: Iterable[Sequence[Item]]) -> dict[str, Any]:
    """For each layer, a sketch of its activations on a few images of every set."""
    batches = [by_layer for _, by_layer in probe.activations(samples(sets))]
    return {f"activations at {layer!r}": sketch(*(batch[layer] for batch in batches)) for layer in probe.captured}


def samples(sets: Iterable[Sequence[Item]]) -> list[Item]:
    """A few from every set, since a change to a model may show only for one concept."""
    chosen = []
    for items in sets:
        positions = np.linspace(0, len(items) - 1, min(N_SAMPLES, len(items)))
        chosen += [items[round(position)] for position in positions]
    return chosen


def architecture(model: nn.Module) -> list[str]:
    """The layers, and plain attributes such as a threshold. Whole numbers are left out, since they may count calls."""
    attributes = [
        (name, value)
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, float | bool | str | tuple) and name != "training"
    ]
    return [without_addresses(model), without_addresses(attributes)]
