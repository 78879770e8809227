"""A user's own folder: a table of labels, the images, and masks/<concept>/ if there are any."""

import warnings
from functools import partial
from pathlib import Path

import pandas as pd

from helpers.acam.data.annotated import SPLITS, ConceptData, Example, Vocabulary, on_disk
from helpers.acam.data.masks import find_masks
from helpers.data import tables
from helpers.data.decoding import decode

_TABLES = ("labels.csv", "labels.xlsx", "labels.tsv", "labels.txt")
_COLUMNS = ["image", "label", "concepts", "split", "group"]
_SPLITS = {name: name for name in SPLITS} | {"val": "validate", "validation": "validate", "training": "train"}


def load_own(folder: Path, n_classes: int | None) -> ConceptData:
    """`folder` may also be the table's own file."""
    path = folder if folder.is_file() else _table(folder)
    folder = path.parent
    rows = tables.read_rows(path, _COLUMNS[:2], _COLUMNS[2:], others=True)
    unread = [str(name) for name, cells in rows.items() if name not in _COLUMNS and tables.holds_flags(cells)]
    rows = rows[[name for name in _COLUMNS if name in rows]]
    for name in rows.columns.drop("concepts", errors="ignore"):
        tables.refuse_blanks(path, rows[name])
    splits = rows.get("split", rows.image.map(lambda _: "train")).map(tables.plain).map(_SPLITS)
    tables.refuse(path, rows.get("split", splits), splits.isna(), f"Use one of {', '.join(SPLITS)}.")
    groups = tables.identifiers(path, rows.group) if "group" in rows else rows.image
    tables.refuse(
        path, rows.get("group", rows.image), splits.groupby(groups).transform("nunique") > 1, "It is in two splits."
    )
    labels = tables.one_spelling(rows.label)
    tables.check_names(path, "label", labels)
    classes = {name: i for i, name in enumerate(sorted(set(labels))[:n_classes])}
    files = pd.Series(tables.find_files(folder, rows.image), rows.index)
    tables.refuse(path, rows.image, files.duplicated(), "An earlier row has that image. Give each image one row.")
    concepts = _concepts(path, rows.get("concepts", rows.image.map(lambda _: "")))
    spatial, masks = find_masks(tables.find_folder(folder, "masks"), list(files))
    notice = (
        f"{path.name}'s columns of flags, such as {unread[:5]}, are not read. If they are concepts, list each "
        "image's by name in the column 'concepts'."
    )
    if not spatial and concepts.empty:
        advice = notice if unread else f"Add a column 'concepts' to {path.name}, or a folder masks/."
        raise ValueError(f"{folder} names no concept. {advice}")
    if unread:
        warnings.warn(notice, stacklevel=3)
    examples = [
        Example(file.name, partial(decode, file), classes[label], present, split, group, file, masks=own)
        for file, label, present, split, group, own in zip(
            files, labels, concepts.to_numpy(), splits, groups, masks, strict=True
        )
        if label in classes
    ]
    return ConceptData(folder.name, Vocabulary(tuple(classes), tuple(concepts), spatial), on_disk(examples, path.name))


def _table(folder: Path) -> Path:
    found = [path for path in tables.find_files(folder, _TABLES) if path.is_file() and path.parent == folder]
    if not found:
        raise FileNotFoundError(f"{folder} has none of {', '.join(_TABLES)}. Give your table's file as source.")
    if newer := [x for x in found if x.suffix.lower() == ".xlsx" and x.stat().st_mtime > found[0].stat().st_mtime]:
        warnings.warn(f"{found[0]} is read, but {newer[0].name} is newer. Keep only one of them.", stacklevel=4)
    return found[0]


def _concepts(path: Path, cells: pd.Series) -> pd.DataFrame:
    if tables.holds_flags(cells):
        raise ValueError(f"{path}: 'concepts' holds flags. List each image's concepts by name, as in `striped|small`.")
    present = tables.listed_names(cells, path) > 0
    if present.shape[1] == 1:
        raise ValueError(
            f"{path} has only the concept {present.columns[0]!r}, and attention needs two to choose from. "
            "Write `none` for the images that lack it."
        )
    return present
