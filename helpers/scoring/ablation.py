"""Does the model use a concept? Take its direction out of the activations, and see what happens to the target."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import nn

from helpers.data.images import Item
from helpers.digests import weights_digest
from helpers.messages import check_choice, check_count
from helpers.network.models import Preprocess
from helpers.network.probe import Device, DType, Layers, Probe, check_finite
from helpers.network.targets import Target, TargetSpec
from helpers.scoring.gradients import Inputs, load_inputs
from helpers.scoring.result import TCAVResult
from helpers.scoring.statistics import ALPHA


def ablate(
    model: nn.Module,
    result: TCAVResult,
    inputs: Inputs,
    target: TargetSpec | None = None,
    *,
    layers: Layers | None = None,
    n_random: int = 10,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> pd.DataFrame:
    """The change in the target when each input is moved, along a CAV of `result`, to where the random images lie.

    A row a target, concept and layer: the mean `change` over the inputs with its 95% interval, and the mean, lowest
    and highest change for up to `n_random` CAVs of one random set against another. Each direction costs a pass.
    """
    check_count("n_random", n_random, 0)
    if weights_digest(model) != result.provenance["weights"]:
        raise ValueError("This result was computed with other weights than this model's.")
    settings = result.provenance["settings"]
    names = settings["layers"] if layers is None else layers
    probe = Probe(
        model, names, pool=settings["pool"], device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess
    )
    for layer in probe.layers:
        check_choice("layer of this result:", layer, settings["layers"])
    notices: list[str] = []
    classes = load_inputs(inputs, target, probe.card.class_names, notices)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)

    rows = []
    for layer in probe.layers:
        cavs = {concept: cav.vector for (concept, home), cav in result.cavs.items() if home == layer}
        directions = torch.stack([*cavs.values(), *result._controls[layer][:n_random]]).to(probe.device)
        for found, items in classes.items():
            before, changes = _changes(probe, layer, found, items, directions, result._origins[layer].to(probe.device))
            controls = pd.Series(changes[len(cavs) :].mean(1))
            for concept, own in zip(cavs, changes, strict=False):
                margin = stats.t.isf(ALPHA / 2, len(own) - 1) * pd.Series(own).sem()
                row = {"target": found.label, "concept": concept, "layer": layer, "logit": before, "change": own.mean()}
                row |= {"change_low": own.mean() - margin, "change_high": own.mean() + margin}
                row |= {"random_mean": controls.mean(), "random_low": controls.min(), "random_high": controls.max()}
                rows.append(row | {"n_random": len(controls), "n_inputs": len(items)})
    return pd.DataFrame(rows)


def _changes(
    probe: Probe, layer: str, target: Target, items: list[Item], directions: torch.Tensor, origin: torch.Tensor
) -> tuple[float, np.ndarray]:
    """The target's mean value, and its change (directions, inputs)."""

    def remove(direction: torch.Tensor, name: str, values: torch.Tensor) -> torch.Tensor | None:
        if name != layer:
            return None
        geometry = probe.geometry[layer]
        pooled = geometry.pool(values, probe.pool).flatten(1).float()
        if pooled.shape[1] != len(origin):
            raise ValueError(f"Layer {layer!r} has {pooled.shape[1]:,} dimensions, not the result's {len(origin):,}.")
        steps = ((pooled - origin) @ direction)[:, None] * direction
        return (values - geometry.lift(steps, probe.pool)).to(values.dtype)

    parts = []
    for _, batch in probe.batches(items, f"Removing at {layer}"):
        outputs = [probe.output(batch), *(probe.output(batch, partial(remove, direction)) for direction in directions)]
        parts.append(torch.stack([target.value(output, len(batch)).detach() for output in outputs]).cpu().double())
    values = torch.cat(parts, 1)
    check_finite("outputs", items, layer, values.sum(0))
    return float(values[0].mean()), (values[1:] - values[0]).numpy()
