"""A user's own table of images, patients, reports and labels, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.medical.cohort import indicators
from helpers.messages import check_choice, suggest

ROLES = ("image", "patient", "report", "labels")
_FLAGS = dict.fromkeys(["1", "yes", "y", "true", "positive", "present"], 1.0)
_FLAGS |= dict.fromkeys(["0", "no", "n", "false", "negative", "absent"], 0.0)
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null")
_FLAGS |= dict.fromkeys([*_BLANKS, "-1", "−1", "uncertain"], np.nan)


def read_table(path: Path, columns: Mapping[str, str | Sequence[str]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each row's `path`, `patient` and `report`, and its labels."""
    for role in columns:
        check_choice("key in columns:", role, ROLES)
    given = {role: columns.get(role, role) for role in ROLES}
    names = {role: [name] * bool(name) if isinstance(name, str) else list(name or ()) for role, name in given.items()}
    if len(names["image"]) != 1 or len(names["patient"]) != 1 or not names["labels"]:
        raise ValueError("columns needs one name for 'image', one for 'patient', and at least one for 'labels'.")
    rows = _rows(path, [name for own in names.values() for name in own])
    image, patient = rows[names["image"][0]], rows[names["patient"][0]]
    for cells in image, patient:
        _refuse(
            path,
            cells,
            cells.str.casefold().isin(_BLANKS),
            "Every row needs one; unmerge cells, and delete notes and totals.",
        )
    _refuse(
        path,
        patient,
        patient.str.fullmatch(r"\d[.,]\d+[eE]\+\d+"),
        "A spreadsheet has rounded it. Format the column as text.",
    )
    # Spellings of one patient must not fall in two splits.
    patient = patient.str.casefold().str.replace(r"^'?0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)
    table = pd.DataFrame({"path": [_find(path.parent, name) for name in image], "patient": patient})
    table["report"] = ["\n\n".join(filter(None, texts)) or None for texts in rows[names["report"]].to_numpy()]
    return table, _labels(path, rows[names["labels"]])


def _rows(path: Path, wanted: list[str]) -> pd.DataFrame:
    """The wanted columns as text, indexed by line. The header is the first row that names them all."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    keys = [_plain(name) for name in wanted]
    # A title may stand above the header, and the separator depends on the spreadsheet's language.
    lines = io.StringIO(text, newline="").readlines()
    heads = [
        (i, x, [_plain(cell) for cell in next(csv.reader([line], delimiter=x, skipinitialspace=True))])
        for i, line in enumerate(lines[:30])
        for x in ",;\t|"
    ]
    start, separator, header = max(heads, key=lambda head: len(set(keys) & set(head[2])), default=(0, ",", []))
    for name, key in zip(wanted, keys, strict=True):
        if header.count(key) != 1:
            problem = f"two columns {name!r}." if key in header else f"no column {name!r}.{suggest(name, header)}"
            raise ValueError(f"{path} has {problem} Name the columns to use with columns=.")
    reader, rows = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True), {}
    width, line = max(i for i, name in enumerate(header) if name) + 1, start + 2
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and (len(cells) < width or any(cells[len(header) :])):
                raise csv.Error(f"it has {len(cells)} cells, but the header has {len(header)}")
            if any(cells) and list(map(_plain, cells)) != header:
                rows[line] = [cells[header.index(key)] for key in dict.fromkeys(keys)]
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: {error}. Put quotes around any text that holds {separator!r} or a line break, "
            "and delete notes."
        ) from None
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    return pd.DataFrame.from_dict(rows, "index", columns=list(dict.fromkeys(wanted)))


def _labels(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """A column of flags for each finding, or one column that lists findings by name."""
    plain = rows.map(lambda cell: re.sub(r"(?<=\d)[.,]0+$", "", cell.casefold()))
    flags = plain.isin(list(_FLAGS))
    if (
        rows.shape[1] == 1
        and not (flags & ~plain.isin(_BLANKS)).any(axis=None)
        and not plain.iloc[:, 0].str.fullmatch(r"[\d.,%-]+").all()
    ):
        spellings: dict[str, str] = {}
        lists = [[x.strip() for x in re.split("[|;,]", cell) if x.strip()] for cell in rows.iloc[:, 0]]
        lists = [[spellings.setdefault(_plain(name), name) for name in own] for own in lists]
        known = ~plain.iloc[:, 0].isin(_BLANKS)
        table = indicators([own if has else None for own, has in zip(lists, known, strict=True)])
        return table.drop(columns=[x for x in table if _plain(x) in ("no finding", "normal", "none")])
    for name in rows:
        _refuse(path, rows[name], ~flags[name], "Use 1 or yes, 0 or no, and -1 or nothing for unknown.")
    return plain.map(_FLAGS.__getitem__)


def _refuse(path: Path, cells: pd.Series, bad: pd.Series, advice: str) -> None:
    if bad.any():
        raise ValueError(f"{path}, line {bad.idxmax()}: {cells.name!r} is {cells[bad.idxmax()]!r}. {advice}")


def _find(folder: Path, name: str) -> Path:
    relative = Path(name.replace("\\", "/")).expanduser()
    return next(
        (path for path in (folder / relative, folder / "images" / relative) if path.is_file()), folder / relative
    )


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
