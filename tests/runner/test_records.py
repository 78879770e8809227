import json
from pathlib import Path

import pytest

from helpers.runner import records
from helpers.runner.catalog import find_notebook

pytestmark = pytest.mark.usefixtures("home")


def put(name, content="x"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Path(name)


def version_1(notebook="toy", status="completed", **parameters):
    header = {"format": "conceptbook run", "format_version": 1}
    return header | {"notebook": notebook, "status": status, "parameters": parameters}


@pytest.mark.parametrize("has_both_names", [False, True])
@pytest.mark.parametrize(
    ("number", "renamed"),
    [
        ("02", {"parts_dir": "checkpoint_dir"}),
        ("06", {"n_draws": "n_trials"}),
        ("07", {"classes": "class_images", "crop": "image_size", "precision": "dtype"}),
        *((number, {"precision": "dtype", "size": "image_size"}) for number in ("03", "08", "09", "10")),
    ],
)
def test_a_run_and_a_sweep_of_version_1_open_with_todays_names(number, renamed, has_both_names):
    notebook = find_notebook(number)
    today = {new: f"value of {new}" for new in renamed.values()} | {"seed": 3}
    stored = {old: today[new] for old, new in renamed.items()} | (today if has_both_names else {"seed": 3})
    path = put("out/run-a/run.json", version_1(notebook.name, **stored))
    put("out/run-a/tables/summary.csv")
    before = path.read_bytes()
    record = records.read_run(path)
    assert (record["parameters"], record["files"]) == (today, ["tables/summary.csv"])
    assert today.keys() <= notebook.parameters.keys() and path.read_bytes() == before

    index = {"format": "conceptbook sweep", "format_version": 1, "notebook": notebook.name, "runs": {"run-a": stored}}
    for name in ("runs.csv", "tables/summary.csv", "tables/mine.csv"):
        put(f"out/{name}")
    put("out/sweep.json", index)
    assert [run["parameters"] for run in records.completed_runs(Path("out")).values()] == [today]
    assert records.gathered_tables(Path("out")).keys() == {"runs.csv", "tables/summary.csv"}


def test_another_notebooks_names_are_its_own():
    assert records.read_run(put("run.json", version_1(size=3)))["parameters"] == {"size": 3}


@pytest.mark.parametrize(
    ("content", "message"), [("[]", "not a saved"), (version_1() | {"format_version": 3}, "Upgrade conceptbook")]
)
def test_what_we_cannot_read_is_refused(content, message):
    with pytest.raises(ValueError, match=message):
        records.read_run(put("run.json", content))


def test_only_completed_and_current_runs_are_found():
    for name in ("alone", "sweep/run-now", "sweep/run-outdated", "sweep/.attempts/run-now-1/run"):
        put(f"{name}/run.json", version_1())
    put("failed/run.json", version_1(status="failed"))
    put("theirs/run.json", "not JSON")
    put("sweep/sweep.json", {"format": "conceptbook sweep", "runs": {"run-now": {}}})
    assert [folder.name for folder in records.completed_runs(Path())] == ["alone", "run-now"]


def finished(folder, *files):
    for name in files:
        put(f"{folder}/{name}", folder)
    records.write_run(Path(folder), {"notebook": "toy"})
    return Path(folder)


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "run.json"]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_run_replaces_all_of_the_earlier_one_and_nothing_else():
    old = finished("old", "toy.html", "tables/a.csv", "tables/b.csv", "results/deep/c.json", "saved/resume.pt")
    put("old/tables/mine.csv", "mine")
    records.move_run(finished("new", "tables/a.csv", "extra/d.txt"), old)
    kept = {"tables/mine.csv": "mine", "saved/resume.pt": "old"}
    assert contents(old) == {"tables/a.csv": "new", "extra/d.txt": "new", **kept}
    assert records.read_run(old / "run.json")["files"] == ["tables/a.csv"]
    assert not Path("new").exists() and not (old / "results").exists()

    with pytest.raises(FileExistsError, match="mine.csv"):
        records.move_run(finished("third", "tables/mine.csv"), old)
    assert contents(old)["tables/mine.csv"] == "mine" and contents(Path("third")) == {"tables/mine.csv": "third"}


def test_an_unlisted_file_that_a_run_writes_again_is_set_aside():
    old = finished("old", "tables/a.csv")
    put("old/notes.txt", "mine")
    records.move_run(finished("new", "tables/a.csv", "notes.txt"), old)
    assert sorted(path.read_text() for path in old.rglob("notes.txt")) == ["mine", "new"]
