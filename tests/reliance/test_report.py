"""An audit's file and its page."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import helpers
from tests import toys
from tests.reliance.test_audit import pictures_job

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:Dropped")
CONCEPT = "<b>$a_b$</b>"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Its inputs are named for a patient, and one of them is a copy, which a warning names."""
    folder = tmp_path_factory.mktemp("inputs")
    for i, seed in enumerate([*range(20, 29), 20]):
        toys.picture(seed).save(folder / f"Ada_Patient_{i}.png")
    edits = {"<i>grey": lambda image: image.convert("L")}
    return helpers.audit(toys.cnn(), **pictures_job(inputs=folder), edits=edits)


@pytest.fixture(scope="module")
def page(report):
    return report.to_html()


def test_the_page_stands_alone_and_keeps_names_as_text(report, page):
    assert report._repr_html_() in page
    assert "&lt;b&gt;$a_b$" in page and "<b>$a_b$" not in page and "<i>grey" not in page
    assert re.findall(r'(?:src|href)="(.....)', page) == ["data:"] * (1 + 4 + 3)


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
