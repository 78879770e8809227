"""The paper's three modules, in the order in which an image passes through them.

1. `MSE` describes the image at three scales (Eq. 1 and 2).
2. `DMSF` adds that detail to the backbone's patch tokens (Eq. 3 and 4).
3. `CRAM` lets the tokens attend to concepts, which vote for the classes (Eq. 6 and 7).
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d, grid_sample

from helpers.base.messages import check_count, check_limit

Grid = tuple[int, int]  # rows and columns of patches

STEM_CHANNELS = 64
LEVEL_CHANNELS = (128, 256, 256)
INITIAL_GATE = 0.01  # so that an untrained pyramid hardly disturbs the backbone's tokens
APPLE = "mps"  # PyTorch's name for Apple's GPUs

# The largest sizes that a user may set, or a saved model may claim. Each is well above real use.
MAX_SIDE = 2048  # pixels
MAX_WIDTH = 8192  # channels
MAX_POINTS = 64
MAX_NAMES = 10_000  # classes, or concepts
MAX_VOTES = 10_000_000  # every image of a batch has a contribution for each concept and class


class MSE(nn.Module):
    """Multi-scale encoding: a small CNN that describes an image at three scales, with `width` channels at each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        check_width(width)
        # The stem shrinks the image to a quarter, and each block halves it again.
        self.stem = nn.Sequential(
            _convolution(3, STEM_CHANNELS, stride=2),
            _convolution(STEM_CHANNELS, STEM_CHANNELS),
            _convolution(STEM_CHANNELS, STEM_CHANNELS),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        steps = pairwise([STEM_CHANNELS, *LEVEL_CHANNELS])
        self.blocks = nn.ModuleList(_convolution(before, after, stride=2) for before, after in steps)
        self.projections = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in LEVEL_CHANNELS)
        # A learned vector for each level tells the fusion which scale a feature comes from.
        self.levels = nn.Parameter(torch.randn(len(LEVEL_CHANNELS), width, 1, 1) * 0.02)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """From images to three maps (n, width, rows, columns), at 1/8, 1/16 and 1/32 of their size."""
        features = self.stem(_fastest_layout(images))
        maps = []
        for block, projection, level in zip(self.blocks, self.projections, self.levels, strict=True):
            features = block(features)
            maps.append(projection(features) + level)
        return maps


