"""Every relative link, picture and anchor leads somewhere, in the repository and in each kind of copy."""

import json
import re
import shutil
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup, SoupStrainer
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from helpers.base.files import PROJECT
from helpers.runner import links, run
from helpers.runner.catalog import Notebook, notebooks
from helpers.runner.cli import main
from helpers.runner.manual import with_links_into


@cache
def rendered(text, attachments="{}"):
    """By nbconvert, which raises if an attachment is missing. Most texts are the same in every copy."""
    renderer = IPythonRenderer(escape=False, exclude_anchor_links=True, attachments=json.loads(attachments))
    return MarkdownWithMath(renderer).render(text)


@cache
def parsed(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "".join(rendered("".join(x["source"]), json.dumps(x.get("attachments", {}))) for x in cells)
    wanted = SoupStrainer(re.compile("^(a|img|h[1-6])$"))
    return BeautifulSoup(rendered(text) if path.suffix == ".md" else text, "html.parser", parse_only=wanted)


@cache
def anchors(path, on_github):
    """For "## Real data", GitHub's is real-data and JupyterLab's is Real-data. A browser makes none."""
    headings = [] if path.suffix == ".html" else [x.text for x in parsed(path).find_all(re.compile("^h[1-6]$"))]
    if on_github and path.suffix == ".md":
        headings = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
    found = {heading.replace(" ", "-") for heading in headings} | {x["id"] for x in parsed(path).select("[id]")}
    cells = json.loads(path.read_bytes())["cells"] if path.suffix == ".ipynb" else []
    return found | {f"cell-id={cell['id']}" for cell in cells}


def dead_links(root, paths=None, on_github=False):
    """A link that leaves `root` is dead, since JupyterLab serves nothing above it and a folder travels alone."""
    dead = []
    paths = paths or [path for path in root.rglob("*") if path.suffix in (".md", ".ipynb", ".html")]
    assert paths
    for path in paths:
        for tag in parsed(path).select("a[href], img[src]"):
            address = urlsplit(link := tag.get("href", tag.get("src")))
            if address.scheme or address.netloc:
                continue
            target = (path.parent / unquote(address.path)).resolve() if address.path else path
            found = target.is_relative_to(root) and (target.exists() if on_github else target.is_file())
            if not found or address.fragment and unquote(address.fragment) not in anchors(target, on_github):
                dead.append(f"{path.relative_to(root)}: {link}")
    return dead


def test_in_the_repository():
    paths = [PROJECT / "README.md", *PROJECT.glob("docs/**/*.md"), *PROJECT.glob("notebooks/*.ipynb")]
    assert dead_links(PROJECT, paths, on_github=True) == []


def test_in_a_copy_to_work_in(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    assert dead_links(tmp_path) == []


def test_in_each_folder_of_a_course(tmp_path):
    assert main(["course", str(tmp_path)]) == 0
    assert dead_links(tmp_path / "student") == dead_links(tmp_path / "instructor") == []
    assert dead_links(tmp_path, list(tmp_path.glob("docs/*.md"))) == []


def test_in_a_run_folder(tmp_path):
    """Every lesson's links lead into the manual, whether it is the project's own file or a student's copy."""
    assert main(["course", str(tmp_path / "course")]) == 0
    (folder := tmp_path / "run").mkdir()
    executed = shutil.copy(tmp_path / "course/student/04_tcav.ipynb", folder)
    run.present(Notebook(Path(executed)), {}, Path(executed), manual=True)
    assert "manual/docs/glossary.html" in {a["href"] for a in parsed(folder / "04_tcav.html").select("a[href]")}
    assert dead_links(folder) == []
    for path in [*PROJECT.glob("notebooks/*.ipynb"), *tmp_path.glob("course/student/*.ipynb")]:
        texts = ["".join(x["source"]) for x in Notebook(path).content["cells"] if x["cell_type"] == "markdown"]
        for text in with_links_into("manual", texts):
            assert links.without_dead_links(text, folder) == text


def test_in_the_folder_of_a_sweeps_run(tmp_path):
    for notebook in notebooks():
        (folder := tmp_path / notebook.name).mkdir()
        shutil.copy(notebook.path, folder)  # its committed outputs stand in for a run's
        run.present(notebook, {}, folder / notebook.path.name)
        assert len(list(folder.iterdir())) == 2 and dead_links(folder) == []


def test_dead_links_are_noticed(tmp_path):
    (root := tmp_path / "root").mkdir()
    (tmp_path / "above.md").touch()
    dead = ["../above.md", "absent.md", "#real-data", "a.md#Unreal-data"]
    (root / "a.md").write_text("## Real data\n" + " ".join(f"[a]({x})" for x in [*dead, "#Real-data"]) + " ![](b.png)")
    assert dead_links(root) == [f"a.md: {link}" for link in [*dead, "b.png"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[the\n`audit`](../docs/audit.md#Textures-(DTD))", "the\n`audit` (`docs/audit.md`)"),
        ("[04_tcav.ipynb](04_tcav.ipynb)", "04_tcav.ipynb"),
        ('![a plot](my%20plot.png "Title")', "a plot (`my plot.png`)"),
        ("[![a](a.png)](b.md)", "a (`a.png`) (`b.md`)"),
        ("[kept](kept.csv) [web](https://example.org/a.md) [up](#Top) ![a](attachment:finding)", None),
        ("`f[0](x)` and $g[1](y)$\n```\nh[2](z)\n```", None),
    ],
)
def test_only_links_that_would_be_dead_become_words(tmp_path, text, expected):
    (tmp_path / "kept.csv").touch()
    assert links.without_dead_links(text, tmp_path) == (expected or text)


def test_a_comment_in_code_gets_no_anchor():
    text = "## The `audit`'s cost\n```\n# a comment\n```\n"
    assert links.with_github_anchors(text) == text.replace("cost", 'cost<a id="the-audits-cost"></a>')
