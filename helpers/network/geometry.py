"""Where positions and channels lie in a layer's output, and how pooling treats them."""

import math
from dataclasses import dataclass

import torch

POOLS = ("mean", "max", "cls")


@dataclass(frozen=True)
class Geometry:
    """For one layer's outputs of `shape`, without the batch axis, on images of the given height over width."""

    layer: str
    shape: tuple[int, ...]
    aspect: float

    @property
    def is_tokens(self) -> bool:
        return len(self.shape) == 2

    @property
    def channels_last(self) -> bool:
        """True for tokens, and for maps such as Swin's, whose first two axes have the image's proportions."""
        if len(self.shape) != 3:
            return len(self.shape) < 3
        a, b, c = self.shape
        leading, trailing = (abs(math.log(ratio / self.aspect)) for ratio in (a / b, b / c))
        return leading + 0.1 < trailing  # the margin is for strides that round

    def by_position(self, values: torch.Tensor) -> torch.Tensor:
        """(n, *shape) as (n, positions, channels)."""
        if self.channels_last:
            return values.reshape(len(values), -1, self.shape[-1])
        return values.flatten(2).transpose(1, 2)

    def pool(self, values: torch.Tensor, pool: str | None) -> torch.Tensor:
        """A contiguous copy in float32 or better, which no later in-place operation can reach."""
        dtype = torch.promote_types(values.dtype, torch.float32)
        if pool == "cls" and len(self.shape) > 2:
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

    def grid(self) -> tuple[int, int]:
        """Height and width of the positions. Tokens beyond those (CLS, registers) lead the sequence."""
        if len(self.shape) == 3:
            return (self.shape[0], self.shape[1]) if self.channels_last else (self.shape[1], self.shape[2])
        if not self.is_tokens:
            raise ValueError(f"Layer {self.layer!r} has shape {self.shape}, with no image positions to map.")
        height = max(1, int(math.sqrt(self.shape[0] * self.aspect) + 1e-6))
        return height, min(round(height / self.aspect), self.shape[0] // height)
