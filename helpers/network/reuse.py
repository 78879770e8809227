"""The key of whatever is computed from a model and images. `helpers.base.digests` says how keys are compared."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from helpers.base.digests import bytes_of, digest_of_facts, sketch, weights_digest, without_addresses
from helpers.data.images import Item
from helpers.network.probe import Probe

N_SAMPLES = 3  # from each set


def reuse_key(probe: Probe, sets: Sequence[Sequence[Item]]) -> dict[str, Any]:
    """The model, the images as it gets them, and what it does with some from each set. Add the job's settings."""
    images = hashlib.sha256()
    for _, batch in probe.batches([item for items in sets for item in items], "Identifying the images"):
        for tensor in batch.tensors.values():
            images.update(bytes_of(tensor))
    key: dict[str, Any] = {
        "weights": weights_digest(probe.model),
        "architecture": digest_of_facts(architecture(probe.model)),
        "pool": probe.pool,
        "precision": str(probe.dtype),
        "images": images.hexdigest(),
    }

    samples = []  # a few from every set, since a change to a model may show only for one concept
    for items in sets:
        positions = np.linspace(0, len(items) - 1, min(N_SAMPLES, len(items)))
        samples += [items[round(position)] for position in positions]
    batches = [by_layer for _, by_layer in probe.activations(samples)]
    for layer in probe.captured:
        key[f"activations at {layer!r}"] = sketch(*(batch[layer] for batch in batches))
    return key


def architecture(model: nn.Module) -> list[str]:
    """The layers, and plain attributes such as a threshold. Whole numbers are left out, since they may count calls."""
    attributes = [
        (name, value)
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, float | bool | str | tuple) and name != "training"
    ]
    return [without_addresses(model), without_addresses(attributes)]
