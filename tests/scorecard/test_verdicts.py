import json
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from helpers.base.files import PROJECT, write_csv
from helpers.notebook import published
from helpers.runner.catalog import find_notebook
from helpers.runner.cli import main
from helpers.runner.parameters import resolve
from helpers.runner.sweep import read_sweep
from helpers.scorecard import measures
from helpers.scorecard.estimates import Estimate
from helpers.scorecard.runs import RunTables, recorded_runs, runs_in
from helpers.scorecard.verdicts import Claim, Measurement, judge
from tests.scorecard.made_up import CLAIM, find, write_run

SPEED = "FastCAV is 46 times faster than SVM-CAV on average"
SMALL = {"preset": "paper", "n_classes": 20}
OTHER = SMALL | {"backbone": "vit_small_patch16_224"}


@pytest.mark.parametrize(
    ("runs", "verdict", "setting", "lacks"),
    [
        ([{"preset": "paper", "seed": 4}], "agrees", "paper", ""),
        ([{"preset": "paper", "backbone": "vit_base_patch16_224.augreg_in21k_ft_in1k"}], "agrees", "paper", ""),
        ([{"preset": "paper", "n_test": 515}], "agrees", "own network", ""),
        ([SMALL], "agrees", "own network", ""),
        ([OTHER], "agrees", "stand-in", ""),
        ([SMALL, {"preset": "open", "acam": 0.1}], "agrees", "own network", ""),
        ([SMALL | {"acam": 0.7}], "differs", "own network", ""),
        ([SMALL | {"acam": 0.7}, OTHER], "differs", "own network", ""),
        ([SMALL, SMALL | {"n_seeds": 1}], "agrees", "own network", ""),
        ([{"preset": "paper"}, SMALL | {"acam": 0.1}], "agrees", "paper", ""),
        ([SMALL | {"acam": 0.798}], "undecided", "own network", "more seeds"),
        ([SMALL | {"n_seeds": 1}], "undecided", "own network", "more seeds"),
        ([SMALL | {"paired": False}], "undecided", "own network", "results for each image"),
        ([{"preset": "open", "tuned_blocks": 2}], "agrees", "stand-in", ""),
        ([{"preset": "open", "acam": 0.7}], "undecided", "stand-in", "a fine-tuned backbone"),
        ([{"preset": "open", "pyramid_size": 112}, {"preset": "open"}], "undecided", "stand-in", "a fine-tuned"),
        ([SMALL | {"pyramid_size": 112}], "undecided", "own network", "a full-size pyramid"),
        ([{"preset": "paper", "acam": 0.2, "cram": 0.1}], "undecided", "paper", "a head with a test accuracy above"),
        ([{"preset": "demo"}, {"preset": "paper", "status": "failed"}], "not run", "stand-in", "a run on that data"),
    ],
)
def test_verdicts_follow_the_tables(tmp_path, runs, verdict, setting, lacks):
    for i, run in enumerate(runs):
        write_run(tmp_path / str(i), **run)
    claim = find(judge(runs_in([tmp_path, tmp_path / "0"])), CLAIM)
    assert (claim.verdict, claim.setting) == (verdict, setting) and len(claim.measurements) <= len(runs)
    assert len(claim.lacks) == bool(lacks) and "".join(claim.lacks).startswith(lacks)


def ablation(folder, **flags):
    """A run of notebook 09 with no variants, in which ACAM beats CRAM, and loses to the bottleneck."""
    n_right = {"linear": 60, "cbm": 95, "cram": 70, "cram_mse": 75, "acam": 80}
    trained = pd.DataFrame({"head": list(n_right), "n": n_right.values()}).merge(
        pd.DataFrame({"seed": [0, 1]}), "cross"
    )
    images = trained.merge(pd.DataFrame({"image": range(100)}), "cross")
    right = (images.image < images.n).astype(int)
    write_csv(folder / "by_image.csv", images.assign(right=right, hits=right, marked=1, repaired=0))
    modules = trained.eval("accuracy = n / 100").eval("px_tpr = accuracy")
    modules = modules.assign(px_tpr_chance=0.1, errors_repaired=0, converged=True, n_test=100)
    modules = modules.assign(backbone="vit", psi=1.0, n_heads=16)
    write_csv(folder / "modules.csv", modules)
    write_csv(folder / "backbones.csv", modules.query("seed == 0 and head in ('cram', 'acam')"))
    for name in ("attention_heads", "psi"):
        write_csv(folder / f"{name}.csv", modules.query("seed == 0 and head == 'acam'"))
    preset = str(PROJECT / "data/results/ablations_vit/parameters.yaml")
    return judge([RunTables("run", "09", resolve(find_notebook("09"), preset, flags.items()), folder)])


