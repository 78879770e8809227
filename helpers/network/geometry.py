"""Where positions and channels lie in a layer's output, and how pooling treats them."""

import math
from dataclasses import dataclass
from typing import Literal

import torch

POOLS = ("mean", "max", "cls")


@dataclass(frozen=True)
class Geometry:
    """For one layer's outputs of `shape`, without the batch axis. What could not be worked out is None."""

    layer: str
    shape: tuple[int, ...]
    layout: Literal["first", "last"] | None  # where the channels are
    token_grid: tuple[int, ...] | None = None

    @property
    def is_tokens(self) -> bool:
        return len(self.shape) == 2 and self.layout == "last"

    @property
    def channels_last(self) -> bool:
        if self.layout is None:
            raise ValueError(
                f"Layer {self.layer!r} has shape {self.shape}, and nothing shows which axis holds its channels. "
                "Choose another layer, or use it flat (pool=None)."
            )
        return self.layout == "last"

    @property
    def n_positions(self) -> int:
        return math.prod(self.shape) // self.shape[-1 if self.channels_last else 0]

    @property
    def n_prefix(self) -> int:
        """The tokens that stand for no place in the image."""
        return self.shape[0] - math.prod(self.token_grid) if self.is_tokens and self.token_grid else 0

    def by_position(self, values: torch.Tensor) -> torch.Tensor:
        """(n, *shape) as (n, positions, channels)."""
        if self.channels_last:
            return values.reshape(len(values), -1, self.shape[-1])
        return values.flatten(2).transpose(1, 2)

    def from_positions(self, values: torch.Tensor) -> torch.Tensor:
        """The reverse of `by_position`."""
        return (values if self.channels_last else values.transpose(1, 2)).reshape(len(values), *self.shape)

    def pool(self, values: torch.Tensor, pool: str | None) -> torch.Tensor:
        """A contiguous copy in float32 or better, which no later in-place operation can reach."""
        dtype = torch.promote_types(values.dtype, torch.float32)
        if pool == "cls" and len(self.shape) > 1 and not self.is_tokens:
            raise ValueError(f"pool='cls' needs tokens, but layer {self.layer!r} has shape {self.shape}.")
        if pool == "mean":
            values = self.by_position(values).mean(1, dtype=dtype)
        elif pool is not None:
            values = self.by_position(values).amax(1) if pool == "max" else self.by_position(values)[:, 0]
        return values.to(dtype, memory_format=torch.contiguous_format, copy=True)

    def lift(self, steps: torch.Tensor, pool: str | None) -> torch.Tensor:
        """The change in the layer's output that moves its pooled values by `steps` (n, dimension)."""
        if pool is None:
            return steps.reshape(len(steps), *self.shape)
        lifted = steps.new_zeros(len(steps), *self.shape)
        self.by_position(lifted)[:, : 1 if pool == "cls" else None] = steps[:, None]
        return lifted

    def pool_gradient(self, gradient: torch.Tensor, pool: str | None) -> torch.Tensor:
        """The gradient with respect to a step of `lift`, as (n, dimension)."""
        if pool in ("mean", "max"):
            return self.by_position(gradient).sum(1, dtype=torch.float32)
        return self.pool(gradient, pool).flatten(1).float()

    def grid(self) -> tuple[int, ...]:
        """The positions' sides: one, two or three. Tokens beyond those (CLS, registers) lead the sequence."""
        if len(self.shape) < 2:
            raise ValueError(f"Layer {self.layer!r} has shape {self.shape}, with no image positions to map.")
        if not self.is_tokens:
            return self.shape[:-1] if self.channels_last else self.shape[1:]
        if self.token_grid is None:
            raise ValueError(f"The {self.shape[0]} tokens of layer {self.layer!r} lie on no known grid of patches.")
        return self.token_grid
