"""An audit's file and its page."""

import json
import math
import re
from dataclasses import replace
from datetime import date
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import helpers
from tests import toys
from tests.browser import browser  # noqa: F401 (a fixture)
from tests.reliance.test_audit import foreign, job, network, pictures_job

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:Dropped")
CONCEPT = "<b>$a_b$</b>"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Its inputs show the concept, and are named for a patient, and one of them is a copy, which a warning names."""
    folder = tmp_path_factory.mktemp("inputs")
    for i, seed in enumerate([*range(20, 29), 20]):
        toys.picture(seed).point(lambda x: x // 2).save(folder / f"Ada_Patient_{i}.png")
    edits = {"<i>grey": lambda image: image.convert("L")}
    return helpers.audit(toys.cnn(), **pictures_job(inputs=folder), edits=edits)


@pytest.fixture(scope="module")
def one_sided():
    """Its random images are unlike its inputs."""
    return helpers.audit(network(), **job(inputs=foreign(job()["inputs"])), layers="0")


@pytest.fixture(scope="module")
def page(report):
    return report.to_html()


def test_the_page_stands_alone_and_keeps_names_as_text(report, page):
    assert report._repr_html_() in page
    assert "&lt;b&gt;$a_b$" in page and "<b>$a_b$" not in page and "<i>grey" not in page
    assert re.findall(r'(?:src|href)="(.....)', page) == ["data:"] * (1 + 4 + 4 + 3)


def text_of(report, **row):
    """The page's words, with these values in its row."""
    return words(replace(report, table=report.table.assign(**row)).to_html())


def words(html):
    return " ".join(BeautifulSoup(html, "html.parser").get_text(" ").split())


def test_the_page_has_the_random_images_the_counts_and_the_date(report, page):
    text = text_of(report)
    assert page.count('alt="random image"') == 4
    assert f"Audited on {date.fromisoformat(report.provenance['date'])}, with 9 inputs and 70 random images" in text
    assert f"15 {round(9 * report.table.present.item())} of 9 inputs" in text


def test_the_page_has_each_layers_estimate(report):
    by_layer = pd.DataFrame({"layer": ["a", "b", "c"], "reliance": [-0.001, 4.7, 2], "auc": [1, 0.9, 0.5]})
    text = text_of(replace(report, by_layer=by_layer.assign(target=1, concept=CONCEPT)))
    assert "Fall at a Fall at b Fall at c" in text and "inputs 0.00 4.70 not detected" in text


def test_reliance_without_changed_answers_is_explained(report):
    row = {"verdict": "relies", "margin": 18.0, "reliance": 2.0}
    text = text_of(report, **row, flipped=0.0)
    assert "0 of the 9 answers. The mean margin goes from 18.00 to 16.00" in text and "does not decide" in text
    assert "does not decide" not in text_of(report, **row, flipped=1.0)


@pytest.mark.parametrize(
    ("verdict", "low", "high", "sentence"),
    [
        ("relies", 0.56, math.inf, "Without it the margin falls by at least 0.56"),
        ("opposes", -math.inf, -0.56, "Without it the margin rises by at least 0.56"),
        ("unclear", -0.2, math.inf, "Without it the margin may not fall at all"),
        ("unclear", -math.inf, math.inf, "cannot be measured with these images"),
    ],
)
def test_an_open_interval_says_only_what_is_known(report, verdict, low, high, sentence):
    text = text_of(report, verdict=verdict, reliance=7.77, reliance_low=low, reliance_high=high, flipped=0.0)
    assert sentence in text and not re.search(r"\binf\b|7\.77|of the 9 answers|input, fall", text)
    assert not re.search(r"of 9 inputs -?\d\.\d\d (?!\(a rough guess)", text)  # nor in the table of layers


def test_an_undetected_concept_has_no_size(report):
    text = text_of(report, verdict="unclear", reliance=7.77, auc=0.5)
    assert "It was not detected" in text and "7.77" not in text and "of 9 inputs" not in text


def test_a_note_that_every_concept_has_stands_once(one_sided):
    text = text_of(one_sided)
    assert text.count("so the size can at best") == 1
    assert "For every concept below: The random images are unlike the inputs" in text
    assert text.index("We cannot tell whether fake") < text.index("No layer tells its held-out images")


def test_an_open_end_is_an_arrow_at_the_edge_of_the_plot():
    ends = {"reliance_low": [1, -math.inf, -math.inf, 0.5], "reliance_high": [math.inf, -1, math.inf, 1.5]}
    rows = {"target": "t", "concept": list("abcd"), "reliance": [2, -2, 50, 1], "verdict": "unclear"}
    figure = helpers.plots.reliance(pd.DataFrame(rows | ends))
    [ax] = figure.axes
    left, right = ax.get_xlim()
    drawn = {(line.get_marker(), *line.get_xydata()[0]) for line in ax.lines if line.get_marker() != "None"}
    plt.close(figure)
    arrows = {(">", right, 0), ("<", left, 1), ("<", left, 2), (">", right, 2)}
    assert drawn == arrows | {("o", 2, 0), ("o", -2, 1), ("o", 1, 3)} and -4 < left < -2 and 2 < right < 4


def test_an_open_end_survives_the_file(one_sided, tmp_path):
    one_sided.save(tmp_path / "audit.json")
    table = helpers.AuditReport.load(tmp_path / "audit.json").table
    pd.testing.assert_frame_equal(table, one_sided.table)
    assert (table.reliance_low.min(), table.reliance_high.max()) == (-math.inf, math.inf)