def test_an_ablation_without_variants_bears_on_the_heads_alone(tmp_path):
    claims = ablation(tmp_path, epochs="50")
    for words in (CLAIM, "places CUB's concepts better than CRAM"):
        [found] = find(claims, words).counted
        assert find(claims, words).verdict == "agrees" and found.data == "cub"
        assert found.estimate.value == pytest.approx(0.1)
    for words in ("Sixteen", "moderate weight", "ACAM beats CRAM on every", "maps beat CRAM's on every"):
        assert not find(claims, words).measurements
    assert find(ablation(tmp_path, tuned_blocks=0), CLAIM).lacks == ["a fine-tuned backbone"]
    counting = [claim.entry["claim"] for claim in claims if claim.entry.get("also") == "09"]
    assert len(counting) == 3 and all("CUB" in claim for claim in counting)


@pytest.mark.parametrize(
    ("backbones", "verdict"), [("vit_large,vit_base", "differs"), ("vit_base,vit_large", "undecided")]
)
def test_only_an_ablations_first_backbone_can_contradict(tmp_path, backbones, verdict):
    assert find(ablation(tmp_path, backbones=backbones), "than a concept bottleneck").verdict == verdict


def made_up(entry, *results):
    run = RunTables("run", "04", {}, Path())
    found = [Measurement(run, model, "photos", estimate=Estimate((a + b) / 2, a, b)) for model, a, b in results]
    return Claim("FastCAV", {"rule": {"above": 0}, "interval": "inputs"} | entry, found)


@pytest.mark.parametrize(
    ("entry", "results", "verdict", "lacks"),
    [
        ({}, [("a", 1, 2), ("a", -1, 9)], "agrees", ""),
        ({}, [("a", 1, 2), ("b", -1, 9)], "undecided", "more inputs"),
        ({}, [("a", 1, 2), ("b", -2, -1)], "undecided", "runs that agree"),
        ({}, [("a", 1, 2), ("a", -2, -1)], "undecided", "runs that agree"),
        ({}, [("a", -3, -1), ("b", -2, -1)], "differs", ""),
        ({"about": "Inception-v3"}, [("resnet50", -2, -1)], "undecided", "a run on Inception-v3"),
        ({"about": "Inception-v3"}, [("inception_v3.tv_in1k", -2, -1)], "differs", ""),
        ({"combine": "best", "n_models": 7}, [("a", -2, -1)], "undecided", "more of the paper's networks"),
        ({"combine": "best", "n_models": 7}, [("a", -2, -1), ("b", 1, 2)], "agrees", ""),
        ({"combine": "mean", "n_models": 7}, [("a", 1, 2), ("a", 1, 2.1)], "undecided", "more of the paper's"),
    ],
)
def test_several_runs(entry, results, verdict, lacks):
    claim = made_up(entry, *results)
    assert claim.verdict == verdict and lacks in "".join(claim.lacks) and bool(lacks) == bool(claim.lacks)


def test_each_model_counts_once_in_a_mean():
    claim = made_up({"combine": "mean", "n_models": 7}, ("a", 9, 11), ("a", 19, 21), ("b", 39, 41), ("c", 49, 51))
    expected = stats.ttest_1samp([15, 40, 50], 0).confidence_interval()
    assert (claim.estimate.low, claim.estimate.high) == pytest.approx(expected)


def test_a_mean_of_models_ends_at_its_floor_and_ceiling():
    claim = made_up({"combine": "mean", "n_models": 7, "floor": 0, "ceiling": 1}, ("a", 0.1, 0.2), ("b", 0.8, 0.9))
    assert (claim.estimate.low, claim.estimate.high) == (0, 1)


def test_synthetic_data_counts_only_where_the_paper_simulates():
    runs = [run for run in recorded_runs() if run.notebook in ("01", "04")]
    runs = [replace(run, parameters=run.parameters | {"random": "synthetic:random"}) for run in runs]
    judged = [claim for claim in judge(runs) if claim.verdict != "not run"]
    assert [claim.entry["covers"][0] for claim in judged] == ["Figure 2", "Figure 8"]


def test_every_claim_is_complete():
    claims = judge([])
    for paper, (tables, figures) in {"FastCAV": (9, 20), "ACAM": (6, 12)}.items():
        covered = {name for claim in claims if claim.paper == paper for name in claim.entry["covers"]}
        assert covered >= {f"Table {i + 1}" for i in range(tables)} | {f"Figure {i + 1}" for i in range(figures)}
    assert all(claim.entry["controls"] and claim.entry["rule"] for claim in claims)
    assert len({claim.entry["claim"] for claim in claims}) == 50
    documented = set(re.findall(r"\w+", (PROJECT / "data/scorecard.yaml").read_text("utf-8").partition("\n\n")[0]))
    assert {key for claim in claims for key in claim.entry} <= documented  # so a misspelt key is not passed over


