"""What every data set becomes: pictures with a class, global concepts, and spatial concepts as points or masks."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from helpers.base.messages import check_choice
from helpers.data.images import ImageSet, Item
from helpers.data.splits import SPLITS

BACKGROUND = "background"  # the last spatial concept wherever there are masks, since attention cannot say "none"
MIN_COVER = 0.25  # of a cell, for a mask to mark it


@dataclass(frozen=True)
class Vocabulary:
    classes: tuple[str, ...]
    global_concepts: tuple[str, ...]
    spatial_concepts: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class View:
    """A change of viewpoint, which applies alike to a picture, its masks and its points.

    The picture is taken as a unit square. It is mirrored if `flip`, turned by `angle` degrees, and magnified by `zoom`
    about a `centre` (x, y).
    """

    angle: float = 0.0
    zoom: float = 1.0
    centre: tuple[float, float] = (0.5, 0.5)
    flip: bool = False

    @classmethod
    def random(cls, mirrors: bool = True) -> "View":
        """A random view for augmentation, drawn from PyTorch's generator."""
        angle, zoom, x, y, flip = (2 * torch.rand(5) - 1).tolist()  # each from -1 to 1
        zoom = 1.125 + 0.125 * zoom
        room = (1 - 1 / zoom) / 2  # how far the centre can move before the crop leaves the picture
        return cls(angle=15 * angle, zoom=zoom, centre=(0.5 + room * x, 0.5 + room * y), flip=mirrors and flip > 0)

    def picture(self, image: Image.Image, resample: Image.Resampling = Image.Resampling.BILINEAR) -> Image.Image:
        """The image in this view, at the same size."""
        if self == View():
            return image
        to_pixels = np.diag([*image.size, 1])
        matrix = to_pixels @ self._to_source() @ np.linalg.inv(to_pixels)
        coefficients = matrix[:2].ravel().tolist()
        fill = (117, 117, 117) if image.mode == "RGB" else 0
        return image.transform(image.size, Image.Transform.AFFINE, coefficients, resample, fillcolor=fill)

    def points(self, points: np.ndarray) -> np.ndarray:
        """Where points (n, 2) of the unit square end up, which may be outside it."""
        matrix = np.linalg.inv(self._to_source())
        return points @ matrix[:2, :2].T + matrix[:2, 2]

    def _to_source(self) -> np.ndarray:
        """The affine map (3, 3) from a place in this view to the same place in the original."""
        cos = math.cos(math.radians(self.angle))
        sin = math.sin(math.radians(self.angle))
        mirror = np.diag([-1 if self.flip else 1, 1])
        linear = mirror @ np.array([[cos, -sin], [sin, cos]]) / self.zoom
        shift = self.centre - linear @ [0.5, 0.5]
        return np.vstack([np.column_stack([linear, shift]), [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Example:
    """One picture with its annotations."""

    name: str
    load: Callable[[], Image.Image]
    label: int
    present: np.ndarray  # a flag for each global concept; if none is set, the image counts as not annotated
    split: str | None = None
    group: Hashable = None  # examples that must share a split
    path: Path | None = None
    points: np.ndarray | None = None  # (n, 2), as x and y from 0 to 1
    marks: np.ndarray | None = None  # (n, spatial concepts): which are at each point
    masks: Callable[[], Mapping[int, np.ndarray]] | None = None  # by spatial concept

    def cells(self, n_concepts: int, grid: tuple[int, int], view: View) -> np.ndarray:
        """(rows x columns, spatial concepts): which concepts are in each patch of the view."""
        rows, columns = grid
        cells = np.zeros((rows, columns, n_concepts), bool)
        if self.points is not None and self.marks is not None:
            for (x, y), marks in zip(view.points(self.points), self.marks, strict=True):
                if 0 <= x < 1 and 0 <= y < 1:
                    cells[int(y * rows), int(x * columns)] |= marks
        if self.masks:
            for concept, mask in self.masks().items():
                seen = view.picture(Image.fromarray(mask.astype(np.float32)))
                cover = np.asarray(seen.resize((columns, rows), Image.Resampling.BOX))
                enough = min(MIN_COVER, cover.max())  # so that a speck keeps one cell
                cells[..., concept] = (cover > 0) & (cover >= enough)
            cells[..., -1] = ~cells.any(-1)  # the background
        return cells.reshape(rows * columns, n_concepts)


@dataclass(frozen=True, eq=False)
class ConceptData:
    """Images with their classes and concepts, as `load_dataset` returns them.

    description: what was read, and how it was split.
    vocabulary: the names of the `classes`, the `global_concepts` (true of a whole image) and the `spatial_concepts`
        (true of a place in it).
    """

    description: str
    vocabulary: Vocabulary = field(repr=False)
    examples: Sequence[Example] = field(repr=False)
    mirrors: bool = field(default=True, repr=False)  # whether a flip leaves an image's class alone
    view: View = field(default=View(), repr=False)

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def images(self) -> ImageSet:
        """The images of every split, in the order that `rows` refers to."""
        pictures = _Pictures(self)
        items = [Item(example.name, pictures, row, group=example.group) for row, example in enumerate(self.examples)]
        return ImageSet("images", items)

    @property
    def labels(self) -> np.ndarray:
        """Each image's class, as a position in `vocabulary.classes`."""
        return np.array([example.label for example in self.examples])

    def rows(self, split: str) -> np.ndarray:
        """The positions of the "train", "validate" or "test" images."""
        check_choice("split", split, SPLITS)
        return np.flatnonzero([example.split == split for example in self.examples])

    def truth(self, row: int, grid: tuple[int, int]) -> tuple[dict[str, bool], dict[str, np.ndarray]]:
        """One image's global concepts, and a boolean map on `grid` for each spatial concept."""
        example = self.examples[row]
        names = self.vocabulary
        present = dict(zip(names.global_concepts, map(bool, example.present), strict=True))
        cells = example.cells(len(names.spatial_concepts), grid, self.view)
        maps = dict(zip(names.spatial_concepts, cells.T.reshape(-1, *grid), strict=True))
        return present, maps

    def test_set(self, view: View) -> "ConceptData":
        """The test images alone, in another view. The annotations follow."""
        return replace(self, examples=[self.examples[row] for row in self.rows("test")], view=view)


@dataclass(frozen=True)
class _Pictures:
    """Reads an image only when it is asked for."""

    data: ConceptData

    def __getitem__(self, row: int) -> Image.Image:
        return self.data.view.picture(self.data.examples[row].load())
