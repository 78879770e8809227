"""What users stored opens whole. The files in stored/ are never made again.

Commit 6107c9c wrote cav_v1, result_v1 and v1/. run_v2 and sweep_v2 are newer than commit e901cad, which wrote the rest.
The figures here are those that they gave.
"""

import base64
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from safetensors.torch import load_file

import helpers
from helpers import CAV, AuditReport, TCAVResult, acam
from helpers.base.digests import file_digest
from helpers.runner.cli import main
from helpers.runner.records import completed_runs, gathered_tables
from tests.promises import jobs
from tests.runner import toys


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("stored"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def assert_holds(table, columns):
    """A table may have gained columns since."""
    pd.testing.assert_frame_equal(table[list(columns)], pd.DataFrame(columns))


def test_a_result_and_a_cav_of_version_1():
    result, cav = TCAVResult.load("result_v1"), CAV.load("cav_v1.safetensors")
    pd.testing.assert_frame_equal(
        result.table.drop(columns="note"), pd.read_csv("result_v1/table.csv").drop(columns="note")
    )
    assert result.compare("bright", "dark").effect[0] == pytest.approx(result.table.effect[0] - result.table.effect[1])
    assert torch.equal(cav.vector, result.cavs["bright", "two"].vector)
    assert (cav.concept, cav.model, cav.layer, cav.pool) == ("bright", "Sequential", "two", "mean")


def test_a_cav_of_version_2():
    cav = CAV.load("cav_v2.safetensors")
    expected = [0.1111, -0.3801, 0.0570, -0.1624, -0.4846, -0.4599, -0.4432, -0.4132]
    assert cav.vector.tolist() == pytest.approx(expected, abs=1e-4)
    assert (cav.method, cav.concept, cav.model, cav.layer, cav.pool) == ("fastcav", "bright", "Sequential", "act", None)
    assert cav.intercept == json.loads(Path("result_v2/result.json").read_text())["cavs"][0]["intercept"]


@pytest.mark.filterwarnings("error")
def test_a_stored_cav_still_knows_its_model():
    cav = CAV.load("cav_v2.safetensors")
    inputs = jobs.fractions(5, 3, 4, 4, seed=5)
    scores = jobs.network()[:3](inputs).detach() @ cav.vector + cav.intercept
    ranked = helpers.rank_images(jobs.network(), cav, inputs)
    assert ranked.score.tolist() == pytest.approx(sorted(scores.tolist(), reverse=True), abs=1e-5)


def test_a_result_of_version_2():
    result = TCAVResult.load("result_v2")
    stored = json.loads(Path("result_v2/result.json").read_text())
    for name in ("table", "scores", "sensitivities"):
        assert_holds(getattr(result, name), stored[name])
    assert result.provenance == stored["provenance"]
    assert torch.equal(result.cavs["bright", "act"].vector, CAV.load("cav_v2.safetensors").vector)

    # These two need what no table holds: the permutations, the random images' mean and the random CAVs.
    [compared] = result.compare("bright", "dark").itertuples()
    assert (compared.effect, compared.effect_low, compared.p_value) == pytest.approx(
        (-0.8373, -1.5113, 0.0308), abs=1e-4
    )
    removal = helpers.ablate(jobs.network(), result, jobs.fractions(6, 3, 4, 4, seed=5), 1)
    assert removal.change.tolist() == pytest.approx([0.005664, -0.026065], abs=1e-5)
    assert removal.random_high.tolist() == pytest.approx([0.002215, 0.002215], abs=1e-5)


def test_an_audit():
    report = AuditReport.load("audit_v1.json")
    stored = json.loads(Path("audit_v1.json").read_text())
    for name in ("table", "edits", "by_input", "by_layer"):
        assert_holds(getattr(report, name), stored[name])
    assert report.provenance == stored["provenance"]
    assert (report.table.verdict.item(), report.table.reliance.item()) == (
        "unclear",
        pytest.approx(-0.098924, abs=1e-6),
    )

    page = BeautifulSoup(report.to_html(), "html.parser")
    shown = [base64.b64decode(image["src"].partition(",")[2]) for image in page("img")]
    assert "go grey" in page.text
    assert all(base64.b64decode(picture) in shown for picture in stored["pictures"]["examples"]["mark"])


def test_an_erasure():
    repaired = helpers.load_model(jobs.network(), weights="erasure_v1.safetensors")
    logits = repaired(jobs.marked(2, seed=8))  # without the erasure, the first is -0.2255
    torch.testing.assert_close(logits, torch.tensor([[-0.1691, -0.1034], [-0.0438, 0.0236]]), atol=1e-4, rtol=0)


def test_stored_activations_are_served():
    def files():
        return {path: path.read_bytes() for path in Path("store_v1").rglob("[!.]*") if path.is_file()}

    before = files()
    pd.testing.assert_frame_equal(jobs.activations("store_v1").table, jobs.activations().table, atol=1e-4)
    after = files()
    assert before.items() <= after.items()
    # A file of one image's activations is named for that image. One that was computed again would be there twice.
    rows = [path.name for path, content in after.items() if len(content) == 8 * 4 + 4]  # 8 floats and a checksum
    assert len(rows) == len(set(rows)) == 11


def test_a_training_resumes():
    resumed, unbroken, epochs = jobs.network(), jobs.network(), []
    resumed.register_forward_hook(lambda module, *_: epochs.append(0.5 * module.training))
    pd.testing.assert_frame_equal(jobs.train(resumed, 3, "v1/training"), jobs.train(unbroken, 3), atol=1e-5)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())
    assert sum(epochs) == 1.5  # one epoch of two steps, and the trial step


