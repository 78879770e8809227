"""Tables that users bring, as spreadsheets save them. Every cell is text, and every error names its line."""

import csv
import io
import os
import re
import reprlib
import unicodedata
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from helpers.base.messages import suggest
from helpers.base.text import check_bytes, read_text

# From a CSV file or a workbook to its rows of text, from the header down.

MAX_ROWS, MAX_CELLS, MAX_HEADER = 2_000_000, 50_000_000, 1_000_000
WORKBOOKS = (".xlsx", ".xlsm")
_TITLE_ROWS = 30  # how far down the header may stand
Row = tuple[int, list[str]]  # a line's number, and its cells


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def read_sheet(path: Path, names: Iterable[str]) -> Iterator[Row]:
    """The header, which is the first row that has most of `names`, and then each row that is not empty."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the table's CSV or Excel file.")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is in a format that is not read. Save it as .xlsx or as CSV.")
    read = _workbook if path.suffix.lower() in WORKBOOKS else _separated
    n_cells = 0
    for n_rows, (line, cells) in enumerate(read(path, set(map(plain, names)))):
        n_cells += len(cells)
        check_size(path, n_rows, n_cells)
        if any(cells) or not n_rows:
            yield line, cells


def check_size(path: object, n_rows: int, n_cells: int) -> None:
    if n_rows > MAX_ROWS or n_cells > MAX_CELLS:
        raise ValueError(
            f"{path} is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Keep only those that you need."
        )


def _tidy(text: str) -> str:
    """Without the differences that cannot be seen: in the form of accents, in spaces, and in padding."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "").replace("\u200b", "")


def _named(keys: set[str], cells: list[str]) -> int:
    return len(keys.intersection(map(plain, set(cells))))


def _separated(path: Path, keys: set[str]) -> Iterator[Row]:
    """The separator depends on the spreadsheet's language."""
    lines = io.StringIO(_tidy(read_text(path)))
    top = list(islice(lines, _TITLE_ROWS))
    if any(len(line) > MAX_HEADER for line in top):
        raise ValueError(f"{path} starts with a line past the limit of {MAX_HEADER:,} characters. Is it a table?")

    def fit(choice: tuple[int, str]) -> int:
        try:
            return _named(keys, next(csv.reader(top[choice[0] :], delimiter=choice[1], skipinitialspace=True)))
        except csv.Error:
            return 0

    start, separator = max(((i, x) for i in range(len(top)) for x in ",;\t|"), key=fit, default=(0, ","))
    rest, line = chain(top[start:], lines), start + 1
    try:
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
        header = [cell.strip() for cell in next(reader, [])]
        yield line, header
        line = first = line + reader.line_num
        width = max((i + 1 for i, name in enumerate(header) if name), default=0)
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            cells = list(map(str.strip, cells))
            if cells == ["```"]:  # the end of a table that was copied from Markdown
                cells = []
            if any(cells) and (len(cells) < width or any(cells[len(header) :])):
                raise csv.Error(f"it has {len(cells)} cells, but the header has {len(header)}")
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: {error}. Put quotes around any text that holds {separator!r} or a line break, "
            "and delete notes."
        ) from None


