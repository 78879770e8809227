"""The manual's site: how pages are adapted, that a fault fails the build, and the built site in Chromium, offline."""

import base64
import re
from functools import cache
from pathlib import Path
from urllib.parse import urldefrag, urljoin, urlparse
from urllib.request import url2pathname

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import expect

from helpers.base.files import PROJECT
from helpers.runner.catalog import Notebook, notebooks
from tests.browser import browser  # noqa: F401 (a fixture)
from tools.site import building, lessons, reference
from tools.site.markdown import with_site_links

PICTURE = {"image/jpeg": base64.b64encode(b"a picture").decode()}
EXERCISE = "def f(x):\n    # BEGIN SOLUTION\n    return secret\n    # END SOLUTION"


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("../docs/audit.md#the-table", "../audit.md#the-table"),
        ("04_tcav.ipynb", "04_tcav.md"),
        ("../notebooks/", "notebooks/index.md"),
        ("../notebooks/a.ipynb#Colours-(Figures-11%E2%80%9313)", "notebooks/a.md#colours-figures-1113"),
        ("../notebooks/a.ipynb#Heads-and-$%5Cpsi$-(Table-6)", "notebooks/a.md#heads-and--table-6"),
        ("https://example.org/a.ipynb#Top", "https://example.org/a.ipynb#Top"),
    ],
)
def test_links_follow_the_pages_into_the_site(link, expected):
    assert with_site_links(f"(see [this]({link}))") == f"(see [this]({expected}))"


def lesson(folder, *cells):
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Why?"), *cells]), folder / "99_why.ipynb")
    return lessons.Lesson(Notebook(folder / "99_why.ipynb"))


def test_a_lesson_folds_its_answers_and_hidden_code_but_not_their_figures(tmp_path):
    figure = new_output("display_data", PICTURE)
    page = lesson(
        tmp_path,
        new_markdown_cell(
            "![Up](attachment:finding)", attachments={"finding": PICTURE}, metadata={"tags": ["preview"]}
        ),
        new_code_cell("secret.plot()", outputs=[figure], metadata={"jupyter": {"source_hidden": True}}),
        new_code_cell(EXERCISE, metadata={"tags": ["exercise"]}),
        new_markdown_cell("A secret answer.", metadata={"tags": ["solution"]}),
    )
    visible = re.sub("<details>.*?</details>", "", page.text, flags=re.DOTALL)
    assert page.text.count("secret") == 3 and "secret" not in visible and "your code here" in visible
    assert page.pictures == {"99_why-0.jpg": b"a picture"} and "(99_why-0.jpg)" in visible
    assert f"data:image/jpeg;base64,{PICTURE['image/jpeg']}" in visible
    assert "[![Up](99_why-0.jpg) **99** Why?](99_why.md)" in page.card()


def test_the_result_that_a_student_is_to_predict_is_folded(tmp_path):
    result = new_output("stream", text="It scores 0.9")
    page = lesson(tmp_path, new_code_cell("mine = spots", outputs=[result], metadata={"tags": ["own-concept"]}))
    visible = re.sub("<details>.*?</details>", "", page.text, flags=re.DOTALL)
    assert "spots" in visible and "of your own" in visible and "scores" not in visible and "scores" in page.text


def test_a_lesson_with_an_error_or_without_a_picture_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="no opening picture"):
        lesson(tmp_path).card()
    with pytest.raises(SystemExit, match="saved with an error: KeyError"):
        lesson(tmp_path, new_code_cell("x", outputs=[new_output("error", ename="KeyError", evalue="x", traceback=[])]))


@pytest.mark.slow
def test_a_fault_fails_the_build(tmp_path, capsys):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    faults = r"[a](no-page.md) [a](other.md#no-anchor) ![a](no-picture.png) $\nocommand$"
    index = f"# Top\n\n{faults}\n\n## Group\n\n- [Other](other.md)\n"
    (source / "index.md").write_text(index + building.sidebar(index))
    for name in ("other", "stray"):
        (source / f"{name}.md").write_text("# A page\n")
    with pytest.raises(SystemExit):
        building.render(source, site)
    warnings = [line for line in capsys.readouterr().err.splitlines() if "WARNING" in line]
    for name in ("no-page", "no-anchor", "no-picture", "nocommand", "stray"):
        assert any(name in line for line in warnings), name
    assert not site.exists()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """What `make docs` left, if nothing that it is made from has changed since."""
    index = PROJECT / "build/site/index.html"
    sources = [x for folder in ("docs", "notebooks", "helpers", "tools") for x in (PROJECT / folder).rglob("*.*")]
    if index.exists() and all(x.stat().st_mtime < index.stat().st_mtime for x in sources if x.suffix != ".pyc"):
        return index.parent
    return building.build(tmp_path_factory.mktemp("manual"))