def _convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride=stride, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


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
        check_count("n_points", n_points, 1, MAX_POINTS)
        self.psi = psi
        self.n_heads = n_heads
        self.n_points = n_points
        n_levels = len(LEVEL_CHANNELS)
        n_places = n_heads * n_levels * n_points

        self.query_norm = nn.LayerNorm(width)
        self.value_norm = nn.LayerNorm(width)
        self.norm = nn.LayerNorm(width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.offsets = nn.Linear(width, 2 * n_places)
        self.weights = nn.Linear(width, n_places)
        self.gate = nn.Parameter(torch.full((width,), INITIAL_GATE))  # the paper's I

        # At first, all places have the same weight.
        nn.init.zeros_(self.weights.weight)
        nn.init.zeros_(self.weights.bias)
        # Each head starts by looking in a direction of its own, with each point a step further out.
        angles = 2 * math.pi * torch.arange(n_heads) / n_heads
        directions = torch.stack([angles.cos(), angles.sin()], dim=1)  # (heads, 2)
        distances = torch.arange(1, n_points + 1)
        fan = directions[:, None, None] * distances[:, None]  # (heads, 1, points, 2)
        nn.init.zeros_(self.offsets.weight)
        self.offsets.bias.data = fan.repeat(1, n_levels, 1, 1).flatten()

    def forward(self, patches: torch.Tensor, maps: Sequence[torch.Tensor], grid: Grid) -> torch.Tensor:
        """Patches (n, rows x columns, width) on a `grid` of (rows, columns), with what they gathered added."""
        values = []
        for level in maps:
            projected = self.value(self.value_norm(level.movedim(1, -1)))  # (n, rows, columns, width)
            by_head = projected.movedim(-1, 1).unflatten(1, (self.n_heads, -1))  # (n, heads, channels, rows, columns)
            values.append(by_head.contiguous())
        places, weights = self.look(patches, maps, grid)
        gathered = self.out(deformable_attention(values, places, weights))  # Eq. 3
        return self.norm(patches + self.psi * self.gate * gathered)  # Eq. 4

    def look(
        self, patches: torch.Tensor, maps: Sequence[torch.Tensor], grid: Grid
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Where each of the patches (n, rows x columns, width) looks in the maps, and the weight of each place."""
        queries = self.query_norm(patches)

        # Each patch's centre, where the image spans 0 to 1.
        axes = [(torch.arange(n, device=patches.device) + 0.5) / n for n in grid]
        y, x = torch.meshgrid(axes, indexing="ij")
        centres = torch.stack([x, y], dim=-1).reshape(-1, 1, 1, 1, 2)

        # An offset is counted in its level's own pixels, so the coarse levels reach further.
        offsets = self.offsets(queries).unflatten(-1, (self.n_heads, -1, self.n_points, 2))
        sizes = centres.new_tensor([[level.shape[3], level.shape[2]] for level in maps])  # (levels, 2)
        places = centres + offsets / sizes[:, None]  # (n, patches, heads, levels, points, 2)

        # A head's weights sum to 1 over all its levels and points.
        weights = self.weights(queries).unflatten(-1, (self.n_heads, -1)).softmax(-1)
        return places, weights.unflatten(-1, (-1, self.n_points))


def deformable_attention(values: Sequence[torch.Tensor], places: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Each query's weighted sum of bilinear samples, as (n, queries, heads x channels).

    values: a map (n, heads, channels, rows, columns) for each level.
    places: (n, queries, heads, levels, points, 2), as x and y from 0 to 1. Outside a map, values are zero.
    weights: (n, queries, heads, levels, points).
    """
    n, n_queries = places.shape[:2]
    # Both become (levels, n x heads, points, queries). With the queries innermost, a sum over points adds whole rows.
    grids = (2 * places - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2).contiguous()  # grid_sample counts from -1 to 1
    weights = weights.permute(3, 0, 2, 4, 1).flatten(1, 2).contiguous()

    sums = []
    for level, grid, weight in zip(values, grids, weights, strict=True):
        level = level.flatten(0, 1).to(grid.dtype)
        samples = portable(grid_sample, level, grid, align_corners=False)  # (n x heads, channels, points, queries)
        sums.append((samples * weight[:, None]).sum(2))
    total = sum(sums[1:], start=sums[0])  # (n x heads, channels, queries)
    return total.reshape(n, -1, n_queries).transpose(1, 2)


class CRAM(nn.Module):
    """Concept-representation alignment: tokens attend to learned concept embeddings, which vote for the classes.

    The logits are linear in that attention, so each concept's share of them can be read off.

    width: the length of a token.
    """

    def __init__(self, width: int, n_concepts: int, n_classes: int, *, n_heads: int = 2) -> None:
        super().__init__()
        check_width(width, n_heads)
        check_count("n_concepts", n_concepts)
        check_count("n_classes", n_classes)
        check_votes(n_concepts, n_classes)
        self.n_heads = n_heads
        self.concepts = nn.Parameter(torch.randn(n_concepts, width))
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.out = nn.Linear(width, n_classes, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """From tokens (n, tokens, width) to logits (n, classes)."""
        return self.contributions(self.attend(tokens)).sum(1)

    def attend(self, tokens: torch.Tensor) -> torch.Tensor:
        """From (n, tokens, width) to (n, heads, tokens, concepts), which sums to 1 over the concepts."""
        keys = self.key(self.concepts).unflatten(1, (self.n_heads, -1))  # (concepts, heads, channels)
        query = self.query.weight.unflatten(0, (self.n_heads, -1))  # (heads, channels, width)
        # The keys are the same for every image, so the query projection is applied to them, and not to each token.
        directions = torch.einsum("chd,hdw->hcw", keys, query).flatten(0, 1)  # (heads x concepts, width)
        scores = tokens @ (directions.T / keys.shape[-1] ** 0.5)
        attention = scores.unflatten(-1, (self.n_heads, -1)).softmax(-1)  # Eq. 6
        return attention.transpose(1, 2)

    def contributions(self, attention: torch.Tensor) -> torch.Tensor:
        """From what `attend` returns to (n, concepts, classes), which sums over the concepts to the logits."""
        values = self.value(self.concepts).unflatten(1, (self.n_heads, -1))  # (concepts, heads, channels)
        out = self.out.weight.unflatten(1, (self.n_heads, -1))  # (classes, heads, channels)
        votes = torch.einsum("chd,khd->hck", values, out)  # (heads, concepts, classes), whatever the image
        return torch.einsum("nhc,hck->nck", attention.mean(2), votes)  # Eq. 7, before its sum over the concepts


# Two controls, each of which lacks one of the paper's ideas.


class SingleScale(MSE):
    """All of `MSE`'s weights, with one scale. Its three maps are projections of one, at 1/16 of the image's size."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.blocks[-1][0].stride = (1, 1)  # type: ignore[index]

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        features = self.stem(_fastest_layout(images))
        for block in self.blocks:
            features = block(features)
        parts = zip(self.projections, LEVEL_CHANNELS, self.levels, strict=True)
        return [projection(features[:, :channels]) + level for projection, channels, level in parts]


class PlainFusion(nn.Module):
    """Eq. 4 with no attention: the levels are resized to the patch grid and added."""

    def __init__(self, width: int, *, psi: float = 1.0) -> None:
        super().__init__()
        self.psi = psi
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Parameter(torch.full((width,), INITIAL_GATE))

    def forward(self, patches: torch.Tensor, maps: Sequence[torch.Tensor], grid: Grid) -> torch.Tensor:
        resized = [portable(adaptive_avg_pool2d, level, output_size=grid) for level in maps]
        gathered = torch.stack(resized).sum(0).flatten(2).transpose(1, 2)  # (n, patches, width)
        return self.norm(patches + self.psi * self.gate * gathered)


# Apple's GPUs, and the limits.


def portable(operation: Callable[..., torch.Tensor], *tensors: torch.Tensor, **options: Any) -> torch.Tensor:
    """Run an operation that Apple's GPUs lack. There it goes by way of the CPU, gradients and all."""
    if tensors[0].device.type != APPLE:
        return operation(*tensors, **options)
    on_cpu = [tensor.cpu().float() for tensor in tensors]
    return operation(*on_cpu, **options).to(tensors[0])


def _fastest_layout(images: torch.Tensor) -> torch.Tensor:
    """Channels last, except on Apple's GPUs, where batch normalisation then fails or gives wrong gradients."""
    layout = torch.contiguous_format if images.device.type == APPLE else torch.channels_last
    return images.contiguous(memory_format=layout)


def check_width(width: int, n_heads: int = 1) -> None:
    check_count("width", width, 1, MAX_WIDTH)
    check_count("n_heads", n_heads)
    if width % n_heads:
        raise ValueError(f"n_heads={n_heads} must divide the backbone's width, which is {width}.")


def check_votes(n_concepts: int, n_classes: int) -> None:
    check_limit("concepts", n_concepts, limit=MAX_NAMES)
    check_limit("classes", n_classes, limit=MAX_NAMES)
    check_limit("pairs of a concept and a class", n_concepts * n_classes, "Leave out the rare ones.", limit=MAX_VOTES)
