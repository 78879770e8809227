"""A user's own folder: labels.csv, the images, and masks/<concept>/ if there are any."""

from functools import partial
from pathlib import Path

from helpers.acam.data.annotated import SPLITS, ConceptData, Example, Vocabulary, on_disk
from helpers.acam.data.masks import find_masks
from helpers.data import tables
from helpers.data.decoding import decode

_SPLITS = {name: name for name in SPLITS} | {"val": "validate", "validation": "validate", "training": "train"}


def load_own(folder: Path, n_classes: int | None) -> ConceptData:
    path = folder / "labels.csv"
    rows = tables.read_rows(path, ["image", "label"], ["concepts", "split", "group"])
    for name in rows.columns.drop("concepts", errors="ignore"):
        tables.refuse_blanks(path, rows[name])
    splits = rows.get("split", rows.image.map(lambda _: "train")).str.casefold().map(_SPLITS)
    tables.refuse(path, rows.get("split", splits), splits.isna(), f"Use one of {', '.join(SPLITS)}.")
    groups = tables.identifiers(path, rows.group) if "group" in rows else rows.image
    tables.refuse(
        path, rows.get("group", rows.image), splits.groupby(groups).transform("nunique") > 1, "It is in two splits."
    )
    files = rows.image.map(partial(tables.find_file, folder))
    tables.refuse(path, rows.image, files.duplicated(), "An earlier row has that image. Give each image one row.")
    labels = tables.one_spelling(rows.label)
    classes = sorted(set(labels))[:n_classes]
    flags = tables.listed_names(rows.get("concepts", rows.image.map(lambda _: ""))).fillna(0) > 0
    if flags.shape[1] == 1:
        raise ValueError(
            f"{path} has only the concept {flags.columns[0]!r}, and attention needs two to choose from. "
            "Write `none` for the images that lack it."
        )
    spatial, masks = find_masks(folder / "masks", list(files))
    if not spatial and flags.empty:
        raise ValueError(f"{folder} names no concept. Add a column 'concepts' to labels.csv, or a folder masks/.")
    examples = [
        Example(file.name, partial(decode, file), classes.index(label), present, split, group, file, masks=own)
        for file, label, present, split, group, own in zip(
            files, labels, flags.to_numpy(), splits, groups, masks, strict=True
        )
        if label in classes
    ]
    return ConceptData(folder.name, Vocabulary(tuple(classes), tuple(flags), spatial), on_disk(examples, path.name))
