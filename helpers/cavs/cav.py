"""One concept activation vector, and its file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from helpers.files import StrPath, atomic, check_format
from helpers.messages import check_file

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
