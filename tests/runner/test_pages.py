"""Our HTML pages, and the slow tests of them in Chromium."""

import io
import re
from base64 import b64encode

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from PIL import Image
from playwright.sync_api import expect

from helpers.runner.catalog import notebooks
from helpers.runner.cli import main
from helpers.runner.pages import mathml, write_markdown_page, write_notebook_page
from tests.browser import browser  # noqa: F401 (a fixture)
from tests.runner.test_links import dead_links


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
    return found + re.findall(r"(?:\$|\\[a-zA-Z]).{0,20}", page.text)


@pytest.mark.parametrize(
    ("latex", "shown"),
    [
        (r"\alpha < \frac{a}{2}", "α<a2"),
        (r"\mathbf{v} \in \mathbb{R}, \mathcal{L}, \mathbb E v", "𝐯∈ℝ,ℒ,𝔼v"),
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


def test_a_figure_has_the_alt_text_of_its_output(tmp_path):
    alt = 'Stripes "lead" <b>'
    described = new_output("display_data", {"image/png": png()}, metadata={"image/png": {"alt": alt}})
    page = written(tmp_path, new_code_cell(outputs=[described, new_output("display_data", {"image/png": png()})]))
    assert [image["alt"] for image in page("img")] == [alt, "A figure that the code above drew"]


def test_attachments_are_embedded_and_a_missing_one_is_no_error(tmp_path):
    text = '![a "b" & $c$](attachment:my%20plot) ![lost](attachment:lost)'
    shown, lost = written(tmp_path, new_markdown_cell(text, attachments={"my plot": {"image/png": png()}}))("img")
    assert (shown["src"], shown["alt"], lost["alt"]) == (f"data:image/png;base64,{png()}", 'a "b" & c', "lost")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    assert main(["report", "--out", str(out)]) == 0
    return out


def test_every_link_in_a_report_leads_somewhere(report):
    assert dead_links(report) == []


@pytest.fixture
def tab(browser):  # noqa: F811
    with browser.new_page(viewport={"width": 1100, "height": 900}) as page:
        yield page


def faults(tab, path):
    """Every request that is not for a file is stopped in the browser, and counts as a fault."""
    found = []

    def stop(route):
        found.append(f"asks for {route.request.url}")
        route.abort()

    tab.route(re.compile("^(?!file:)"), stop)
    tab.goto(path.as_uri())
    tab.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    found += tab.evaluate("[...document.images].filter(x => !x.naturalWidth).map(x => 'broken picture: ' + x.alt)")
    found += tab.evaluate("[...document.querySelectorAll('math')].filter(x => !x.clientWidth).map(x => x.outerHTML)")
    if (width := tab.evaluate("document.documentElement.scrollWidth")) > 1100:
        found.append(f"{width} pixels wide")
    tab.unroute_all()
    return found + raw_latex(BeautifulSoup(tab.content(), "html.parser"))


@pytest.mark.slow
def test_the_reports_pages_work_offline(report, tab):
    found = {path: faults(tab, path) for path in sorted(report.rglob("*.html"))}
    assert {"scorecard", *(notebook.name for notebook in notebooks())} <= {path.stem for path in found}
    assert {path: own for path, own in found.items() if own} == {}


@pytest.mark.slow
def test_a_page_shows_a_picture_beside_it_and_links_to_a_heading_with_a_formula(tmp_path, tab):
    Image.new("RGB", (3, 2000)).save(tmp_path / "tall.png")
    write_markdown_page("[Down](#Heads-and-$%5Cpsi$)\n\n![a](tall.png)\n\n## Heads and $\\psi$", tmp_path / "page.html")
    assert faults(tab, tmp_path / "page.html") == []
    tab.get_by_text("Down").click()
    expect(tab.locator(":target math")).to_be_in_viewport()


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_page_follows_the_systems_theme(tmp_path, tab, scheme):
    def is_dark(selector, part):
        colour = tab.locator(selector).evaluate(f"x => getComputedStyle(x).{part}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) < 3 * 128

    written(tmp_path, new_markdown_cell("Words."), new_code_cell("name"))
    tab.emulate_media(color_scheme=scheme)
    tab.goto((tmp_path / "page.html").as_uri())
    assert is_dark("body", "backgroundColor") == (scheme == "dark")
    assert is_dark("p", "color") == is_dark(".highlight .n", "color") == (scheme == "light")


@pytest.mark.slow
def test_a_bold_symbol_is_drawn_bold(tmp_path, tab):
    write_markdown_page(r"$\boldsymbol{\mu} x \mathbf{1}$", tmp_path / "page.html")
    tab.goto((tmp_path / "page.html").as_uri())
    weights = tab.evaluate("[...document.querySelectorAll('mi, mn')].map(x => getComputedStyle(x).fontWeight)")
    assert weights == ["700", "400", "700"]


@pytest.mark.slow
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
