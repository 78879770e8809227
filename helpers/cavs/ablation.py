"""Does the model use a concept? Take its direction out of the activations, and see what happens to the target."""

import math
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import nn

from helpers.base.messages import check_choice, check_count, warn_all
from helpers.cavs.cav import check_dimension
from helpers.cavs.gradients import Inputs, load_inputs
from helpers.cavs.result import TCAVResult
from helpers.cavs.statistics import ALPHA
from helpers.data.sampling import Groups, group_keys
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
    groups: Groups | None = None,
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
    groups: as in `tcav`, and needed if that was given them. The interval then counts groups, and not images.
    """
    if not isinstance(result, TCAVResult):
        raise TypeError(f"Give what tcav returns, not a {type(result).__name__}. TCAVResult.load opens a saved one.")
    check_count("n_random", n_random, 0)
    if not has_weights(model, result.provenance["weights"]):
        raise ValueError("This result was computed with other weights than this model's.")
    settings = result.provenance["settings"]
    if layers is None:
        layers = settings["layers"]
    pool = settings["pool"]
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    for layer in probe.layers:
        check_choice("layer of this result:", layer, settings["layers"])

    notices: list[str] = []
    inputs_by_target = load_inputs(inputs, target, probe.card.class_names, notices)
    has_paths = any(image.path or image.made_from for images in inputs_by_target.values() for image in images)
    if settings["grouped"] and groups is None and has_paths:
        raise ValueError(
            "This result was computed with groups=, so give ablate the same function. Without it, related inputs "
            "would count as independent, and the intervals would be too narrow."
        )
    if groups is not None and not callable(groups):
        raise TypeError(f"groups= must be a function of an image's path, not a {type(groups).__name__}.")
    groups_by_target = {target: group_keys(images, groups, seed=0) for target, images in inputs_by_target.items()}
    warn_all(notices)

    rows = []
    for layer in probe.layers:
        # One edit for each concept, and then one for each control.
        concepts = [concept for concept, its_layer in result.cavs if its_layer == layer]
        directions = [result.cavs[concept, layer].vector for concept in concepts]
        directions += list(result._controls[layer][:n_random])
        origin = result._origins[layer].to(probe.device)
        edits = [partial(_remove, direction.to(probe.device), origin, pool) for direction in directions]

        for resolved, images in inputs_by_target.items():
            values = target_values(probe, layer, resolved, images, edits)  # (1 + edits, inputs)
            before = values[0]
            changes = values[1:] - before
            controls = pd.Series(changes[len(concepts) :].mean(1))
            for concept, change in zip(concepts, changes[: len(concepts)], strict=True):
                margin = _margin_of_mean(change, groups_by_target[resolved])
                row = {
                    "target": resolved.label,
                    "concept": concept,
                    "layer": layer,
                    "logit": before.mean(),
                    "change": change.mean(),
                    "change_low": change.mean() - margin,
                    "change_high": change.mean() + margin,
                    "random_mean": controls.mean(),
                    "random_low": controls.min(),
                    "random_high": controls.max(),
                    "n_random": len(controls),
                    "n_inputs": len(images),
                }
                rows.append(row)
    return pd.DataFrame(rows)


def _remove(
    direction: torch.Tensor, origin: torch.Tensor, pool: str | None, activations: torch.Tensor, geometry: Geometry
) -> torch.Tensor:
    """Move each input's activations along `direction`, until they are level with `origin`."""
    pooled = geometry.pool(activations, pool).flatten(1).float()  # (inputs, dimension)
    check_dimension(direction, pooled.shape[1])
    amounts = (pooled - origin) @ direction  # (inputs,)
    return activations - geometry.lift(amounts[:, None] * direction, pool)


def _margin_of_mean(values: np.ndarray, groups: np.ndarray) -> float:
    """Half the width of the mean's 95% t interval, with groups as its units. With one value a group, the usual one."""
    residuals = pd.Series(values - values.mean()).groupby(groups).sum()  # (groups,)
    n_groups = len(residuals)
    if n_groups < 2:
        return math.nan
    standard_error = math.sqrt((residuals**2).sum() * n_groups / (n_groups - 1)) / len(values)
    return float(stats.t.isf(ALPHA / 2, n_groups - 1) * standard_error)
