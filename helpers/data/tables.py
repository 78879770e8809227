"""Read the tables that users bring, as spreadsheets save them.

`read_rows` gives a DataFrame of text that is indexed by line, so that every error can name its line. The functions
after it turn a column of that text into flags, identifiers, names or files.
"""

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
from itertools import islice, product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from helpers.base.messages import suggest
from helpers.base.text import check_bytes, read_text

MAX_ROWS = 2_000_000
MAX_CELLS = 50_000_000
MAX_HEADER = 1_000_000  # characters in each line that might be the header
MAX_NAMES = 50_000  # of the classes, findings or concepts in one column
WORKBOOKS = (".xlsx", ".xlsm")

_BLANK_WORDS = ("na", "nan", "null")  # what R, pandas and databases write for a blank, but names too
BLANKS = ("", "-", "n/a", "#n/a", *_BLANK_WORDS)

_TITLE_ROWS = 30  # how far down the header may stand


def read_rows(path: Path, wanted: list[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read a CSV file or a workbook as text, indexed by line.

    The `wanted` columns, and those of `optional` that exist, take the names that you gave. The rest follow under their
    own headings.
    """
    sheet = _read_sheet(path, set(map(plain, wanted)))
    headings = sheet.iloc[0]
    keys = [plain(heading) for heading in headings]
    present = _optional_columns(path, keys, wanted, optional)
    places = {name: _place_of(path, keys, name) for name in [*wanted, *present]}

    # Joined files repeat the header. One column shows which rows to look at, which saves time.
    first = places[wanted[0]]
    suspects = sheet[sheet[first].map(plain) == keys[first]]
    is_header = suspects.map(plain).eq(keys).all(axis=1)
    rows = sheet.drop(suspects.index[is_header])
    rows = rows[rows.ne("").any(axis=1)]
    if len(rows) and _is_totals(rows.iloc[-1], [places[name] for name in wanted]):
        rows = rows.iloc[:-1]
    if rows.empty:
        raise ValueError(f"{path} has no rows below its header.")

    rest = [place for place, key in enumerate(keys) if key and place not in places.values()]
    return rows[[*places.values(), *rest]].set_axis([*places, *headings[rest]], axis=1)


def plain(name: str) -> str:
    """A heading or a name without case, underscores or extra spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def _optional_columns(path: Path, keys: list[str], wanted: list[str], optional: Sequence[str]) -> list[str]:
    """Those that exist. A near miss is refused, since a column "groups" that went unread would let a group be split."""
    spare = sorted(set(keys) - set(map(plain, [*wanted, *optional])))
    for name in optional:
        close = get_close_matches(plain(name), spare, 1, 0.8) or [key for key in spare if key == f"{plain(name)} id"]
        if close and plain(name) not in keys:
            raise ValueError(f"{path}: {close[0]!r} is not read. Did you mean {name!r}? If not, rename that column.")
    return [name for name in optional if plain(name) in keys]


def _place_of(path: Path, keys: list[str], name: str) -> int:
    if plain(name) not in keys:
        raise ValueError(f"{path} has no column {name!r}.{suggest(name, keys)}")
    if keys.count(plain(name)) > 1:
        raise ValueError(f"{path} has two columns {name!r}.")
    return keys.index(plain(name))


def _is_totals(row: pd.Series, wanted: list[int]) -> bool:
    says_total = plain(row[0]).rstrip(":") in ("total", "totals", "grand total", "sum")
    return says_total and "" in list(row[wanted])


# Files to rows. The csv module and openpyxl do this part, since pandas' readers hide line numbers, short rows and
# merged cells.


def _read_sheet(path: Path, keys: set[str]) -> pd.DataFrame:
    """All the cells from the header down. The header is the first row that has most of `keys`."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the table's CSV or Excel file.")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is in a format that is not read. Save it as .xlsx or as CSV.")
    return _read_workbook(path, keys) if path.suffix.lower() in WORKBOOKS else _read_csv(path, keys)


def _check_size(path: object, n_rows: int, n_cells: int) -> None:
    if n_rows > MAX_ROWS or n_cells > MAX_CELLS:
        raise ValueError(
            f"{path} is past the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Keep only those that you need."
        )


def _tidy(text: str) -> str:
    """Remove the differences that cannot be seen: in the form of accents, in spaces, and in padding."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "").replace("\u200b", "")


def _n_named(keys: set[str], cells: list[str]) -> int:
    return len(keys.intersection(map(plain, set(cells))))


def _read_csv(path: Path, keys: set[str]) -> pd.DataFrame:
    lines = io.StringIO(_tidy(read_text(path))).readlines()
    start, separator = _find_header(path, lines[:_TITLE_ROWS], keys)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1  # on which the next row starts
    try:
        header = [cell.strip() for cell in next(reader, [])]
        n_named = max((i + 1 for i, name in enumerate(header) if name), default=0)
        rows = {line: header}
        line += reader.line_num
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            last_line = start + reader.line_num
            if any(cells) and cells != ["```"]:  # which ends a table that was copied from Markdown
                if len(cells) < n_named or any(cells[len(header) :]):
                    raise csv.Error(f"it has {len(cells)} cells, but the header has {len(header)}")
                if last_line > line and _are_two_rows(lines[line - 1], lines[line], separator, len(header)):
                    raise csv.Error(f"a stray quote joins it to the rows down to line {last_line}")
                rows[line] = cells[: len(header)]
                _check_size(path, len(rows) - 1, len(rows) * len(header))
            line = last_line + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: {error}. Put quotes around any text that holds {separator!r}, a line break or a "
            "quote (which is then doubled), and delete notes."
        ) from None
    return pd.DataFrame(list(rows.values()), index=list(rows)).fillna("")


def _find_header(path: Path, top: list[str], keys: set[str]) -> tuple[int, str]:
    """The header's place among the first lines, and the separator, which depends on the spreadsheet's language."""
    if any(len(line) > MAX_HEADER for line in top):
        raise ValueError(f"{path} starts with a line past the limit of {MAX_HEADER:,} characters. Is it a table?")
    fits = {}
    for start, separator in product(range(len(top)), ",;\t|"):
        with suppress(csv.Error):
            cells = next(csv.reader(top[start:], delimiter=separator, skipinitialspace=True))
            fits[start, separator] = _n_named(keys, cells)
    return max(fits, key=fits.__getitem__, default=(0, ","))


def _are_two_rows(first: str, second: str, separator: str, width: int) -> bool:
    """Whether two lines that quotes join are each a whole row, with a number or a file name in the same column."""
    rows = [line.split(separator) for line in (first, second)]
    if any(len(cells) != width for cells in rows):
        return False
    number_or_file = re.compile(r"-?\d+(\.\d+)?|.+\.[a-z]{3,4}", re.IGNORECASE)
    return any(all(number_or_file.fullmatch(cell.strip()) for cell in column) for column in zip(*rows, strict=True))


def _read_workbook(path: Path, keys: set[str]) -> pd.DataFrame:
    """Read the one visible sheet that has the columns. A formula gives the value that was last saved."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_bytes(path, sum(part.file_size for part in archive.infolist()))
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, header_line, header = _find_sheet(path, book, keys)
            rows = []
            for _, row in _sheet_rows(sheet):
                rows.append((row + [""] * len(header))[: len(header)])
                _check_size(path, len(rows) - header_line, len(rows) * len(header))
            cells = np.array(rows, object, ndmin=2)  # (lines, columns)
            _fill_merged(path, sheet, cells, header_line)
            return pd.DataFrame(cells, range(1, len(cells) + 1)).loc[header_line:]
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(
            f"{path} is not a workbook that can be read ({error}). Save it again as .xlsx, with no password."
        ) from None


def _find_sheet(path: Path, book: Any, keys: set[str]) -> tuple[Any, int, list[str]]:
    """The sheet, its header's line, and that header."""
    headers = {}
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            top = islice(_sheet_rows(sheet), _TITLE_ROWS)
            headers[sheet.title] = max(top, key=lambda row: _n_named(keys, row[1]), default=(1, []))
    fits = {title: _n_named(keys, cells) for title, (_, cells) in headers.items()}
    complete = [title for title in fits if fits[title] == len(keys)]
    if len(complete) > 1:
        raise ValueError(f"{path} has the columns in each of the sheets {complete}. Hide all but one.")
    title = max(fits, key=fits.__getitem__)
    return book[title], *headers[title]


def _sheet_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    from openpyxl.utils.escape import unescape

    def text(value: Any) -> str:
        return "" if value is None else _tidy(unescape(str(value))).replace("\r\n", "\n").strip()

    sheet.reset_dimensions()  # the size that a sheet states is often wrong
    for line, values in enumerate(sheet.values, 1):
        yield line, [text(value) for value in values]


def _fill_merged(path: Path, sheet: Any, cells: np.ndarray, header_line: int) -> None:
    """Give merged cells their value, and refuse a formula that no spreadsheet has worked out.

    Both read as blanks while openpyxl streams a sheet's values, so we look for them in the sheet's XML.
    """
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as xml:
        for _, element in ElementTree.iterparse(xml):
            tag = element.tag.rpartition("}")[2]
            if tag == "c" and len(element) and element[0].tag.endswith("}f"):
                is_saved = element.findtext("{*}v") or element.get("t") == "str"  # the latter may be empty text
                if not is_saved:
                    raise ValueError(
                        f"{path}: the formula in {element.get('r')} has no saved value. "
                        "Open the workbook in a spreadsheet, and save it again."
                    )
            elif tag == "mergeCell":
                left, top, right, bottom = range_boundaries(element.attrib["ref"])
                is_note = left == 1 and right > 1  # or a row of totals, which stays as it is
                if top > header_line and not is_note:
                    merged = cells[top - 1 : bottom, left - 1 : right]
                    merged[:] = merged[:1, :1]
            elif tag == "row":
                element.clear()


# Columns of text to what they say.


def refuse(path: Path, cells: pd.Series, bad: pd.Series, advice: str) -> None:
    """Raise an error that names the first cell which is `bad`."""
    if bad.any():
        line = bad.idxmax()
        raise ValueError(f"{path}, line {line}: {cells.name!r} is {cells[line][:200]!r}. {advice}")


def refuse_blanks(path: Path, cells: pd.Series) -> None:
    advice = "Every row needs one, so delete units and notes. If it is a name and no blank, spell it out."
    refuse(path, cells, cells.str.casefold().isin(BLANKS), advice)
    refuse(path, cells, cells.str.fullmatch(r"#[A-Z/0]+[!?]"), "That is a formula's error. Correct it.")


def identifiers(path: Path, cells: pd.Series) -> pd.Series:
    """Remove case, leading zeros and thousands separators, so that one patient never falls in two splits."""
    is_rounded = cells.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")
    refuse(path, cells, is_rounded, "A spreadsheet has rounded it. Format the column as text.")
    text = cells.str.normalize("NFKC").str.casefold()
    text = text.mask(text.str.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+"), text.str.replace("[, ]", "", regex=True))
    return text.str.replace(r"^'?0*(\d+)(?:[.,]0+)?$", r"\1", regex=True)


# A spreadsheet writes TRUE and FALSE in its own language.
_YES_AND_NO = (
    "1/0 yes/no y/n true/false t/f positive/negative pos/neg present/absent ja/nein ja/nee ja/nej oui/non sí/no si/no "
    "sì/no sim/não tak/nie да/нет 是/否 wahr/falsch vrai/faux verdadero/falso verdadeiro/falso vero/falso waar/onwaar "
    "sant/falskt sann/usann sand/falsk tosi/epätosi prawda/fałsz pravda/nepravda igaz/hamis истина/ложь"
)
_FLAGS = {
    "+": 1.0,
    **{pair.split("/")[0]: 1.0 for pair in _YES_AND_NO.split()},
    **{pair.split("/")[1]: 0.0 for pair in _YES_AND_NO.split()},
    **dict.fromkeys([*BLANKS, "-1", "uncertain", "unknown", "?"], np.nan),
}


def flags(path: Path, cells: pd.Series) -> pd.Series:
    """Read 1.0 for yes, 0.0 for no, and NaN for a blank or an uncertain cell. Anything else is refused."""
    words = _flag_words(cells)
    refuse(path, cells, ~words.isin(list(_FLAGS)), "Use 1 or yes, 0 or no, and -1 or nothing for unknown.")
    used = set(words)
    if used == {"1", "-1"}:
        refuse(path, cells, words == "-1", "The column holds only 1 and -1. Write 0 for no, or ? for unknown.")
    # A dash is a blank, except beside a plus.
    meanings = _FLAGS | {"-": 0.0} if "+" in used else _FLAGS
    return words.map(meanings).astype(float)


def holds_flags(cells: pd.Series) -> bool:
    """Whether a column answers yes or no, perhaps in a way that `flags` refuses, and does not hold names."""
    said = set(_flag_words(cells)) - set(BLANKS)
    if said & {"yes", "no", "true", "false"}:
        return True
    return bool(said) and all(word in _FLAGS or re.fullmatch(r"x|\W+", word) for word in said)


def _flag_words(cells: pd.Series) -> pd.Series:
    return cells.map({cell: _bare(re.sub("[−–]", "-", cell).removeprefix("'")) for cell in cells.unique()})


def _bare(name: str) -> str:
    """Plain, with no full stop at its end, and a whole number with no ".0" or "e+00"."""
    return re.sub(r"^(-?\d+)(?:[.,]0+)?(?:e\+00)?$", r"\1", plain(name).removesuffix("."))


def one_spelling(names: Iterable[str]) -> list[str]:
    """Names that differ only in case, spacing, Unicode form or a last "." or ".0" take the first one's spelling."""
    first: dict[str, str] = {}

    @cache
    def spell(name: str) -> str:
        name = unicodedata.normalize("NFC", name)
        spelling = first.setdefault(_bare(name), name)
        if len(name) == 1 and name != spelling and name.swapcase() == spelling:  # classes of letters, perhaps
            raise ValueError(
                f"The table's {spelling!r} and {name!r} could be one name or two. Spell them alike, or rename one, "
                f"such as to 'small {name.lower()}'."
            )
        return spelling

    return [spell(name) for name in names]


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


def listed_names(cells: pd.Series, path: Path) -> pd.DataFrame:
    """From cells such as "a|b" or "a, b" to a column of 1 and 0 for each name. A blank cell gives NaN.

    The rows are numbered from 0. "NA" or "null" is a name if some cell lists it beside another, and otherwise a blank.
    """
    cells = cells.reset_index(drop=True)
    # "2,0" lists 2 and 0, unless the whole column is written so: then it has decimal commas.
    if (cells.str.fullmatch(r"\d+,0+") | cells.str.casefold().isin(BLANKS)).all():
        cells = cells.str.replace(r",0+$", "", regex=True)
    names = cells.str.split("[|;,\n]", regex=True).explode().str.strip()  # an entry a name, under its row's number
    names = names[names != ""]

    words = names.str.casefold()
    beside_another = set(words[words.index.duplicated(keep=False)])
    is_blank = words.isin(BLANKS) & ~words.isin(beside_another.intersection(_BLANK_WORDS))
    doubtful = names[is_blank & words.isin(_BLANK_WORDS)]
    if len(doubtful):
        warnings.warn(
            f"{path}: {doubtful.iloc[0]!r} in {cells.name!r} is read as a blank. If it is a name, spell it out.",
            stacklevel=2,
        )

    names = names[~is_blank]
    names = pd.Series(one_spelling(names), names.index, dtype=object)
    check_names(path, cells.name, names)
    _check_size(f"{path}, with a column for each name in {cells.name!r},", len(cells), len(cells) * names.nunique())
    return indicators(names, cells.index)


def indicators(names: pd.Series, rows: pd.Index) -> pd.DataFrame:
    """(rows, names): whether each row has each name. `names` is indexed by row, and a row with none is NaN."""
    counts = names.groupby([names.index, names.to_numpy()]).size().unstack(fill_value=0)
    return counts.clip(upper=1).reindex(rows).astype(float)


# Names of files to the files.


def find_table(folder: Path, names: Sequence[str]) -> Path:
    """The first of `names` that is in `folder`. It must not be an export of a workbook that has changed since."""
    found = [path for path in find_files(folder, names) if path.is_file() and path.parent == folder]
    if not found:
        raise FileNotFoundError(f"{folder} has none of {', '.join(names)}.")
    for path in found[1:]:
        if path.suffix.lower() in WORKBOOKS and path.stat().st_mtime > found[0].stat().st_mtime:
            raise ValueError(f"{path} is newer than {found[0].name} beside it. Keep only the one that you mean.")
    return found[0]


def find_files(folder: Path, names: Iterable[str]) -> list[Path]:
    """Paths from `folder` or its images/, whatever their separators, case and Unicode form. Some may not exist."""
    listing = cache(_listing)

    def find(name: str) -> Path:
        # os.path, since pathlib raises an error for "~a.png" and for a very long name.
        relative = Path(os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111
        for candidate in relative, "images" / relative:
            path = _as_on_disk(folder, candidate, listing)
            if os.path.isfile(path):  # noqa: PTH113
                return path
        return folder / relative

    return [find(name) for name in names]


def on_disk(files: Sequence[Path], listing: str, advice: str = "") -> np.ndarray:
    """Whether each of the files that a table lists is there. A partial copy works, and what is missing is counted."""
    is_there = np.array([file.is_file() for file in files], bool)
    example = f", such as {files[int(is_there.argmin())]}" if len(files) else ""
    if not is_there.any():
        raise FileNotFoundError(f"None of the {len(files)} images that {listing} lists is there{example}.{advice}")
    if not is_there.all():
        warnings.warn(f"{sum(~is_there)} of {listing}'s {len(files)} images are missing{example}.", stacklevel=3)
    return is_there


def find_folder(folder: Path, name: str) -> Path:
    return _as_on_disk(folder, Path(name), _listing)


def readable(name: str) -> str:
    """A file's name as text. Bytes that are not UTF-8, as in an unpacked Windows archive, are Windows-1252."""
    return re.sub("[\udc80-\udcff]", lambda byte: os.fsencode(byte[0]).decode("cp1252", "replace"), name)


def file_key(name: str) -> str:
    """The same for names that Windows or macOS takes for one file, or that look the same."""
    return _tidy(readable(name).casefold())


def _listing(folder: Path) -> dict[str, list[str]]:
    """A folder's entries, by `file_key`."""
    names = defaultdict(list)
    with suppress(OSError, ValueError):
        for entry in folder.iterdir():
            names[file_key(entry.name)].append(entry.name)
    return names


def _as_on_disk(folder: Path, relative: Path, listing: Callable[[Path], dict[str, list[str]]]) -> Path:
    """Spell each part as the disk does. An exact match wins."""
    for part in relative.parts:
        alike = listing(folder).get(file_key(part), [])
        if alike and part not in alike:
            if len(alike) > 1:
                raise ValueError(f"{part!r} could be any of {sorted(alike)} in {folder}. Spell it as one of them.")
            part = alike[0]
        folder = folder / part
    return folder
