"""Concepts from a table of file names, and from the same images with and without them."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from helpers.base.files import StrPath
from helpers.base.messages import suggest
from helpers.data import splits, tables
from helpers.data.images import Images, ImageSet, Item, items_of, locate

Where = Mapping[str, Any]

_NEGATIVE = -1  # the role of a row that shows none of the concepts. The other roles are the concepts' positions


def from_table(
    table: StrPath,
    concepts: str | Sequence[str] | Mapping[str, Any],
    *,
    file: str,
    match: str | Sequence[str],
    column: str | None = None,
    where: Where | None = None,
    group: str | None = None,
    folder: StrPath | None = None,
) -> tuple[dict[str, ImageSet], ImageSet]:
    """Make concepts from a table of file names with flags or labels.

    Returns `concepts, random`, which all have the same mix of the `match` columns' values. Pass both on.

    A concept's images show it and none of the others, and the random images show none of them.

    concepts: columns of flags or, with `column`, labels in that column. A mapping gives them names of your own.
    file: the column of file names, which start from `folder` (by default the table's).
    match: the columns that must not pass for a concept, such as the class and the hospital. [] for none.
    where: the rows to use, such as {"split": 0} or {"view": ["PA", "AP"]}. Test rows are left out unless it names the
        column of splits.
    group: a column of patients or sources, whose images are then kept together in splits and tests. By default, one
        with a heading such as "patient".
    """
    path = locate(table)
    match = _as_list(match)
    named = concepts if isinstance(concepts, Mapping) else {name: name for name in _as_list(concepts)}
    names = [str(name) for name in named]
    keys = [str(key) for key in named.values()]  # what the table calls them
    if not keys or len(set(map(tables.plain, keys))) < len(keys):
        raise ValueError(f"Name at least one concept, and each only once, not {concepts!r}.")

    # Splits and patients are judged on the whole table, since `where` may hide what shows them.
    where = where or {}
    concept_columns = [column] if column else keys
    whole = tables.read_rows(path, [file, *concept_columns, *match, *([group] if group else []), *where])
    patients = splits.own_patients(path, whole.drop(columns=concept_columns), allow_blanks=True)
    splits.refuse_parted_patients(path, whole, patients)
    rows = _without_test_rows(path, whole, where)
    tables.refuse_blanks(path, rows[file])
    if column:
        shown = _labels_in(path, rows[column], keys)  # (rows, concepts): 1, 0 or NaN
    else:
        shown = pd.concat([tables.flags(path, rows[key]) for key in keys], axis=1)

    # What matters of each row. Those with several of the concepts are unclear, since each would carry the others.
    facts = pd.DataFrame(index=rows.index)
    facts["file"] = tables.find_files(locate(folder) if folder else path.parent, rows[file])
    facts["role"] = np.where(shown.any(axis=1), shown.fillna(0).to_numpy().argmax(1), _NEGATIVE)
    facts["is_clear"] = shown.notna().all(axis=1) & (shown.sum(axis=1) <= 1)
    facts["stratum"] = ""
    for name in match:
        tables.refuse_blanks(path, rows[name][facts.is_clear])
        facts["stratum"] += f"{name}=" + _spelt_alike(path, rows[name]) + "\n"
    if group:
        tables.refuse_blanks(path, rows[group][facts.is_clear])
        facts["group"] = tables.identifiers(path, rows[group][facts.is_clear])
    else:
        facts["group"] = patients
    facts = facts.drop_duplicates()
    advice = "An earlier row says otherwise of that file. Keep one a file."
    tables.refuse(path, rows[file], facts.file.duplicated(), advice)

    # A hash of the name is an order that depends on neither the rows' order nor their classes.
    facts["written"] = rows[file]
    facts["order"] = [hashlib.sha256(name.encode()).hexdigest() for name in facts.written]
    facts = facts[tables.on_disk(list(facts.file), path.name, " Give folder=.") & facts.is_clear].sort_values("order")

    *positives, negatives = (
        [Item(row.written, [row.file], 0, row.file, row.group) for row in own.itertuples()]
        for own in _matched(facts, names, match)
    )
    random = ImageSet(f"matched negatives from {path.name}", negatives)
    return {name: ImageSet(name, items) for name, items in zip(names, positives, strict=True)}, random


def rows_where(path: Path, wanted: list[str], where: Where | None) -> pd.DataFrame:
    """All the columns of the rows that have one of `where`'s values in each of its columns."""
    where = where or {}
    return _filtered(path, tables.read_rows(path, [*wanted, *where]), where)


def _filtered(path: Path, rows: pd.DataFrame, where: Where) -> pd.DataFrame:
    for name, given in where.items():
        cells = _spelt_alike(path, rows[name])
        values = _spelt_alike(path, _as_list(given))
        absent = values[~values.isin(cells)].tolist()
        if absent:
            raise ValueError(f"{path} has no row left whose {name!r} is {absent[0]!r}.{suggest(absent[0], cells)}")
        rows = rows[cells.isin(values)]
    return rows


def _without_test_rows(path: Path, whole: pd.DataFrame, where: Where) -> pd.DataFrame:
    """The rows that `where` leaves. A concept learned from test images would flatter what is later measured on them."""
    rows = _filtered(path, whole, where)
    cells = splits.split_column(whole)
    if cells is None or cells.nunique() == 1 or tables.plain(str(cells.name)) in map(tables.plain, where):
        return rows
    advice = f"Say which splits to use, as in where={{{cells.name!r}: {cells.iloc[0]!r}}}, and leave the test one out."
    test_lines = whole.index[splits.own_splits(path, whole, advice) == "test"]
    rows = rows[~rows.index.isin(test_lines)]
    if rows.empty:
        raise ValueError(f"where= leaves only test rows of {path}. To use them, name the column {cells.name!r} in it.")
    return rows


def _labels_in(path: Path, cells: pd.Series, labels: list[str]) -> pd.DataFrame:
    """(rows, labels): 1 or 0, and NaN for a blank cell."""
    known = tables.listed_names(cells, path).set_axis(cells.index)
    spellings = _spelt_alike(path, list(known)).map(tables.plain).to_numpy()
    columns = []
    for label in _spelt_alike(path, labels).map(tables.plain):
        if label not in spellings:
            raise ValueError(f"{path} has no {label!r} in the column {cells.name!r}.{suggest(label, spellings)}")
        columns.append(known.loc[:, spellings == label].max(axis=1))  # "7" and "07" are one label
    return pd.concat(columns, axis=1)


def _matched(facts: pd.DataFrame, names: list[str], match: list[str]) -> list[pd.DataFrame]:
    """The rows of each concept, and last the negatives. Each is a whole multiple of one mix, so the match is exact."""
    roles = [*range(len(names)), _NEGATIVE]
    counts = pd.crosstab(facts.stratum, facts.role).reindex(columns=roles, fill_value=0)  # (strata, roles)
    for role, name in enumerate(names):
        if not counts[role].any():
            raise ValueError(f"No row shows {name!r} alone, with no other concept and no blank among their cells.")
    if not counts[_NEGATIVE].any():
        raise ValueError(
            f"No row is known to lack all of {names}, so there are no negatives. Ask for fewer concepts at once, "
            "and write 0 or a label in place of a blank, which is unknown."
        )

    mix = counts.min(axis=1)  # (strata,): what every set can supply
    if not mix.any():
        raise ValueError(
            f"No value of {match} has images both with and without each of {names}, so they cannot be told apart from "
            "it. Ask for one concept at a time, or match on fewer columns."
        )
    unmatched = facts.stratum[(facts.role != _NEGATIVE) & (facts.stratum.map(mix) == 0)]
    if len(unmatched):
        warnings.warn(
            f"{len(unmatched)} concept images are not used, since another set has none like them, such as with "
            f"{' and '.join(unmatched.min().splitlines())}. The results say nothing of such images.",
            stacklevel=3,
        )

    matched = []
    for role in roles:
        own = facts[facts.role == role]
        multiple = int((counts[role] // mix[mix > 0]).min())
        place_in_stratum = own.groupby("stratum").cumcount()
        matched.append(own[place_in_stratum < own.stratum.map(multiple * mix)])
    return matched


def _spelt_alike(path: Path, values: pd.Series | list[Any]) -> pd.Series:
    """A table's cells, or the values that they are compared with, as text in one spelling."""
    cells = pd.Series(values, dtype=object).astype(str)
    return tables.identifiers(path, cells.str.strip().str.removesuffix("."))


def _as_list(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


def pairs(with_concept: Images, without: Images) -> ImageSet:
    """Make a concept from the same images with and without it.

    An image's twin has the same name in a folder, or the same place in a list.

    `audit` takes the concept's pattern from the differences, so nothing else in the images can pass for it.
    Other functions use only the images with the concept.
    """
    items = items_of(with_concept, "with_concept")
    twins = items_of(without, "without")
    if len(items) != len(twins):
        raise ValueError(f"There are {len(items)} images with the concept, but {len(twins)} without it.")

    stems = [PurePath(item.name).stem for item in items if item.path]
    twin_stems = [PurePath(twin.name).stem for twin in twins if twin.path]
    # A folder has no order of its own: 10_marked.png sorts before 1_marked.png, but 10.png after 1.png.
    is_folder = isinstance(with_concept, str | PathLike) or isinstance(without, str | PathLike)
    go_by_name = (is_folder and stems and twin_stems) or not set(stems).isdisjoint(twin_stems)
    if go_by_name and stems != twin_stems:
        if sorted(stems) != sorted(twin_stems) or len(set(stems)) < len(items):
            raise ValueError("Each file needs one twin of the same name. Or give two lists, in the same order.")
        twin_named = dict(zip(twin_stems, twins, strict=True))
        twins = [twin_named[stem] for stem in stems]
    return ImageSet("pairs", [replace(item, twin=twin) for item, twin in zip(items, twins, strict=True)])
