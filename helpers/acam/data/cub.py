"""CUB-200-2011: birds cropped to their boxes, with each attribute placed at the parts that it describes."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.acam.data.annotated import ConceptData, Example, Vocabulary, cropped, on_disk
from helpers.base.text import read_text

_PARTS = {
    "bill": ["beak"],
    "wing": ["left wing", "right wing"],
    "eye": ["left eye", "right eye"],
    "leg": ["left leg", "right leg"],
    "upperparts": ["back", "nape"],
    "underparts": ["belly", "breast", "throat"],
    "head": ["crown"],
    "upper": ["tail"],
    "under": ["tail"],
}
_GLOBAL = ("size", "shape", "primary")
COMMON, CLASS_SHARE = 0.45, 8 / 200  # Rigotti et al. keep an attribute that is common in more than 8 of 200 classes


def load_cub(folder: Path, n_classes: int | None) -> ConceptData:
    root = folder if (folder / "images.txt").exists() else folder / "CUB_200_2011"
    classes, parts = _names(root / "classes.txt"), _names(root / "parts/parts.txt")
    listings = [root.parent / "attributes.txt", root / "attributes/attributes.txt"]
    attributes = _names(next(filter(Path.exists, listings), listings[0]))
    images = _names(root / "images.txt").to_frame("file").assign(label=_columns(root / "image_class_labels.txt", 2)[1])
    chosen = [label for label, name in classes.items() if any((root / "images" / name).glob("*.jpg"))][:n_classes]
    if not chosen:
        raise FileNotFoundError(f"There are no images in {root / 'images'}.")
    images = images[images.label.isin(chosen)].assign(train=_columns(root / "train_test_split.txt", 2)[1] == 1)

    present, rates, source = _attributes(root, images, chosen)
    kept = attributes[(rates >= COMMON).sum(0) > CLASS_SHARE * len(chosen)]
    subjects = kept.str.split("[_:]").str[1]
    whole, placed = kept[subjects.isin(_GLOBAL)], kept[~subjects.isin(_GLOBAL)]
    where = np.array([parts.isin(_PARTS.get(subject, [subject])) for subject in subjects[placed.index]]).T

    boxes = _columns(root / "bounding_boxes.txt", 5)
    places = _columns(root / "parts/part_locs.txt", 5).groupby(level=0)
    examples = []
    for row in images.itertuples():
        x, y, width, height = boxes.loc[row.Index]
        seen = places.get_group(row.Index).to_numpy()
        seen, path = seen[seen[:, 3] > 0], root / "images" / row.file
        # A part at the very edge of its box belongs to the last cell.
        points = ((seen[:, 1:3] - [x, y]) / [width, height]).clip(0, 1 - 1e-6)
        has = present.loc[row.Index].to_numpy()
        example = Example(
            row.file,
            partial(cropped, path, (x, y, x + width, y + height)),
            chosen.index(row.label),
            has[whole.index - 1],
            "train" if row.train else "test",
            path=path,
            points=points,
            marks=where[seen[:, 0].astype(int) - 1] & has[placed.index - 1],
        )
        examples.append(example)
    names = Vocabulary(
        tuple(classes[label].partition(".")[2].replace("_", " ") for label in chosen),
        *(tuple(x.removeprefix("has_").replace("::", ": ").replace("_", " ") for x in own) for own in (whole, placed)),
    )
    return ConceptData(f"CUB, with {source} attributes", names, on_disk(examples, "CUB"))


def _attributes(root: Path, images: pd.DataFrame, classes: list[int]) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Which attributes each image has, how common each is in each class, and where that came from."""
    if (path := root / "attributes/image_attribute_labels.txt").exists():
        present = _columns(path, 3).pivot(columns=1, values=2).loc[images.index] > 0
        return present, present[images.train].groupby(images.label).mean().to_numpy(), "per-image"
    rates = np.loadtxt(root / "attributes/class_attribute_labels_continuous.txt") / 100
    return pd.DataFrame(rates[images.label - 1] >= COMMON, images.index), rates[np.array(classes) - 1], "class-level"


def _columns(path: Path, n: int) -> pd.DataFrame:
    """The first n, since some lines have extra fields. The first is the index."""
    return pd.read_csv(path, sep=r"\s+", header=None, usecols=range(n), index_col=0)


def _names(path: Path) -> pd.Series:
    """Lines of a number and a name, which may hold spaces."""
    lines = (line.strip().split(maxsplit=1) for line in read_text(path).splitlines())
    return pd.Series({int(line[0]): line[1] for line in lines if line})
