import html
import json
import re
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest

from helpers.files import PROJECT, write_csv
from helpers.notebook import published
from helpers.runner import report
from helpers.runner.catalog import find_notebook
from helpers.runner.cli import main
from helpers.runner.parameters import resolve
from helpers.runner.scorecard import Run, judge, recorded_runs, runs_in
from helpers.runner.sweeps.grid import read_sweep

CLAIM = "ACAM classifies CUB better than CRAM"


def write_run(folder, preset, acam=0.9, noise=0.001, n_test=5794, status="completed", **flags):
    (folder / "tables").mkdir(parents=True)
    parameters = resolve(find_notebook("08"), preset, flags.items())
    record = {"format": "conceptbook run", "format_version": 1, "notebook": "08_acam", "status": status}
    (folder / "run.json").write_text(json.dumps(record | {"parameters": parameters}))
    rows = [
        (head, seed, x + noise * seed * (head == "acam"))
        for head, x in {"cram": 0.8, "acam": acam}.items()
        for seed in range(3)
    ]
    table = pd.DataFrame(rows, columns=["head", "seed", "accuracy"]).assign(n_test=n_test)
    table.to_csv(folder / "tables/heads.csv", index=False)


@pytest.mark.parametrize(
    ("runs", "verdict"),
    [
        ([{"preset": "paper", "seed": 4}], "reproduced"),
        ([{"preset": "paper", "backbone": "vit_base_patch16_224.augreg_in21k_ft_in1k"}], "reproduced"),
        ([{"preset": "paper", "n_test": 515}], "reproduced at a smaller scale"),
        ([{"preset": "open"}], "reproduced at a smaller scale"),
        ([{"preset": "open"}, {"preset": "open", "acam": 0.7}], "not reproduced"),
        ([{"preset": "paper"}, {"preset": "open", "acam": 0.7}], "reproduced"),
        ([{"preset": "open", "acam": 0.8, "noise": 0.02}], "not reproduced"),
        ([{"preset": "demo"}, {"preset": "paper", "status": "failed"}], "not run"),
    ],
)
def test_verdicts_follow_the_tables(tmp_path, runs, verdict):
    for i, run in enumerate(runs):
        write_run(tmp_path / str(i), **run)
    [claim] = [claim for claim in judge(runs_in([tmp_path, tmp_path / "0"])) if claim.entry["claim"] == CLAIM]
    assert claim.verdict == verdict and len(claim.findings) <= len(runs)


def test_synthetic_data_never_counts():
    runs = [run for run in recorded_runs() if run.notebook in ("02", "04")]
    assert sum(claim.verdict != "not run" for claim in judge(runs)) > 10
    for run in runs:
        run.parameters["random"] = "synthetic:random"
    assert {claim.verdict for claim in judge(runs)} == {"not run"}


def test_every_table_and_figure_is_listed():
    claims = judge([])
    for paper, (tables, figures) in {"FastCAV": (9, 20), "ACAM": (6, 12)}.items():
        covered = {name for claim in claims if claim.paper == paper for name in claim.entry["covers"]}
        assert covered >= {f"Table {i + 1}" for i in range(tables)} | {f"Figure {i + 1}" for i in range(figures)}


def test_only_claims_about_data_that_we_lack_have_no_figure():
    empty = [claim.entry["claim"] for claim in judge(recorded_runs()) if not claim.findings]
    assert all(re.search("Fire engines|lionfish|police van|AwA2|KiTS|aPY", claim) for claim in empty), empty


def test_the_manual_shows_todays_verdicts():
    claims = judge(recorded_runs())
    page, readme = ((PROJECT / name).read_text(encoding="utf-8") for name in ("docs/scorecard.md", "README.md"))
    assert page == report.as_markdown(claims, PROJECT / "docs"), "run make scorecard"
    assert report.summary(claims) in readme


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


@pytest.mark.parametrize(("n_models", "verdict"), [(8, "reproduced"), (2, "reproduced at a smaller scale")])
def test_the_papers_own_table_passes_its_rules(tmp_path, n_models, verdict):
    table, runs = published("fastcav_table4").set_index("model"), []
    for i, parameters in enumerate(read_sweep(PROJECT / "data/sweeps/fastcav_table1.yaml").runs[:n_models]):
        row, measures = table.loc[next(iter(parameters["models"]))], ("seconds", "accuracy", "intra_similarity")
        methods = pd.DataFrame({"method": x} | {key: row[f"{key}_{x}"] for key in measures} for x in ("fastcav", "svm"))
        grid = methods.merge(pd.DataFrame({"concept": range(47)}), "cross")
        grid = grid.assign(prefinal=True, inter_similarity_of_means=row.inter_similarity)
        write_csv(tmp_path / str(i) / "grid.csv", grid)
        runs.append(Run(str(i), "02", parameters, tmp_path / str(i)))
    assert [claim.verdict for claim in judge(runs) if claim.combined] == [verdict] * 2


def test_a_sweeps_outdated_runs_do_not_count(tmp_path):
    for name in ("run-new", "run-old"):
        write_run(tmp_path / name, "open")
    (tmp_path / "sweep.json").write_text(json.dumps({"format": "conceptbook sweep", "runs": {"run-new": {}}}))
    assert [run.name for run in runs_in([tmp_path])] == ["run-new"]


@pytest.mark.slow
def test_the_pages_links_lead_to_rendered_notebooks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["report"]) == 0
    links = set(re.findall('href="(.*?)"', Path("report/scorecard.html").read_text(encoding="utf-8")))
    assert len(links) == 9 and all(b"<img" in Path("report", unquote(link)).read_bytes() for link in links)
