"""One concept activation vector, and its file."""

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from helpers.base.digests import weights_digest
from helpers.base.files import StrPath, atomic, check_format
from helpers.base.messages import check_choice, check_file
from helpers.cavs.methods import METHODS
from helpers.network.hooks import unwrapped
from helpers.network.models import card_of

FORMAT, VERSION = "conceptbook CAV", 2  # version 1 has no `weights`


@dataclass(frozen=True, eq=False)
class CAV:
    """A concept activation vector: the direction, in one layer's activations, that points towards a concept.

    vector, intercept: the vector is flat, and has length 1.
        Activations `x` show the concept if `x @ vector + intercept > 0`.
    method, concept, model, layer, pool: how and where it was fitted, as far as that is known.
    weights: a digest of the model's weights, by which a use with another model is noticed.
    """

    vector: torch.Tensor = field(repr=False)
    intercept: float
    method: str = "fastcav"
    concept: str | None = None
    model: str | None = None
    layer: str | None = None
    pool: str | None = None
    weights: str | None = field(default=None, repr=False)  # a digest of the model's, if they are known

    def score(self, activations: Any) -> torch.Tensor:
        """For activations (n, ...), each one's signed distance from the boundary. Positive is the concept's side."""
        rows = torch.as_tensor(activations).detach().flatten(1)
        self._check_dimension(rows.shape[1])
        dtype = torch.promote_types(rows.dtype, self.vector.dtype)
        return rows.to(dtype) @ self.vector.to(rows.device, dtype) + self.intercept

    def save(self, path: StrPath) -> None:
        """Write a safetensors file."""
        header = {"format": FORMAT, "format_version": str(VERSION), "cav": json.dumps(self._fields())}
        with atomic(Path(path).expanduser()) as partial:
            partial.write_bytes(save({"vector": self.vector.contiguous()}, header))

    @classmethod
    def load(cls, path: StrPath) -> "CAV":
        """Read a file that `save` wrote."""
        check_file(Path(path).expanduser(), "a saved CAV")
        try:
            with safe_open(Path(path).expanduser(), "pt") as file:
                header = file.metadata() or {}
                check_format(Path(path), header, FORMAT, VERSION)
                return cls(file.get_tensor("vector").clone(), **json.loads(header["cav"]))
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged, or is not a saved CAV: {error}") from error

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "vector"}

    def _check_dimension(self, dimension: int) -> None:
        if dimension != len(self.vector):
            raise ValueError(
                f"The activations have {dimension:,} dimensions, and the CAV has {len(self.vector):,}. "
                "Use the model, layer, pooling and image size that it was fitted with."
            )


# Fit one CAV to two sets of activations.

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
