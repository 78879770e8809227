import importlib
import re
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from helpers.base.files import PROJECT


def test_the_two_lists_of_dependencies_agree():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    _python, *conda, pip = yaml.safe_load((PROJECT / "environment.yml").read_text())["dependencies"]
    renamed = {re.sub("^py(?=torch)|-base|-core", "", line) for line in conda + pip["pip"]}
    wanted = {*project["dependencies"], *project["optional-dependencies"]["dev"]}
    assert renamed - {"pip"} == wanted
    assert all(re.fullmatch(r"[\w-]+>=[\d.]+,<[\d.]+", line) for line in wanted)


def test_binder_and_make_read_a_python_that_we_support():
    supported = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["requires-python"]
    first = yaml.safe_load((PROJECT / "environment.yml").read_text())["dependencies"][0]
    assert re.fullmatch(r"python=([\d.]+)", first)[1] in SpecifierSet(supported)
    assert "3.11.3" not in SpecifierSet(supported)  # its tarfile has no filter
    least, past = (bound.replace(".", ", ") for bound in re.findall(r"[\d.]+", supported))
    assert f"({least}) <= sys.version_info < ({past})" in (PROJECT / "Makefile").read_text()


def test_installing_on_colab_keeps_its_kernel_and_widgets():
    lines = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    ranges = {x.name: x.specifier for x in map(Requirement, lines)}
    assert "6.17.1" in ranges["ipykernel"] and "7.7.1" in ranges["ipywidgets"] and "2.2.3" in ranges["pandas"]


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import helpers.runner.cli", ["torch", "pandas", "papermill"]),
        ("from helpers import *", ["transformers", "captum", "dask", "accelerate", "matplotlib.pyplot"]),
    ],
)
def test_imports_stay_light(code, absent):
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert not set({absent}) & set(sys.modules)"], check=True
    )


def test_public_names_are_documented():
    reference = (PROJECT / "docs/api.md").read_text()
    for part in ("", ".acam", ".data", ".medical", ".plots", ".notebook", ".integrations"):
        module = importlib.import_module(f"helpers{part}")
        for name in module.__all__:
            assert getattr(module, name).__doc__ and f"`{name}" in reference, name
