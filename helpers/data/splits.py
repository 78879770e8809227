"""Divide a data set into train, validate and test, so that no patient, group or picture is in two of them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from helpers.base.randomness import Stream
from helpers.data import tables

SPLITS = ("train", "validate", "test")

_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validate", "validation", "valid", "val"], "validate"),
    **dict.fromkeys(["test", "testing", "holdout", "hold-out", "hold out", "heldout", "held-out", "held out"], "test"),
}
_SPLIT_HEADING = re.compile(r"(data ?(set)? ?)?(split|partition)s?")
_SET_HEADING = re.compile(r"(data ?|sub)?set")
_FLAG_HEADING = re.compile(r"i[sn] ?(train|test|hold-?out)(ing)?( set| image)?")
_PERSON = "(patient|subject|participant|person)"
_PATIENT_HEADINGS = (  # the surer first, since two people may share a name
    re.compile(rf"patients?|mrn|{_PERSON}[ -]?(id|no|number|code|#)\.?"),
    re.compile(rf"subject|participant|{_PERSON}[ -]?name"),
)


class Division(NamedTuple):
    """For each image: a number that it shares with the images that must stay with it, and its split."""

    groups: np.ndarray
    splits: list[str]


def divide(
    names: Sequence[object],
    *keys: Iterable[Hashable],
    given: Iterable[str | None] | None = None,
    labels: Sequence[int] | None = None,
    seed: int,
) -> Division:
    """Put each image in a split, together with all that share one of its `keys`.

    names: the images' names, for messages.
    keys: each has a value for each image, or None. Give its patient or group, and its digest, which its copies share.
    given: the user's own splits, which are kept. If no image tests, a fifth of the training groups do. If none
        validates, a tenth of the remaining ones do.
    labels: each image's class, so that each class gives its share to those.
    """
    groups = linked(range(len(names)), *keys)
    splits = _given_to_groups(names, groups, [None] * len(names) if given is None else given)
    rng = np.random.default_rng([seed, Stream.CONCEPT_DATA_SPLIT])
    for split, share in ("test", 0.2), ("validate", 0.1):
        if split in splits:
            continue
        members = defaultdict(list)
        for i in rng.permutation(len(names)):
            if splits[i] == "train":
                members[groups[i]].append(i)
        candidates = list(members.values())
        if labels is not None:
            candidates.sort(key=lambda rows: labels[rows[0]])

        # At least one group, if enough others are left. They are evenly spaced, and so spread over the classes.
        n_spared = 1 if split == "test" else 2
        n_chosen = max(int(len(candidates) > n_spared), round(share * len(candidates)))
        for k in range(n_chosen):
            for i in candidates[int((k + 0.5) * len(candidates) / n_chosen)]:
                splits[i] = split
    return Division(groups, splits)


def _given_to_groups(names: Sequence[object], groups: np.ndarray, given: Iterable[str | None]) -> list[str]:
    """Each image takes the split that was given for its group, or else "train"."""
    split_of: dict[int, str] = {}
    example_of: dict[int, object] = {}
    for name, group, split in zip(names, groups, given, strict=True):
        if split is None:
            continue
        example = example_of.setdefault(group, name)
        if split_of.setdefault(group, split) != split:
            raise ValueError(
                f"{example} and {name} are of one patient or group, or are copies of one picture, but they are in two "
                f"splits, {split_of[group]} and {split}. Put them in one."
            )
    return [split_of.get(group, "train") for group in groups]


def linked(*keys: Iterable[Hashable]) -> np.ndarray:
    """Number the images' groups in order of appearance. Images that share any key but None are in one group."""
    rows = list(zip(*keys, strict=True))
    together = DisjointSet(range(len(rows)))
    first_with: dict[tuple[int, Hashable], int] = {}
    for i, row in enumerate(rows):
        for kind, key in enumerate(row):
            if key is not None:
                together.merge(i, first_with.setdefault((kind, key), i))
    return pd.factorize(np.array([together[i] for i in range(len(rows))]))[0]


# What a user's table says of its own splits and patients.


def split_column(rows: pd.DataFrame) -> pd.Series | None:
    """The column with a heading such as "split" or "is_test", or else one whose cells name splits."""
    for pattern in _SPLIT_HEADING, _FLAG_HEADING:
        for heading, cells in rows.items():
            if pattern.fullmatch(tables.plain(str(heading))):
                return cells
    for heading, cells in rows.items():
        n_needed = 1 if _SET_HEADING.fullmatch(tables.plain(str(heading))) else 2
        if cells.str.lower().map(_SPELLINGS).nunique() >= n_needed:
            return cells
    return None


def own_splits(path: Path, rows: pd.DataFrame, advice: str = "") -> pd.Series | None:
    """Each row's split, as one of `SPLITS`, if the table has a column of them."""
    cells = split_column(rows)
    if cells is None:
        return None
    splits = cells.map(tables.plain).map(_SPELLINGS)
    if flag := _FLAG_HEADING.fullmatch(tables.plain(str(cells.name))):
        yes, no = ("train", "test") if flag[1] == "train" else ("test", "train")
        splits = tables.flags(path, cells).map({1: yes, 0: no})
    tables.refuse(path, cells, splits.isna(), advice or f"Use one of {', '.join(SPLITS)}.")
    return splits


def own_patients(path: Path, rows: pd.DataFrame, *, allow_blanks: bool = False) -> pd.Series | None:
    """Each row's patient or None, if the table has a column with a heading such as "patient", "subject_id" or "MRN"."""
    for pattern in _PATIENT_HEADINGS:
        for heading, cells in rows.items():
            if pattern.fullmatch(tables.plain(str(heading))):
                is_blank = cells.str.casefold().isin(tables.BLANKS)
                tables.refuse_blanks(path, cells[~is_blank] if allow_blanks else cells)
                return tables.identifiers(path, cells).astype(object).mask(is_blank, None)
    return None


def refuse_parted_patients(path: Path, rows: pd.DataFrame, patients: pd.Series | None) -> None:
    cells = split_column(rows)
    if cells is None or patients is None:
        return
    splits = cells.map(lambda cell: _SPELLINGS.get(tables.plain(cell), tables.plain(cell)))  # they may be numbers
    is_parted = patients.notna() & (splits != splits.groupby(patients).transform("first"))
    tables.refuse(path, patients, is_parted, "An earlier row has that patient in another split. Put them in one.")
