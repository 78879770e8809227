"""ACE's segments: superpixels at several resolutions, kept as label maps and drawn as patches when asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from skimage.segmentation import slic
from torch.nn.functional import interpolate

from helpers.base.messages import progress
from helpers.base.threads import workers
from helpers.data.images import Item, Picture, opened

Size = tuple[int, int]  # height and width

GREY = 117  # the ground of a patch
MIN_AREA = 0.001  # as a share of the image
MAX_JACCARD = 0.5  # a segment that overlaps an earlier one by more than this repeats it


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True, eq=False)
class Segment:
    """The pixels of `picture` where `labels` equals `label`. An image's segments share one label map a resolution."""

    picture: Picture
    labels: np.ndarray  # (height, width)
    label: int
    resolution: int

    @property
    def mask(self) -> np.ndarray:
        return self.labels == self.label

    @property
    def box(self) -> Box:
        mask = self.mask
        rows = np.flatnonzero(mask.any(1))
        columns = np.flatnonzero(mask.any(0))
        return Box(left=int(columns[0]), top=int(rows[0]), right=int(columns[-1]) + 1, bottom=int(rows[-1]) + 1)


def segment_images(images: list[Item], size: Size, resolutions: list[list[int]]) -> list[list[Segment]]:
    """Each image's segments, at that image's resolutions, for a model whose input has this `size`."""

    def segment_one(source: Path | Picture, its_resolutions: list[int]) -> list[Segment]:
        return segment(to_working_size(opened(source), size), its_resolutions)

    by_image: list[list[Segment]] = []
    step = 4 * torch.get_num_threads()
    with progress("Segmenting", len(images)) as bar, workers() as threads, torch.random.fork_rng(devices=[]):
        for start in range(0, len(images), step):
            # A user's Dataset is read on this thread alone. The workers decode and segment.
            sources = [image.fetch() for image in images[start : start + step]]
            by_image += threads.map(segment_one, sources, resolutions[start : start + step])
            bar.update(len(sources))
    return by_image


def to_working_size(picture: Picture, size: Size) -> Picture:
    """A large photo is scaled down to the area of the model's input, or of 224 x 224 if that is more."""
    if isinstance(picture, torch.Tensor):
        return picture.cpu().float()
    area = max(math.prod(size), 224**2)
    scale = math.sqrt(area / (picture.width * picture.height))
    if scale >= 1:
        return picture
    return picture.resize((math.ceil(picture.width * scale), math.ceil(picture.height * scale)))


def segment(picture: Picture, resolutions: Sequence[int]) -> list[Segment]:
    """SLIC at each resolution in turn, less the specks and the segments that repeat an earlier one."""
    channels_last = picture if isinstance(picture, Image.Image) else picture.permute(1, 2, 0)
    pixels = np.asarray(channels_last, np.float32)  # (height, width, channels)
    # SLIC stretches values to 0-1, and turns three channels into Lab, whose lightness runs to 100.
    compactness = 20 if pixels.shape[-1] == 3 else 0.2

    segments = []
    earlier: list[tuple[np.ndarray, np.ndarray]] = []
    for resolution in resolutions:
        labels = slic(pixels, resolution, compactness, sigma=1, start_label=0)  # (height, width)
        areas = np.bincount(labels.ravel())
        is_kept = areas >= MIN_AREA * labels.size
        for earlier_labels, was_kept in earlier:
            overlaps = _jaccard(labels, earlier_labels)[:, was_kept]  # (segments, earlier segments)
            is_kept &= (overlaps <= MAX_JACCARD).all(1)
        earlier.append((labels, is_kept))

        compact_labels = labels.astype(np.min_scalar_type(labels.max()))
        segments += [Segment(picture, compact_labels, int(label), resolution) for label in np.flatnonzero(is_kept)]
    return segments


def _jaccard(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union, for every segment of one label map with every segment of another."""
    n_labels = labels.max() + 1
    n_others = others.max() + 1
    pairs = labels * n_others + others  # each pixel's two labels as one number
    intersections = np.bincount(pairs.ravel(), minlength=n_labels * n_others).reshape(n_labels, n_others)
    unions = intersections.sum(1, keepdims=True) + intersections.sum(0) - intersections
    return intersections / unions.clip(min=1)


@dataclass(frozen=True, eq=False)
class Patches:
    """Each segment on a plain ground, cropped to its box and stretched to the model's input `size`.

    The ground is grey. In a tensor, whose scale is unknown, it is `fill`: a value a channel.
    """

    segments: Sequence[Segment]
    size: Size
    fill: torch.Tensor | None
    thread_safe = True

    def __len__(self) -> int:
        return len(self.segments)

    def __getitem__(self, i: int) -> Picture:
        segment = self.segments[i]
        box = segment.box
        rows = slice(box.top, box.bottom)
        columns = slice(box.left, box.right)
        is_inside = segment.labels[rows, columns] == segment.label

        if isinstance(segment.picture, Image.Image):
            height, width = self.size
            crop = np.asarray(segment.picture.crop(box))  # (rows, columns, channels)
            pixels = np.where(is_inside[..., None], crop, np.uint8(GREY))
            return Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC)

        assert self.fill is not None
        values = segment.picture[:, rows, columns]  # (channels, rows, columns)
        values = torch.where(torch.from_numpy(is_inside), values, self.fill[:, None, None])
        return interpolate(values[None], self.size, mode="bilinear")[0]


def mean_colour(pictures: Sequence[Picture]) -> torch.Tensor | None:
    """The `fill` for those of the pictures that are tensors, if any is."""
    tensors = [picture for picture in pictures if isinstance(picture, torch.Tensor)]
    return torch.stack(tensors).mean((0, 2, 3)) if tensors else None
