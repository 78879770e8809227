"""A run's name is a digest of all that makes it: the notebook, the code, the parameters and the data."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from helpers.base.digests import code_digest, digest_of_facts
from helpers.base.files import data_root
from helpers.runner.catalog import Notebook

_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm")


class Fingerprints:
    """Reads each file once, however many runs use it. Nothing in `out` or in a scratch folder counts as data."""

    def __init__(self, notebook: Notebook, out: Path) -> None:
        self._roles, self._outputs = notebook.roles, {out.resolve()}
        self._known: dict[Path, str] = {}
        self._places: dict[Path, str] = {}
        self._code = [notebook.sources, code_digest()]

    def of(self, parameters: dict[str, Any]) -> str:
        roles, scratch = self._roles, self._roles.scratch_folders(parameters)
        self._outputs |= {Path(parameters[name]).expanduser().resolve() for name in scratch}
        readable = parameters if roles.data is None else [*roles.data, *roles.scratch]
        values = [parameters.get(name) for name in readable if name not in scratch]
        texts = [os.path.expanduser(x) for x in _strings(values) if x.strip("/\\")]  # noqa: PTH111 (any text is safe)
        places = [folder / text for text in texts for folder in (Path(), data_root())]
        for pattern in (text for text in texts if re.search(r"\*\.\w+$|\w/\*$", text)):  # such as photos/*.png
            places += map(Path, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207 (it may be absolute)
        for name in roles.data_sets:
            if start := re.match("[a-z0-9]+", str(parameters.get(name) or "")):  # "nih" is in nih_cxr14/
                places += sorted(data_root().glob(f"{start[0]}*"))
        data = [self._place(place) for place in places if os.path.exists(place)]  # noqa: PTH110 (any text is safe)
        return digest_of_facts([self._code, parameters, data])[:12]

    def _place(self, place: Path) -> str:
        """A file or all of a folder, and whatever their tables point to."""
        if place not in self._places:
            files = sorted(self._walk(place)) if place.is_dir() else [place]
            own = [(path.relative_to(place).as_posix(), self._file(path)) for path in files]
            # Text files deep in a folder are reports, of which there may be a great many, and not lists of images.
            tables = [x for x in files if x.suffix.lower() in _TABLES or _is_list(x) and place in (x, x.parent)]
            named = [self._file(path) for table in tables for path in _named_in(table)]
            self._places[place] = digest_of_facts([own, named])
        return self._places[place]

    def _walk(self, folder: Path) -> Iterator[Path]:
        seen = set(self._outputs)
        for parent, folders, files in os.walk(folder, followlinks=True):
            repeated = (real := Path(parent).resolve()) in seen
            seen.add(real)
            folders[:] = [] if repeated else sorted(name for name in folders if name[0] != ".")
            paths = (Path(parent, name) for name in files if name[0] != "." and not repeated)
            yield from filter(Path.is_file, paths)

    def _file(self, path: Path) -> str:
        if path not in self._known:
            with path.open("rb") as file:
                self._known[path] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._known[path]


def _is_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def _named_in(table: Path) -> list[Path]:
    """The files that a table's cells point to: from its own folder, as our readers find them, or as a script would."""
    from helpers.data.tables import file_key, find_files

    names, found = {cell.strip().replace("\\", "/") for cell in set(_cells(table))}, []
    for folder in (table.parent, Path(), data_root()):
        # Most cells name no file, which their first part shows without a look at the disk.
        starts = {file_key(path.name) for x in (folder, folder / "images") for path in x.glob("*")} | {"..", ".", "~"}
        likely = sorted(x for x in names if file_key(x.partition("/")[0]) in starts or os.path.isabs(x))  # noqa: PTH117
        for name, path in zip(likely, find_files(folder, likely), strict=True):
            if os.path.isfile(path):  # noqa: PTH113 (any text is safe)
                names.remove(name)
                found.append(path)
    return found


def _cells(table: Path) -> Iterator[str]:
    """Whatever the separator and the columns, which only the notebook knows."""
    from helpers.base.text import read_text
    from helpers.data.tables import WORKBOOKS

    if table.suffix.lower() in WORKBOOKS:
        import openpyxl

        with suppress(BadZipFile, KeyError, SyntaxError), table.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                yield from (cell for row in sheet.values for cell in row if isinstance(cell, str))
        return
    with suppress(ValueError):  # what is not text names no file
        text = read_text(table)
        for separators in ',;|\t\n"', '\n"', " \n":  # a quoted name may hold a comma, and a list may use spaces
            yield from re.split(f"[{separators}]", text)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.removeprefix("hf:")  # which may be a folder
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(part)
