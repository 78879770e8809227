import html
import json
import re
import shutil
import warnings
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pandas as pd
import pytest
from scipy import stats

from helpers.base.files import PROJECT, write_csv
from helpers.notebook import published
from helpers.runner.catalog import find_notebook
from helpers.runner.cli import main
from helpers.runner.pages import write_notebook_page
from helpers.runner.parameters import resolve
from helpers.runner.sweeps.grid import read_sweep
from helpers.scorecard import acam, report
from helpers.scorecard.estimates import Estimate
from helpers.scorecard.judging import Run, judge, recorded_runs, runs_in
from helpers.scorecard.verdicts import Claim, Finding

CLAIM = "ACAM classifies CUB better than CRAM"
SPEED = "FastCAV is 46 times faster than SVM-CAV on average"


@pytest.fixture(scope="module")
def recorded():
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # so no measure asks for a table or a column that its notebook does not write
        return judge(recorded_runs())


def find(claims, words):
    [claim] = [claim for claim in claims if words in claim.entry["claim"]]
    return claim


def write_run(
    folder, preset, acam=0.9, cram=0.8, n_seeds=3, paired=True, n_test=5794, status="completed", record=(), **flags
):
    (folder / "tables").mkdir(parents=True)
    parameters = resolve(find_notebook("08"), preset, flags.items())
    header = {"format": "conceptbook run", "format_version": 1, "notebook": "08_acam", "status": status}
    (folder / "run.json").write_text(json.dumps(header | {"parameters": parameters} | dict(record)))
    rows = [(head, seed, x) for head, x in {"cram": cram, "acam": acam}.items() for seed in range(n_seeds)]
    table = pd.DataFrame(rows, columns=["head", "seed", "accuracy"])
    if paired:
        images = table.merge(pd.DataFrame({"image": range(500)}), how="cross")
        images.eval("right = image < 500 * accuracy").astype({"right": int}).to_csv(folder / "tables/by_image.csv")
    table = table.assign(n_test=n_test, px_tpr=None, errors_repaired=None, parameter_share=0.08)
    table.to_csv(folder / "tables/heads.csv", index=False)


SMALL = {"preset": "paper", "n_classes": 20}


@pytest.mark.parametrize(
    ("runs", "verdict", "lacks"),
    [
        ([{"preset": "paper", "seed": 4}], "reproduced", None),
        ([{"preset": "paper", "backbone": "vit_base_patch16_224.augreg_in21k_ft_in1k"}], "reproduced", None),
        ([{"preset": "paper", "n_test": 515}], "reproduced at a smaller scale", None),
        ([SMALL], "reproduced at a smaller scale", None),
        ([SMALL, {"preset": "open", "acam": 0.1}], "reproduced at a smaller scale", None),
        ([SMALL | {"acam": 0.7}], "not reproduced", None),
        ([SMALL, SMALL | {"n_seeds": 1}], "reproduced at a smaller scale", None),
        ([{"preset": "paper"}, SMALL | {"acam": 0.1}], "reproduced", None),
        ([SMALL | {"acam": 0.798}], "inconclusive", "a narrower interval, from more seeds"),
        ([SMALL | {"n_seeds": 1}], "inconclusive", "an interval, from more seeds"),
        ([SMALL | {"paired": False}], "inconclusive", "a result for each test image"),
        ([{"preset": "open", "tuned_blocks": 2}], "reproduced at a smaller scale", None),
        ([{"preset": "open"}], "inconclusive", "a fine-tuned backbone"),
        ([{"preset": "open", "acam": 0.7}], "inconclusive", "a fine-tuned backbone"),
        ([SMALL | {"pyramid_size": 112}], "inconclusive", "a pyramid at the image's full size"),
        ([{"preset": "paper", "acam": 0.2, "cram": 0.1}], "inconclusive", "a head with a test accuracy above"),
        ([{"preset": "demo"}, {"preset": "paper", "status": "failed"}], "not run", "a run of notebook 08"),
    ],
)
def test_verdicts_follow_the_tables(tmp_path, runs, verdict, lacks):
    for i, run in enumerate(runs):
        write_run(tmp_path / str(i), **run)
    claim = find(judge(runs_in([tmp_path, tmp_path / "0"])), CLAIM)
    assert claim.verdict == verdict and len(claim.findings) <= len(runs)
    page = report.as_markdown([claim], tmp_path)
    assert f"Lacks {lacks}" in page if lacks else "Lacks" not in page


