import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import nbformat
import papermill
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from helpers.runner import catalog, run
from helpers.runner.catalog import Notebook
from helpers.runner.cli import main
from helpers.runner.parameters import resolve
from helpers.runner.records import read_run
from tests.runner import toys

PARAMETERS = """\
name: str = "a"
output_dir: str | None = None
"""
BODY = """\
import os, pathlib, sys, time
from helpers.base.messages import progress
print(name)
with progress("Fitting", 3) as bar:
    bar.refresh()
    pathlib.Path(output_dir, "tables/summary.csv").write_text(f"score\\n0.75{len(name)}\\n")
assert name != "fail", "as asked"
if name == "die":
    os._exit(1)
if name == "exit":
    sys.exit()
time.sleep(600 * (name == "wait"))
"""
ENTRIES = {"toy.ipynb", "toy.html", "figures", "tables", "run.json"}


@pytest.fixture(autouse=True)
def toy(home):
    toys.write("toy.ipynb", PARAMETERS, BODY)
    return Notebook(home / "toy.ipynb")


def record(folder="out"):
    return read_run(Path(folder, "run.json"))


def visible(folder):
    return {path.name for path in Path(folder).glob("[!.]*")}


def test_a_run_folder_and_how_it_is_replaced(capsys):
    Path("helpers.py").write_text("raise SystemExit('the user has a helpers.py of their own')")
    text = '<script>x</script> "\\ é'
    command = ["run", "toy.ipynb", "--out", "out"]
    assert main([*command, "-p", "name", text]) == 0
    out, err = capsys.readouterr()
    assert "0.7523" in out and visible("out") == ENTRIES
    assert "[cell 2/2] Toy\n" in err and "[cell 2/2] Fitting: 0% 0/3" in err and "\r" not in err
    first = record()
    assert (first["status"], first["format_version"], first["parameters"]["name"]) == ("completed", 2, text)
    outputs = nbformat.read("out/toy.ipynb", 4).cells[-1].outputs
    assert "".join(output.text for output in outputs if output.name == "stdout") == text + "\n"
    assert "Fitting" not in str(outputs)
    assert "<script>x" not in Path("out/toy.html").read_text(encoding="utf-8")

    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err and record() == first

    # A run that fails keeps its notebook, and leaves the earlier run whole.
    assert main([*command, "--overwrite", "-p", "name", "fail"]) == 1
    failed = record("out/attempt")
    assert failed["status"] == "failed" and failed["error"] == "AssertionError: as asked"
    assert re.search("as asked.*notebook is in out.attempt.*is kept", capsys.readouterr().err, re.DOTALL)
    assert record() == first and "0.7523" in Path("out/tables/summary.csv").read_text()
    assert visible("out/attempt") == ENTRIES

    Path("out/run.json").unlink()  # as after a kill
    Path("out/notes.txt").write_text("mine")
    Path("out/tables/mine.csv").write_text("mine")
    assert main([*command, "--overwrite"]) == 0
    [aside] = Path("out").glob("replaced-*")
    assert (aside / "tables/mine.csv").read_text() == "mine"
    assert record()["parameters"]["name"] == "a" and Path("out/tables/summary.csv").read_text() == "score\n0.751\n"
    assert visible("out") == ENTRIES | {"notes.txt", "attempt", aside.name}


@pytest.mark.parametrize(("name", "error"), [("exit", "exited early, in cell 2"), ("die", "DeadKernelError")])
def test_a_run_that_stops_short_has_failed(toy, capsys, name, error):
    toy.path.rename("{name}.ipynb")  # braces and hyphens in paths are plain characters
    assert main(["run", "{name}.ipynb", "-p", "name", name, "--out=-run{seed}{"]) == 1
    failed = record("-run{seed}{")
    assert failed["status"] == "failed" and error in failed["error"] and error in capsys.readouterr().err
    assert {"{name}.ipynb", "{name}.html"} < visible("-run{seed}{") and len(list(Path().iterdir())) == 2


def test_a_students_copy_runs_past_a_wrong_answer_and_then_fails():
    check = new_code_cell("assert False, 'Not quite'", metadata={"tags": ["check", "raises-exception"]})
    toys.write("toy.ipynb", PARAMETERS, "print('went', 'on')", [check])
    assert main(["run", "toy.ipynb", "--out", "out"]) == 1
    assert "Not quite" in record()["error"] and "went on" in Path("out/toy.html").read_text("utf-8")


def test_a_run_whose_summary_is_empty_has_succeeded():
    toys.write("toy.ipynb", PARAMETERS, "import pathlib\npathlib.Path(output_dir, 'tables/summary.csv').touch()")
    assert main(["run", "toy.ipynb", "--out", "out"]) == 0


