"""The runs that the scorecard judges: where they are, their tables, and whether they have the paper's settings."""

import json
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from helpers.base.files import PROJECT, as_text, check_format
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.parameters import OUTPUT, resolve
from helpers.runner.run import FORMAT, VERSION
from helpers.runner.sweeps import schedule
from helpers.runner.sweeps.grid import read_sweep
from helpers.scorecard.estimates import Lacking

# These hold names, so "NA" and "007" stay as they are.
_TEXT = ("backbone", "concept", "finding", "head", "layer", "method", "model", "note", "random_set", "target", "view")

notebook_of = cache(find_notebook)


@dataclass(frozen=True)
class Run:
    name: str
    notebook: str  # its number
    parameters: dict[str, Any]
    tables: Path
    page: Path | None = None  # its own HTML
    started: datetime | None = None
    rows: dict[str, str] = field(default_factory=dict)  # a table with one of these columns shows only that value's rows
    _read: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False, compare=False)

    def only(self, **rows: str) -> "Run":
        return replace(self, rows=self.rows | rows)

    def setting(self, name: str) -> Any:
        """A run from before a parameter existed had its default."""
        notebook = notebook_of(self.notebook)
        name = notebook.roles.renamed.get(name, name)
        values = notebook.with_new_names(self.parameters)
        return values[name] if name in values else notebook.parameters[name].default

    def has(self, name: str) -> bool:
        return (self.tables / f"{name}.csv").is_file()

    def columns(self, name: str) -> list[str]:
        return list(self._whole(name))

    def table(self, name: str, *columns: str) -> pd.DataFrame:
        table = self._whole(name)
        for column in columns:
            if column not in table:
                raise self._missing(f"the column {column!r} of {name}.csv")
        for column, value in self.rows.items():
            if column in table:
                table = table[table[column] == as_text(value)]
        return table[list(columns)]

    def _whole(self, name: str) -> pd.DataFrame:
        path = self.tables / f"{name}.csv"
        if not path.is_file():
            raise self._missing(f"the table {path.name}")
        if name not in self._read:
            try:
                text = dict.fromkeys(_TEXT, str)
                self._read[name] = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
            except ValueError as error:
                raise ValueError(f"{path} is damaged: {error}") from None
        return self._read[name]

    def _missing(self, what: str) -> Lacking:
        warnings.warn(f"{self.tables} lacks {what}, so it cannot decide the claims that need it.", stacklevel=1)
        return Lacking(what)

    @property
    def has_the_papers_settings(self) -> bool:
        return _essence(self.notebook, self.parameters) in _papers_settings(self.notebook)


def recorded_runs() -> list[Run]:
    records = {
        path.parent: json.loads(path.read_bytes()) for path in sorted(PROJECT.glob("data/results/*/record.json"))
    }
    return [
        Run(folder.name, record["command"].split()[2], record["parameters"], folder, started=_started(record))
        for folder, record in records.items()
        if "parameters" in record
    ]


def runs_in(folders: Iterable[Path]) -> list[Run]:
    """The completed runs at or under these folders. Of a sweep's, only those of its latest call count."""
    found, ours = {}, {notebook.name for notebook in notebooks()}
    for folder in folders:
        if not folder.is_dir():
            raise FileNotFoundError(f"There is no folder {folder}.")
        for path in sorted(folder.rglob("run.json")):
            record, home = _read(path), path.parent.resolve()
            if ".attempts" in path.parts or record.get("format") != FORMAT or record["notebook"] not in ours:
                continue
            check_format(path, record, FORMAT, VERSION)
            sweep, name = _read(home.with_name("sweep.json")), record["notebook"]
            outdated = sweep.get("format") == schedule.FORMAT and home.name not in sweep["runs"]
            if record["status"] == "completed" and not outdated:
                page = home / f"{name}.html"
                found[home] = Run(home.name, name[:2], record["parameters"], home / "tables", page, _started(record))
    if not found:
        raise FileNotFoundError(f"There is no completed run in {', '.join(map(str, folders))}.")
    return list(found.values())


def _read(path: Path) -> dict[str, Any]:
    """Other tools write files of these names too."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _started(record: dict[str, Any]) -> datetime | None:
    return datetime.fromisoformat(record["started"]) if "started" in record else None


def _essence(number: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """The values that bear on a claim. A run from before a parameter existed had its default."""
    notebook = notebook_of(number)
    parameters = notebook.with_new_names(parameters)
    ignored = {OUTPUT, *notebook.roles.incidental, *notebook.roles.scratch}
    return {name: parameters.get(name, x.default) for name, x in notebook.parameters.items() if name not in ignored}


@cache
def _papers_settings(number: str) -> list[dict[str, Any]]:
    notebook, sweeps = find_notebook(number), map(read_sweep, sorted(PROJECT.glob("data/sweeps/*.yaml")))
    runs = [resolve(notebook, "paper", []), *(run for x in sweeps if x.notebook == notebook for run in x.runs)]
    return [_essence(number, parameters) for parameters in runs]
