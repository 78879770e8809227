import html
import json
import re
from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest

from helpers.base.files import PROJECT, csv_bytes
from helpers.runner.catalog import find_notebook
from helpers.runner.cli import main
from helpers.scorecard import report
from helpers.scorecard.runs import recorded_runs, runs_in
from helpers.scorecard.verdicts import judge
from tests.scorecard.made_up import CLAIM, find, write_run

DOCS = PROJECT / "docs"


@pytest.fixture(scope="module")
def recorded():
    return judge(recorded_runs())


def test_the_manual_shows_todays_verdicts(recorded):
    assert (DOCS / "scorecard.md").read_text("utf-8") == report.scorecard_page(recorded, DOCS, rendered=False)
    assert (DOCS / "rules.md").read_text("utf-8") == report.rules_page(recorded, DOCS, rendered=False)
    assert (DOCS / "scorecard.csv").read_bytes() == csv_bytes(report.as_table(recorded))
    assert report.summary(recorded) in (PROJECT / "README.md").read_text("utf-8")


@pytest.mark.parametrize(("place", "run"), list(enumerate(["inception", "resnet50", "vit"])))
def test_the_readme_has_table_4_as_published_and_as_recorded(place, run):
    lines = (PROJECT / "README.md").read_text("utf-8").splitlines()
    cells = [re.findall(r"\| ([\d.]+), \*\*([\d.]+)\*\*", line) for line in lines]
    shown = pd.DataFrame([row[place] for row in cells if row], columns=["paper", "ours"]).astype(float)
    ours = pd.read_csv(PROJECT / f"data/results/row13_{run}/table4.csv").iloc[0]
    paper = pd.read_csv(PROJECT / "data/published/fastcav_table4.csv", index_col="model").loc[ours.model]
    ours = ours.filter(regex="fastcav|svm|means").map(lambda text: float(text.split()[0]))
    for column, values in {"paper": paper.iloc[2:].tolist(), "ours": ours.tolist()}.items():
        fastcav_seconds, svm_seconds, *others = values
        assert shown[column][0] == pytest.approx(svm_seconds / fastcav_seconds, abs=0.501)
        assert shown[column][1:].tolist() == pytest.approx(others, abs=0.00501)


def test_the_page_is_short(recorded):
    page = report.scorecard_page(recorded, DOCS, rendered=False)
    assert len(page.replace("<br>", " ").split()) <= 1800 and page.count("\n- ") == len(recorded)


def test_only_claims_about_data_that_we_lack_have_no_figure(recorded):
    empty = [claim.entry["claim"] for claim in recorded if not claim.estimate]
    assert all(re.search("radiology|lionfish|[Pp]olice van|AwA2|KiTS|aPY", claim) for claim in empty), empty


@pytest.mark.parametrize("path", sorted(PROJECT.glob("data/results/*/record.json")), ids=lambda path: path.parent.name)
def test_a_record_names_a_clean_commit_and_no_absolute_path(path):
    text = path.read_text()
    assert re.fullmatch("[0-9a-f]+", json.loads(text)["commit"]) and not re.search('[" ]/[a-z]', text)


def test_each_claim_links_to_the_section_of_its_recorded_run():
    for claim in judge([]):
        cells = ["".join(cell["source"]) for cell in find_notebook(claim.entry["notebook"]).content["cells"]]
        [place] = [i for i, cell in enumerate(cells) if f"# {claim.entry['section']}\n" in cell + "\n"]
        assert any("recorded(" in cell for cell in cells[: place + 2])
        assert f'claims("{claim.entry["notebook"]}"' in "".join(cells[place:])


@pytest.mark.parametrize(("days", "marked"), [(-1, True), (1, False)])
def test_a_rule_is_marked_only_if_it_came_after_the_run(tmp_path, days, marked):
    started = find(judge([]), CLAIM).entry["written"] + timedelta(days)
    write_run(tmp_path, "paper", record={"started": started.isoformat()})
    claims = [find(judge(runs_in([tmp_path])), CLAIM)]
    assert ("**Agrees**†" in report.scorecard_page(claims, tmp_path, rendered=True)) == marked
    assert ("written after its data" in report.rules_page(claims, tmp_path, rendered=True)) == marked


def test_a_rule_is_marked_for_a_later_run_on_the_images_that_it_was_designed_on(recorded):
    claim = find(recorded, "Zebras respond most to stripes")
    [found] = claim.measurements
    assert found.run.started > claim.entry["written"] and claim.rule_came_after_data


def test_a_users_text_stays_text(tmp_path):
    write_run(tmp_path / "run #1", "open", backbone="<img src=x> | *a* [b]")
    page = report.rules_page(judge(runs_in([tmp_path])), tmp_path, rendered=True)
    assert "<img" not in page and r"&lt;img src=x&gt; \| \*a\* \[b\]" in page and "(run%20%231/08_acam.html)" in page


def test_the_command_writes_a_table_and_pages_whose_links_lead_to_sections(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(Path("runs/mine"), "paper")
    write_run(Path("runs/one seed"), "paper", n_seeds=1, dataset="mnist")
    assert main(["report", "runs"]) == 0
    table = pd.read_csv("report/scorecard.csv").set_index("claim")
    assert table.loc[CLAIM, ["paper", "verdict", "setting", "value"]].tolist() == ["ACAM", "agrees", "paper", 0.1]
    assert set(table.verdict) == {"agrees", "undecided", "not run"} and len(table) == 50

    page = html.unescape(Path("report/scorecard.html").read_text("utf-8"))
    assert 'href="rules.html"' in page and Path("report/scorecard.png").read_bytes().startswith(b"\x89PNG")
    links = re.findall('href="(notebooks/.*?)#(.*?)"', page)
    lessons = {name: html.unescape(Path("report", unquote(name)).read_text("utf-8")) for name in dict(links)}
    assert len(links) == 50 and all(f'id="{unquote(anchor)}"' in lessons[name] for name, anchor in links)


@pytest.mark.parametrize("name", ["rules.md", "scorecard.csv", "notebooks/04_tcav.html"])
def test_a_report_spares_the_users_files(tmp_path, name):
    mine = tmp_path / name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(FileExistsError, match="would be lost"):
        report.write_report(judge([]), tmp_path)
    assert mine.read_text() == "mine" and not (tmp_path / "scorecard.md").exists()


@pytest.mark.parametrize("name", ["backbone", "source"])
def test_a_run_that_does_not_name_its_model_or_data_decides_nothing(tmp_path, name):
    write_run(tmp_path, "paper")
    [run] = runs_in([tmp_path])
    del run.parameters[name]
    claim = find(judge([run]), CLAIM)
    assert claim.verdict == "undecided" and claim.lacks == [f"the parameter {name}"]
