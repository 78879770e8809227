"""From a CSV file or a workbook to its rows of text, from the header down."""

import csv
import io
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from helpers.text import check_bytes, read_text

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
