"""An installed copy works far from the checkout. It borrows this environment's dependencies."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers.base.files import PROJECT

pytestmark = pytest.mark.slow
SMALL = {"other_targets": [], "colours": {}, "layers": ["layer3"], "n_inputs": 6, "n_sets": 3, "set_size": 10}
SMALL |= {"n_fakes": 2, "random": "synthetic:random:70", "textures": {"striped": "synthetic:striped:15"}}


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_runs_in_an_empty_folder(kind, tmp_path):
    source, site, home = (tmp_path / name for name in ("source", "site", "home"))
    for name in ("helpers", "notebooks", "data", "docs"):
        shutil.copytree(PROJECT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(PROJECT / name, source)
    if kind == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        [package] = tmp_path.glob("*.whl")
    else:
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
            call("git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    shutil.rmtree(source)

    home.mkdir()
    options = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in call(sys.executable, "-c", "from helpers.base.files import PROJECT; print(PROJECT)", **options)
    (home / "helpers.py").write_text("raise RuntimeError('the user has their own')")
    (home / "small.yaml").write_text(json.dumps(SMALL))
    assert "striped" in call(site / "bin/conceptbook", "run", "04", "--preset", "small.yaml", **options)
    call(site / "bin/conceptbook", "init", "mine", **options)
    assert len(list(home.glob("mine/*.ipynb"))) == 12 and (home / "mine/docs/teaching.md").exists()
