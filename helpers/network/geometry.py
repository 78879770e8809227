"""Where positions and channels lie in a layer's output, and how pooling treats them."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from helpers.network.hooks import first_tensor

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


# Work out a layer's axes from what ran before it. A shape alone does not tell a 1-D map from a row of tokens.

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_CHANNELS_LAST = (nn.Linear, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)
_MAX_PREFIX = 17  # a CLS token and registers


class _Clue(NamedTuple):
    """The output of a module whose layout is known."""

    is_first: bool  # whether the channels come first
    width: int
    positions: tuple[int, ...]
    shape: torch.Size
    strides: tuple[int, ...]


class Clues:
    """Convolutions put their channels first, and linear layers last. This notes them during a pass."""

    def __init__(self, model: nn.Module, input_shape: tuple[int, ...]) -> None:
        self.modules = {name: x for name, x in model.named_modules() if _is_clue(x)}
        self._sides = input_shape[1:]
        self._latest: _Clue | None = None
        self._grids: set[tuple[int, ...]] = set()

    def note(self, name: str, output: Any) -> None:
        values = first_tensor(output)
        if values is None or values.ndim < 3:
            return
        is_first = isinstance(self.modules[name], CONVOLUTIONS)
        positions = values.shape[2:] if is_first else values.shape[1:-1]
        if math.prod(positions) > 1 or not self._latest:
            width = values.shape[1 if is_first else -1]
            self._latest = _Clue(is_first, width, tuple(positions), values.shape, values.stride())
        if is_first:
            self._grids.add(tuple(positions))

    def geometry(self, layer: str, output: torch.Tensor, batch_axis: int) -> Geometry:
        shape = tuple(output.movedim(batch_axis, 0).shape[1:])
        layout = "last" if len(shape) == 1 else self._layout(shape, output)
        return Geometry(layer, shape, layout, self._token_grid(shape[0]) if len(shape) == 2 else None)

    def _layout(self, shape: tuple[int, ...], output: torch.Tensor) -> Literal["first", "last"] | None:
        """Each clue has a vote for channels first or last, since any one of them can be a coincidence."""
        votes = 0  # above zero for channels first
        if len(shape) - 1 == len(self._sides) > 1:  # positions keep the input's proportions, but for rounding
            gap = _distortion(shape[:-1], self._sides) - _distortion(shape[1:], self._sides)
            votes += (gap > 0.1) - (gap < -0.1)
        if clue := self._latest:
            votes += (shape[0] == clue.width) + (shape[1:] == clue.positions)
            votes -= (shape[-1] == clue.width) + (shape[:-1] == clue.positions)
            if _same_order_in_memory(clue, output):  # no axis has moved since
                vote = 1 if clue.is_first else -1
                is_contradicted = len(shape) == 2 and votes * vote < 0  # with only two sizes, either can mislead
                votes = 0 if is_contradicted else votes + vote
        elif self.modules and not votes and shape[1:] == self._sides:  # the input, on its way to the first of them
            votes = 1 if isinstance(next(iter(self.modules.values())), CONVOLUTIONS) else -1
        return "first" if votes > 0 else "last" if votes < 0 else None

    def _token_grid(self, n_tokens: int) -> tuple[int, ...] | None:
        if len(self._sides) < 2:  # a sequence
            return (n_tokens,)
        grids = {grid for grid in self._grids if len(grid) == len(self._sides)}
        # Without a convolution, patches of some size were cut by hand. With one, they may have been merged since.
        unseen = {tuple(math.ceil(side / 2**i) for side in grid) for grid in grids for i in range(1, 6)}
        if not self._grids:
            unseen = {tuple(side // patch for side in self._sides) for patch in range(1, min(self._sides) // 2 + 1)}
        spare = {grid: n_tokens - math.prod(grid) for grid in grids | unseen}
        fitting = [grid for grid, n in spare.items() if 0 <= n <= (_MAX_PREFIX if grid in grids else 2)]
        fewest = min((spare[grid] for grid in fitting), default=0)
        closest = [grid for grid in fitting if spare[grid] == fewest]
        return closest[0] if len(closest) == 1 else None


def _same_order_in_memory(clue: _Clue, output: torch.Tensor) -> bool:
    if len(clue.shape) != output.ndim:
        return False
    axes = [i for i in range(output.ndim) if clue.shape[i] > 1 and output.shape[i] > 1]
    return sorted(axes, key=clue.strides.__getitem__) == sorted(axes, key=output.stride)


def _is_clue(module: nn.Module) -> bool:
    is_norm = type(module) is nn.LayerNorm and len(module.normalized_shape) == 1  # subclasses often move the channels
    return is_norm or isinstance(module, CONVOLUTIONS + _CHANNELS_LAST)


def batch_axis(first: torch.Size, second: torch.Size, sizes: tuple[int, int]) -> int | None:
    """From one layer's shapes for two sizes of batch, the one axis that has a row an image."""
    changed = [i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b]
    is_plain = len(first) == len(second) and len(changed) == 1
    return changed[0] if is_plain and (first[changed[0]], second[changed[0]]) == sizes else None


def _distortion(positions: tuple[int, ...], sides: tuple[int, ...]) -> float:
    scales = [math.log(max(a, 1) / b) for a, b in zip(positions, sides, strict=True)]
    return max(scales) - min(scales)
