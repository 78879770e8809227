"""A run's name changes with all that makes the run, and with nothing else."""

import os
from pathlib import Path

import pandas as pd
import pytest

from helpers.runner.catalog import Notebook
from helpers.runner.resume import run_names
from tests.runner import toys

PARAMETERS = 'images: str = ""\ncheckpoint_dir: str = ""\ntrain: bool = True'


@pytest.fixture(autouse=True)
def toy(home):
    toys.write("toy.ipynb", PARAMETERS, "")


def name_of(parameters, out="out"):
    [name] = run_names(Notebook(Path("toy.ipynb")), [parameters], Path(out))
    return name


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("pictures/deep/a.png", True),
        ("pictures/new.png", True),
        ("root/nih_cxr14/a.png", True),
        ("root/scans/images/one.png", True),
        ("root/scans/images/unlisted.png", False),
        ("root/scans/masks/beak/One.tif", True),
        ("root/scans/reports/one.txt", True),
        ("root/scans/sweep.log", False),
        ("pictures/.DS_Store", False),
        ("pictures/out/runs.csv", False),
        ("pictures/saved/resume.pt", False),
        ("local/model.safetensors", True),
    ],
)
def test_a_runs_name_follows_the_content_of_its_data(path, counts):
    def put(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        os.utime(name, (0, 0))

    def name():
        given = {
            "sets": {"a": ["pictures"]},
            "dataset": "nih",
            "source": "scans/t.csv",
            "checkpoint_dir": "pictures/saved",
        }
        given["models"] = {"hf:local": "layer"}
        return name_of(given | {"text": "x" * 999, "e": ""}, out="pictures/out")

    for file in ("pictures/deep/a.png", "root/nih_cxr14/a.png", "root/scans/images/one.png", "local/model.safetensors"):
        put(file, "old")
    put("root/scans/t.csv", "image;patient\none.png;1\n")
    before = name()
    put(path, "new")
    assert (name() != before) == counts


@pytest.mark.parametrize("source", ["birds", "birds/labels"])
@pytest.mark.parametrize("form", ["utf-8", "utf-16", "cp1252", "xlsx"])
def test_a_runs_name_follows_the_images_that_a_table_points_to(source, form):
    for folder in ("birds", "photos"):
        Path("root", folder).mkdir(parents=True)
    table, suffix = pd.DataFrame({"image": ["..\\Photos\\Zèbre, 1.PNG"], "label": ["a"]}), ".csv"
    if form == "xlsx":
        table.to_excel(f"root/birds/labels{(suffix := '.xlsx')}")
    else:
        table.to_csv("root/birds/labels.csv", encoding=form)
    names = []
    for file in ("ze\u0300bre, 1.png", "unlisted.png", "ze\u0300bre, 1.png"):
        Path("root/photos", file).write_text(str(len(names)))
        given = {"source": source if source == "birds" else source + suffix}
        names.append(name_of(given))
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize("value", ["pictures", "pictures/*.png", "../pictures/*.png", {"striped": "pictures"}])
def test_only_a_scratch_folder_is_exempt_from_being_data(value):
    notebook, names = Notebook(Path("toy.ipynb")), set()
    given = {"sets" if isinstance(value, dict) else "images_dir": value, "separator": "/"}
    Path("pictures").mkdir()
    Path("root").mkdir()
    for text in "ab":
        Path("pictures/a.png").write_text(text)
        names.add(name_of(given))
    assert len(names) == 2 and not notebook.roles.scratch_folders(given)


@pytest.mark.parametrize(("train", "n_names"), [(True, 2), (False, 3)])
def test_a_notebook_declares_which_parameters_are_data_and_which_scratch(train, n_names):
    roles = {"data": ["checkpoint_dir"], "scratch": ["images"], "scratch_if": "train"}
    toys.write("toy.ipynb", PARAMETERS, "", roles=roles)
    names = []
    for folder in "aabc":
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "file").write_text(str(len(names)))
        names.append(name_of({"checkpoint_dir": "a", "images": "b", "name": "c", "train": train}))
    assert names[0] != names[1] and names[2] == names[3] and len(set(names)) == n_names


def test_a_runs_name_follows_its_notebook_code_and_parameters(monkeypatch):
    names = [name_of({"seed": 1}), name_of({"seed": 0})]
    toys.write("toy.ipynb", PARAMETERS, "pass")
    names.append(name_of({"seed": 0}))
    Path("code").mkdir()
    monkeypatch.setattr("helpers.base.digests.__file__", "code/base/digests.py")
    for text in "ab":
        Path("code/module.py").write_text(text)
        names.append(name_of({"seed": 0}))
    assert len(set(names)) == 5 and name_of({"seed": 0}) == names[-1]


@pytest.mark.parametrize(
    ("file", "counts"), [("nets.py", True), ("parts/blocks.py", True), ("losses.py", True), ("analysis.py", False)]
)
def test_a_runs_name_follows_the_users_modules_that_it_imports(file, counts):
    toys.write("toy.ipynb", PARAMETERS, "import numpy as np, nets\nif True:\n    from losses import focal")
    Path("parts").mkdir()
    for name in ("parts/blocks.py", "losses.py", "analysis.py"):
        Path(name).write_text("import nets")
    Path("nets.py").write_text("from parts.blocks import Block")
    before = name_of({})
    Path(file).write_text(Path(file).read_text() + "\nscale = 2")
    assert (name_of({}) != before) == counts