def made_up(entry, *results):
    run = Run("run", "04", {}, Path())
    findings = [Finding(run, model, "photos", False, Estimate((a + b) / 2, a, b)) for model, a, b in results]
    return Claim("FastCAV", {"rule": {"above": 0}, "interval": "inputs"} | entry, findings)


@pytest.mark.parametrize(
    ("entry", "results", "verdict", "lacks"),
    [
        ({}, [("a", 1, 2), ("a", -1, 9)], "reproduced at a smaller scale", ""),
        ({}, [("a", 1, 2), ("b", -1, 9)], "inconclusive", "a narrower interval"),
        ({}, [("a", 1, 2), ("b", -2, -1)], "inconclusive", "runs that agree"),
        ({}, [("a", 1, 2), ("a", -2, -1)], "inconclusive", "runs that agree"),
        ({}, [("a", -3, -1), ("b", -2, -1)], "not reproduced", ""),
        ({"about": "Inception-v3"}, [("resnet50", -2, -1)], "inconclusive", "a run on Inception-v3"),
        ({"about": "Inception-v3"}, [("inception_v3.tv_in1k", -2, -1)], "not reproduced", ""),
        ({"combine": "best", "n_models": 7}, [("a", -2, -1)], "inconclusive", "more models"),
        ({"combine": "best", "n_models": 7}, [("a", -2, -1), ("b", 1, 2)], "reproduced at a smaller scale", ""),
        ({"combine": "mean", "n_models": 7}, [("a", 1, 2), ("a", 1, 2.1)], "inconclusive", "more models"),
    ],
)
def test_several_runs(entry, results, verdict, lacks):
    claim = made_up(entry, *results)
    assert claim.verdict == verdict and lacks in "".join(claim.lacking) and bool(lacks) == bool(claim.lacking)


def test_each_model_counts_once_in_a_mean():
    claim = made_up({"combine": "mean", "n_models": 7}, ("a", 9, 11), ("a", 19, 21), ("b", 39, 41), ("c", 49, 51))
    expected = stats.ttest_1samp([15, 40, 50], 0).confidence_interval()
    assert (claim.combined.low, claim.combined.high) == pytest.approx(expected)


def test_synthetic_data_counts_only_where_the_paper_simulates():
    runs = [run for run in recorded_runs() if run.name in ("theory_resnet50", "layer4_resnet50", "tcav_vit")]
    for run in runs:
        run.parameters["random"] = "synthetic:random"
    judged = [claim for claim in judge(runs) if claim.verdict != "not run"]
    assert [claim.entry["covers"][0] for claim in judged] == ["Figure 2", "Figure 8"]


def test_runs_that_could_not_fail_or_could_not_succeed_decide_nothing(recorded):
    for words in ("On X-rays, FastCAV is as accurate", "On X-rays, FastCAV is more stable", "radiology"):
        assert find(recorded, words).verdict == "inconclusive" and find(recorded, words).failed
    accuracy = find(recorded, CLAIM)
    assert accuracy.verdict == "inconclusive" and [x.run.name for x in accuracy.counted] == ["acam_cub_tuned"]


def test_a_claim_lacks_only_what_its_nearest_run_does(recorded):
    claim = find(recorded, "On X-rays, FastCAV is as accurate")
    assert any("classifier_has_learned" in x.failed for x in claim.findings)
    assert claim.failed == ["svm_reads_concepts"]


def test_times_from_before_sgd_stopped_early_support_no_claim(tmp_path):
    [run] = [run for run in recorded_runs() if run.name == "layer4_resnet50"]
    shutil.copytree(run.tables, tmp_path, dirs_exist_ok=True)
    pd.read_csv(tmp_path / "grid.csv").drop(columns="epochs").to_csv(tmp_path / "grid.csv", index=False)
    claims = judge([replace(run, tables=tmp_path)])
    assert find(claims, "FastCAV is faster than SVM-CAV").failed == find(claims, SPEED).failed == ["sgd_stops_early"]
    assert find(claims, "more stable over random sets").verdict == "reproduced at a smaller scale"


