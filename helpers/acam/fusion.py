"""Deformable multi-scale fusion: the paper's Eq. 3 and 4, in plain PyTorch."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d, grid_sample

from helpers.acam.apple import portable
from helpers.acam.limits import MAX_POINTS, check_size, check_width
from helpers.acam.pyramid import N_LEVELS

Grid = tuple[int, int]  # rows and columns of patches
INITIAL_GATE = 0.01


def deformable_attention(values: Sequence[torch.Tensor], places: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Each query's weighted sum of bilinear samples, as (n, queries, heads x channels).

    values: a map (n, heads, channels, height, breadth) a level.
    places: (n, queries, heads, levels, points, 2), as x and y from 0 to 1. Outside a map, values are zero.
    weights: (n, queries, heads, levels, points).
    """
    # With the queries innermost, the sum over points adds whole rows, and no level's samples are ever stacked.
    grids = (2 * places - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2).contiguous()
    shares = weights.permute(3, 0, 2, 4, 1).flatten(1, 2).contiguous()
    parts = [
        (portable(grid_sample, level.flatten(0, 1).to(grid.dtype), grid, align_corners=False) * share[:, None]).sum(2)
        for level, grid, share in zip(values, grids, shares, strict=True)
    ]
    return sum(parts[1:], parts[0]).reshape(len(places), -1, places.shape[1]).transpose(1, 2)


class DMSF(nn.Module):
    """Deformable multi-scale fusion: each patch token gathers detail from a few learned places in `MSE`'s maps.

    In the paper's terms it is `norm(z + psi * I * MSDA(z, p, c))`, for tokens z at positions p, and maps c.

    width: the length of a token.
    psi: the weight of what is gathered.
    n_heads, n_points: the attention heads, and the places that each looks at in each map.
    """

    def __init__(self, width: int, *, psi: float = 1.0, n_heads: int = 16, n_points: int = 4) -> None:
        super().__init__()
        check_width(width, n_heads)
        check_size("n_points", n_points, 1, MAX_POINTS)
        self.psi, self.shape = psi, (n_heads, N_LEVELS, n_points)
        self.query_norm, self.value_norm, self.norm = (nn.LayerNorm(width) for _ in range(3))
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.offsets, self.weights = (
            nn.Linear(width, 2 * math.prod(self.shape)),
            nn.Linear(width, math.prod(self.shape)),
        )
        self.gate = nn.Parameter(torch.full((width,), INITIAL_GATE))

        # At first each head looks in a direction of its own, each point a step further, with uniform attention.
        angles = 2 * math.pi * torch.arange(n_heads) / n_heads
        fan = torch.stack([angles.cos(), angles.sin()], 1)[:, None, None] * torch.arange(1, n_points + 1)[:, None]
        for weight in self.offsets.weight, self.weights.weight, self.weights.bias:
            nn.init.zeros_(weight)
        self.offsets.bias.data = fan.expand(*self.shape, 2).flatten().clone()

    def look(
        self, patches: torch.Tensor, maps: Sequence[torch.Tensor], grid: Grid
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Where each of the patches (n, rows x columns, width) looks in the maps, and the weight of each place."""
        queries = self.query_norm(patches)
        y, x = torch.meshgrid([(torch.arange(n, device=patches.device) + 0.5) / n for n in grid], indexing="ij")
        centres = torch.stack([x, y], -1).reshape(-1, 1, 1, 1, 2)
        sizes = centres.new_tensor([[level.shape[3], level.shape[2]] for level in maps])
        places = centres + self.offsets(queries).unflatten(-1, (*self.shape, 2)) / sizes[:, None]
        weights = self.weights(queries).unflatten(-1, (self.shape[0], -1)).softmax(-1)
        return places, weights.unflatten(-1, self.shape[1:])

    def forward(self, patches: torch.Tensor, maps: Sequence[torch.Tensor], grid: Grid) -> torch.Tensor:
        """Patches (n, rows x columns, width) on a `grid` of (rows, columns), with what they gathered added."""
        values = [self.value(self.value_norm(level.movedim(1, -1))).movedim(-1, 1) for level in maps]
        values = [level.unflatten(1, (self.shape[0], -1)).contiguous() for level in values]
        gathered = self.out(deformable_attention(values, *self.look(patches, maps, grid)))
        return self.norm(patches + self.psi * self.gate * gathered)


class PlainFusion(nn.Module):
    """Eq. 4 with no attention: the levels are resized to the patch grid and added."""

    def __init__(self, width: int, *, psi: float = 1.0) -> None:
        super().__init__()
        self.psi, self.norm, self.gate = psi, nn.LayerNorm(width), nn.Parameter(torch.full((width,), INITIAL_GATE))

    def forward(self, patches: torch.Tensor, maps: Sequence[torch.Tensor], grid: Grid) -> torch.Tensor:
        total = torch.stack([portable(adaptive_avg_pool2d, level, output_size=grid) for level in maps]).sum(0)
        return self.norm(patches + self.psi * self.gate * total.flatten(2).transpose(1, 2))
