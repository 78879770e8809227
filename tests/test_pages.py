"""Our HTML pages, and the slow tests of them in Chromium. Screenshots are left in pytest's temporary folder."""

import io
import re
from base64 import b64encode

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from helpers.runner.catalog import notebooks
from helpers.runner.cli import main
from helpers.runner.maths import mathml
from helpers.runner.pages import write_notebook_page
from tests.test_widgets import BROWSER, lab  # noqa: F401 (a fixture)

needs_browser = pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome on PATH")


def written(tmp_path, *cells):
    write_notebook_page(new_notebook(cells=list(cells)), tmp_path / "page.html")
    return BeautifulSoup((tmp_path / "page.html").read_text("utf-8"), "html.parser")


def png():
    Image.new("RGB", (3, 2)).save(content := io.BytesIO(), "png")
    return b64encode(content.getvalue()).decode()


def raw_latex(page):
    """What a lesson's or a manual's own text shows of LaTeX."""
    found = [formula.text for formula in page.select(".latex")]
    for code in page.select("pre, code, .output"):
        code.extract()
    return found + re.findall(r".{0,20}(?:\$|\\[a-zA-Z]).{0,20}", page.text)


@pytest.mark.parametrize(
    ("latex", "shown"),
    [
        (r"\alpha < \frac{a}{2}", "α<a2"),
        (r"\mathbf{v} \in \mathbb{R}, \mathcal{L}, \boldsymbol{\mu}", "𝐯∈ℝ,ℒ,𝝁"),
        (r"\begin{aligned} a &= b \\ c &= d \end{aligned}", "a=bc=d"),
        (r"\arg\min_j \lVert e_j \rVert \underbrace{\mathrm{d}x}_{a}", "argminj‖ej‖dxa"),
        (r"\text{<b>&}", "<b>&"),
    ],
)
def test_a_formula_becomes_mathml(latex, shown):
    formula = BeautifulSoup(mathml(latex), "html.parser")
    assert formula.math.text == shown and not formula.b


@pytest.mark.parametrize("latex", [r"\left( <b>", "x^", r"\nosuchcommand{x}", "{" * 2000])
def test_a_formula_that_cannot_be_converted_is_shown_as_written(tmp_path, latex):
    assert written(tmp_path, new_markdown_cell(f"So ${latex}$.")).select_one("code.latex").text == latex


@pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)
def test_every_formula_of_a_lesson_is_converted(tmp_path, notebook):
    cells = [cell for cell in nbformat.read(notebook.path, 4).cells if cell.cell_type == "markdown"]
    assert raw_latex(written(tmp_path, *cells)) == []


def test_outputs_stay_text(tmp_path):
    text = r"<b>$5 and $\alpha$</b>"
    outputs = [
        new_output("stream", text="10%\r"),
        new_output("stream", text=text),
        new_output("display_data", {"text/plain": text}),
        new_output("error", ename="ValueError", evalue="", traceback=[f"\x1b[31m{text}"]),
        new_output("display_data", {"text/html": "<p>$5 and $6</p>"}),
    ]
    page = written(tmp_path, new_code_cell(f"'{text}'", outputs=outputs))
    assert [output.text for output in page.select(".output")] == [text, text, text, "$5 and $6"]
    assert not page.select("b, math")


def test_hidden_code_is_folded_and_its_output_is_not(tmp_path):
    hidden = {"jupyter": {"source_hidden": True}}
    page = written(tmp_path, new_code_cell("draw()", metadata=hidden, outputs=[new_output("stream", text="drawn")]))
    assert "draw()" in page.details.text and "drawn" in page.text and "drawn" not in page.details.text


def test_attachments_are_embedded_and_a_missing_one_is_no_error(tmp_path):
    text = '![a "b" & $c$](attachment:my%20plot) ![lost](attachment:lost)'
    shown, lost = written(tmp_path, new_markdown_cell(text, attachments={"my plot": {"image/png": png()}}))("img")
    assert (shown["src"], shown["alt"], lost["alt"]) == (f"data:image/png;base64,{png()}", 'a "b" & c', "lost")


