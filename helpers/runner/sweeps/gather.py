"""Join the tables of a sweep's runs, with their parameters as columns."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from helpers.base.files import as_text, atomic, write_csv


def outcome(folder: Path, lost: str | None = None) -> dict[str, Any]:
    """`lost` says why the last attempt left no folder."""
    if lost or not (folder / "run.json").exists():
        return {"status": "failed" if lost else "not run", "seconds": None, "error": lost}
    record = json.loads((folder / "run.json").read_bytes())
    return {key: record[key] for key in ("status", "seconds", "error")}


def gather(out: Path, runs: Mapping[str, dict[str, Any]], named: Sequence[str], lost: Mapping[str, str]) -> int:
    """Write runs.csv and tables/, and return the number of runs that did not complete."""
    rows, parts = [], defaultdict(list)
    for name, parameters in runs.items():
        given = {key: _cell(parameters[key]) for key in named}
        ended = outcome(out / name, lost.get(name))
        rows.append(_labelled(pd.DataFrame([ended]), name, given))
        for path in sorted(out.glob(f"{name}/tables/*.csv")) if ended["status"] == "completed" else []:
            with suppress(pd.errors.EmptyDataError):
                table = pd.read_csv(path, dtype=str, keep_default_na=False)  # as text, so that no digit changes
                parts[path.name].append(_labelled(table, name, {key: as_text(x) for key, x in given.items()}))
    for path in out.glob("tables/*.csv"):
        if path.name not in parts:
            path.unlink()
    for name, tables in parts.items():
        with atomic(out / "tables" / name) as partial:
            pd.concat(tables).to_csv(partial, index=False, lineterminator="\n")
    index = pd.concat(rows)
    write_csv(out / "runs.csv", index)
    return int((index.status != "completed").sum())


def _cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _labelled(table: pd.DataFrame, run: str, given: Mapping[str, Any]) -> pd.DataFrame:
    """A name that the table uses for a column of its own gets a prefix."""
    columns = {f"sweep_{key}" if key in table else key: value for key, value in {"run": run, **given}.items()}
    return pd.concat([pd.DataFrame(columns, table.index, dtype=object), table], axis=1)
