"""A user's own table of images, patients, reports and labels."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from helpers.base.messages import check_choice
from helpers.data import tables

ROLES = ("image", "patient", "report", "labels")
_NOTHING = ("no finding", "no findings", "normal", "none", "negative")  # in a list of findings
_NEVER_FINDINGS = ("1", "0", "-1", "y", "n", "positive", "present", "absent", "uncertain")


def read_table(path: Path, columns: Mapping[str, str | Sequence[str]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each row's `path`, `patient` and `report`, and its labels."""
    for role in columns:
        check_choice("key in columns:", role, ROLES)
    given = {role: columns.get(role, role) for role in ROLES}
    names = {role: [name] * bool(name) if isinstance(name, str) else list(name or ()) for role, name in given.items()}
    if len(names["image"]) != 1 or len(names["patient"]) != 1 or not names["labels"]:
        raise ValueError("columns needs one name for 'image', one for 'patient', and at least one for 'labels'.")
    rows = tables.read_rows(path, [name for own in names.values() for name in own])
    image, patient = rows[names["image"][0]], rows[names["patient"][0]]
    for cells in image, patient:
        tables.refuse_blanks(path, cells)
    labels = _labels(path, rows[names["labels"]], meant_as_flags=not isinstance(given["labels"], str))
    table = pd.DataFrame({"patient": tables.identifiers(path, patient)})
    table["path"] = tables.find_files(path.parent, image)
    again = table.path.duplicated() & ~rows.duplicated()
    tables.refuse(
        path, image, again, "An earlier row says otherwise of it. Give each image one row, with all its findings."
    )
    table["report"] = ["\n\n".join(filter(None, texts)) or None for texts in rows[names["report"]].to_numpy()]
    return table, labels


def _labels(path: Path, rows: pd.DataFrame, meant_as_flags: bool) -> pd.DataFrame:
    """A column of flags for each finding, or one column that lists findings by name."""
    if rows.shape[1] > 1 or not _lists_findings(cells := rows.iloc[:, 0]):
        return pd.concat([tables.flags(path, own) for _, own in rows.items()], axis=1)
    table = tables.listed_names(cells, path)
    findings = table.drop(columns=[name for name in table if tables.plain(name) in _NOTHING])
    if meant_as_flags and findings.shape[1] == table.shape[1] <= 2 and table.sum(axis=1).max() == 1:
        warnings.warn(
            f"{path}: {list(table)} in {cells.name!r} are read as findings. If they mean yes and no, write 1 and 0.",
            stacklevel=4,
        )
    return findings


def _lists_findings(cells: pd.Series) -> bool:
    said = cells.drop_duplicates().map(tables.plain)
    said = said[~said.isin(tables.BLANKS)]
    return not (tables.holds_flags(cells) or said.isin(_NEVER_FINDINGS).any() or said.str.fullmatch(r"[\d.,%-]+").all())
