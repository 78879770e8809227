"""Name each run of a sweep for all that makes it, so that a later call can skip the runs that are still valid."""

import glob
import os
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from helpers.base.digests import code_digest, digest_of_facts, file_digest, key_digest
from helpers.base.files import data_root
from helpers.base.text import read_text
from helpers.runner.catalog import Notebook, Roles

_WORKBOOKS = (".xlsx", ".xlsm")
_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *_WORKBOOKS)


def run_names(notebook: Notebook, runs: Sequence[dict[str, Any]], out: Path) -> list[str]:
    """For each run's parameters, a digest of them, the notebook, the code that it imports, and the data they name."""
    # What the sweep itself writes is never data.
    written = {out.resolve()}
    for parameters in runs:
        for name in notebook.roles.scratch_folders(parameters):
            written.add(Path(parameters[name]).expanduser().resolve())

    code = [code_digest(), *map(file_digest, _own_modules(notebook))]
    reader = _DataReader(written)
    names = []
    for parameters in runs:
        data = [reader.digest(path) for path in _named_paths(notebook.roles, parameters)]
        key = {"notebook": notebook.sources, "code": code, "parameters": parameters, "data": data}
        names.append(f"run-{key_digest(key)[:12]}")
    return names


def _own_modules(notebook: Notebook) -> list[Path]:
    """The user's Python files that the notebook imports, directly or through each other."""
    places = [str(Path.cwd()), str(notebook.path.parent), *sys.path]
    files: list[Path] = []
    seen = {"helpers", *sys.stdlib_module_names}
    sources = notebook.sources
    while sources:
        names = _imported_by(sources.pop()) - seen
        seen |= names
        for name in sorted(names):
            found = _files_of(name, places)
            files += found
            sources += [file.read_text(errors="replace") for file in found]
    return files


def _imported_by(source: str) -> set[str]:
    """The top-level modules. A cell need not be plain Python, so `ast` cannot read it."""
    names = re.findall(r"^\s*from (\w+)[\w.]* import", source, re.MULTILINE)
    for several in re.findall(r"^\s*import ([\w., ]+)", source, re.MULTILINE):  # such as "numpy as np, nets"
        names += re.findall(r"(?:^|,) *(\w+)", several)
    return set(names)


def _files_of(module: str, places: list[str]) -> list[Path]:
    """An installed package counts as having none."""
    spec = PathFinder.find_spec(module, places)
    if spec is None:
        return []
    files = []
    for place in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
        if not {"site-packages", "dist-packages"} & set(place.parts):
            files += sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return files


def _named_paths(roles: Roles, parameters: dict[str, Any]) -> list[Path]:
    """The files and folders that a run's parameters name, here or under the data root."""
    may_be_data = parameters if roles.data is None else [*roles.data, *roles.scratch]
    scratch = roles.scratch_folders(parameters)
    values = [parameters.get(name) for name in may_be_data if name not in scratch]

    # A value may be any text, on which pathlib would raise. os.path and glob only find nothing.
    paths = []
    for text in _texts(values):
        text = os.path.expanduser(text)  # noqa: PTH111
        for folder in (Path(), data_root()):
            is_pattern = re.search(r"\*\.\w+$|\w/\*$", text)  # such as photos/*.png
            matches = sorted(glob.glob(text, root_dir=folder, recursive=True)) if is_pattern else [text]  # noqa: PTH207
            paths += [folder / match for match in matches]
    for name in roles.data_sets:
        if start := re.match("[a-z0-9]+", str(parameters.get(name) or "")):  # "nih" is in nih_cxr14/
            paths += sorted(data_root().glob(f"{start[0]}*"))
    return [path for path in paths if os.path.exists(path)]  # noqa: PTH110


