"""Superpixels at several resolutions, kept as label maps and drawn as patches only when one is asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from skimage.segmentation import slic
from torch.nn.functional import interpolate

from helpers.data.images import Picture

GREY = 117
MIN_AREA, MAX_JACCARD = 0.001, 0.5


@dataclass(frozen=True, eq=False)
class Segment:
    """The pixels of `picture` where `labels`, which its neighbours share, equals `label`."""

    picture: Picture
    labels: np.ndarray
    label: int
    resolution: int

    @property
    def mask(self) -> np.ndarray:
        return self.labels == self.label

    @property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        mask = self.mask
        rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
        return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


@dataclass(frozen=True, eq=False)
class Patches:
    """Each segment on a plain ground, cropped to its box and stretched to the model's input `size` (height, width).

    The ground is grey. In a tensor, whose scale is unknown, it is `fill`: a value a channel.
    """

    segments: Sequence[Segment]
    size: tuple[int, int]
    fill: torch.Tensor | None
    thread_safe = True

    def __len__(self) -> int:
        return len(self.segments)

    def __getitem__(self, i: int) -> Picture:
        segment = self.segments[i]
        left, top, right, bottom = box = segment.box
        inside = segment.labels[top:bottom, left:right] == segment.label
        if isinstance(segment.picture, Image.Image):
            pixels = np.where(inside[..., None], np.asarray(segment.picture.crop(box)), np.uint8(GREY))
            return Image.fromarray(pixels).resize(self.size[::-1], Image.Resampling.BICUBIC)
        assert self.fill is not None
        values = segment.picture[:, top:bottom, left:right].where(torch.from_numpy(inside), self.fill[:, None, None])
        return interpolate(values[None], self.size, mode="bilinear")[0]


def to_working_size(picture: Picture, size: tuple[int, int]) -> Picture:
    """A large photo is scaled down to the area of the model's input, or of 224 x 224 if that is more."""
    if isinstance(picture, torch.Tensor):
        return picture.cpu().float()
    scale = math.sqrt(max(math.prod(size), 224**2) / math.prod(picture.size))
    if scale >= 1:
        return picture
    return picture.resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))


def segment(picture: Picture, resolutions: Sequence[int]) -> list[Segment]:
    """SLIC at each resolution in turn, less the specks and the segments that repeat an earlier one."""
    pixels = np.asarray(picture if isinstance(picture, Image.Image) else picture.permute(1, 2, 0), np.float32)
    # SLIC stretches values to 0-1, and turns three channels into Lab, whose lightness runs to 100.
    compactness = 20 if pixels.shape[-1] == 3 else 0.2
    found: list[Segment] = []
    earlier: list[tuple[np.ndarray, np.ndarray]] = []
    for resolution in resolutions:
        labels = slic(pixels, resolution, compactness, sigma=1, start_label=0)
        keep = np.bincount(labels.ravel()) >= MIN_AREA * labels.size
        for other, kept in earlier:
            keep &= ~(_jaccard(labels, other)[:, kept] > MAX_JACCARD).any(1)
        earlier.append((labels, keep))
        small = labels.astype(np.min_scalar_type(labels.max()))
        found += [Segment(picture, small, int(label), resolution) for label in np.flatnonzero(keep)]
    return found


def _jaccard(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, for every segment of one label map with every segment of another."""
    shape = (a.max() + 1, b.max() + 1)
    both = np.bincount((a * shape[1] + b).ravel(), minlength=math.prod(shape)).reshape(shape)
    return both / (both.sum(1, keepdims=True) + both.sum(0) - both).clip(min=1)
