"""One concept activation vector (CAV): how it is fitted, how it scores activations, and its file."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from helpers.base.digests import weights_digest
from helpers.base.files import StrPath, check_format, write_bytes
from helpers.base.messages import check_choice, check_file
from helpers.cavs.methods import METHODS
from helpers.network.hooks import unwrapped
from helpers.network.models import card_of

Activations = torch.Tensor | np.ndarray

FORMAT = "conceptbook CAV"
VERSION = 2  # version 1 has no `weights`


@dataclass(frozen=True, eq=False)
class CAV:
    """A concept activation vector: the direction, in one layer's activations, that points towards a concept.

    vector, intercept: the vector is flat, and has length 1.
        Activations `x` show the concept if `x @ vector + intercept > 0`.
    method, concept, model, layer, pool: how and where it was fitted, as far as that is known.
    weights: a digest of the model's weights, by which a model with other weights is refused.
    """

    vector: torch.Tensor = field(repr=False)
    intercept: float
    method: str = "fastcav"
    concept: str | None = None
    model: str | None = None
    layer: str | None = None
    pool: str | None = None
    weights: str | None = field(default=None, repr=False)

    def score(self, activations: Any) -> torch.Tensor:
        """For activations (n, ...), each one's signed distance from the boundary. Positive is the concept's side."""
        rows = torch.as_tensor(activations).detach().flatten(1)  # (n, dimension)
        check_dimension(self.vector, rows.shape[1])
        dtype = torch.promote_types(rows.dtype, self.vector.dtype)
        return rows.to(dtype) @ self.vector.to(rows.device, dtype) + self.intercept

    def save(self, path: StrPath) -> None:
        """Write a safetensors file. It replaces an earlier CAV, but no file of another kind."""
        header = {"format": FORMAT, "format_version": str(VERSION), "cav": json.dumps(description_of(self))}
        content = save({"vector": self.vector.contiguous()}, header)
        write_bytes(Path(path).expanduser(), content, kind=FORMAT)

    @classmethod
    def load(cls, path: StrPath) -> "CAV":
        """Read a file that `save` wrote."""
        path = Path(path).expanduser()
        check_file(path, "a saved CAV")
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
                check_format(path, header, FORMAT, VERSION)
                vector = file.get_tensor("vector").clone()
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged, or is not a saved CAV: {error}") from error
        return cls(vector, **json.loads(header["cav"]))


def description_of(cav: CAV) -> dict[str, Any]:
    """Every field but the vector. Files hold these as JSON."""
    return {name: value for name, value in vars(cav).items() if name != "vector"}


def check_dimension(vector: torch.Tensor, dimension: int) -> None:
    if dimension != len(vector):
        raise ValueError(
            f"The activations have {dimension:,} dimensions, and the CAV has {len(vector):,}. "
            "Use the model, layer, pooling and image size that it was fitted with."
        )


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
    Give the model itself, and not its name, for a CAV that refuses to be used with other weights.
    """
    check_choice("method", method, METHODS)
    concept = _checked(concept_activations, "concept")
    random = _checked(random_activations, "random")
    if concept.shape[1:] != random.shape[1:]:
        raise ValueError(
            f"The concept's activations have shape {tuple(concept.shape)} and the random ones "
            f"{tuple(random.shape)}: all axes but the first must match."
        )
    concept_mean = _mean(concept, "concept")  # (dimension,)
    random_mean = _mean(random, "random")
    difference = (concept_mean - random_mean).double()
    dtype = torch.promote_types(concept_mean.dtype, random_mean.dtype)

    # A difference as small as the rounding error is no direction. The means may lie near zero, so one image helps
    # to show how large the values are.
    precision = max(torch.finfo(concept_mean.dtype).eps, torch.finfo(random_mean.dtype).eps)
    one_image = _tensor(concept[:1]).flatten().to(dtype)
    if _length(difference) <= 10 * precision * max(_length(concept_mean), _length(one_image)):
        raise ValueError(
            "The concept and random activations have identical means, so there is no direction between them."
        )

    if METHODS[method].from_means:
        # FastCAV. The boundary passes through the mean of all the images: random_mean + share * difference.
        normal = difference
        share = len(concept) / (len(concept) + len(random))
        intercept = -float(normal @ random_mean.double() + share * (normal @ difference))
    else:
        # NumPy asks for huge pages, and so fills new memory several times faster than torch.cat.
        parts = [_tensor(side).flatten(1).to("cpu", dtype).numpy() for side in (concept, random)]
        rows = torch.from_numpy(np.concatenate(parts))  # (images, dimension)
        is_concept = np.arange(len(rows)) < len(concept)
        coefficients, intercept = METHODS[method].solve(rows, is_concept, seed)
        normal = torch.tensor(coefficients, dtype=torch.float64)

    length = _length(normal)
    if not length > 0:
        raise ValueError(f"Method {method!r} found no direction between the two sets: all its weights are zero.")
    normal /= length

    weights = None
    if isinstance(model, torch.nn.Module):
        weights = weights_digest(unwrapped(model))
        model = card_of(model).name
    return CAV(normal.to(dtype), intercept / length, method, model=model, layer=layer, pool=pool, weights=weights)


def _checked(rows: Any, side: str) -> Activations:
    rows = rows.detach() if isinstance(rows, torch.Tensor) else np.asarray(rows)
    if rows.ndim < 2 or 0 in rows.shape:
        raise ValueError(
            f"The {side} activations have shape {tuple(rows.shape)}. They need a row an image, and cannot be empty."
        )
    return rows


def _mean(rows: Activations, side: str) -> torch.Tensor:
    """The flat mean of the rows, summed in float32 or better, without a copy of them."""
    if isinstance(rows, np.ndarray):
        with np.errstate(invalid="ignore", over="ignore"):
            total = torch.from_numpy(rows.sum(0, dtype=np.result_type(rows.dtype, np.float32)))
    elif rows.dtype not in (torch.float32, torch.float64):
        # sum(dtype=) would first convert all the rows.
        total = torch.zeros_like(rows[0], dtype=torch.float32)
        for row in rows:
            total += row
    elif rows.is_cpu and rows.is_contiguous():
        # A product with ones reads the rows faster than sum does.
        with torch.autocast("cpu", enabled=False):
            total = rows.new_ones(len(rows)) @ rows.flatten(1)
    else:
        total = rows.sum(0)
    mean = total.flatten().cpu() / len(rows)
    if not math.isfinite(mean.sum()):  # one bad value anywhere shows here
        raise ValueError(f"The {side} activations hold NaN or infinite values.")
    return mean


def _length(vector: torch.Tensor) -> float:
    return math.sqrt(vector @ vector)


def _tensor(rows: Activations) -> torch.Tensor:
    return torch.from_numpy(rows.copy()) if isinstance(rows, np.ndarray) else rows