def test_a_bug_in_a_measure_is_an_error(tmp_path, monkeypatch, capsys):
    write_run(tmp_path / "mine", "paper")
    monkeypatch.setattr(measures, "gain", lambda run, **given: run.heads("accuracy")["acuracy"])
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    assert re.search(f"{CLAIM}.*mine.*KeyError: 'acuracy'", capsys.readouterr().err)


def test_a_missing_column_or_table_is_named(tmp_path):
    write_run(tmp_path, "paper")
    path = tmp_path / "tables/heads.csv"
    path.write_text(path.read_text().replace("accuracy", "score"))
    claim = find(judge(runs_in([tmp_path])), CLAIM)
    assert (claim.verdict, claim.lacks) == ("undecided", ["the column 'accuracy' of heads.csv"])
    path.unlink()
    assert find(judge(runs_in([tmp_path])), CLAIM).lacks == ["the table heads.csv"]


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    assert "no completed run" in capsys.readouterr().err


def test_other_files_among_the_runs_are_passed_over(tmp_path):
    write_run(tmp_path / "ours", "open")
    (tmp_path / "ours/tables/._heads.csv").write_bytes(b"\0\xff")
    (tmp_path / "sweep.json").write_text("[1]")
    (tmp_path / "run.json").write_text("not JSON")
    write_run(tmp_path / "mine", "open")
    path = tmp_path / "mine/run.json"
    path.write_text(path.read_text().replace("08_acam", "08_my_own"))
    assert {x.run.name for claim in judge(runs_in([tmp_path])) for x in claim.measurements} == {"ours"}


def test_a_sweeps_outdated_runs_do_not_count(tmp_path):
    for name in ("run-new", "run-old"):
        write_run(tmp_path / name, "open")
    sweep = {"format": "conceptbook sweep", "format_version": 1, "runs": {"run-new": {}}}
    (tmp_path / "sweep.json").write_text(json.dumps(sweep))
    assert [run.name for run in runs_in([tmp_path])] == ["run-new"]


def papers_grid(model, epochs=10):
    """Its row of Table 4, with a little scatter between concepts."""
    row = published("fastcav_table4").set_index("model").loc[model]
    columns = ["seconds", "accuracy", "intra_similarity"]
    methods = pd.DataFrame({"method": x} | {key: row[f"{key}_{x}"] for key in columns} for x in ("fastcav", "svm"))
    grid = methods.merge(pd.DataFrame({"concept": range(47)}), "cross")
    grid = grid.assign(inter_similarity_of_means=row.inter_similarity)
    for column in [*columns, "inter_similarity_of_means"]:
        grid[column] *= 1 + 0.01 * (grid.index % 3 - 1)
    grid = grid.merge(pd.DataFrame({"random_set": range(10)}), "cross")
    return grid.assign(model=model, layer="last", prefinal=True, epochs=epochs)


def judge_grids(folder, settings, epochs=10):
    runs = [RunTables(str(i), "02", parameters, folder / str(i)) for i, parameters in enumerate(settings)]
    for run in runs:
        models = [run.parameters["row"]] if run.parameters["row"] else run.parameters["models"]
        write_csv(run.folder / "grid.csv", pd.concat([papers_grid(model, epochs) for model in models]))
    return judge(runs)


@pytest.mark.parametrize("how", ["sweep", "one run", "two"])
def test_the_papers_own_table_passes_its_rules(tmp_path, how):
    sweep = read_sweep(PROJECT / "data/sweeps/fastcav_table1.yaml").runs
    settings = {"sweep": sweep, "one run": [resolve(find_notebook("02"), "paper", [])], "two": sweep[:2]}[how]
    claims = judge_grids(tmp_path, settings)
    expected = ("undecided", "own network") if how == "two" else ("agrees", "paper")
    for words in (SPEED, "similar directions"):
        assert (find(claims, words).verdict, find(claims, words).setting) == expected


def test_times_of_an_sgd_that_ran_on_support_no_claim(tmp_path):
    claims = judge_grids(tmp_path, [resolve(find_notebook("02"), "paper", [("row", "resnet50.a1_in1k")])], epochs=557)
    assert find(claims, "FastCAV is faster than SVM-CAV").lacks == ["SGD that stops as early as the paper's did"]
    assert find(claims, "more stable over random sets").verdict == "agrees"