def _texts(value: Any) -> Iterator[str]:
    """Each text in a value that could be a path."""
    if isinstance(value, str):
        text = re.sub("^(hf|local-dir):", "", value)  # a model's name may be a folder
        if text.strip("/\\"):
            yield text
    elif isinstance(value, dict):
        yield from _texts([*value.keys(), *value.values()])
    elif isinstance(value, list):
        for part in value:
            yield from _texts(part)


class _DataReader:
    """Digests files and folders. It reads each once, however many runs use it."""

    def __init__(self, skipped: set[Path]) -> None:
        self._skipped = skipped
        self.digest = cache(self._digest)
        self._file_digest = cache(file_digest)
        self._listing = cache(_listing)

    def _digest(self, path: Path) -> str:
        """Of a file or of all in a folder, and of whatever a table there leads to."""
        is_folder = path.is_dir()
        files = self._walk(path) if is_folder else [path]

        # A text file deep in a folder is a report, of which there may be a great many, and not a list of images.
        lists = [file for file in files if file.suffix.lower() == ".txt" and path in (file, file.parent)]
        tables = [file for file in files if file.name.lower().endswith(_TABLES)]
        listed = [file for table in lists + tables for file in self._listed_in(table)]

        # Masks and reports lie in folders beside a table, and are named as the images that it lists.
        if listed and not is_folder:
            stems = {_key(file.stem) for file in listed}
            files += [file for file in self._walk(path.parent) if _key(file.stem) in stems]

        top = path if is_folder else path.parent
        within = [(file.relative_to(top).as_posix(), self._file_digest(file)) for file in files]
        return digest_of_facts([within, [self._file_digest(file) for file in listed]])

    def _walk(self, folder: Path) -> list[Path]:
        """The files under a folder, through links too, less the hidden and the skipped."""
        files = []
        seen = set(self._skipped)
        for parent, subfolders, names in os.walk(folder, followlinks=True):
            real = Path(parent).resolve()
            if real in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            files += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        return [file for file in files if file.is_file()]

    def _listed_in(self, table: Path) -> list[Path]:
        """The files that a table's cells name: from its own folder, as our readers take them, or as a script would."""
        starts = (table.parent, table.parent / "images", Path(), data_root())
        files = []
        for cell in sorted(_cells(table)):
            parts = Path(os.path.expanduser(cell.replace("\\", "/"))).parts  # noqa: PTH111 (any text is safe)
            for start in starts:
                files += self._find(start, parts)
        return files

    def _find(self, folder: Path, parts: Sequence[str]) -> list[Path]:
        """The files at this path from `folder`, whatever its case and Unicode form."""
        if not parts:
            return []
        first, *rest = parts
        if rest and os.path.isdir(folder / first):  # noqa: PTH112 (any text is safe)
            return self._find(folder / first, rest)
        alike = self._listing(folder).get(_key(first), [])
        if rest:
            return [file for subfolder in alike for file in self._find(subfolder, rest)]
        return [path for path in alike if path.is_file()]


def _listing(folder: Path) -> dict[str, list[Path]]:
    entries = defaultdict(list)
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            entries[_key(path.name)].append(path)
    return entries


def _key(name: str) -> str:
    """The same for names that Windows or macOS takes for one file, or that look the same."""
    return unicodedata.normalize("NFKC", name.casefold()).replace("\u200b", "")


def _cells(table: Path) -> set[str]:
    """Every text that may be a cell, since only the notebook knows the separator and the columns."""
    cells = []
    with suppress(ValueError, BadZipFile, KeyError, SyntaxError):  # what cannot be read names no file
        if table.suffix.lower() in _WORKBOOKS:
            sheets = pd.read_excel(table, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
            cells = [str(cell) for sheet in sheets.values() for cell in sheet.to_numpy().flat]
        else:
            text = read_text(table)
            for separator in ('[,;|\t\n"]', '[\n"]', "[ \n]"):  # a quoted name may hold a comma; a list may use spaces
                cells += set(re.split(separator, text))
    return {cell.strip() for cell in cells}
