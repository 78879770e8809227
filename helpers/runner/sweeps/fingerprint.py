"""A run's name is a digest of all that makes it: the notebook, the code, the parameters and the data."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from helpers.digests import code_digest, digest_of_facts
from helpers.files import data_root
from helpers.runner.catalog import Notebook


class Fingerprints:
    """Reads each file once, however many runs use it. Nothing in `out` or in a scratch folder counts as data."""

    def __init__(self, notebook: Notebook, out: Path) -> None:
        self._roles, self._outputs = notebook.roles, {out.resolve()}
        self._known: dict[Path, str] = {}
        self._code = [notebook.sources, code_digest()]

    def of(self, parameters: dict[str, Any]) -> str:
        roles, scratch = self._roles, self._roles.scratch_folders(parameters)
        self._outputs |= {Path(parameters[name]).expanduser().resolve() for name in scratch}
        readable = parameters if roles.data is None else [*roles.data, *roles.scratch]
        values = [parameters.get(name) for name in readable if name not in scratch]
        texts = [os.path.expanduser(x) for x in _strings(values) if x]  # noqa: PTH111 (any text is safe)
        places = [folder / text for text in texts for folder in (Path(), data_root())]
        for name in roles.data_sets:
            if start := re.match("[a-z0-9]+", str(parameters.get(name) or "")):  # "nih" is in nih_cxr14/
                places += sorted(data_root().glob(f"{start[0]}*"))
        data = [self._place(place) for place in places if os.path.exists(place)]  # noqa: PTH110 (any text is safe)
        return digest_of_facts([self._code, parameters, data])[:12]

    def _place(self, place: Path) -> str:
        if place.is_dir():
            if place not in self._known:
                files = ((path.relative_to(place).as_posix(), self._file(path)) for path in self._walk(place))
                self._known[place] = digest_of_facts(sorted(files))
            return self._known[place]
        return digest_of_facts([self._file(path) for path in (place, *_named_in(place))])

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


def _named_in(table: Path) -> Iterable[Path]:
    """The files that a table's cells point to."""
    if table.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return []
    cells = {cell.strip().replace("\\", "/") for cell in re.split('[,;|\t\n"]', table.read_text("utf-8", "replace"))}
    paths = (folder / cell for cell in sorted(cells) for folder in (table.parent, table.parent / "images"))
    return filter(os.path.isfile, paths)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.removeprefix("hf:")  # which may be a folder
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(part)
