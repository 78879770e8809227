"""A user's own table of images, patients, reports and labels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.data import tables
from helpers.messages import check_choice

ROLES = ("image", "patient", "report", "labels")
_FLAGS = dict.fromkeys(["1", "yes", "y", "true", "positive", "present"], 1.0)
_FLAGS |= dict.fromkeys(["0", "no", "n", "false", "negative", "absent"], 0.0)
_FLAGS |= dict.fromkeys([*tables.BLANKS, "-1", "−1", "uncertain"], np.nan)
_NOTHING = ("no finding", "no findings", "normal", "none", "negative")  # in a list of findings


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
    table = pd.DataFrame({"patient": tables.identifiers(path, patient)})
    table["path"] = [tables.find_file(path.parent, name) for name in image]
    again = table.path.duplicated() & ~rows.duplicated()
    tables.refuse(
        path, image, again, "An earlier row says otherwise of it. Give each image one row, with all its findings."
    )
    table["report"] = ["\n\n".join(filter(None, texts)) or None for texts in rows[names["report"]].to_numpy()]
    return table, _labels(path, rows[names["labels"]])


def _labels(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """A column of flags for each finding, or one column that lists findings by name."""
    plain = rows.map(lambda cell: re.sub(r"(?<=\d)[.,]0+$", "", cell.casefold()))
    said = plain.iloc[:, 0][~plain.iloc[:, 0].isin(tables.BLANKS)]
    if rows.shape[1] == 1 and not (
        said.isin([x for x in _FLAGS if x not in _NOTHING]).any()
        or said.isin(list(_FLAGS)).all()
        or said.str.fullmatch(r"[\d.,%-]+").all()
    ):
        table = tables.listed_names(rows.iloc[:, 0])
        return table.drop(columns=[x for x in table if tables.plain(x) in _NOTHING])
    for name in rows:
        advice = "Use 1 or yes, 0 or no, and -1 or nothing for unknown."
        tables.refuse(path, rows[name], ~plain[name].isin(list(_FLAGS)), advice)
    return plain.map(_FLAGS.__getitem__)
