"""Reading a notebook's parameters, and giving them values. No kernel starts."""

import io
import sys
from pathlib import Path

import pytest

from helpers.runner.catalog import Notebook
from helpers.runner.cli import main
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


@pytest.fixture
def toy(home):
    toys.write("toy.ipynb", PARAMETERS, "")
    return Notebook(home / "toy.ipynb")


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
        (["08", "-p", "size", "32"], "no parameter 'size'. Did you mean"),
        (["tyo.ipynb"], "Did you mean 'toy.ipynb'"),
        (["04_tcv"], "Did you mean '04_tcav'"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_made(toy, capsys, arguments, message):
    assert main(["run", *arguments, "--out", "out"]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_flag_overrides_a_preset(toy):
    Path("mine.yaml").write_text("seed: 1\nname: b")
    values = resolve(toy, "mine.yaml", [("seed", "2")])
    assert (values["seed"], values["name"], values["rate"]) == (2, "b", 0.1)


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        ("int | None", int | None),
        ("Optional[Union[dict[str, str], str]]", dict[str, str] | str | None),
        ("dict[str, Union[str, list[float]]]", dict[str, str | list[float]]),
    ],
)
def test_an_annotation_is_read_as_its_type(toy, annotation, kind):
    toys.write("toy.ipynb", f"a: {annotation} = None", "")
    assert toy.parameters["a"].kind == kind


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("a: Path = 'x'", "path as str"),
        ("a: int = ", "is not Python"),
        ("a: int[str] = 1", "a type made of"),
        ("a: str('x').__class__ = 'x'", "a type made of"),  # it would be str, if it were evaluated
    ],
)
def test_parameters_that_cannot_be_read_are_named(toy, capsys, cell, message):
    toys.write("toy.ipynb", cell, "")
    assert main(["list", "toy.ipynb"]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("roles", "message"), [({"dat": []}, "'data'"), ({"data": ["layer"]}, "'layers'"), ({"data": "name"}, "lists")]
)
def test_a_mistyped_role_is_named(toy, roles, message):
    toys.write("toy.ipynb", PARAMETERS, "", roles=roles)
    with pytest.raises(ValueError, match=message):
        toy.roles.scratch_folders({})


def test_a_name_is_printed_whatever_the_terminals_encoding(toy, monkeypatch):
    toys.write("toy.ipynb", 'name: str = "条纹"', "")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252", write_through=True))
    assert main(["list", "toy.ipynb"]) == 0 and rb"\u6761" in printed.getvalue()


def test_list_shows_parameters_and_presets(capsys):
    assert main(["list"]) == 0
    listing = capsys.readouterr().out
    assert "04_tcav" in listing and "demo, open, paper" in listing and "seed: int = 0" in listing