@pytest.fixture
def tab():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER).new_page(viewport={"width": 1100, "height": 900})


def faults(tab, path):
    """Every request that is not for a file is stopped in the browser, and counts as a fault."""
    found = []

    def stop(route):
        found.append(f"asks for {route.request.url}")
        route.abort()

    tab.route(re.compile("^(?!file:)"), stop)
    tab.goto(path.as_uri())
    tab.screenshot(path=path.with_suffix(".screenshot.png"))
    tab.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    found += tab.evaluate("[...document.images].filter(x => !x.naturalWidth).map(x => 'broken picture: ' + x.alt)")
    found += tab.evaluate("[...document.querySelectorAll('math')].filter(x => !x.clientWidth).map(x => x.outerHTML)")
    if (width := tab.evaluate("document.documentElement.scrollWidth")) > 1100:
        found.append(f"{width} pixels wide")
    tab.unroute_all()
    return found + raw_latex(BeautifulSoup(tab.content(), "html.parser"))


@pytest.mark.slow
@needs_browser
def test_the_reports_pages_work_offline(tmp_path, tab):
    assert main(["report", "--out", str(tmp_path)]) == 0
    found = {path.name: faults(tab, path) for path in sorted(tmp_path.rglob("*.html"))}
    assert {"scorecard.html", *(f"{notebook.name}.html" for notebook in notebooks())} <= found.keys()
    assert {name: own for name, own in found.items() if own} == {}
    assert faults(tab, tmp_path / "scorecard.html") == []  # the manual has a page of this name too
    tab.locator("a[href*='%5Cpsi']").first.click()
    expect(tab.locator(":target math")).to_be_in_viewport()


@pytest.mark.slow
@needs_browser
def test_a_users_wide_outputs_scroll_and_fetch_nothing(tmp_path, tab):
    remote = "https://example.invalid/a"
    html = f'<table><tr>{"<td>number</td>" * 80}</tr></table><script src="{remote}.js"></script>'
    shown = [{"text/html": html}, {"text/plain": "x" * 500}, {"image/png": png()}]
    shown.append({"image/svg+xml": '<svg xmlns="http://www.w3.org/2000/svg" width="3000" height="9"/>'})
    text = f"![a]({remote}.png)\n\n$${'x + ' * 200}y$$\n\n{'| word ' * 80}|\n{'|---' * 80}|\n{'| word ' * 80}|"
    written(tmp_path, new_markdown_cell(text), new_code_cell(outputs=[new_output("display_data", x) for x in shown]))
    assert faults(tab, tmp_path / "page.html") == []

    (tmp_path / "bad.html").write_text(f'<img src="{remote}.png" alt="a"><p style="width: 2000px">$x$')
    assert len(faults(tab, tmp_path / "bad.html")) == 4


@pytest.mark.slow
@needs_browser
def test_in_jupyterlab_a_students_link_opens_the_manual_at_its_section(tmp_path, tmp_path_factory, lab, tab):  # noqa: F811
    assert main(["course", str(course := tmp_path_factory.mktemp("course"))]) == 0
    for path in (course / "student").iterdir():
        path.rename(tmp_path / path.name)
    link = new_markdown_cell("[Follow me](docs/running.md#stored-formats)")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(new_notebook(cells=[link], metadata=kernel), tmp_path / "start.ipynb")
    tab.set_default_timeout(120_000)
    tab.goto(f"{lab['url']}lab/tree/start.ipynb?token={lab['token']}")
    tab.locator("a[href*='/files/']", has_text="Follow me").click()
    expect(tab.locator(".jp-MarkdownViewer h2", has_text="Stored formats")).to_be_in_viewport(timeout=60_000)
    tab.screenshot(path=tmp_path / "manual.png")