def _workbook(path: Path, keys: set[str]) -> Iterator[Row]:
    """Of the one visible sheet that has the columns. A formula gives the value that was last saved."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_bytes(path, sum(part.file_size for part in archive.infolist()))
        with path.open("rb") as file:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
            tops = {title: list(islice(rows, _TITLE_ROWS)) or [(1, [])] for title, rows in sheets.items()}
            heads = {title: max(top, key=lambda row: _named(keys, row[1])) for title, top in tops.items()}
            fits = {title: _named(keys, cells) for title, (_, cells) in heads.items()}
            if len(whole := [title for title in fits if fits[title] == len(keys)]) > 1:
                raise ValueError(f"{path} has the columns in each of the sheets {whole}. Hide all but one.")
            title = max(fits, key=fits.__getitem__)
            line, header = heads[title]
            for number, cells in chain(tops[title][line - 1 :], sheets[title]):
                yield number, cells + [""] * (len(header) - len(cells))
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(
            f"{path} is not a workbook that can be read ({error}). Save it again as .xlsx, with no password."
        ) from None


def _rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    def text(value: Any) -> str:
        return _tidy(unescape(str(value))).replace("\r\n", "\n").strip()

    sheet.reset_dimensions()  # the size that a sheet states is often wrong
    for number, values in enumerate(sheet.values, 1):
        yield number, ["" if value is None else text(value) for value in values]


MAX_NAMES = 50_000  # of the classes, findings or concepts in one column
_BLANK_WORDS = ("na", "nan", "null")  # what R, pandas and databases write for a blank, but names too
BLANKS = ("", "-", "n/a", "#n/a", *_BLANK_WORDS)

# A spreadsheet writes TRUE and FALSE in its own language.
_PAIRS = (
    "1/0 yes/no y/n true/false t/f positive/negative pos/neg present/absent ja/nein ja/nee ja/nej oui/non sí/no si/no "
    "sì/no sim/não tak/nie да/нет 是/否 wahr/falsch vrai/faux verdadero/falso verdadeiro/falso vero/falso waar/onwaar "
    "sant/falskt sann/usann sand/falsk tosi/epätosi prawda/fałsz pravda/nepravda igaz/hamis истина/ложь"
)
_FLAGS = {word: value for pair in _PAIRS.split() for word, value in zip(pair.split("/"), (1.0, 0.0), strict=True)}
_FLAGS |= {"+": 1.0} | dict.fromkeys([*BLANKS, "-1", "uncertain", "unknown", "?"], np.nan)


def read_rows(path: Path, wanted: list[str], optional: Sequence[str] = (), *, others: bool = False) -> pd.DataFrame:
    """The wanted columns as text, indexed by line. With `others`, the rest follow under their own headings."""
    lines = read_sheet(path, wanted)
    _, headings = next(lines)
    header = [plain(name) for name in headings]
    spare = set(header) - set(map(plain, wanted))
    for name in optional:
        if plain(name) not in header and (close := get_close_matches(plain(name), spare, 1, 0.75)):
            warnings.warn(f"{path}: the column {close[0]!r} is not read. Did you mean {name!r}?", stacklevel=2)
    names = {plain(name): name for name in [*wanted, *(x for x in optional if plain(x) in header)]}
    counts, places = Counter(header), {key: i for i, key in enumerate(header)}
    for key, name in names.items():
        if counts[key] != 1:
            problem = f"two columns {name!r}." if counts[key] else f"no column {name!r}.{suggest(name, header)}"
            raise ValueError(f"{path} has {problem}")
    columns = [(name, places[key]) for key, name in names.items()]
    if others:  # a heading that is given twice stays so, for `flags` or the caller to refuse
        columns += [(headings[i], i) for i, key in enumerate(header) if key and key not in names]
    first, rows = columns[0][1], {}
    for line, cells in lines:
        is_header = plain(cells[first]) == header[first] and list(map(plain, cells)) == header  # as in joined files
        if not is_header:
            rows[line] = [cells[i] for _, i in columns]
    if rows and line in rows and _is_total(cells, rows[line][: len(wanted)]):
        del rows[line]
    if not rows:
        raise ValueError(f"{path} has no rows below its header.")
    return pd.DataFrame(list(rows.values()), list(rows), [name for name, _ in columns])


def _is_total(cells: list[str], wanted: list[str]) -> bool:
    return plain(cells[0]).rstrip(":") in ("total", "totals", "grand total", "sum") and not all(wanted)


def refuse(path: Path, cells: pd.Series, bad: pd.Series, advice: str) -> None:
    if bad.any():
        line = bad.idxmax()
        raise ValueError(f"{path}, line {line}: {cells.name!r} is {cells[line][:200]!r}. {advice}")


def refuse_blanks(path: Path, cells: pd.Series) -> None:
    advice = "That stands for a blank, and every row needs one. If it is a name, spell it out."
    refuse(path, cells, cells.str.casefold().isin(_BLANK_WORDS), advice)
    refuse(
        path,
        cells,
        cells.str.casefold().isin(BLANKS),
        "Every row needs one. Unmerge cells, and delete units and notes.",
    )
    refuse(path, cells, cells.str.fullmatch(r"#[A-Z/0]+[!?]"), "That is a formula's error. Correct it.")


def identifiers(path: Path, cells: pd.Series) -> pd.Series:
    """With case and leading zeros removed, so that spellings of one patient never fall in two splits."""
    rounded = cells.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")
    refuse(path, cells, rounded, "A spreadsheet has rounded it. Format the column as text.")
    return cells.str.normalize("NFKC").str.casefold().str.replace(r"^'?0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


def flags(path: Path, cells: pd.Series) -> pd.Series:
    """1.0 for yes, 0.0 for no, and NaN for a blank or an uncertain cell. Anything else is refused."""
    if cells.ndim > 1:
        raise ValueError(f"{path} has two columns {cells.columns[0]!r}.")
    words = _flag_words(cells)
    refuse(path, cells, ~words.isin(list(_FLAGS)), "Use 1 or yes, 0 or no, and -1 or nothing for unknown.")
    used = set(words)
    if used == {"1", "-1"}:
        warnings.warn(
            f"{path}: {cells.name!r} holds only 1 and -1, and -1 is read as unknown. If it means no, write 0.",
            stacklevel=2,
        )
    return words.map(_FLAGS | {"-": 0.0} if "+" in used else _FLAGS).astype(float)


def holds_flags(cells: pd.Series) -> bool:
    """Whether a column answers yes or no, perhaps in a way that `flags` refuses, and does not hold names."""
    said = set(_flag_words(cells)) - set(BLANKS)
    marks = [word for word in said if word in _FLAGS or re.fullmatch(r"x|\W+", word)]
    return bool(said) and len(marks) == len(said) or not said.isdisjoint(["yes", "no", "true", "false"])


def _flag_words(cells: pd.Series) -> pd.Series:
    def word(cell: str) -> str:
        text = _bare(re.sub("[−–]", "-", cell).removeprefix("'"))
        return "-1" if text in ("(1)", "1-") else text  # as accountants write it

    return cells.map({cell: word(cell) for cell in cells.unique()})


def _bare(name: str) -> str:
    """Plain, with no full stop at its end, and a whole number with no ".0" or "e+00"."""
    return re.sub(r"^(-?\d+)(?:[.,]0+)?(?:e\+00)?$", r"\1", plain(name).removesuffix("."))


def one_spelling(names: Iterable[str]) -> list[str]:
    """Names that differ only in case, spacing, Unicode form or a last "." or ".0" take the first one's spelling."""
    first: dict[str, str] = {}
    spell = cache(lambda name: first.setdefault(_bare(name), unicodedata.normalize("NFC", name)))
    return list(map(spell, names))


