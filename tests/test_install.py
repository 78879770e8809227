"""An installed copy works far from the checkout. It borrows this environment's dependencies."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers.base.files import PROJECT

pytestmark = pytest.mark.slow
SMALL = {"concepts": {"striped": "synthetic:striped:12"}, "random": "synthetic:random:48", "n_random": 48}
SMALL |= {"set_sizes": [2, 4, 6], "set_counts": [1, 2], "n_sets": 3, "set_size": 6, "n_trials": 3}


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with one copy installed from a wheel, and one from a git address. Their source is gone."""
    folder = tmp_path_factory.mktemp("installed")
    source = folder / "source"
    for name in ("helpers", "notebooks", "data", "docs"):
        shutil.copytree(PROJECT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(PROJECT / name, source)

    pip = sys.executable, "-m", "pip"
    call(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
    [wheel] = folder.glob("*.whl")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        call("git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *step, cwd=source)
    for kind, package in {"wheel": wheel, "git": f"git+{source.as_uri()}"}.items():
        call(*pip, "install", "--no-deps", "--no-compile", "--target", folder / kind, package)
    shutil.rmtree(source)
    return folder


def test_git_installs_what_a_wheel_does(installed):
    def files(site):
        paths = [site / "bin/conceptbook", *site.glob("helpers/**/*.*")]
        return {path.relative_to(site): hash(path.read_bytes()) for path in paths if path.suffix != ".pyc"}

    assert files(installed / "git") == files(installed / "wheel")


def test_an_installed_copy_runs_in_an_empty_folder(installed, tmp_path):
    site = installed / "wheel"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "from helpers.base.files import PROJECT; print(PROJECT)", **options)
    (tmp_path / "helpers.py").write_text("raise RuntimeError('the user has their own')")
    (tmp_path / "small.yaml").write_text(json.dumps(SMALL))
    assert "resnet18" in call(site / "bin/conceptbook", "run", "06", "--preset", "small.yaml", **options)
    call(site / "bin/conceptbook", "init", "mine", **options)
    assert len(list(tmp_path.glob("mine/*.ipynb"))) == 12 and (tmp_path / "mine/docs/teaching.ipynb").exists()