@cache
def read(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@pytest.mark.slow
def test_every_link_and_anchor_leads_somewhere(site):
    links = {urljoin(page.as_uri(), a["href"]) for page in site.rglob("*.html") for a in read(page).select("a[href]")}
    local = [urldefrag(link) for link in links if link.startswith("file:")]
    assert any(anchor for url, anchor in local if "/notebooks/" in url)
    for url, anchor in local:
        path = Path(url2pathname(urlparse(url).path))
        assert path.is_relative_to(site) and path.is_file(), url
        assert not anchor or read(path).find(id=anchor), f"{url}#{anchor}"


@pytest.mark.slow
def test_the_site_has_every_lesson_and_public_name(site):
    cards = read(site / "notebooks/index.html").select(".card a:has(img)")
    assert [card["href"] for card in cards] == [f"{notebook.name}.html" for notebook in notebooks()]
    overview = {a["href"] for a in read(site / "api.html").select("article table a")}
    for name, module in reference.homes().items():
        page = read(site / f"reference/{module}.{name}.html")
        assert page.find(id=f"{module}.{name}") and name in page.select_one("#example pre").text
        assert f"reference/{module}.{name}.html" in overview


@pytest.mark.slow
@pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)
def test_a_lesson_shows_all_its_figures_and_no_markdown(site, notebook):
    article = read(site / f"notebooks/{notebook.name}.html").article
    shown = [image["src"] for image in article("img")]
    assert {Path(address).name for address in shown} >= lessons.Lesson(notebook).pictures.keys()
    for cell in nbformat.read(notebook.path, 4).cells:
        if not {"exercise", "check"} & set(cell.metadata.get("tags", [])) and "ipywidgets.interact" not in cell.source:
            for forms in (output.get("data", {}) for output in cell.get("outputs", [])):
                for kind in forms.keys() & {"image/png", "image/jpeg"}:
                    assert f"data:{kind};base64,{''.join(forms[kind].split())}" in shown
    prose = [text for text in article.strings if not text.find_parent(["pre", "code", "math"])]
    assert not [text for text in prose if re.search(r"\]\(|\*\*|`", text)]


@pytest.fixture
def offline(browser):  # noqa: F811
    """A browser page with no network, and a list of what it asked the network for, or otherwise failed at."""
    faults = []
    with browser.new_page(viewport={"width": 1300, "height": 900}, offline=True) as page:
        page.on("requestfailed", lambda request: faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        yield page, faults


@pytest.mark.slow
def test_every_page_is_whole_without_a_network(site, offline):
    page, faults = offline
    measure = """() => {
        const whole = [...document.images].every(image => image.naturalWidth > 0)
        const fits = document.documentElement.scrollWidth <= innerWidth
        const equations = document.querySelectorAll('math').length
        document.querySelectorAll('pre, code, script, style, .output').forEach(x => x.remove())
        return {whole, fits, equations, text: document.body.textContent}
    }"""
    equations = 0
    for path in sorted(site.rglob("*.html")):
        page.goto(path.as_uri())
        found = page.evaluate(measure)
        assert found["whole"] and found["fits"], path
        assert not re.findall(r"(?:\$|\\[a-zA-Z]).{0,30}", found["text"]), f"{path} shows LaTeX"
        equations += found["equations"]
    assert equations and not faults


@pytest.mark.slow
@pytest.mark.parametrize(
    ("term", "found"), [("permutation", "notebooks/04_tcav.html"), ("check_erasure", "helpers.check_erasure.html")]
)
def test_search_works_without_a_network(term, found, site, offline):
    page, faults = offline
    page.goto((site / "index.html").as_uri())
    page.fill(".sidebar-search", term)
    page.press(".sidebar-search", "Enter")
    expect(page.locator(f"#search-results a[href*='{found}']").first).to_be_visible(timeout=30_000)
    assert not faults


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "page_name", "heading"),
    [
        ("TCAV score", "glossary", "TCAV score"),
        ("Table 1", "02_table1_benchmark", re.compile("recorded .Tables 1")),
        ("ACAM Table 1", "08_acam", re.compile("recorded .Table 1")),
    ],
)
def test_a_search_leads_first_to_the_definition_or_to_our_table(words, page_name, heading, site, offline):
    page, _ = offline
    page.goto((site / "index.html").as_uri())
    page.fill(".sidebar-search", words)
    page.press(".sidebar-search", "Enter")
    page.locator("#search-results a").first.click()
    page.wait_for_url(re.compile(f"/{page_name}.html#."), timeout=120_000)  # and until the long page has loaded
    expect(page.get_by_role("heading", name=heading).first).to_be_in_viewport(timeout=30_000)