def test_weights():
    path = "v1/training/model.safetensors"
    torch.testing.assert_close(helpers.load_model(jobs.network(), weights=path).state_dict(), load_file(path))


def test_a_concept_history_carries_on():
    tracker = jobs.tracker(jobs.network(), "v1/history")
    pd.testing.assert_frame_equal(tracker.history, jobs.tracker(jobs.network()).record(0))
    tracker.record(1)
    assert pd.read_csv("v1/history/concepts.csv").step.tolist() == [0, 1]


def test_a_folder_with_a_grid_part_is_still_usable():
    [old] = Path("v1/grid").glob("*.json")
    stored = pd.DataFrame(json.loads(old.read_text())["table"])
    fresh = jobs.grid("v1/grid")  # other code has another key, so it is computed again
    pd.testing.assert_series_equal(fresh.intra_similarity, stored.intra_similarity, atol=1e-5)
    assert old.exists()


def test_a_concept_model():
    model = acam.ConceptModel.load("v1/concept_model.safetensors", jobs.backbone())
    assert model(jobs.fractions(1, 3, 16, 16))["logits"][0, :2].tolist() == pytest.approx([0.1182, -0.1229], abs=1e-3)


@pytest.mark.parametrize("folder", ["v1/run", "run_v2"])
def test_a_run_is_read_and_can_be_replaced(folder):
    toys.write("toy.ipynb", jobs.PARAMETERS, jobs.BODY)
    [record] = completed_runs(Path(folder)).values()
    assert record["parameters"]["seed"] == 3 and "tables/summary.csv" in record["files"]
    assert main(["run", "toy.ipynb", "--out", folder]) == 2
    assert main(["run", "toy.ipynb", "--out", folder, "--overwrite"]) == 0
    assert pd.read_csv(f"{folder}/tables/summary.csv").twice.item() == 0


@pytest.mark.parametrize("has_both_names", [True, False])
def test_a_run_with_an_older_name_of_a_parameter(has_both_names):
    """It was run with `-p n_draws 3`. e901cad recorded both names, and releases before it only the older."""
    path = Path("run_v1_older_names/run.json")
    if not has_both_names:
        path.write_text(path.read_text().replace('"n_trials": 3,', ""))
    [record] = completed_runs(path.parent).values()
    assert record["parameters"]["n_trials"] == 3 and "n_draws" not in record["parameters"]


def test_a_run_of_version_1_can_be_reported_on():
    assert main(["report", "run_v1_older_names", "--out", "report"]) == 0


@pytest.mark.slow
def test_a_sweep_carries_on_and_keeps_its_earlier_runs():
    toys.write("toy.ipynb", jobs.PARAMETERS, jobs.BODY)
    Path("sweep.yaml").write_text(jobs.SWEEP)
    before = pd.read_csv("v1/sweep/tables/summary.csv")
    assert main(["sweep", "sweep.yaml", "--out", "v1/sweep"]) == 0
    assert pd.read_csv("v1/sweep/tables/summary.csv").twice.equals(before.twice)
    assert all(Path("v1/sweep", name, "tables/summary.csv").exists() for name in before.run)


@pytest.mark.parametrize("folder", ["v1/sweep", "sweep_v2"])
def test_a_sweep_knows_its_runs_and_its_own_tables(folder):
    assert sorted(record["seed"] for record in completed_runs(Path(folder)).values()) == [1, 2]
    gathered = gathered_tables(Path(folder))
    assert gathered == {name: file_digest(Path(folder, name)) for name in ("runs.csv", "tables/summary.csv")}
