"""Run one notebook for every combination of some parameters, and gather the tables of those runs."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from helpers.base.digests import code_digest, file_digest
from helpers.base.files import as_text, atomic_folder, csv_bytes, write_bytes
from helpers.base.locks import locked
from helpers.base.messages import check_choice, check_limit
from helpers.base.text import load_yaml
from helpers.runner import records
from helpers.runner.catalog import WRITER, Notebook, find_notebook
from helpers.runner.cluster import connect, running
from helpers.runner.parameters import resolve
from helpers.runner.resume import run_names

MAX_RUNS = 1000
# The entries of a sweep's file: the type of each, and how to write it.
_ENTRIES: dict[str, tuple[Any, str]] = {
    "notebook": (str, "a number, a name or an .ipynb file"),
    "preset": (str, "a preset's name or a YAML file"),
    "parameters": (dict, "indented lines of the form `name: value`"),
    "grid": (dict, "indented lines of the form `name: [value, value]`"),
    "cases": (list[dict], "a list such as `- {dataset: cub, psi: 1}`"),
}


@dataclass(frozen=True)
class Sweep:
    notebook: Notebook
    preset: str
    named: list[str]  # the parameters that the file sets
    runs: list[dict[str, Any]]  # for each run, every parameter's value


@dataclass(frozen=True)
class Outcome:
    """A run's columns in runs.csv."""

    status: str
    seconds: float | None = None
    error: str | None = None


Runs = Mapping[str, dict[str, Any]]  # each run's parameters, by its name


# The sweep's file


def read_sweep(path: Path) -> Sweep:
    """The checked parameters of every run that a YAML file asks for."""
    content = load_yaml(path)
    try:
        _check_entries(content)
        return _expand(content)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _check_entries(content: Any) -> None:
    if not isinstance(content, dict):
        content = {}
    for name, value in content.items():
        check_choice("entry", name, _ENTRIES)
        kind, form = _ENTRIES[name]
        try:
            TypeAdapter(kind).validate_python(value or None)  # an empty one is wrong too
        except ValidationError:
            raise ValueError(f"`{name}` must be {form}.") from None
    if "notebook" not in content or not content.keys() & {"grid", "cases"}:
        raise ValueError("A sweep must hold `notebook:`, and `grid:` or `cases:`.")


def _expand(content: dict[str, Any]) -> Sweep:
    fixed = content.get("parameters", {})
    grid = content.get("grid", {})
    cases = content.get("cases", [{}])
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f"In the grid, {name} must have a list of values, as in `{name}: [a, b]`.")
        if name in fixed or any(name in case for case in cases):
            raise ValueError(f"{name} is in the grid, and is also set outside it.")
    n_runs = len(cases) * math.prod(len(values) for values in grid.values())
    check_limit("runs", n_runs, "Split the sweep.", limit=MAX_RUNS)

    notebook = find_notebook(content["notebook"])
    preset = content.get("preset", "demo")
    named: list[str] = []
    runs: dict[str, dict[str, Any]] = {}  # by their JSON, in which the order within a mapping counts
    for case, values in product(cases, product(*grid.values())):
        given = fixed | case | dict(zip(grid, values, strict=True))
        named += [name for name in given if name not in named]
        parameters = resolve(notebook, preset, given.items())
        if json.dumps(parameters) in runs:
            raise ValueError(f"The run with {given} comes twice.")
        runs[json.dumps(parameters)] = parameters
    return Sweep(notebook=notebook, preset=preset, named=named, runs=list(runs.values()))


# Running it


def run_sweep(sweep: Sweep, out: Path, address: str | None, workers: int | None, threads: int | None) -> int:
    """Make the runs that `out` lacks, gather the tables, and return the number of runs that did not complete."""
    _gathered_before(out)  # first, so that not even a lock is left in a folder that is refused
    with locked(out, WRITER), ExitStack() as stack:
        gathered = _gathered_before(out)
        runs = dict(zip(run_names(sweep.notebook, sweep.runs, out), sweep.runs, strict=True))
        outcomes = {name: _outcome(out / name) for name in runs}
        waiting = {name: runs[name] for name in runs if outcomes[name].status != "completed"}
        n_done = len(runs) - len(waiting)
        print(f"{len(runs)} runs of {sweep.notebook.name} in {out}: {n_done} already done.", flush=True)

        # A cluster that cannot be reached leaves the folder as it was.
        client = stack.enter_context(connect(address, workers, len(waiting))) if waiting else None
        records.write_sweep_index(out, sweep.notebook.name, runs, gathered)
        try:
            if client:
                _make_runs(client, sweep, waiting, threads, out, outcomes)
        finally:  # a sweep that is stopped still gathers what it has
            tables = _gather(out, runs, outcomes, sweep.named)
            gathered = _replace_tables(out, tables, gathered)
            records.write_sweep_index(out, sweep.notebook.name, runs, gathered)
    return sum(outcome.status != "completed" for outcome in outcomes.values())