def test_every_claim_is_complete():
    claims = judge([])
    for paper, (tables, figures) in {"FastCAV": (9, 20), "ACAM": (6, 12)}.items():
        covered = {name for claim in claims if claim.paper == paper for name in claim.entry["covers"]}
        assert covered >= {f"Table {i + 1}" for i in range(tables)} | {f"Figure {i + 1}" for i in range(figures)}
    assert all(claim.entry["controls"] and claim.entry["rule"] for claim in claims)
    assert len({claim.entry["name"] for claim in claims}) == len(claims)
    documented = set(re.findall(r"\w+", (PROJECT / "data/scorecard.yaml").read_text("utf-8").partition("\n\n")[0]))
    assert {key for claim in claims for key in claim.entry} <= documented  # so a misspelt key is not passed over


def test_only_claims_about_data_that_we_lack_have_no_figure(recorded):
    empty = [claim.entry["claim"] for claim in recorded if not any(x.estimate for x in claim.findings)]
    assert all(re.search("Fire engines|lionfish|police van|AwA2|KiTS|aPY", claim) for claim in empty), empty


def test_the_manual_shows_todays_verdicts(recorded):
    page, readme = ((PROJECT / name).read_text(encoding="utf-8") for name in ("docs/scorecard.md", "README.md"))
    assert page == report.as_markdown(recorded, PROJECT / "docs"), "run make scorecard"
    assert report.summary(recorded) in readme


def test_changed_rules_show_both_forms_and_how_they_differ():
    claims = judge([run for run in recorded_runs() if run.name != "acam_cub_tuned"])  # it came after every change
    changed = {
        x.entry["name"]: [x.under(form) for form in x.entry["earlier"]] for x in claims if x.entry.get("earlier")
    }
    assert len(changed) >= 4 and all(set(sides) == {"agrees", "differs"} for sides in changed.values()), changed


@pytest.mark.parametrize(("days", "marked"), [(-1, True), (1, False)])
def test_a_rule_is_marked_only_if_it_came_after_the_run(tmp_path, days, marked):
    started = find(judge([]), CLAIM).entry["written"] + timedelta(days)
    write_run(tmp_path, "paper", record={"started": started.isoformat()})
    page = report.as_markdown(judge(runs_in([tmp_path])), tmp_path)
    assert ("Written after its data" in page) == ("written after their data" in page) == marked


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"preset": "paper"}, "At the paper's own scale, these runs support"),
        ({"preset": "paper", "acam": 0.7}, "The runs contradict"),
        ({"preset": "open"}, "No run passes the controls for"),
    ],
)
def test_the_opening_speaks_of_the_users_own_runs(tmp_path, run, words):
    write_run(tmp_path, **run)
    _, fastcav, ours = report.as_markdown(judge(runs_in([tmp_path])), tmp_path).split("\n\n")[:3]
    assert re.fullmatch(r"\*\*FastCAV.\*\* No run on real data bears on any of the paper's \d+ claims.", fastcav)
    assert f"{words} its lead over CRAM in accuracy on CUB." in ours


def test_the_opening_does_not_pass_off_a_reversal_as_noise(recorded, tmp_path):
    bottleneck = find(recorded, "better than a concept bottleneck")
    assert bottleneck.verdict == "inconclusive" and bottleneck.combined.high < 0
    opening = report.as_markdown([bottleneck], tmp_path).split("\n\n")[1]
    assert "go against its lead over a bottleneck" in opening and "too noisy" not in opening


def test_each_claim_links_to_its_own_section(tmp_path):
    claims = judge([])
    for number in {claim.entry["notebook"] for claim in claims}:
        text = "\n".join("".join(x["source"]) for x in find_notebook(number).content["cells"] if "outputs" not in x)
        headings = re.findall("^#+ (.*)", text, re.MULTILINE)
        assert all(headings.count(x.entry["section"]) == 1 for x in claims if x.entry["notebook"] == number), number
    cells = [nbformat.v4.new_markdown_cell(f"## {claim.entry['section']}") for claim in claims]
    write_notebook_page(nbformat.v4.new_notebook(cells=cells), tmp_path / "all.html")
    anchors = re.findall('<h2 id="(.*?)"', (tmp_path / "all.html").read_text("utf-8"))
    for claim, anchor in zip(claims, map(html.unescape, anchors), strict=True):
        name = find_notebook(claim.entry["notebook"]).name
        assert f'href="notebooks/{name}.html#{anchor}"' in unquote(html.unescape(report.as_html([claim], tmp_path)))
        assert f"(notebooks/{name}.html#{anchor})" in unquote(report.as_markdown([claim], tmp_path))
        assert f"(../notebooks/{name}.ipynb#{anchor})" in unquote(report.as_markdown([claim], PROJECT / "docs"))


