"""Two writers on one folder, and writes that fail."""

import errno
import gc
import subprocess
import sys
from pathlib import Path

import filelock
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

import helpers
from helpers.base.locks import locked
from helpers.cavs import grid
from helpers.notebook import Run
from helpers.runner.catalog import WRITER
from helpers.runner.cli import main
from tests import toys
from tests.runner import toys as notebooks

pytestmark = pytest.mark.filterwarnings("ignore:The model's accuracy")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONCEPTBOOK_DATA", "root")


def tracker(model, **changes):
    options = {"concepts": {"a": toys.noise(14, 1)}, "n_sets": 2, "set_size": 10, "path": "out"} | changes
    return helpers.ConceptTracker(model, "two", random=toys.noise(40, 2), **options)


def test_a_killed_writer_leaves_the_folder_free():
    code = "from helpers.base.locks import *\nwith locked(Path('out'), 'save'): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(BlockingIOError, match="out is in use by another save"), locked(Path("out"), "save"):
            pass
        writer.kill()
    with locked(Path("out"), "save"):
        pass


def test_a_disk_without_locks_is_still_written(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.warns(UserWarning, match="has no locks"), locked(Path("out"), "save"):
        pass


@pytest.mark.parametrize(
    ("command", "folder", "writer"),
    [
        ("run toy.ipynb --out out --overwrite", "out", WRITER),
        ("sweep sweep.yaml --out out", "out", WRITER),
        ("fetch dtd", "root/.downloads", "download of dtd"),
    ],
)
def test_a_second_command_is_refused(command, folder, writer, capsys, monkeypatch):
    monkeypatch.setattr("helpers.runner.fetch._complete", lambda *_: pytest.fail("It began to download."))
    notebooks.write("toy.ipynb", "seed: int = 0", "")
    Path("sweep.yaml").write_text("notebook: toy.ipynb\ngrid: {seed: [1]}")
    with locked(Path(folder), writer):
        assert main(command.split()) == 2
    assert f"is in use by another {writer}" in capsys.readouterr().err and not list(Path(folder).glob("[!.]*"))


def test_a_training_shares_its_folder_with_its_tracker_but_not_with_another(cnn):
    data, recipe = TensorDataset(toys.noise(8, 0), torch.arange(8) % 3), helpers.Recipe(epochs=1)
    tracked = tracker(cnn)

    def after_epoch(epoch):
        tracked.record(epoch)
        with pytest.raises(BlockingIOError, match="another training"):
            helpers.train(toys.cnn(), data, recipe, path="out", device="cpu")

    helpers.train(cnn, data, recipe, path="out", after_epoch=after_epoch, device="cpu")
    assert pd.read_csv("out/concepts.csv").step.tolist() == [0, 1]


def test_an_overtaken_tracker_is_refused_and_a_new_one_carries_on(cnn):
    first, second = tracker(cnn), tracker(cnn, concepts={"b": toys.noise(14, 3)})
    first.record(0)
    with pytest.raises(FileExistsError, match="Another tracker has written to out"):
        second.record(1)
    assert second.history.empty
    third = tracker(cnn)
    pd.testing.assert_frame_equal(third.record(2), third.history.tail(1))
    assert pd.read_csv("out/concepts.csv").step.tolist() == [0, 2]


@pytest.mark.parametrize("writer", ["tracker", "notebook"])
def test_other_processes_are_kept_out_for_as_long_as_a_writer_lives(cnn, writer):
    owner = Run("out") if writer == "notebook" else tracker(cnn)
    if writer == "tracker":
        owner.record(0)
    with pytest.raises(BlockingIOError), locked(Path("out"), writer):
        pass
    del owner
    gc.collect()
    with locked(Path("out"), writer):
        pass


def test_only_the_same_grid_is_kept_out(cnn, job, monkeypatch):
    options = {key: job[key] for key in ("concepts", "random", "n_sets", "set_size")} | {"methods": "fastcav"}
    tables, others = grid._concept_tables, []

    def meanwhile(*arguments):
        monkeypatch.setattr(grid, "_concept_tables", tables)
        with pytest.raises(BlockingIOError, match="another run of grid"):
            helpers.cav_grid(cnn, "two", path="out", **options)
        others.append(helpers.cav_grid(cnn, "two", path="out", seed=1, **options))
        return tables(*arguments)

    monkeypatch.setattr(grid, "_concept_tables", meanwhile)
    assert len(helpers.cav_grid(cnn, "two", path="out", **options)) == len(others[0]) == 8


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
def test_a_result_is_saved_whole_or_not_at_all(cnn, job, step, monkeypatch):
    old, new = (helpers.tcav(cnn, **job | {"concepts": {name: job["concepts"]["dark"]}}) for name in ("old", "new"))
    works, left = getattr(Path, step), []

    def fail_in_turn(*arguments):
        if not left.pop():
            raise OSError(errno.ENOSPC, "No space left on device")
        return works(*arguments)

    for n in range(4):
        old.save("out", overwrite=True)
        left[:] = [False] + [True] * n
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(Path, step, fail_in_turn)
            new.save("out", overwrite=True)
        loaded = helpers.TCAVResult.load("out")
        if step == "write_bytes" or Path("out/table.csv").exists():
            assert pd.read_csv("out/table.csv").concept.tolist() == loaded.table.concept.tolist()
        if step == "write_bytes" or Path("out/table.tex").exists():
            assert Path("out/table.tex").read_text() == loaded.to_latex()
    with locked(Path("out"), "save"), pytest.raises(BlockingIOError):
        new.save("out", overwrite=True)
