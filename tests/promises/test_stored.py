"""What users stored opens whole. The files in stored/ were written by commit 6107c9c, and are never made again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import helpers
from helpers import CAV, TCAVResult, acam
from helpers.runner.cli import main
from helpers.scorecard.judging import runs_in
from tests.promises import jobs
from tests.runner import toys


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("stored"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_a_result_and_a_cav():
    result, cav = TCAVResult.load("result_v1"), CAV.load("cav_v1.safetensors")
    pd.testing.assert_frame_equal(
        result.table.drop(columns="note"), pd.read_csv("result_v1/table.csv").drop(columns="note")
    )
    assert result.compare("bright", "dark").effect[0] == pytest.approx(result.table.effect[0] - result.table.effect[1])
    assert torch.equal(cav.vector, result.cavs["bright", "two"].vector)
    assert (cav.concept, cav.model, cav.layer, cav.pool) == ("bright", "Sequential", "two", "mean")


def test_a_training_resumes():
    resumed, unbroken, epochs = jobs.network(), jobs.network(), []
    resumed.register_forward_hook(lambda *_: epochs.append(0.5))
    pd.testing.assert_frame_equal(jobs.train(resumed, 3, "v1/training"), jobs.train(unbroken, 3), atol=1e-5)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())
    assert sum(epochs) == 1


def test_weights():
    path = "v1/training/model.safetensors"
    torch.testing.assert_close(helpers.load_model(jobs.network(), weights=path).state_dict(), load_file(path))


def test_a_concept_history_carries_on():
    tracker = jobs.tracker(jobs.network(), "v1/history")
    pd.testing.assert_frame_equal(tracker.history, jobs.tracker(jobs.network()).record(0))
    tracker.record(1)
    assert pd.read_csv("v1/history/concepts.csv").step.tolist() == [0, 1]


def test_a_grid_part_is_read_and_its_folder_is_still_usable():
    [old] = Path("v1/grid").glob("*.json")
    stored = pd.DataFrame(json.loads(old.read_text())["table"])
    fresh = jobs.grid("v1/grid")  # other code has another key, so it is computed again
    pd.testing.assert_series_equal(fresh.intra_similarity, stored.intra_similarity, atol=1e-5)
    [new] = (path for path in Path("v1/grid").glob("*.json") if path != old)
    shutil.copy(old, new)
    pd.testing.assert_frame_equal(jobs.grid("v1/grid")[stored.columns], stored)


def test_a_concept_model():
    model = acam.ConceptModel.load("v1/concept_model.safetensors", jobs.backbone())
    assert model(jobs.fractions(1, 3, 16, 16))["logits"][0, :2].tolist() == pytest.approx([0.1182, -0.1229], abs=1e-3)


def test_a_run_is_read_and_can_be_replaced():
    record = Path("v1/run/run.json")
    toys.write("toy.ipynb", jobs.PARAMETERS, jobs.BODY)
    record.write_text(record.read_text().replace('"toy"', '"04_tcav"'))  # only the project's notebooks are judged
    [run] = runs_in([Path("v1/run")])
    assert run.parameters["seed"] == 3 and pd.read_csv(run.tables / "summary.csv").twice.item() == 6
    assert main(["run", "toy.ipynb", "--out", "v1/run"]) == 2
    assert main(["run", "toy.ipynb", "--out", "v1/run", "--overwrite"]) == 0


@pytest.mark.slow
def test_a_sweep_carries_on_and_keeps_its_earlier_runs():
    toys.write("toy.ipynb", jobs.PARAMETERS, jobs.BODY)
    Path("sweep.yaml").write_text(jobs.SWEEP)
    before = pd.read_csv("v1/sweep/tables/summary.csv")
    assert main(["sweep", "sweep.yaml", "--out", "v1/sweep"]) == 0
    assert pd.read_csv("v1/sweep/tables/summary.csv").twice.equals(before.twice)
    assert all(Path("v1/sweep", name, "tables/summary.csv").exists() for name in before.run)
