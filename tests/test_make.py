"""`make env` in a folder of its own, with shell scripts in place of Python and conda."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from helpers.base.files import PROJECT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

PYTHON = """#!/bin/sh
case "$*" in
  *"import pip"*) test ! -e .venv/no-pip ;;
  *version_info*) test ! -e "$0.too-old" ;;
  "-m venv .venv") echo venv >> calls; mkdir -p .venv/bin; cp "$0" .venv/bin/python ;;
  "-m pip install"*) test ! -e .venv/no-pip && test ! -e "$0.too-old" && echo pip >> calls ;;
esac
"""
CONDA = """#!/bin/sh
echo "$2" >> calls
if [ "$2" = create ]; then
  test -z "$(ls -A .venv 2> /dev/null)" && mkdir -p .venv/conda-meta .venv/bin && cp python .venv/bin
fi
"""
LEFT = {
    "nothing": [],
    "a stray folder": ["bin/"],
    "a venv": ["bin/python"],
    "a venv without pip": ["bin/python", "no-pip"],
    "a venv of an old Python": ["bin/python", "bin/python.too-old"],
    "a conda environment": ["bin/python", "conda-meta/"],
    "half a conda environment": ["conda-meta/"],
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("Makefile", "environment.yml", "pyproject.toml"):
        shutil.copy(PROJECT / name, name)
    for name, script in {"python": PYTHON, "conda": CONDA}.items():
        Path(name).write_text(script)
        Path(name).chmod(0o755)


def leave(entries):
    for entry in entries:
        Path(".venv", entry.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        if not entry.endswith("/"):
            shutil.copy("python", Path(".venv", entry))
        Path(".venv/mine").touch()


def make_env(installer):
    command = ["make", "env", "PYTHON=./python", "CONDA=./conda" if installer == "conda" else "CONDA="]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})


@pytest.mark.parametrize(
    ("installer", "left", "calls"),
    [
        ("conda", "nothing", "create pip"),
        ("conda", "a stray folder", "create pip"),
        ("conda", "a venv", "create pip"),
        ("conda", "half a conda environment", "create pip"),
        ("conda", "a conda environment", "update pip"),
        ("pip", "nothing", "venv pip"),
        ("pip", "a venv without pip", "venv pip"),
        ("pip", "a venv of an old Python", "venv pip"),
        ("pip", "half a conda environment", "venv pip"),
        ("pip", "a venv", "pip"),
        ("pip", "a conda environment", "pip"),
    ],
)
def test_whatever_was_left_the_next_try_succeeds_and_nothing_is_lost(installer, left, calls):
    leave(LEFT[left])
    done = make_env(installer)
    assert done.returncode == 0 and Path(".venv/.ready").exists(), done.stderr
    assert Path("calls").read_text().split() == calls.split()
    if LEFT[left]:
        [mine] = Path().rglob("mine")
        kept = calls in ("pip", "update pip")
        assert (mine.parts[0] == ".venv") if kept else (mine.parts[0] in done.stdout and ".venv" not in mine.parts)


def test_an_old_python_is_refused_before_anything_is_moved():
    leave(LEFT["half a conda environment"])
    Path("python.too-old").touch()
    done = make_env("pip")
    assert done.returncode and "PYTHON=python3.13" in done.stderr and Path(".venv/mine").exists()
