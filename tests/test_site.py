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
from playwright.sync_api import expect, sync_playwright

from helpers.base.files import PROJECT
from helpers.runner.catalog import Notebook, notebooks
from tests.test_widgets import BROWSER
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
    assert page.text.count("secret") == 3 and "secret" not in visible and "def f(x):" in visible
    assert page.pictures == {"99_why-0.jpg": b"a picture"} and visible.count("(99_why-0.jpg)") == 2
    assert "[![Up](99_why-0.jpg) **99** Why?](99_why.md)" in page.card()


def test_a_lesson_with_an_error_or_without_a_picture_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="no opening picture"):
        lesson(tmp_path).card()
    with pytest.raises(SystemExit, match="saved with an error: KeyError"):
        lesson(tmp_path, new_code_cell("x", outputs=[new_output("error", ename="KeyError", evalue="x", traceback=[])]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", [None, "[a](gone.md)", "[a](other.md#gone)", "![a](gone.png)", r"$\gone$", "a stray page"]
)
def test_a_fault_fails_the_build(fault, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    index = f"# Top\n\n{fault}\n\n## Group\n\n- [Other](other.md)\n"
    (source / "index.md").write_text(index + building.sidebar(index))
    for name in ("other", "stray") if fault == "a stray page" else ("other",):
        (source / f"{name}.md").write_text("# A page\n")
    if fault:
        with pytest.raises(SystemExit):
            building.render(source, site)
    else:
        building.render(source, site)
    assert site.exists() == (fault is None)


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
    groups = [x.text for x in read(site / "index.html").select(".sidebar-tree .caption")]
    assert groups == ["Audit my model", "Learn the methods", "Check the papers", "Teach a class", "Reference"]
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
    assert {Path(image["src"]).name for image in article("img")} >= lessons.Lesson(notebook).pictures.keys()
    prose = [text for text in article.strings if not text.find_parent(["pre", "code", "math"])]
    assert not [text for text in prose if re.search(r"\]\(|\*\*|`", text)]


@pytest.fixture
def offline():
    """A browser page with no network, and a list of what it asked the network for, or otherwise failed at."""
    if not BROWSER:
        pytest.skip("needs Chromium or Chrome on PATH")
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(viewport={"width": 1300, "height": 900})
        page.route(re.compile("^(?!file:)"), lambda route: route.abort())
        page.on("requestfailed", lambda request: faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        yield page, faults


@pytest.mark.slow
def test_every_page_is_whole_without_a_network(site, offline):
    page, faults = offline
    equations = 0
    for path in sorted(site.rglob("*.html")):
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)"), path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{path} is too wide"
        equations += page.locator("math").count()
        page.evaluate("document.querySelectorAll('pre, code, script, style, .output').forEach(x => x.remove())")
        assert not re.findall(r".{0,30}(?:\$|\\[a-zA-Z]).{0,30}", page.text_content("body")), f"{path} shows LaTeX"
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
