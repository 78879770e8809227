"""A user's own folder: a table of labels, the images, and masks/<concept>/ if there are any."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.acam.annotations import BACKGROUND, ConceptData, Example, Vocabulary
from helpers.data import tables
from helpers.data.decoding import decode, upright_size
from helpers.data.images import load_concepts
from helpers.data.masks import check_shape, looks_inverted, match_masks, read_mask, refuse_inverted
from helpers.data.splits import linked, own_patients, own_splits

TABLES = ("labels.csv", "labels.xlsx", "labels.tsv", "labels.txt")
REQUIRED = ["image", "label"]
OPTIONAL = ["concepts", "group"]
ReadMasks = Callable[[], dict[int, np.ndarray]]  # one image's, by spatial concept


def load_own(source: Path, n_classes: int | None) -> ConceptData:
    """`source` is the folder, or the table's own file."""
    path = source if source.is_file() else tables.find_table(source, TABLES)
    folder = path.parent
    rows = tables.read_rows(path, REQUIRED, OPTIONAL)
    for name in "image", "label", "group":
        if name in rows:
            tables.refuse_blanks(path, rows[name])

    labels = tables.one_spelling(rows.label)
    tables.check_names(path, "label", labels)
    classes = {name: number for number, name in enumerate(sorted(set(labels))[:n_classes])}
    files = tables.find_files(folder, rows.image)
    is_repeated = pd.Series(files, index=rows.index).duplicated()
    tables.refuse(path, rows.image, is_repeated, "An earlier row has that image. Give each image one row.")

    # The table's own splits are kept, and so are its groups and its patients.
    splits = own_splits(path, rows)
    named_groups = tables.identifiers(path, rows.group) if "group" in rows else None
    keys = [key for key in (files, named_groups, own_patients(path, rows)) if key is not None]
    groups = linked(*keys).tolist()

    concepts = _global_concepts(path, rows)
    spatial, masks = find_masks(tables.find_folder(folder, "masks"), files)
    _check_concepts(path, rows, has_any=bool(spatial) or not concepts.empty)

    examples = []
    for i, present in enumerate(concepts.to_numpy()):
        if labels[i] in classes:
            example = Example(
                name=tables.readable(files[i].name),
                load=partial(decode, files[i]),
                label=classes[labels[i]],
                present=present,
                split=None if splits is None else splits.iloc[i],
                group=groups[i],
                path=files[i],
                masks=masks[i],
            )
            examples.append(example)
    names = Vocabulary(tuple(classes), tuple(concepts), spatial)
    return ConceptData(tables.readable(folder.name), names, on_disk(examples, path.name))


def _global_concepts(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """A column of booleans for each name that the column "concepts" lists."""
    if "concepts" not in rows:
        return pd.DataFrame(index=rows.index, dtype=bool)
    if tables.holds_flags(rows.concepts):
        raise ValueError(f"{path}: 'concepts' holds flags. List each image's concepts by name, as in `striped|small`.")
    present = tables.listed_names(rows.concepts, path) > 0
    if present.shape[1] == 1:
        raise ValueError(
            f"{path} has only the concept {present.columns[0]!r}, and attention needs two to choose from. "
            "Write `none` for the images that lack it."
        )
    return present


def _check_concepts(path: Path, rows: pd.DataFrame, has_any: bool) -> None:
    """Concepts may have been given as a column each, which is not how they are read."""
    unread = [name for name, cells in rows.items() if name not in REQUIRED + OPTIONAL and tables.holds_flags(cells)]
    notice = (
        f"{path.name}'s columns of flags, such as {unread[:5]}, are not read. If they are concepts, list each "
        "image's by name in the column 'concepts'."
    )
    if not has_any:
        advice = notice if unread else f"Add a column 'concepts' to {path.name}, or a folder masks/."
        raise ValueError(f"{path.parent} names no concept. {advice}")
    if unread:
        warnings.warn(notice, stacklevel=4)


def find_masks(folder: Path, images: Sequence[Path]) -> tuple[tuple[str, ...], list[ReadMasks | None]]:
    """The spatial concepts, and how to read each image's masks. An image with none is not annotated."""
    if not folder.is_dir():
        return (), [None] * len(images)
    names = [name for name in load_concepts(folder) if tables.file_key(name) != BACKGROUND]
    paths: list[dict[int, Path]] = [{} for _ in images]
    for concept, name in enumerate(names):
        masks = match_masks(tables.find_folder(folder, name), images, required=False)
        _check_masks(name, {images[i]: mask for i, mask in masks.items()})
        for i, mask in masks.items():
            paths[i][concept] = mask
    concepts = (*(f"{name} (region)" for name in names), BACKGROUND)
    return concepts, [partial(_read_masks, own) if own else None for own in paths]


def _check_masks(name: str, masks: dict[Path, Path]) -> None:
    """Read each image's mask once, so that a bad one shows now, and not in the middle of a training."""
    look_inverted = []
    for image, mask in masks.items():
        region = read_mask(mask, soft=True)
        height, width = region.shape
        if image.is_file():
            check_shape(image, upright_size(image), (width, height))
        look_inverted.append(looks_inverted(mask, region))
    refuse_inverted(name, look_inverted)


def _read_masks(paths: dict[int, Path]) -> dict[int, np.ndarray]:
    return {concept: read_mask(path, soft=True) for concept, path in paths.items()}


def on_disk(examples: list[Example], listing: str) -> list[Example]:
    """Those whose files are there, so that a partial copy works."""
    is_there = tables.on_disk([example.path for example in examples if example.path], listing)
    return list(compress(examples, is_there))
