"""Does the model use a concept? Take its direction out of the activations, and see what happens to the target."""

import warnings
from functools import partial

import pandas as pd
import torch
from scipy import stats
from torch import nn

from helpers.base.messages import check_choice, check_count
from helpers.cavs.gradients import Inputs, load_inputs
from helpers.cavs.result import TCAVResult
from helpers.cavs.statistics import ALPHA
from helpers.network.edits import target_values
from helpers.network.geometry import Geometry
from helpers.network.models import Device, DType, Preprocess, has_weights
from helpers.network.outputs import TargetSpec
from helpers.network.probe import Layers, Probe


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
    """Remove each concept from a layer's activations, and measure how the target changes.

    Each input is moved along a CAV to where the random images lie. The table has a row for each target, concept and
    layer, with the mean `change` over the inputs and its 95% interval. Each direction costs a pass over the inputs.

    result: what `tcav` returned for this model.
    inputs, target: as in `tcav`.
    layers: which of the result's layers to use. By default, all.
    n_random: up to this many CAVs of one random set against another are removed too, as a control. The table has their
        mean, lowest and highest change.
    """
    if not isinstance(result, TCAVResult):
        raise TypeError(f"Give what tcav returns, not a {type(result).__name__}. TCAVResult.load opens a saved one.")
    check_count("n_random", n_random, 0)
    if not has_weights(model, result.provenance["weights"]):
        raise ValueError("This result was computed with other weights than this model's.")
    settings = result.provenance["settings"]
    names = settings["layers"] if layers is None else layers
    probe = Probe(
        model, names, pool=settings["pool"], device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess
    )
    for layer in probe.layers:
        check_choice("layer of this result:", layer, settings["layers"])
    notices: list[str] = []
    inputs_by_target = load_inputs(inputs, target, probe.card.class_names, notices)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)

    rows = []
    for layer in probe.layers:
        cavs = {concept: cav.vector for (concept, home), cav in result.cavs.items() if home == layer}
        origin, directions = result._origins[layer], [*cavs.values(), *result._controls[layer][:n_random]]
        edits = [partial(_remove, x.to(probe.device), origin.to(probe.device), probe.pool) for x in directions]
        for resolved, items in inputs_by_target.items():
            values = target_values(probe, layer, resolved, items, edits)
            before, changes = float(values[0].mean()), values[1:] - values[0]
            controls = pd.Series(changes[len(cavs) :].mean(1))
            for concept, own in zip(cavs, changes, strict=False):
                margin = stats.t.isf(ALPHA / 2, len(own) - 1) * pd.Series(own).sem()
                row = {
                    "target": resolved.label,
                    "concept": concept,
                    "layer": layer,
                    "logit": before,
                    "change": own.mean(),
                }
                row |= {"change_low": own.mean() - margin, "change_high": own.mean() + margin}
                row |= {"random_mean": controls.mean(), "random_low": controls.min(), "random_high": controls.max()}
                rows.append(row | {"n_random": len(controls), "n_inputs": len(items)})
    return pd.DataFrame(rows)


def _remove(
    direction: torch.Tensor, origin: torch.Tensor, pool: str | None, values: torch.Tensor, geometry: Geometry
) -> torch.Tensor:
    pooled = geometry.pool(values, pool).flatten(1).float()
    if pooled.shape[1] != len(origin):
        raise ValueError(
            f"Layer {geometry.layer!r} has {pooled.shape[1]:,} dimensions, not the result's {len(origin):,}."
        )
    return values - geometry.lift(((pooled - origin) @ direction)[:, None] * direction, pool)
