"""The same images with and without a concept."""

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
from helpers.data.images import Images, ImageSet, Item, items_of, locate
from helpers.data.tables import find_files, flags, identifiers, listed_names, plain, read_rows, refuse, refuse_blanks

# Concepts from a table of file names, with random images that match them in class and group.

Where = Mapping[str, Any]

_NEITHER = -1  # the role of a row that shows none of the concepts. The others are the concepts' positions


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
    where: the rows to use, such as {"split": 0} or {"view": ["PA", "AP"]}.
    group: a column of patients or sources, whose images are then kept together in splits and tests.
    """
    path, match = locate(table), _listed(match)
    named = concepts if isinstance(concepts, Mapping) else {name: name for name in _listed(concepts)}
    keys = [str(key) for key in named.values()]
    if not keys or len(set(map(plain, keys))) < len(keys):
        raise ValueError(f"Name at least one concept, and each only once, not {concepts!r}.")
    described = [*([column] if column else keys), *match, *([group] if group else [])]
    rows = rows_where(path, [file, *described], where)
    refuse_blanks(path, rows[file])
    files = pd.Series(find_files(locate(folder) if folder else path.parent, rows[file]), rows.index)
    shown = _labelled(path, rows[column], keys) if column else pd.concat([flags(path, rows[x]) for x in keys], axis=1)
    # Rows with several of the concepts are left out, or each would carry the others.
    is_clear = shown.notna().all(axis=1) & (shown.sum(axis=1) <= 1)
    roles = np.where(shown.any(axis=1), shown.fillna(0).to_numpy().argmax(1), _NEITHER)
    facts = pd.DataFrame({"file": files, "role": roles, "is_clear": is_clear, "group": None, "stratum": ""})
    for name in match:
        refuse_blanks(path, rows[name][is_clear])
        facts["stratum"] += f"{name}=" + _spelt_alike(path, rows[name]) + "\n"
    if group:
        refuse_blanks(path, rows[group][is_clear])
        facts["group"] = identifiers(path, rows[group])
    facts = facts.drop_duplicates()
    refuse(path, rows[file], facts.file.duplicated(), "An earlier row says otherwise of that file. Keep one a file.")
    facts = _on_disk(facts[facts.is_clear])

    sets = []
    for own in _matched(facts, rows[file], list(map(str, named)), match):
        sets.append([Item(rows[file][x.Index], [x.file], 0, x.file, x.group) for x in own.itertuples()])
    random = ImageSet(f"matched negatives from {path.name}", sets.pop())
    return {str(name): ImageSet(str(name), items) for name, items in zip(named, sets, strict=True)}, random


def rows_where(path: Path, columns: list[str], where: Where | None, optional: Sequence[str] = ()) -> pd.DataFrame:
    wanted = [*columns, *(where or {})]
    rows = read_rows(path, wanted, optional).rename(columns=plain)
    rows = pd.DataFrame({name: rows[plain(name)] for name in [*wanted, *optional] if plain(name) in rows})
    for name, values in (where or {}).items():
        cells, values = _spelt_alike(path, rows[name]), _normalised(path, _listed(values))
        if absent := [value for value in values if value not in set(cells)]:
            raise ValueError(f"{path} has no row left whose {name!r} is {absent[0]!r}.{suggest(absent[0], cells)}")
        rows = rows[cells.isin(values)]
    return rows


def _labelled(path: Path, cells: pd.Series, labels: list[str]) -> pd.DataFrame:
    """A column of 1 and 0 for each label. A blank cell gives NaN."""
    known, labels = listed_names(_spelt_alike(path, cells), path).rename(columns=plain), _normalised(path, labels)
    if absent := [label for label in labels if plain(label) not in known]:
        raise ValueError(f"{path} has no {absent[0]!r} in the column {cells.name!r}.{suggest(absent[0], known)}")
    return known[list(map(plain, labels))].set_axis(cells.index)


def _on_disk(facts: pd.DataFrame) -> pd.DataFrame:
    missing = [file for file in facts.file if not file.is_file()]
    if missing and len(missing) == len(facts):
        raise FileNotFoundError(f"None of the table's files exists, such as {missing[0]}. Give folder=.")
    if missing:
        warnings.warn(f"{len(missing)} of the table's files are missing, such as {missing[0]}.", stacklevel=3)
    return facts[~facts.file.isin(missing)]


def _matched(facts: pd.DataFrame, files: pd.Series, names: list[str], match: list[str]) -> list[pd.DataFrame]:
    """The rows of each concept, and last the negatives. Each is a whole multiple of one mix, so the match is exact."""
    roles = [*range(len(names)), _NEITHER]
    counts = pd.crosstab(facts.stratum, facts.role).reindex(columns=roles, fill_value=0)
    if lacking := [name for role, name in enumerate(names) if not counts[role].any()]:
        raise ValueError(f"No row shows {lacking[0]!r} alone, with no other concept and no blank among their cells.")
    if not counts[_NEITHER].any():
        raise ValueError(
            f"No row is known to lack all of {names}, so there are no negatives. Ask for fewer concepts at once, "
            "and write 0 or a label in place of a blank, which is unknown."
        )
    mix = counts.min(axis=1)
    if not mix.any():
        raise ValueError(
            f"No value of {match} has images both with and without each of {names}, so they cannot be told apart from "
            "it. Ask for one concept at a time, or match on fewer columns."
        )
    if len(unmatched := facts.stratum[(facts.role != _NEITHER) & (facts.stratum.map(mix) == 0)]):
        warnings.warn(
            f"{len(unmatched)} concept images are not used, since another set has none like them, such as with "
            f"{' and '.join(unmatched.iloc[0].splitlines())}. The results say nothing of such images.",
            stacklevel=3,
        )
    # A hash of the name is an order that depends on neither the rows' order nor their classes.
    facts = facts.sort_index(key=lambda lines: lines.map(lambda x: hashlib.sha256(files[x].encode()).hexdigest()))
    matched = []
    for role in roles:
        own, quota = facts[facts.role == role], mix * int((counts[role] // mix[mix > 0]).min())
        matched.append(own[own.groupby("stratum").cumcount() < own.stratum.map(quota)])
    return matched


def _spelt_alike(path: Path, cells: pd.Series) -> pd.Series:
    return identifiers(path, cells.str.removesuffix("."))


def _normalised(path: Path, values: list[Any]) -> list[str]:
    return list(_spelt_alike(path, pd.Series([str(value).strip() for value in values], dtype=str)))


def _listed(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


def pairs(with_concept: Images, without: Images) -> ImageSet:
    """Make a concept from the same images with and without it.

    An image's twin has the same name in a folder, or the same place in a list.

    `audit` takes the concept's pattern from the differences, so nothing else in the images can pass for it.
    Other functions use only the images with the concept.
    """
    items, twins = items_of(with_concept, "with_concept"), items_of(without, "without")
    if len(items) != len(twins):
        raise ValueError(f"There are {len(items)} images with the concept, but {len(twins)} without it.")
    stems, other_stems = ([PurePath(x.name).stem for x in side if x.path] for side in (items, twins))
    # A folder has no order of its own: 10_marked.png sorts before 1_marked.png, but 10.png after 1.png.
    is_folder = isinstance(with_concept, str | PathLike) or isinstance(without, str | PathLike)
    if stems != other_stems and (is_folder and stems and other_stems or set(stems) & set(other_stems)):
        if sorted(stems) != sorted(other_stems) or len(set(stems)) < len(items):
            raise ValueError("Each file needs one twin of the same name. Or give two lists, in the same order.")
        twins = [twins[other_stems.index(stem)] for stem in stems]
    return ImageSet("pairs", [replace(item, twin=twin) for item, twin in zip(items, twins, strict=True)])
