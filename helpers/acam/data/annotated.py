"""What every data set becomes: pictures with a class, global concepts, and spatial concepts as points or masks."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from helpers.acam.data.views import View
from helpers.base.messages import check_choice
from helpers.base.randomness import Stream
from helpers.data.decoding import decode
from helpers.data.images import ImageSet, Item

BACKGROUND = "background"  # the last spatial concept wherever there are masks, since attention cannot say "none"
SPLITS = ("train", "validate", "test")
MIN_COVER = 0.25  # of a cell, for a mask to mark it
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Vocabulary:
    classes: tuple[str, ...]
    global_concepts: tuple[str, ...]
    spatial_concepts: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Example:
    """`present` flags the global concepts; if it flags none, the image counts as not annotated."""

    name: str
    load: Callable[[], Image.Image]
    label: int
    present: np.ndarray
    split: str | None = None
    group: Hashable = None  # examples that must share a split
    path: Path | None = None
    points: np.ndarray | None = None  # (n, 2), as x and y from 0 to 1
    marks: np.ndarray | None = None  # (n, spatial concepts): which are at each point
    masks: Callable[[], Mapping[int, np.ndarray]] | None = None  # by spatial concept

    def cells(self, n_concepts: int, grid: tuple[int, int], view: View) -> np.ndarray:
        """(rows x columns, spatial concepts): which concepts are in each patch of the view."""
        cells = np.zeros((*grid, n_concepts), bool)
        if self.points is not None and self.marks is not None:
            for (x, y), marks in zip(view.points(self.points), self.marks, strict=True):
                if 0 <= x < 1 and 0 <= y < 1:
                    cells[int(y * grid[0]), int(x * grid[1])] |= marks
        if self.masks:
            for concept, mask in self.masks().items():
                seen = view.picture(Image.fromarray(mask.astype(np.float32)))
                cover = np.asarray(seen.resize(grid[::-1], Image.Resampling.BOX))
                cells[..., concept] = (cover > 0) & (cover >= min(MIN_COVER, cover.max()))  # a speck keeps one cell
            cells[..., -1] = ~cells.any(-1)
        return cells.reshape(grid[0] * grid[1], n_concepts)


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
        return ImageSet("images", [Item(x.name, pictures, i, group=x.group) for i, x in enumerate(self.examples)])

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
        example, names = self.examples[row], self.vocabulary
        maps = example.cells(len(names.spatial_concepts), grid, self.view).T.reshape(-1, *grid)
        present = dict(zip(names.global_concepts, map(bool, example.present), strict=True))
        return present, dict(zip(names.spatial_concepts, maps, strict=True))

    def test_set(self, view: View) -> "ConceptData":
        """The test images alone, in another view. The annotations follow."""
        return replace(self, examples=[self.examples[i] for i in self.rows("test")], view=view)


@dataclass(frozen=True)
class _Pictures:
    data: ConceptData

    def __getitem__(self, i: int) -> Image.Image:
        return self.data.view.picture(self.data.examples[i].load())


def cropped(path: Path, box: Box) -> Image.Image:
    """A box that overflows the image is padded, so that points keep their place within it."""
    return decode(path).crop(box)


def on_disk(examples: list[Example], name: str) -> list[Example]:
    """A partial copy works, and what is missing is counted."""
    missing = [example.path for example in examples if example.path and not example.path.is_file()]
    if len(missing) == len(examples):
        where = f", such as {missing[0]}" if missing else ""
        raise FileNotFoundError(f"None of the {len(examples)} images that {name} lists is there{where}.")
    if missing:
        warnings.warn(
            f"{len(missing)} of {name}'s {len(examples)} images are missing, such as {missing[0]}.", stacklevel=4
        )
    gone = set(missing)
    return [example for example in examples if example.path not in gone]


def with_splits(examples: list[Example], seed: int) -> list[Example]:
    """Unless they are given, a fifth of the groups test, and a tenth of those that would train validate."""
    rng = np.random.default_rng([seed, Stream.CONCEPT_DATA_SPLIT])
    for split, share in ("test", 0.2), ("validate", 0.1):
        if any(example.split == split for example in examples):
            continue
        groups = defaultdict(list)
        for i in rng.permutation(len(examples)):
            if examples[i].split in (None, "train"):
                groups[i if examples[i].group is None else ("group", examples[i].group)].append(i)
        # Evenly spaced in order of class, so that each class gives its share.
        ordered = sorted(groups.values(), key=lambda rows: examples[rows[0]].label)
        n = max(len(ordered) > 1 + (split == "validate"), round(share * len(ordered)))
        chosen = {i for k in range(n) for i in ordered[int((k + 0.5) * len(ordered) / n)]}
        examples = [replace(x, split=split) if i in chosen else x for i, x in enumerate(examples)]
    return [replace(example, split=example.split or "train") for example in examples]
