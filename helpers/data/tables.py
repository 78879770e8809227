"""Tables that users bring, as spreadsheets save them. Every cell is text, and every error names its line."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.messages import suggest

BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null")


def read_rows(path: Path, wanted: list[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """The wanted columns as text, indexed by line. The header is the first row that names them all."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    keys = [plain(name) for name in wanted]
    # A title may stand above the header, and the separator depends on the spreadsheet's language.
    lines = io.StringIO(text, newline="").readlines()
    heads = [
        (i, x, [plain(cell) for cell in next(csv.reader([line], delimiter=x, skipinitialspace=True))])
        for i, line in enumerate(lines[:30])
        for x in ",;\t|"
    ]
    start, separator, header = max(heads, key=lambda head: len(set(keys) & set(head[2])), default=(0, ",", []))
    for name in optional:
        if plain(name) not in header and (close := get_close_matches(plain(name), set(header) - set(keys), 1, 0.75)):
            warnings.warn(f"{path}: the column {close[0]!r} is not read. Did you mean {name!r}?", stacklevel=2)
    wanted = list({plain(name): name for name in [*wanted, *(x for x in optional if plain(x) in header)]}.values())
    keys = [plain(name) for name in wanted]
    for name, key in zip(wanted, keys, strict=True):
        if header.count(key) != 1:
            problem = f"two columns {name!r}." if key in header else f"no column {name!r}.{suggest(name, header)}"
            raise ValueError(f"{path} has {problem}")
    reader, rows = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True), {}
    width, line = max(i for i, name in enumerate(header) if name) + 1, start + 2
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and (len(cells) < width or any(cells[len(header) :])):
                raise csv.Error(f"it has {len(cells)} cells, but the header has {len(header)}")
            if any(cells) and list(map(plain, cells)) != header:
                rows[line] = [cells[header.index(key)] for key in keys]
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: {error}. Put quotes around any text that holds {separator!r} or a line break, "
            "and delete notes."
        ) from None
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    return pd.DataFrame.from_dict(rows, "index", columns=wanted)


def refuse(path: Path, cells: pd.Series, bad: pd.Series, advice: str) -> None:
    if bad.any():
        raise ValueError(f"{path}, line {bad.idxmax()}: {cells.name!r} is {cells[bad.idxmax()]!r}. {advice}")


def refuse_blanks(path: Path, cells: pd.Series) -> None:
    refuse(path, cells, cells.str.casefold().isin(BLANKS), "Every row needs one. Unmerge cells, and delete totals.")


def identifiers(path: Path, cells: pd.Series) -> pd.Series:
    """With case and leading zeros removed, so that spellings of one patient never fall in two splits."""
    rounded = cells.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")
    refuse(path, cells, rounded, "A spreadsheet has rounded it. Format the column as text.")
    return cells.str.casefold().str.replace(r"^'?0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


def one_spelling(names: Sequence[str]) -> list[str]:
    """Names that differ only in case or spacing take the first one's spelling."""
    first: dict[str, str] = {}
    return [first.setdefault(plain(name), name) for name in names]


def listed_names(cells: pd.Series) -> pd.DataFrame:
    """From cells such as "a|b" or "a, b" to a column of 1 and 0 for each name. A blank cell gives NaN."""
    lists = [None if x.casefold() in BLANKS else [y.strip() for y in re.split("[|;,]", x) if y.strip()] for x in cells]
    spelt = iter(one_spelling([name for own in lists for name in own or ()]))
    return indicators([own and [next(spelt) for _ in own] for own in lists])


def indicators(names: Sequence[Sequence[str] | None]) -> pd.DataFrame:
    """From each row's names, or None if it has no labels, to a column a name."""
    columns = sorted({name for own in names for name in own or ()})
    rows = [[np.nan if own is None else float(name in own) for name in columns] for own in names]
    return pd.DataFrame(rows, columns=columns)


def find_file(folder: Path, name: str) -> Path:
    """A path from `folder`, or from its images/."""
    relative = Path(name.replace("\\", "/")).expanduser()
    return next(filter(Path.is_file, (folder / relative, folder / "images" / relative)), folder / relative)


def plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