def test_a_bug_in_a_measure_is_an_error(tmp_path, monkeypatch, capsys):
    write_run(tmp_path / "mine", "paper")
    monkeypatch.setattr(acam, "gain", lambda run, **given: acam.heads(run, "accuracy")["acuracy"])
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    assert re.search(f"{CLAIM}.*mine.*KeyError: 'acuracy'", capsys.readouterr().err)


def test_a_missing_column_or_table_is_named(tmp_path):
    write_run(tmp_path, "paper")
    path = tmp_path / "tables/heads.csv"
    path.write_text(path.read_text().replace("accuracy", "score"))
    with pytest.warns(UserWarning, match="the column 'accuracy'"):
        claim = find(judge(runs_in([tmp_path])), CLAIM)
    assert (claim.verdict, claim.lacking) == ("inconclusive", ["the column 'accuracy' of heads.csv"])
    path.unlink()
    with pytest.warns(UserWarning, match="heads.csv"):
        assert "Lacks the table heads.csv" in report.as_html(judge(runs_in([tmp_path])), tmp_path)


def test_a_users_text_stays_text(tmp_path):
    name = "<img src=x> | *a* [b]"
    write_run(tmp_path / "run #1", "open", backbone=name)
    claims = judge(runs_in([tmp_path]))
    page, markdown = report.as_html(claims, tmp_path), report.as_markdown(claims, tmp_path)
    assert html.escape(name) in page and 'href="run%20%231/08_acam.html"' in page
    assert "<img" not in page + markdown and r"\| \*a\* \[b\]" in markdown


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
    assert {x.run.name for claim in judge(runs_in([tmp_path])) for x in claim.findings} == {"ours"}


def papers_grid(model):
    """Its row of Table 4, with a little scatter between concepts."""
    row = published("fastcav_table4").set_index("model").loc[model]
    measures = ["seconds", "accuracy", "intra_similarity"]
    methods = pd.DataFrame({"method": x} | {key: row[f"{key}_{x}"] for key in measures} for x in ("fastcav", "svm"))
    grid = methods.merge(pd.DataFrame({"concept": range(47)}), "cross")
    grid = grid.assign(inter_similarity_of_means=row.inter_similarity)
    for column in [*measures, "inter_similarity_of_means"]:
        grid[column] *= 1 + 0.01 * (grid.index % 3 - 1)
    return grid.assign(model=model, layer="last", random_set="0", prefinal=True, epochs=10)


@pytest.mark.parametrize(
    ("how", "verdict"), [("sweep", "reproduced"), ("one run", "reproduced"), ("two", "inconclusive")]
)
def test_the_papers_own_table_passes_its_rules(tmp_path, how, verdict):
    sweep = read_sweep(PROJECT / "data/sweeps/fastcav_table1.yaml").runs
    settings = {"sweep": sweep, "one run": [resolve(find_notebook("02"), "paper", [])], "two": sweep[:2]}[how]
    runs = [Run(str(i), "02", parameters, tmp_path / str(i)) for i, parameters in enumerate(settings)]
    for run in runs:
        write_csv(run.tables / "grid.csv", pd.concat(map(papers_grid, run.parameters["models"])))
    claims = judge(runs)
    assert find(claims, SPEED).verdict == find(claims, "similar directions").verdict == verdict


def test_a_sweeps_outdated_runs_do_not_count(tmp_path):
    for name in ("run-new", "run-old"):
        write_run(tmp_path / name, "open")
    (tmp_path / "sweep.json").write_text(json.dumps({"format": "conceptbook sweep", "runs": {"run-new": {}}}))
    assert [run.name for run in runs_in([tmp_path])] == ["run-new"]


@pytest.mark.slow
def test_the_pages_links_lead_to_sections_of_rendered_notebooks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["report"]) == 0
    links = re.findall('href="(.*?)#(.*?)"', html.unescape(Path("report/scorecard.html").read_text("utf-8")))
    pages = {name: html.unescape(Path("report", unquote(name)).read_text("utf-8")) for name in dict(links)}
    assert len(pages) == 9 and all("<img" in page for page in pages.values())
    assert all(f'id="{unquote(anchor)}"' in pages[name] for name, anchor in links)
