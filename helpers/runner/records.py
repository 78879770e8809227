"""The stored formats of runs and sweeps: write and read run.json and sweep.json, and replace a run in its folder."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from helpers.base.digests import file_digest
from helpers.base.files import check_format, write_json

RUN_FORMAT = "conceptbook run"
SWEEP_FORMAT = "conceptbook sweep"
VERSION = 2  # of both
MANUAL = "manual"  # the subfolder of a run with the pages that its own page links to

# In version 1, a parameter of these lessons was recorded under an older name, or under both.
_OLDER_NAMES = {
    "02_table1_benchmark": {"parts_dir": "checkpoint_dir"},
    "03_medical_task": {"precision": "dtype", "size": "image_size"},
    "06_sensitivity": {"n_draws": "n_trials"},
    "07_training_tracking": {"classes": "class_images", "crop": "image_size", "precision": "dtype"},
    "08_acam": {"precision": "dtype", "size": "image_size"},
    "09_acam_ablations": {"precision": "dtype", "size": "image_size"},
    "10_probing_acam": {"precision": "dtype", "size": "image_size"},
}


def read_run(path: Path) -> dict[str, Any]:
    """The content of a run.json, with today's entries and names whichever release wrote it."""
    record = _read_json(path)
    check_format(path, record, RUN_FORMAT, VERSION)
    if record["format_version"] == 1:
        new_names = _OLDER_NAMES.get(record["notebook"], {})
        record["parameters"] = {new_names.get(name, name): value for name, value in record["parameters"].items()}
        record["files"] = _outputs(path.parent, record["notebook"])
    return record


def write_run(folder: Path, record: Mapping[str, Any]) -> None:
    """Finish a run's folder. Listing its files lets a later run tell them from those that the user adds."""
    header = {"format": RUN_FORMAT, "format_version": VERSION}
    digests = _read_json(folder / "data.json")
    files = _outputs(folder, record["notebook"])
    write_json(folder / "run.json", {**header, **record, "data": digests, "files": files})


def completed_runs(folder: Path) -> dict[Path, dict[str, Any]]:
    """The record of each completed run at or under `folder`. Of a sweep's runs, only its latest call's count."""
    found = {}
    for path in sorted(folder.rglob("run.json")):
        if ".attempts" in path.parts or not has_format(path, RUN_FORMAT):
            continue
        run_folder = path.parent.resolve()
        index = _read_json(run_folder.parent / "sweep.json")
        is_outdated = index.get("format") == SWEEP_FORMAT and run_folder.name not in index["runs"]
        record = read_run(path)
        if record["status"] == "completed" and not is_outdated:
            found[run_folder] = record
    return found


def move_run(source: Path, folder: Path) -> None:
    """Put the finished run in `source` in the place of any run in `folder`. No file of the user's is lost."""
    new = read_run(source / "run.json")
    in_place = set(_outputs(folder, new["notebook"]))
    earlier = _read_json(folder / "run.json")
    if "files" in earlier:
        old_files = set(_outputs(folder, earlier["notebook"])) & set(earlier["files"])
        if taken := sorted((in_place - old_files) & set(new["files"])):
            raise FileExistsError(f"{folder / taken[0]} is not the earlier run's, so the new run stays in {source}.")
        unlisted = set()
    else:  # version 1, or a run that was killed outright
        old_files = set()
        unlisted = in_place

    # What is in the way, and may be the user's, is set aside.
    left_behind = {source / "run.json", *source.glob(".*.lock")}
    moving = sorted(set(source.rglob("*")) - left_behind)
    in_the_way = {path.relative_to(source).as_posix() for path in moving} - old_files
    aside = folder / f"replaced-{datetime.now():%Y%m%d-%H%M%S}"
    for name in sorted(unlisted | in_the_way):
        if (folder / name).is_file():
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(aside / name)

    # The old record goes first and the new one comes last, so that neither ever describes the other run's files.
    (folder / "run.json").unlink(missing_ok=True)
    for name in old_files:
        (folder / name).unlink()
        with suppress(OSError):  # only the folders that this leaves empty
            os.removedirs((folder / name).parent)

    folder.mkdir(exist_ok=True)
    for path in moving:
        target = folder / path.relative_to(source)
        if path.is_dir() and not path.is_symlink():
            target.mkdir(exist_ok=True)
        else:
            shutil.move(path, target)
    (source / "run.json").replace(folder / "run.json")
    shutil.rmtree(source, ignore_errors=True)


def gathered_tables(folder: Path) -> dict[str, str]:
    """The digest of each table that a sweep's last call wrote, by its path in the sweep's folder."""
    index = _read_json(folder / "sweep.json")
    check_format(folder / "sweep.json", index, SWEEP_FORMAT, VERSION)
    if index["format_version"] > 1:
        return index["gathered"]
    # Version 1 does not list them. They were runs.csv, and the tables that its runs have too.
    names = {"runs.csv", *(f"tables/{table.name}" for table in folder.glob("run-*/tables/*.csv"))}
    return {name: file_digest(folder / name) for name in names if (folder / name).exists()}


def write_sweep_index(folder: Path, notebook: str, runs: Mapping[str, Any], gathered: Mapping[str, str]) -> None:
    """`runs` has each run's parameters, and `gathered` the digest of each table that the sweep wrote."""
    header = {"format": SWEEP_FORMAT, "format_version": VERSION}
    write_json(folder / "sweep.json", {**header, "notebook": notebook, "runs": runs, "gathered": gathered})


def has_format(path: Path, kind: str) -> bool:
    """Other tools write files of our names too."""
    return _read_json(path).get("format") == kind


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or is not a mapping in JSON."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _outputs(folder: Path, notebook: str) -> list[str]:
    """The files that lie where a run of this notebook puts its own, as paths from the run's folder."""
    name = Path(notebook).name
    paths = [folder / "data.json", folder / f"{name}.ipynb", folder / f"{name}.html"]
    for subfolder in ("figures", "tables", "results", MANUAL):
        paths += sorted((folder / subfolder).rglob("*"))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]