def check_names(path: object, column: object, names: Iterable[str]) -> None:
    """Refuse free text or identifiers in a column that should hold classes, findings or concepts."""
    counts = Counter(names)
    once = [name for name, n in counts.items() if n == 1]
    if len(counts) > 100 and len(once) > 0.8 * len(counts):
        raise ValueError(
            f"{path}: {column!r} holds {len(counts):,} different names, and {len(once):,} are in one row only, such as "
            f"{reprlib.repr(once[0])}. It looks like free text or identifiers. Give a column of names that recur."
        )
    if len(counts) > MAX_NAMES:
        raise ValueError(f"{path}: {column!r} holds {len(counts):,} different names, past the limit of {MAX_NAMES:,}.")


def listed_names(cells: pd.Series, path: object = "The table") -> pd.DataFrame:
    """From cells such as "a|b" or "a, b" to a column of 1 and 0 for each name. A blank cell gives NaN.

    "NA" or "null" is a name if some cell lists it beside another, and otherwise a blank.
    """
    lists = [[name.strip() for name in re.split("[|;,\n]", cell) if name.strip()] for cell in cells]
    blanks = set(BLANKS) - ({name.casefold() for own in lists if len(own) > 1 for name in own} & set(_BLANK_WORDS))
    if doubtful := [cell for cell in cells.unique() if cell.casefold() in blanks.intersection(_BLANK_WORDS)]:
        warnings.warn(
            f"{path}: {doubtful[0]!r} in {cells.name!r} is read as a blank. If it is a name, spell it out.",
            stacklevel=2,
        )
    lists = [[name for name in own if name.casefold() not in blanks] for own in lists]
    names = one_spelling(name for own in lists for name in own)
    check_names(path, cells.name, names)
    check_size(f"{path}, with a column for each name in {cells.name!r},", len(cells), len(cells) * len(set(names)))
    spelt = iter(names)
    return indicators([[next(spelt) for _ in own] or None for own in lists])


def indicators(names: Sequence[Sequence[str] | None]) -> pd.DataFrame:
    """From each row's names, or None if it has no labels, to a column a name."""
    columns = {name: i for i, name in enumerate(sorted({name for own in names for name in own or ()}))}
    values = np.zeros((len(names), len(columns)))
    for row, own in zip(values, names, strict=True):
        if own is None:
            row[:] = np.nan
        else:
            row[[columns[name] for name in own]] = 1
    return pd.DataFrame(values, columns=list(columns), copy=False)


def find_files(folder: Path, names: Iterable[str]) -> list[Path]:
    """Paths from `folder` or its images/, whatever their separators, case and Unicode form. Some may not exist."""
    listing = cache(_listing)

    def find(name: str) -> Path:
        relative = Path(os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111 (Path's raises on "~a.png")
        for start in relative, "images" / relative:
            if os.path.isfile(path := _on_disk(folder, start, listing)):  # noqa: PTH113 (and on a very long name)
                return path
        return folder / relative

    return list(map(find, names))


def find_file(folder: Path, name: str) -> Path:
    return find_files(folder, [name])[0]


def find_folder(folder: Path, name: str) -> Path:
    return _on_disk(folder, Path(name), _listing)


def file_key(name: str) -> str:
    """The same for names that Windows or macOS takes for one file, or that look the same."""
    return unicodedata.normalize("NFC", name.casefold()).replace("\xa0", " ").replace("\u200b", "")


def _listing(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    with suppress(OSError, ValueError):
        for entry in folder.iterdir():
            names[file_key(entry.name)].append(entry.name)
    return names


def _on_disk(folder: Path, relative: Path, listing: Callable[[Path], dict[str, list[str]]]) -> Path:
    """With each part as the disk spells it. An exact match wins, and then one that differs only in Unicode form."""
    for part in relative.parts:
        alike = listing(folder).get(file_key(part), [])
        if alike and part not in alike:
            alike = [x for x in alike if unicodedata.normalize("NFC", x) == unicodedata.normalize("NFC", part)] or alike
            if len(alike) > 1:
                raise ValueError(f"{part!r} could be any of {sorted(alike)} in {folder}. Spell it as one of them.")
            part = alike[0]
        folder = folder / part
    return folder