def test_an_audit_by_the_earlier_method_says_so(report, page):
    earlier = helpers.AuditReport.load(Path(__file__).parents[1] / "promises/stored/audit_v1.json")
    notice = "An earlier method made the audit of Sequential"
    current = ["Each size is an estimate", "its amount times that effect"]
    alone = words(earlier.to_html())
    assert notice in alone and "Run the audit again" in alone and not any(part in alone for part in current)
    assert notice not in words(page) and all(part in words(page) for part in current)
    both = words(report.to_html(beside=earlier))
    assert both.count(notice) == 1 and f"{notice} (second)" in both and all(part in both for part in current)


@pytest.mark.parametrize("target", [1, "1"])
def test_a_class_that_is_given_by_index_is_named(report, target):
    model = helpers.load_model(toys.cnn(), class_names=["cat", "<dog>", "fox"])
    named = helpers.audit(model, **pictures_job(target=target), layers="one")
    assert "relies on for “<dog>” (class 1)" in text_of(named) and named.table.target.item() == target
    assert "relies on for class 1" in text_of(report)


def test_the_page_has_maps_only_where_the_concept_was_found(report):
    mapped = report._pictures["maps"][0][0]["input"]
    for found, n_maps in ([], 0), ([mapped], 1):
        marked = replace(report, by_input=report.by_input.assign(present=report.by_input.input.isin(found)))
        assert text_of(marked).count("input, fall") == n_maps
    assert text_of(report, auc=0.5).count("input, fall") == 0  # nor has one that cannot be detected


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_cautions_are_as_plain_to_see_as_the_findings(report, browser, theme):  # noqa: F811
    tab = browser.new_page(color_scheme=theme, viewport={"width": 400, "height": 800})
    tab.set_content(replace(report, table=report.table.assign(note="take care")).to_html())
    look = "element => [getComputedStyle(element).fontSize, getComputedStyle(element).color]"
    finding = tab.locator("li").first.evaluate(look)
    assert finding[1] == {"light": "rgb(34, 34, 34)", "dark": "rgb(230, 230, 230)"}[theme]
    for part in "Take care.", "never really taken out":
        assert tab.get_by_text(part).evaluate(look) == finding
    assert tab.evaluate("document.documentElement.scrollWidth") <= 400


def test_two_models_stand_side_by_side(report):
    both = report.to_html(beside=helpers.audit(toys.vit(), **pictures_job()))
    assert "Sequential relies" in both and "VisionTransformer relies" in both


def test_images_are_named_only_on_request(report, page):
    assert "Ada_Patient" not in page and "such as overlaps: 1." in page
    named = report.to_html(names=True)
    assert 'title="Ada_Patient' in named and "such as Ada_Patient" in named


def test_a_page_without_pictures_has_only_the_plot(report):
    assert re.findall(r"data:image/(\w+)", report.to_html(pictures=False)) == ["png"]


def test_a_name_that_is_not_utf_8_reaches_the_page(report, tmp_path):
    name = b"caf\xe9".decode(errors="surrogateescape")
    odd = replace(report, table=report.table.assign(concept=pd.Series([name], dtype=object)))
    odd.to_html(tmp_path / "audit.html", pictures=False)
    assert "<b>caf\N{REPLACEMENT CHARACTER}</b>" in (tmp_path / "audit.html").read_text()


def test_maps_come_with_their_inputs(report):
    views, maps = report.maps(CONCEPT)
    assert views.shape == (3, 8, 8, 3) and len(maps) == 3 and 0 <= maps.min() <= maps.max() <= 1
    np.testing.assert_array_equal(report.maps(CONCEPT, target=1)[1], maps)
    for arguments in ["other"], [CONCEPT, 2]:
        with pytest.raises(ValueError, match="Unknown"):
            report.maps(*arguments)


def test_a_report_survives_its_file(report, page, tmp_path):
    report.save(tmp_path / "audit.json")
    loaded = helpers.AuditReport.load(tmp_path / "audit.json")
    for name in ("table", "edits", "by_input", "by_layer"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(report, name))
    assert loaded.to_html(tmp_path / "audit.html") == page == (tmp_path / "audit.html").read_text()

    content = json.loads((tmp_path / "audit.json").read_text())
    for text, message in (json.dumps(content | {"format_version": 99}), "Upgrade"), ("[1", "damaged"):
        (tmp_path / "audit.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            helpers.AuditReport.load(tmp_path / "audit.json")


def test_only_a_file_of_the_same_kind_is_replaced(report, page, tmp_path):
    saved, written, theirs = tmp_path / "audit.json", tmp_path / "audit.html", tmp_path / "index.html"
    report.save(saved)
    written.write_text(page)
    theirs.write_text("<html>my own page</html>")
    before = {path: path.read_bytes() for path in (saved, written, theirs)}
    for write in (
        lambda: report.save(saved),
        lambda: report.save(written, overwrite=True),
        lambda: report.to_html(saved),
        lambda: report.to_html(theirs),
    ):
        with pytest.raises(FileExistsError):
            write()
    assert before == {path: path.read_bytes() for path in before}

    report.save(saved, overwrite=True)
    assert report.to_html(written, pictures=False) == written.read_text() != page
