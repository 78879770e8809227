"""A user's own folder: labels.csv, the images, and masks/<concept>/ if there are any."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from helpers.acam.data.annotated import BACKGROUND, SPLITS, ConceptData, Example, Vocabulary, on_disk
from helpers.data import tables
from helpers.data.decoding import decode
from helpers.data.images import items_of, load_concepts

Masks = Callable[[], dict[int, np.ndarray]]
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
    labels = tables.one_spelling(rows.label)
    classes = sorted(set(labels))[:n_classes]
    flags = tables.listed_names(rows.get("concepts", rows.image.map(lambda _: ""))).fillna(0) > 0
    files = [tables.find_file(folder, name) for name in rows.image]
    spatial, masks = find_masks(folder / "masks", files)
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


def find_masks(folder: Path, images: Sequence[Path]) -> tuple[tuple[str, ...], list[Masks | None]]:
    """The spatial concepts, and how to read each image's masks. An image with none is not annotated."""
    if not folder.is_dir():
        return (), [None] * len(images)
    sets = {name: items_of(own) for name, own in load_concepts(folder).items() if name != BACKGROUND}
    files = [{item.path.stem: item.path for item in items if item.path} for items in sets.values()]
    stems, masked = Counter(path.stem for path in set(images)), set().union(*files)
    if twice := [stem for stem in masked if stems[stem] > 1]:
        raise ValueError(f"Several images are named {twice[0]!r}, so their masks cannot be told apart. Rename them.")
    if stray := sorted(masked - stems.keys()):
        warnings.warn(f"{len(stray)} masks in {folder} have no image of their name, such as {stray[0]}.", stacklevel=4)
    found = [{i: own[path.stem] for i, own in enumerate(files) if path.stem in own} for path in images]
    return (*(f"{name} (region)" for name in sets), BACKGROUND), [partial(_read, own) if own else None for own in found]


def _read(paths: dict[int, Path]) -> dict[int, np.ndarray]:
    """Masks may hold 0 and 1, or 0 and 255 with a JPEG's noise, so the threshold is half of the largest value."""
    shades = {concept: np.asarray(decode(path)).max(-1) for concept, path in paths.items()}
    return {concept: shade > shade.max() / 2 for concept, shade in shades.items()}
