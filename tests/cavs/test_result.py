import json

import pandas as pd
import pytest
import torch

import helpers
from helpers import TCAVResult
from tests import toys

ODD_NAMES = ["=1+1", "NA", "007", r"50% $a_b$ & \end{x}"]


@pytest.fixture(scope="module")
def result():
    job = toys.job()
    bright = job["concepts"]["bright"]
    return helpers.tcav(toys.cnn(), **job | {"concepts": {name: bright + i for i, name in enumerate(ODD_NAMES)}})


def test_a_result_survives_its_folder(result, cnn, job, tmp_path):
    result.save(tmp_path)
    loaded = TCAVResult.load(tmp_path)
    for name in ("table", "scores", "sensitivities"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name), check_exact=True)
    assert loaded.provenance == result.provenance and loaded.provenance["settings"]["seed"] == 0
    assert all(torch.equal(loaded.cavs[key].vector, cav.vector) for key, cav in result.cavs.items())
    pd.testing.assert_frame_equal(loaded.compare("NA", "007"), result.compare("NA", "007"))
    pd.testing.assert_frame_equal(*(helpers.ablate(cnn, r, job["inputs"], 1) for r in (loaded, result)))


def test_a_result_is_replaced_only_when_asked(result, cnn, job, tmp_path):
    result.save(tmp_path)
    other = helpers.tcav(cnn, **job)
    with pytest.raises(FileExistsError):
        other.save(tmp_path)
    other.save(tmp_path, overwrite=True)
    assert TCAVResult.load(tmp_path).table.equals(other.table) and len(list(tmp_path.glob("[!.]*"))) == 4


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["result.json", "table.csv", "table.tex"])
def test_a_users_file_is_never_replaced(result, name, overwrite, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(FileExistsError, match=name):
        result.save("~", overwrite=overwrite)
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {name: '{"mine": 1}'}


def test_the_vectors_of_a_result_that_was_put_aside_stay(result, cnn, job, tmp_path):
    result.save(tmp_path)
    for name in ("result.json", "table.csv", "table.tex"):
        (tmp_path / name).rename(tmp_path / f"old {name}")
    helpers.tcav(cnn, **job).save(tmp_path)
    (tmp_path / "old result.json").replace(tmp_path / "result.json")
    assert TCAVResult.load(tmp_path).table.equals(result.table)


def test_a_damaged_result_can_be_replaced(result, tmp_path):
    result.save(tmp_path)
    index = tmp_path / "result.json"
    index.write_bytes(index.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        TCAVResult.load(tmp_path)
    result.save(tmp_path, overwrite=True)
    assert TCAVResult.load(tmp_path).table.equals(result.table)


def test_a_later_format_is_refused(result, tmp_path):
    result.save(tmp_path)
    index = tmp_path / "result.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        TCAVResult.load(tmp_path)


def test_names_stay_text(result, tmp_path):
    result.save(tmp_path)
    assert ",'=1+1," in (tmp_path / "table.csv").read_text()
    assert r"50\% \$a\_b\$ \& \textbackslash{}end\{x\}" in result.to_latex()
    assert [line.count(" & ") for line in result.to_latex().splitlines()[4:12]] == [7] * 8
