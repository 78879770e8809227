"""Each widget, the progress bar and a student's copy, in one JupyterLab. Screenshots stay in the temporary folder."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from playwright.sync_api import expect

from helpers.runner.catalog import notebooks
from helpers.runner.cli import main
from tests.browser import browser  # noqa: F401 (a fixture)
from tools.previews import tagged

pytestmark = pytest.mark.slow
WITH_WIDGETS = [x for x in notebooks() if any("ipywidgets.interact" in source for source in x.sources)]
PATIENCE = 300_000  # milliseconds
EDITED = re.compile("present|absent")
MISTAKES = "print('Mistakes:', [shown.explain(images[row]).prediction != titles([row])[0] for row in offered])"
QUICK = {
    "04": "n_sets, colours = 3, {}",
    "05": "n_discovery, n_sets, n_clusters = 6, 3, 4",
    "08": "heads, n_seeds, n_images, epochs = ['cram'], 1, 60, 4",
}


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):  # noqa: F811
    """A server for pytest's temporary folder: its address, its token and that folder."""
    tmp_path = tmp_path_factory.getbasetemp()
    folders = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = os.environ | dict.fromkeys(folders, str(tmp_path / ".jupyter"))
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment) as server:
        try:
            while not (found := [x for x in tmp_path.glob(".jupyter/jpserver-*.json") if x.stat().st_size]):
                assert server.poll() is None
                time.sleep(0.5)
            yield json.loads(found[0].read_text())
        finally:
            server.terminate()


@pytest.fixture
def open_in_lab(browser, lab, tmp_path):  # noqa: F811
    """Opens a notebook in a workspace of its own. Its kernel ends with the test."""

    def open_in_lab(path):
        name = path.resolve().relative_to(Path(lab["root_dir"]).resolve()).as_posix()
        page.goto(f"{lab['url']}lab/workspaces/{tmp_path.name}/tree/{name}?token={lab['token']}")
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
        return page

    with browser.new_page(viewport={"width": 1300, "height": 1000}) as page:
        page.set_default_timeout(PATIENCE)
        yield open_in_lab
        page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")


def up_to_its_widget(notebook):
    """Its code cells, with quick settings."""
    content = nbformat.read(notebook.path, 4)
    last = next(i for i, cell in enumerate(content.cells) if "ipywidgets.interact" in cell.source)
    content.cells = [cell for cell in content.cells[: last + 1] if cell.cell_type == "code"]
    for cell in content.cells:
        cell.outputs = []
    tagged(content, "parameters")[0].source += "\n" + QUICK.get(notebook.name[:2], "")
    if notebook.name == "08_acam":
        content.cells.append(new_code_cell(MISTAKES))
    return content


def move_a_control(widget, picture):
    before = picture.get_attribute("src")
    if widget.locator(".noUi-handle").count():
        widget.locator(".noUi-base").click(position={"x": 5, "y": 2})
    else:
        widget.locator("select").last.select_option(index=1)
    expect(picture).not_to_have_attribute("src", before, timeout=PATIENCE)


def read_the_cards(page, widget):
    """Each caption stands under its picture, though the row wraps, and just the model's mistakes are marked."""
    cards = widget.locator(".card").all()
    corners = []
    for card in cards:
        picture, caption = card.locator("img").bounding_box(), card.get_by_role("button").bounding_box()
        assert picture["x"] + picture["width"] / 2 == pytest.approx(caption["x"] + caption["width"] / 2, abs=2)
        assert 0 <= caption["y"] - picture["y"] - picture["height"] < 15
        corners.append(picture["y"])
    assert len(cards) == 6 and len(set(corners)) > 1

    marked = ["classified wrongly" in card.inner_text() for card in cards]
    assert any(marked) and not all(marked)
    expect(page.locator(".jp-OutputArea-output", has_text="Mistakes:")).to_contain_text(str(marked), timeout=PATIENCE)


def call_every_concept_absent(widget, picture):
    for button in widget.get_by_role("button", name="absent").all():
        button.click()
    expect(widget).to_contain_text("cannot all be absent", timeout=PATIENCE)
    expect(picture).to_have_count(0)


