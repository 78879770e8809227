"""The runs that the scorecard judges: where they are, their tables, and whether they have the paper's scale."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from helpers.base.files import PROJECT, as_text
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.parameters import OUTPUT, resolve
from helpers.runner.records import completed_runs
from helpers.runner.sweep import read_sweep
from helpers.scorecard.estimates import Lacking

# These columns hold names, so "NA" and "007" stay as they are.
_TEXT = ("backbone", "concept", "finding", "head", "layer", "method", "model", "note", "random_set", "target", "view")

notebook_of = cache(find_notebook)


@dataclass(frozen=True)
class RunTables:
    """One finished run, of a notebook or of a benchmark."""

    name: str
    notebook: str  # its number, or empty for a benchmark
    parameters: dict[str, Any]
    folder: Path  # of its tables
    page: Path | None = None  # its own HTML
    started: datetime | None = None
    rows: dict[str, str] = field(default_factory=dict)  # a table with one of these columns shows only that value's rows
    _read: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False, compare=False)

    def only(self, **rows: str) -> "RunTables":
        return replace(self, rows=self.rows | rows)

    def setting(self, name: str) -> Any:
        if name not in self.parameters:
            raise Lacking(f"the parameter {name}")
        return self.parameters[name]

    def has(self, name: str) -> bool:
        return self._path(name) is not None

    def table(self, name: str, *columns: str) -> pd.DataFrame:
        """These columns of a table, or all of them."""
        table = self._whole(name)
        for column in columns:
            if column not in table:
                raise Lacking(f"the column {column!r} of {name}.csv")
        for column, value in self.rows.items():
            if column in table:
                table = table[table[column] == as_text(value)]
        return table[list(columns)] if columns else table

    def heads(self, *columns: str) -> pd.DataFrame:
        """The table with a row for each head and seed, which notebooks 08 and 09 save under different names."""
        return self.table("heads" if self.notebook == "08" else "modules", *columns)

    def _path(self, name: str) -> Path | None:
        """A large recorded table is compressed."""
        paths = (self.folder / f"{name}{suffix}" for suffix in (".csv", ".csv.gz"))
        return next((path for path in paths if path.is_file()), None)

    def _whole(self, name: str) -> pd.DataFrame:
        path = self._path(name)
        if path is None:
            raise Lacking(f"the table {name}.csv")
        if name not in self._read:
            try:
                text = dict.fromkeys(_TEXT, str)
                self._read[name] = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
            except ValueError as error:
                raise ValueError(f"{path} is damaged: {error}") from None
        return self._read[name]


def recorded_runs() -> list[RunTables]:
    runs = []
    for path in sorted(PROJECT.glob("data/results/*/record.json")):
        record = json.loads(path.read_bytes())
        number = record["command"].split()[2] if "parameters" in record else ""
        parameters = record.get("parameters", {})
        runs.append(RunTables(path.parent.name, number, parameters, path.parent, started=_started(record)))
    return runs


def runs_in(folders: Iterable[Path]) -> list[RunTables]:
    """The completed runs of our notebooks, at or under these folders."""
    ours = {notebook.name for notebook in notebooks()}
    found = {}
    for folder in folders:
        if not folder.is_dir():
            raise FileNotFoundError(f"There is no folder {folder}.")
        for home, record in completed_runs(folder).items():
            if (name := record["notebook"]) in ours:
                found[home] = RunTables(
                    name=home.name,
                    notebook=name[:2],
                    parameters=record["parameters"],
                    folder=home / "tables",
                    page=home / f"{name}.html",
                    started=_started(record),
                )
    if not found:
        raise FileNotFoundError(f"There is no completed run in {', '.join(map(str, folders))}.")
    return list(found.values())


def _started(record: dict[str, Any]) -> datetime | None:
    return datetime.fromisoformat(record["started"]) if "started" in record else None


def has_the_papers_scale(run: RunTables, whole_data: list[dict[str, Any]]) -> bool:
    """The settings of the `paper` preset or of a shipped sweep, and all the data, since a partial copy runs too."""
    if not run.notebook or _bearing_on_claims(run.notebook, run.parameters) not in _papers_settings(run.notebook):
        return False
    for need in whole_data:
        values = run.table(need["table"], need["column"])[need["column"]]
        if not values.agg(need["count"]) >= need["at_least"]:
            return False
    return True


def _bearing_on_claims(number: str, parameters: dict[str, Any]) -> dict[str, Any]:
    roles = notebook_of(number).roles
    ignored = {OUTPUT, *roles.incidental, *roles.scratch}
    return {name: value for name, value in parameters.items() if name not in ignored}


@cache
def _papers_settings(number: str) -> list[dict[str, Any]]:
    notebook = notebook_of(number)
    settings = [resolve(notebook, "paper", [])]
    for path in sorted(PROJECT.glob("data/sweeps/*.yaml")):
        sweep = read_sweep(path)
        if sweep.notebook == notebook:
            settings += sweep.runs
    return [_bearing_on_claims(number, parameters) for parameters in settings]
