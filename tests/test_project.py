import importlib
import re
import subprocess
import sys
import tomllib

import pytest
import yaml

from helpers.files import PROJECT


def test_the_two_lists_of_dependencies_agree():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    *conda, pip = yaml.safe_load((PROJECT / "environment.yml").read_text())["dependencies"]
    renamed = {re.sub("^py(?=torch)|-base|-core", "", line) for line in conda + pip["pip"]}
    wanted = {*project["dependencies"], *project["optional-dependencies"]["dev"], "python" + project["requires-python"]}
    assert renamed - {"pip"} == wanted
    assert all(re.fullmatch(r"[\w-]+>=[\d.]+,<[\d.]+", line) for line in wanted)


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
