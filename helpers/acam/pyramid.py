"""Multi-scale encoding: the paper's Eq. 1 and 2."""

from itertools import pairwise

import torch
from torch import nn

from helpers.acam.apple import fastest_layout
from helpers.acam.limits import check_width

_CHANNELS = (64, 128, 256, 256)
N_LEVELS = len(_CHANNELS) - 1


class MSE(nn.Module):
    """Multi-scale encoding: a small CNN that describes an image at three scales, with `width` channels at each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        check_width(width)
        stem = _CHANNELS[0]
        self.stem = nn.Sequential(_block(3, stem, 2), _block(stem, stem), _block(stem, stem), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.ModuleList(_block(a, b, 2) for a, b in pairwise(_CHANNELS))
        self.projections = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in _CHANNELS[1:])
        self.levels = nn.Parameter(torch.randn(N_LEVELS, width, 1, 1) * 0.02)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """From images to three maps (n, width, rows, columns), at 1/8, 1/16 and 1/32 of their size."""
        x, maps = self.stem(fastest_layout(images)), []
        for block, projection, level in zip(self.blocks, self.projections, self.levels, strict=True):
            x = block(x)
            maps.append(projection(x) + level)
        return maps


class SingleScale(MSE):
    """A control with all of `MSE`'s weights. Its three maps are projections of one, at 1/16 of the image's size."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.blocks[-1][0].stride = (1, 1)  # type: ignore[index]

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        x = self.stem(fastest_layout(images))
        for block in self.blocks:
            x = block(x)
        parts = zip(self.projections, _CHANNELS[1:], self.levels, strict=True)
        return [projection(x[:, :channels]) + level for projection, channels, level in parts]


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))