def edit_concepts_and_reset(widget, picture, screenshot):
    def click(name, index=0):
        """Returns the picture that the click brings."""
        before = picture.get_attribute("src")
        widget.get_by_role("button", name=name).nth(index).click()
        expect(picture).not_to_have_attribute("src", before, timeout=PATIENCE)
        expect(picture).to_be_visible(timeout=PATIENCE)
        return picture.get_attribute("src")

    untouched, edits = picture.get_attribute("src"), widget.locator("button.mod-active", has_text=EDITED)
    assert not edits.count()

    assert click("present", 2) != untouched
    expect(edits).to_have_count(1)
    widget.screenshot(path=screenshot)

    assert click("Reset") == untouched
    expect(edits).to_have_count(0)

    edited = click("absent")
    widget.locator(".card").get_by_role("button").nth(1).click()  # another image
    expect(edits).to_have_count(0, timeout=PATIENCE)
    for earlier in edited, untouched:
        expect(picture).not_to_have_attribute("src", earlier, timeout=PATIENCE)


@pytest.mark.parametrize("notebook", WITH_WIDGETS, ids=lambda notebook: notebook.name)
def test_a_widget_redraws(notebook, open_in_lab, tmp_path):
    nbformat.write(up_to_its_widget(notebook), tmp_path / "lesson.ipynb")
    page = open_in_lab(tmp_path / "lesson.ipynb")
    if notebook.name == "08_acam":
        page.set_viewport_size({"width": 1024, "height": 1000})  # too narrow for its cards to stand in one row
    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
    widget = page.locator(".widget-interact")
    picture = widget.locator(".widget-output img").last
    picture.scroll_into_view_if_needed()
    if notebook.name == "08_acam":
        read_the_cards(page, widget)
        edit_concepts_and_reset(widget, picture, tmp_path / "edited.png")
        call_every_concept_absent(widget, picture)
    else:
        move_a_control(widget, picture)
    page.screenshot(path=tmp_path / "widget.png")
    assert "Traceback" not in widget.inner_text()


def write_cells(path, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(new_notebook(cells=list(cells), metadata=kernel), path)


def test_a_students_link_opens_the_manual_rendered_at_its_section(open_in_lab, tmp_path):
    assert main(["course", str(tmp_path)]) == 0
    [link] = set(
        re.findall(r"\((running.ipynb#[^)]*the-command)\)", (tmp_path / "student/docs/glossary.ipynb").read_text())
    )
    write_cells(tmp_path / "student/start.ipynb", new_markdown_cell(f"[Follow me](docs/{link})"))
    page = open_in_lab(tmp_path / "student/start.ipynb")
    page.locator("a[href*='/files/']", has_text="Follow me").click()
    expect(page.locator(".jp-RenderedMarkdown h2", has_text="The command")).to_be_in_viewport(timeout=PATIENCE)
    expect(page.locator(".jp-RenderedMarkdown h1", has_text="Running notebooks")).not_to_be_in_viewport()
    page.screenshot(path=tmp_path / "manual.png")


NESTED_BARS = """\
import pathlib, time, warnings
from helpers.base.messages import progress

with progress("Outer", 2) as outer:
    for _ in range(2):
        with progress("Inner", 10**6) as inner:
            while not pathlib.Path("enough").exists():
                time.sleep(0.1)
                inner.update()
            warnings.warn("Few images")
        outer.update()
"""


def test_run_all_passes_a_failed_check_and_shows_one_bar_that_goes_away(open_in_lab, tmp_path):
    check = new_code_cell("assert False", metadata={"tags": ["check", "raises-exception"]})  # as in a student's copy
    write_cells(tmp_path / "bars.ipynb", check, new_code_cell(NESTED_BARS), new_code_cell("print('The', 'end')"))
    page = open_in_lab(tmp_path / "bars.ipynb")
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells').catch(() => {})")
    outputs = page.locator(".jp-OutputArea").nth(1)
    expect(outputs).to_contain_text(re.compile(r"Inner.* \d+/1000000"), timeout=PATIENCE)
    page.screenshot(path=tmp_path / "during.png")
    assert outputs.locator(".jp-OutputArea-child").count() == 1
    (tmp_path / "enough").touch()
    expect(page.locator(".jp-OutputArea").nth(2)).to_contain_text("The end", timeout=PATIENCE)
    page.screenshot(path=tmp_path / "after.png")
    assert "Few images" in outputs.inner_text() and not re.search("Inner|Outer", outputs.inner_text())
