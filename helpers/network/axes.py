"""Work out a layer's axes from what ran before it. A shape alone does not tell a 1-D map from a row of tokens."""

import math
from typing import Any, Literal

import torch
from torch import nn

from helpers.network.geometry import Geometry
from helpers.network.hooks import first_tensor

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_CHANNELS_LAST = (nn.Linear, nn.Embedding, nn.RNNBase, nn.MultiheadAttention)
_MAX_PREFIX = 17  # a CLS token and registers


class Clues:
    """Convolutions put their channels first, and linear layers last. This notes them during a pass."""

    def __init__(self, model: nn.Module, input_shape: tuple[int, ...]) -> None:
        self.modules = {name: x for name, x in model.named_modules() if _is_clue(x)}
        self._sides = input_shape[1:]
        self._latest: tuple[bool, torch.Size, tuple[int, ...]] | None = None  # channels first?, shape, strides
        self._grids: set[tuple[int, ...]] = set()

    def note(self, name: str, output: Any) -> None:
        values, first = first_tensor(output), isinstance(self.modules[name], CONVOLUTIONS)
        if values is None or values.ndim < 3:
            return
        if math.prod(values.shape[2:] if first else values.shape[1:-1]) > 1 or not self._latest:
            self._latest = first, values.shape, values.stride()
        if first:
            self._grids.add(tuple(values.shape[2:]))

    def geometry(self, layer: str, output: torch.Tensor, batch_axis: int) -> Geometry:
        shape = tuple(output.movedim(batch_axis, 0).shape[1:])
        layout = "last" if len(shape) == 1 else self._layout(shape, output)
        return Geometry(layer, shape, layout, self._token_grid(shape[0]) if len(shape) == 2 else None)

    def _layout(self, shape: tuple[int, ...], output: torch.Tensor) -> Literal["first", "last"] | None:
        """Each clue has a vote for channels first or last, since any one of them can be a coincidence."""
        votes = 0
        if len(shape) - 1 == len(self._sides) > 1:  # positions keep the input's proportions, but for rounding
            gap = _distortion(shape[:-1], self._sides) - _distortion(shape[1:], self._sides)
            votes += (gap > 0.1) - (gap < -0.1)
        if self._latest:
            first, known, strides = self._latest
            width, positions = (known[1], known[2:]) if first else (known[-1], known[1:-1])
            votes += (shape[0] == width) - (shape[-1] == width) + (shape[1:] == positions) - (shape[:-1] == positions)
            if len(known) == output.ndim:  # the same order in memory: no axis has moved since
                axes = [i for i in range(output.ndim) if known[i] > 1 and output.shape[i] > 1]
                if sorted(axes, key=strides.__getitem__) == sorted(axes, key=output.stride):
                    order = 1 if first else -1
                    votes = 0 if len(shape) == 2 and votes * order < 0 else votes + order  # two sizes can mislead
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
        closest = [grid for grid in fitting if spare[grid] == min(map(spare.__getitem__, fitting))]
        return closest[0] if len(closest) == 1 else None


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
