"""Keep measured tables under data/results/NAME/, with the command, commit, hardware and data behind them.

python -m tests.benchmarks.recording RUN_FOLDER NAME "what the data was"
"""

import gzip
import json
import sys
from pathlib import Path

from helpers.base.files import PROJECT, write_csv, write_json
from helpers.base.provenance import environment
from helpers.runner.catalog import find_notebook
from helpers.runner.parameters import resolve

RESULTS = PROJECT / "data/results"
LARGE = 1_024_000  # bytes, past which a table is compressed


def record(name, tables, data):
    """A benchmark's tables."""
    facts = environment()  # before the tables change the checkout
    for key, table in tables.items():
        print(table.to_string(index=False))
        write_csv(RESULTS / name / f"{key}.csv", table.round(6))
    command = " ".join(["python", "-m", sys.modules["__main__"].__spec__.name, *sys.argv[1:]])
    write_json(RESULTS / name / "record.json", {"command": command, "data": data} | facts)


def record_run(folder, name, data):
    """A notebook's tables, from a run of the parameters in data/results/NAME/parameters.yaml."""
    run = json.loads(Path(folder, "run.json").read_bytes())
    if run["status"] != "completed":
        sys.exit(f"That run's status is {run['status']!r}.")
    for old in (RESULTS / name).glob("*.csv*"):
        old.unlink()
    for table in Path(folder, "tables").glob("*.csv"):
        content = table.read_bytes()
        if len(content) > LARGE:
            (RESULTS / name / f"{table.name}.gz").write_bytes(gzip.compress(content, mtime=0))
        else:
            (RESULTS / name / table.name).write_bytes(content)
    command = f"conceptbook run {run['notebook'][:2]} --preset {run['preset']}"
    notebook = find_notebook(run["notebook"])
    preset = resolve(notebook, run["preset"], [])
    run["parameters"] |= {name: preset[name] for name in notebook.roles.scratch}  # they change no result
    facts = {key: run[key] for key in ("started", "commit", "versions", "hardware", "parameters")}
    write_json(RESULTS / name / "record.json", {"command": command, "data": data} | facts | {"digests": run["data"]})


if __name__ == "__main__":
    record_run(*sys.argv[1:])
