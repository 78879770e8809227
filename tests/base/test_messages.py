"""Ordinary slips get a message in the user's terms, with the likely fix."""

import re
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch

import helpers
from helpers.data import load_concepts, load_images
from helpers.data.sampling import make_plan
from helpers.plots.style import literal
from tests import toys


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONCEPTBOOK_DATA", "root")
    toys.folder(Path("root/dtd/banded"), range(12))
    Path("list.csv").write_text("image")


SLIPS = {
    "Did you mean 'root/dtd/banded'": lambda model: load_images("DTD/bandde"),
    "conceptbook fetch": lambda model: load_images("imagenette/train"),
    "Patterns are not expanded": lambda model: load_images("dtd/*.png"),
    "list.csv is not an image. Give a folder": lambda model: load_images("list.csv"),
    "list.csv is a file. Give the folder": lambda model: load_concepts("list.csv"),
    "Each concept needs a name": lambda model: load_concepts(["dtd/banded"]),
    "same name": lambda model: load_concepts({1: "dtd", "1": "dtd"}),
    "root is a folder. Give the file": lambda model: helpers.CAV.load("root"),
    "root is a folder. Give the name of a file": lambda model: helpers.CAV(torch.ones(1), 0).save("root"),
    "list.csv is a file, but a folder is needed": lambda model: helpers.CAV(torch.ones(1), 0).save("list.csv/a/b"),
    "root holds no result.json": lambda model: helpers.TCAVResult.load("root"),
    "Give the folder of a result": lambda model: helpers.TCAVResult.load("list.csv"),
    "This machine has 'cpu'": lambda model: helpers.predict(model, toys.noise(1, 0), device="gpu"),
    "at least one method": lambda model: helpers.tcav(model, **toys.job(method=[])),
    "groups= must be a function": lambda model: helpers.tcav(model, **toys.job(groups=[1, 2])),
    "data is empty": lambda model: helpers.train(model, [], helpers.Recipe(epochs=1)),
    "from_classes": lambda model: helpers.train(model, "dtd", helpers.Recipe(epochs=1)),
    "not the text '1e-3'": lambda model: helpers.Recipe(epochs=1, learning_rate="1e-3"),
    "TCAVResult.load opens": lambda model: helpers.ablate(model, "saved", toys.noise(1, 0), 1),
    "CAV.load": lambda model: helpers.rank_images(model, "saved", toys.noise(1, 0)),
}


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_is_named(cnn, message):
    with pytest.raises((ValueError, TypeError, OSError), match=re.escape(message)):
        SLIPS[message](cnn)


def plan(groups, notices):
    return make_plan({"a": "dtd"}, "synthetic:red:20", notices, n_sets=2, set_size=3, seed=0, groups=groups)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda path: re.match(r"\d{3}", path.name), r"\.group\(\)"),
        (lambda path: (1, re.match(r"\d{3}", path.name)), "cannot name a group"),
        (lambda path: re.match(r"\d{3}", path.name).group, "cannot name a group"),
        (lambda path: re.findall(r"\d{3}", path.name), "cannot name a group"),
        (lambda path: torch.tensor(1), "cannot name a group"),
        (lambda path: float("nan"), "cannot name a group"),
    ],
)
def test_a_group_that_never_equals_itself_is_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        plan(groups, [])


def test_images_with_no_group_are_counted():
    found = plan(lambda path: None if path.stem < "0004" else np.int64(path.stem), notices := [])
    assert len(set(found.groups[found.contrasts[0].members])) == 9 and "gives None for 4 images" in notices[0]


@pytest.mark.parametrize(
    "load", [load_images, load_concepts, helpers.CAV.load, lambda path: helpers.load_model(toys.cnn(), weights=path)]
)
def test_a_relative_path_that_is_missing_names_the_folder_that_was_searched(load):
    with pytest.raises(FileNotFoundError, match=re.escape(f"does not exist in the working folder {Path.cwd()}")):
        load("mine/missing")


def test_a_name_that_the_font_lacks_is_named():
    with matplotlib.rc_context({"font.family": ["DejaVu Sans"]}):
        with pytest.warns(UserWarning, match="font lacks letters of '条纹'.*font.family"):
            literal("条纹")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert literal("Œdème\nполосы") == "Œdème\nполосы"
