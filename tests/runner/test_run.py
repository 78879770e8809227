import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_markdown_cell

from helpers.runner import catalog
from helpers.runner.catalog import Notebook
from helpers.runner.cli import _new_folder, main
from helpers.runner.parameters import resolve
from tests.runner import toys

PARAMETERS = """\
name: str = "a"  # a comment
seed: int = 0
rate: float = 0.1
flag: bool = True
layers: list[str] = ["x"]
sets: dict[str, str] | str = {"k": "v"}
pool: str | None = "mean"
output_dir: str | None = None
"""
BODY = """\
import os, pathlib, time
import helpers.base.files
print(name)
pathlib.Path(output_dir, "tables/summary.csv").write_text("score\\n0.75\\n")
assert name != "fail", "as asked"
if name == "die":
    os._exit(1)
time.sleep(60 * (name == "wait"))
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toys.write("toy.ipynb", PARAMETERS, BODY)
    return Notebook(tmp_path / "toy.ipynb")


def record():
    return json.loads(Path("out/run.json").read_text())


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("name", "007", "007"),
        ("name", "no", "no"),
        ("name", "[x", "[x"),
        ("rate", "1e-3", 0.001),
        ("flag", "false", False),
    ]
    + [
        ("layers", "1.10, b", ["1.10", "b"]),
        ("layers", "[1.10]", ["1.10"]),
        ("layers", "[]", []),
        ("layers", "null", []),
        ("pool", "null", None),
    ]
    + [("sets", "{no: a b}", {"no": "a b"}), ("sets", "a/folder", "a/folder"), ("seed", "12", 12)],
)
def test_a_flag_and_a_preset_get_the_declared_type(toy, name, text, value):
    assert resolve(toy, "demo", [(name, text)])[name] == value
    if text != "[x":
        Path("mine.yaml").write_text(f"{name}: {text}\r\n", encoding="utf-8-sig")
        assert resolve(toy, "mine.yaml", [])[name] == value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toy.ipynb", "-p", "sead", "1"], "Did you mean 'seed'"),
        (["toy.ipynb", "-p", "seed", "1.5"], "seed must be int"),
        (["toy.ipynb", "-p", "sets", "{a: "], "not valid YAML"),
        (["toy.ipynb", "-p", "sets", "{a: b, a: c}"], "'a' is given twice"),
        (["toy.ipynb", "-p", "output_dir", "x"], "--out"),
        (["04", "--preset", "papr"], "Did you mean 'paper'"),
        (["tyo.ipynb"], "Did you mean 'toy.ipynb'"),
        (["04_tcv"], "Did you mean '04_tcav'"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_made(toy, capsys, arguments, message):
    assert main(["run", *arguments, "--out", "out"]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_run_folder(toy, capsys):
    Path("helpers.py").write_text("raise SystemExit('the user has a helpers.py of their own')")
    text = '<script>x</script> "\\ é'
    assert main(["run", "toy.ipynb", "-p", "name", text, "--out", "out"]) == 0
    assert "0.75" in capsys.readouterr().out
    visible = {path.name for path in Path("out").glob("[!.]*")}
    assert visible == {"toy.ipynb", "toy.html", "figures", "tables", "run.json"}
    assert (record()["status"], record()["format_version"], record()["parameters"]["name"]) == ("completed", 1, text)
    assert nbformat.read("out/toy.ipynb", 4).cells[-1].outputs[0].text == text + "\n"
    assert "<script>x" not in Path("out/toy.html").read_text(encoding="utf-8")

    assert main(["run", "toy.ipynb", "--out", "out"]) == 2
    assert "--overwrite" in capsys.readouterr().err and record()["parameters"]["name"] == text
    Path("out/run.json").unlink()  # as after a kill
    Path("out/notes.txt").write_text("mine")
    assert main(["run", "toy.ipynb", "--out", "out", "--overwrite"]) == 0
    assert record()["parameters"]["name"] == "a" and Path("out/notes.txt").exists()


def test_braces_and_hyphens_in_paths_are_plain_characters(toy):
    toy.path.rename("{name}.ipynb")
    assert main(["run", "{name}.ipynb", "--out=-run{seed}{"]) == 0
    assert Path("-run{seed}{/{name}.html").exists() and len(list(Path().iterdir())) == 2


@pytest.mark.parametrize(("cell", "message"), [("a: Path = 'x'", "path as str"), ("a: int = ", "is not Python")])
def test_parameters_that_cannot_be_read_are_named(toy, capsys, cell, message):
    toys.write("toy.ipynb", cell, "")
    assert main(["list", "toy.ipynb"]) == 2 and message in capsys.readouterr().err


def test_a_folder_that_is_not_a_run_is_never_overwritten(toy):
    assert main(["run", "toy.ipynb", "--out", ".", "--overwrite"]) == 2
    assert list(Path().iterdir()) == [Path(toy.path.name)]
    Path("out/results").mkdir(parents=True)
    for content in ('{"another": "tool"}', "[]", "not JSON"):
        Path("out/run.json").write_text(content)
        assert main(["run", "toy.ipynb", "--out", "out", "--overwrite"]) == 2
    assert Path("out/results").exists()


@pytest.mark.parametrize(("name", "error"), [("fail", "AssertionError: as asked"), ("die", "DeadKernelError")])
def test_a_failed_run_keeps_its_notebook(toy, capsys, name, error):
    assert main(["run", "toy.ipynb", "-p", "name", name, "-p", "layers", "[]", "--out", "out"]) == 1
    assert ("layers is empty" in record()["error"]) == (name == "fail")
    assert error in capsys.readouterr().err and error in record()["error"] and record()["status"] == "failed"
    assert Path("out/toy.ipynb").exists() and Path("out/toy.html").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_says_so(toy, stop):
    command = [Path(sys.executable).with_name("conceptbook"), "run", "toy.ipynb", "-p", "name", "wait", "--out", "out"]
    # A shell starts background jobs with SIGINT ignored.
    process = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not Path("out/tables/summary.csv").exists() and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(stop)
    assert process.wait(50) == 130
    assert record()["status"] == "interrupted" and Path("out/toy.ipynb").exists()


def test_a_name_is_printed_whatever_the_terminals_encoding(toy, monkeypatch):
    toys.write("toy.ipynb", 'name: str = "条纹"', "")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252", write_through=True))
    assert main(["list", "toy.ipynb"]) == 0 and rb"\u6761" in printed.getvalue()


def test_runs_that_start_together_get_a_folder_each(toy):
    assert [_new_folder("a").name for _ in range(3)] == ["a", "a-2", "a-3"]


def test_list_shows_parameters_and_presets(capsys):
    assert main(["list"]) == 0
    listing = capsys.readouterr().out
    assert "04_tcav" in listing and "demo, open, paper" in listing and "seed: int = 0" in listing


@pytest.fixture
def lesson(toy):
    """A toy with a preview, links, and a parameter that was once called size."""
    text = [
        new_markdown_cell("The defaults find 64.", metadata={"tags": ["preview"]}),
        new_markdown_cell(r"See [the limits](../docs/limits.md#sizes), [the tables](tables) and $\frac{1}$."),
    ]
    parameters = "image_size: int = 64  # in pixels\nseed: int = 0"
    toys.write("toy.ipynb", parameters, "print(image_size)", text, renamed={"size": "image_size"})
    return Notebook(toy.path)


def page():
    return BeautifulSoup(Path("out/toy.html").read_text("utf-8"), "html.parser")


def test_an_older_name_reaches_the_notebook_and_the_page_says_what_changed(lesson):
    assert main(["run", "toy.ipynb", "-p", "size", "32", "--out", "out"]) == 0
    assert record()["parameters"] == {"image_size": 32, "size": 32, "seed": 0}
    executed = nbformat.read("out/toy.ipynb", 4)
    nbformat.validate(executed)
    assert executed.cells[-1].outputs[0].text == "32\n" and "defaults find" not in str(executed)
    folded = {x.summary.text: x.extract().pre.text for x in page().select("details")}
    assert "image_size = 32" in folded["The settings that this run used"]
    assert "= 64" in folded["The default settings, which the next cell replaces"]
    note = page().select(".text")[1].text
    assert "This run changed" in note and "image_size = 32" in note and "seed" not in note
    assert "defaults find" not in page().text

    Path("out/toy.ipynb").replace("toy.ipynb")
    assert main(["run", "toy.ipynb", "--out", "out", "--overwrite"]) == 0
    assert "This run changed" not in page().text


def test_a_run_with_the_defaults_keeps_its_preview_and_only_links_that_travel(lesson):
    assert main(["run", "toy.ipynb", "-p", "size", "64", "--out", "out"]) == 0
    assert "defaults find" in page().text and "This run changed" not in page().text
    assert [link["href"] for link in page().select("a")] == ["tables"] and "the limits (docs/limits.md)" in page().text
    assert "](../" not in Path("out/toy.ipynb").read_text("utf-8")


@pytest.mark.parametrize(
    ("preset", "flags", "value"),
    [
        ("size: 32", [], 32),
        ("size: 32", [("image_size", "16")], 16),
        ("image_size: 32", [("size", "16")], 16),
        ("size: 32\nimage_size: 32", [("size", "16"), ("image_size", "16")], 16),
    ],
)
def test_a_flag_overrides_a_preset_by_either_name(lesson, preset, flags, value):
    Path("mine.yaml").write_text(preset)
    assert resolve(lesson, "mine.yaml", flags) == {"image_size": value, "seed": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preset", "mine.yaml"], "two names of one parameter. Set only image_size."),
        (["-p", "image_size", "1", "-p", "size", "2"], "two names of one parameter. Set only image_size."),
        (["-p", "size", "big"], "Parameter size must be int"),
    ],
)
def test_two_names_may_not_disagree(lesson, capsys, arguments, message):
    Path("mine.yaml").write_text("size: 1\nimage_size: 2")
    assert main(["run", "toy.ipynb", *arguments, "--out", "out"]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_list_gives_the_older_name(lesson, capsys):
    assert main(["list", "toy.ipynb"]) == 0
    assert "image_size: int = 64  # in pixels (older name: size)\n    seed: int = 0\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("renamed", "message"), [({"a": "b"}, "a is a parameter"), ({"c": "d"}, "'d'"), (["a"], "a mapping")]
)
def test_a_faulty_renaming_is_refused(toy, capsys, renamed, message):
    toys.write("toy.ipynb", "a: int = 1\nb: int = 2", "", renamed=renamed)
    assert main(["run", "toy.ipynb", "--out", "out"]) == 2 and message in capsys.readouterr().err


@pytest.fixture
def project(lesson, tmp_path, monkeypatch):
    """The lesson is one of ours, with a preset, and toy.ipynb is free to be a user's copy of it."""
    monkeypatch.setattr(catalog, "PROJECT", tmp_path / "project")
    for folder in ("notebooks", "data/presets/toy"):
        Path("project", folder).mkdir(parents=True)
    Path("project/notebooks/toy.ipynb").write_bytes(lesson.path.read_bytes())
    Path("project/data/presets/toy/open.yaml").write_text("image_size: 224")
    Path("project/data/roles.yaml").write_text("{}")


def test_a_copy_from_before_a_renaming_still_takes_our_presets(project):
    toys.write("toy.ipynb", "size: int = 64", "")
    assert resolve(Notebook(Path("toy.ipynb")), "open", []) == {"size": 224}


def test_a_copy_with_edited_defaults_loses_the_preview(project):
    Path("toy.ipynb").write_text(Path("toy.ipynb").read_text().replace("int = 64", "int = 8"))
    assert main(["run", "toy.ipynb", "--out", "out"]) == 0
    assert "defaults find" not in page().text and "image_size = 8" in page().select(".text")[1].text
