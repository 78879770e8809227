"""Fit one CAV to two sets of activations."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from helpers.cavs.cav import CAV
from helpers.cavs.methods import METHODS
from helpers.digests import weights_digest
from helpers.messages import check_choice
from helpers.network.models import card_of
from helpers.network.wrappers import unwrapped

Activations = torch.Tensor | np.ndarray


def fit_cav(
    concept_activations: Activations,
    random_activations: Activations,
    method: str = "fastcav",
    *,
    seed: int = 0,
    model: str | torch.nn.Module | None = None,
    layer: str | None = None,
    pool: str | None = None,
) -> CAV:
    """Fit a CAV: the direction from random images' activations to a concept's. Both have the shape (n, ...).

    "fastcav" is the difference of the means (Eq. 3 and 4), and "svm" the paper's SGD baseline. The others are
    "exact_svm", "lda", "logistic", "sparse_logistic" and "ridge". `model`, `layer` and `pool` are only recorded.
    Give the model itself, and not its name, for a CAV that notices when it is used with other weights.
    """
    check_choice("method", method, METHODS)
    cav = replace(fit(concept_activations, random_activations, method, seed), layer=layer, pool=pool)
    if isinstance(model, torch.nn.Module):
        return replace(cav, model=card_of(model).name, weights=weights_digest(unwrapped(model)))
    return replace(cav, model=model)


def fit(concept: Activations, random: Activations, method: str, seed: int, shortcut: bool = False) -> CAV:
    concept, random = _checked(concept, "concept"), _checked(random, "random")
    if concept.shape[1:] != random.shape[1:]:
        raise ValueError(
            f"The concept's activations have shape {tuple(concept.shape)} and the random ones "
            f"{tuple(random.shape)}: all axes but the first must match."
        )
    mean_c, mean_r = _mean(concept, "concept"), _mean(random, "random")
    dtype = torch.promote_types(mean_c.dtype, mean_r.dtype)
    rounding = 10 * max(torch.finfo(mean_c.dtype).eps, torch.finfo(mean_r.dtype).eps)
    scale = max(_length(mean_c), _length(_tensor(concept[:1]).flatten().to(dtype)))
    weights = (mean_c - mean_r).double()
    if _length(weights) <= rounding * scale:
        raise ValueError(
            "The concept and random activations have identical means, so there is no direction between them."
        )
    if METHODS[method].from_means:
        intercept = -float(weights @ mean_r.double() + weights @ weights * len(concept) / (len(concept) + len(random)))
    else:
        # NumPy asks for huge pages, and so fills new memory several times faster than torch.cat.
        parts = [_tensor(rows).flatten(1).to("cpu", dtype).numpy() for rows in (concept, random)]
        x = torch.from_numpy(np.concatenate(parts))
        solution, intercept = METHODS[method].solve(x, np.arange(len(x)) < len(concept), seed, shortcut)
        weights = torch.tensor(solution, dtype=torch.float64)
    if not (length := _length(weights)) > 0:
        raise ValueError(f"Method {method!r} found no direction between the two sets: all its weights are zero.")
    return CAV(weights.div_(length).to(dtype), intercept / length, method)


def _checked(rows: Any, side: str) -> Activations:
    rows = rows.detach() if isinstance(rows, torch.Tensor) else np.asarray(rows)
    if 0 in rows.shape:
        raise ValueError(f"The {side} activations are empty: shape {tuple(rows.shape)}.")
    if rows.ndim < 2:
        raise ValueError(f"The {side} activations need a row an image, (n, ...), not shape {tuple(rows.shape)}.")
    return rows


def _mean(rows: Activations, side: str) -> torch.Tensor:
    """Summed in float32 or better, without a copy of the rows. One bad value anywhere shows in the mean."""
    if isinstance(rows, np.ndarray):
        with np.errstate(invalid="ignore", over="ignore"):
            total = torch.from_numpy(rows.sum(0, dtype=np.result_type(rows.dtype, np.float32)))
    elif rows.dtype in (torch.float32, torch.float64):
        # BLAS reads the rows faster than sum does, but would copy ones that are not contiguous.
        with torch.autocast("cpu", enabled=False):
            is_plain = rows.is_contiguous() and rows.is_cpu
            total = rows.new_ones(len(rows)) @ rows.flatten(1) if is_plain else rows.sum(0)
    else:  # sum(dtype=) would first convert all the rows
        total = torch.zeros_like(rows[0], dtype=torch.float32)
        for row in rows:
            total += row
    mean = total.flatten().cpu() / len(rows)
    if not math.isfinite(mean.sum()):
        raise ValueError(f"The {side} activations hold NaN or infinite values.")
    return mean


def _length(vector: torch.Tensor) -> float:
    return math.sqrt(vector @ vector)


def _tensor(rows: Activations) -> torch.Tensor:
    return torch.from_numpy(rows.copy()) if isinstance(rows, np.ndarray) else rows