def _make_runs(
    client: Any, sweep: Sweep, runs: Runs, threads: int | None, out: Path, outcomes: dict[str, Outcome]
) -> None:
    """Take in each run as it ends, note its outcome, and say how it went."""
    code = code_digest()
    varied = [name for name in sweep.named if any(run[name] != sweep.runs[0][name] for run in sweep.runs)]
    with running(client, sweep.notebook, sweep.preset, runs, threads, out / ".attempts") as futures:
        for n_ended, (name, future) in enumerate(futures, 1):
            outcome = _take_in(future, out / name, code)
            outcomes[name] = outcome
            settings = ", ".join(f"{parameter}={runs[name][parameter]}" for parameter in varied)
            line = f"[{n_ended}/{len(runs)}] {name} ({settings}) {outcome.status}"
            if outcome.status == "completed":
                print(line, flush=True)
            else:
                print(f"{line}: {outcome.error}", file=sys.stderr)


def _take_in(future: Any, folder: Path, code: str) -> Outcome:
    try:
        attempt = Path(future.result())
        if code_digest() != code:  # it is not the run that its name stands for
            aside = folder.with_name(f"{folder.name}-changed")
            records.move_run(attempt, aside)
            return Outcome("failed", error=f"The code of helpers changed during the sweep, so this run is in {aside}.")
        records.move_run(attempt, folder)
    except Exception as error:  # the task failed, or its workers kept dying
        return Outcome("failed", error=f"{type(error).__name__}: {error}")
    return _outcome(folder)


def _outcome(folder: Path) -> Outcome:
    if not (folder / "run.json").exists():
        return Outcome("not run")
    record = records.read_run(folder / "run.json")
    return Outcome(record["status"], record["seconds"], record["error"])


# Gathering its tables


def _gather(out: Path, runs: Runs, outcomes: Mapping[str, Outcome], named: list[str]) -> dict[str, bytes]:
    """The content of runs.csv and of each joined table, by its path in the sweep's folder."""
    rows = []
    parts = defaultdict(list)
    for run, parameters in runs.items():
        labels = {"run": run} | {name: _cell(parameters[name]) for name in named}
        rows.append(_labelled(pd.DataFrame([outcomes[run]]), labels))
        if outcomes[run].status != "completed":
            continue
        # A run's own cells are copied as text, so that no digit changes. Only the labels need guarding as formulas.
        safe_labels = {name: as_text(value) for name, value in labels.items()}
        for path in sorted((out / run / "tables").glob("*.csv")):
            try:
                table = pd.read_csv(path, dtype=str, keep_default_na=False)
            except pd.errors.EmptyDataError:
                continue
            parts[f"tables/{path.name}"].append(_labelled(table, safe_labels))

    files = {"runs.csv": csv_bytes(pd.concat(rows))}
    for name, tables in parts.items():
        files[name] = pd.concat(tables).to_csv(index=False, lineterminator="\n").encode()
    return files


def _cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _labelled(table: pd.DataFrame, labels: Mapping[str, Any]) -> pd.DataFrame:
    """With a column in front for each label. One whose name the table already uses gets a prefix."""
    columns = {f"sweep_{name}" if name in table else name: value for name, value in labels.items()}
    return pd.concat([pd.DataFrame(columns, table.index, dtype=object), table], axis=1)


def _gathered_before(out: Path) -> dict[str, str]:
    """The digest of each table that the last call wrote. A folder that may not be used is refused."""
    if not (out / "sweep.json").exists():
        if any(not path.name.startswith(".") for path in out.glob("*")):
            raise FileExistsError(f"{out} is not empty, and is not a sweep's folder. Choose another with --out.")
        return {}
    gathered = records.gathered_tables(out)
    for name, digest in gathered.items():
        if (out / name).exists() and file_digest(out / name) != digest:
            raise FileExistsError(f"{out / name} was edited, and the sweep would replace it. Rename or delete it.")
    return gathered


def _replace_tables(out: Path, tables: Mapping[str, bytes], gathered: Mapping[str, str]) -> dict[str, str]:
    """Put `tables` in the place of those `gathered` before, and return their digests. The user's own tables stay."""
    found = {path.relative_to(out).as_posix(): path for path in [*out.glob("runs.csv"), *out.glob("tables/*.csv")]}
    ours = [path for name, path in found.items() if file_digest(path) == gathered.get(name)]
    with atomic_folder(out, old=ours) as partial:
        for name, content in tables.items():
            write_bytes(partial / name, content)
    return {name: file_digest(out / name) for name in tables}