def test_a_folder_that_is_not_a_run_is_never_overwritten(toy):
    assert main(["run", "toy.ipynb", "--out", ".", "--overwrite"]) == 2
    assert list(Path().iterdir()) == [Path(toy.path.name)]
    Path("out/results").mkdir(parents=True)
    later_release = '{"format": "conceptbook run", "format_version": 99}'
    for content in ('{"another": "tool"}', "[]", "not JSON", later_release):
        Path("out/run.json").write_text(content)
        assert main(["run", "toy.ipynb", "--out", "out", "--overwrite"]) == 2
    assert {path.name for path in Path("out").iterdir()} == {"results", "run.json"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_says_so(stop):
    command = [Path(sys.executable).with_name("conceptbook"), "run", "toy.ipynb", "-p", "name", "wait", "--out", "out"]
    # A shell starts background jobs with SIGINT ignored.
    process = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not Path("out/tables/summary.csv").exists() and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(stop)
    assert process.wait(240) == 130
    assert record()["status"] == "interrupted" and Path("out/toy.ipynb").exists()


def test_runs_that_start_together_get_a_folder_each():
    assert [run.new_folder(Path("runs/a")).name for _ in range(3)] == ["a", "a-2", "a-3"]


def test_each_bar_of_a_long_cell_is_reported_now_and_then(toy, capsys, monkeypatch):
    second = 0
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: second))
    log = run.ProgressLog(toy)
    log.start_cell(new_markdown_cell("Text.\n\n## Table 1"), 0)
    log.start_cell(new_code_cell(metadata={"tags": ["injected-parameters"]}), 1)
    log.start_cell(new_code_cell(), 2)
    log.write("UserWarning: not progress\n")
    for second in range(45):
        log.write(f"\rFitting: {second:3}%|██  | {second}/100")
        log.write(f"\n\rPasses: {second:3}%|    | {second}/100\x1b[A\r      \r")
    assert capsys.readouterr().err.splitlines() == [
        "0:00:00 [cell 1/2] Table 1",
        "0:00:00 [cell 1/2] Fitting: 0% 0/100",
        "0:00:00 [cell 1/2] Passes: 0% 0/100",
        "0:00:30 [cell 1/2] Fitting: 30% 30/100",
        "0:00:30 [cell 1/2] Passes: 30% 30/100",
    ]


# What the reader gets. These tests start no kernel.


@pytest.fixture
def lesson():
    """A toy with a preview and links."""
    text = [
        new_markdown_cell("Our runs find 64.", metadata={"tags": ["preview"]}),
        new_markdown_cell(r"See [the limits](../docs/limits.md#sizes), [the tables](tables) and $\frac{1}$."),
    ]
    toys.write("toy.ipynb", "image_size: int = 64\nseed: int = 0", "print(image_size)", text)


def presented(**flags):
    """The page of toy.ipynb, with the parameters set as in a run."""
    notebook = Notebook(Path("toy.ipynb"))
    parameters = resolve(notebook, "demo", flags.items())
    Path("out/tables").mkdir(parents=True, exist_ok=True)
    papermill.execute_notebook("toy.ipynb", "out/toy.ipynb", parameters, kernel_name="python3", prepare_only=True)
    run.present(notebook, parameters, Path("out/toy.ipynb"))
    return BeautifulSoup(Path("out/toy.html").read_text("utf-8"), "html.parser")


def test_the_page_says_what_changed(lesson):
    page = presented(image_size=32)
    executed = nbformat.read("out/toy.ipynb", 4)
    nbformat.validate(executed)
    folded = {x.summary.text: x.pre.text for x in page.select("details")}
    assert "image_size = 32" in folded["The settings that this run used"]
    assert "= 64" in folded["The default settings, which the next cell replaces"]
    note = page.select(".text")[1].text
    assert "This run changed" in note and "image_size = 32" in note and "seed" not in note
    assert "not from this run" in note and "Our runs find" in page.select(".text")[2].text

    Path("out/toy.ipynb").replace("toy.ipynb")
    assert "This run changed" not in presented().text


def test_a_run_with_the_defaults_has_no_note_and_only_links_that_travel(lesson):
    page = presented(image_size=64)
    assert "Our runs find" in page.text and "This run changed" not in page.text
    assert [link["href"] for link in page.select("a")] == ["tables"] and "the limits (docs/limits.md)" in page.text
    assert "](../" not in Path("out/toy.ipynb").read_text("utf-8")


def test_a_copy_with_edited_defaults_says_so(lesson, home, monkeypatch):
    monkeypatch.setattr(catalog, "PROJECT", home / "project")
    Path("project/notebooks").mkdir(parents=True)
    Path("project/notebooks/toy.ipynb").write_bytes(Path("toy.ipynb").read_bytes())
    Path("toy.ipynb").write_text(Path("toy.ipynb").read_text().replace("int = 64", "int = 8"))
    page = presented()
    assert "image_size = 8" in page.select(".text")[1].text


def test_the_page_keeps_warnings_and_no_progress_bar(toy):
    bar = "\rFitting:  33%|███▎      | 1/3 [00:02<00:04,  2.0s/CAV]"
    content = nbformat.read(toy.path, 4)
    written = [bar, f"{bar}  UserWarning: few images\n", "\r      ", "\r", f"\r   \r{bar}"]
    content.cells[-1].outputs = [new_output("stream", name="stderr", text=text) for text in written]
    nbformat.write(content, "run.ipynb")
    run.present(toy, {}, Path("run.ipynb"))
    assert [output.text for output in nbformat.read("run.ipynb", 4).cells[-1].outputs] == ["UserWarning: few images\n"]
