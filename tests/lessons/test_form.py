"""What every lesson has, read from its committed outputs."""

import ast
import importlib
import re

import nbformat
import pytest
from bs4 import BeautifulSoup

from helpers.runner.catalog import notebooks
from tests.promises.surface import MODULES
from tools.previews import headline, tagged

every_notebook = pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)


def code_of(content):
    return [cell for cell in content.cells if cell.cell_type == "code"]


@every_notebook
def test_a_lesson_opens_with_its_finding(notebook):
    content = nbformat.read(notebook.path, 4)
    preview = content.cells[1]
    assert tagged(content, "preview") == [preview] and "](attachment:finding)" in preview.source
    assert preview.attachments == {"finding": headline(content)}, "run make notebooks"
    assert code_of(content)[0].metadata.jupyter.source_hidden and "plots.diagram(" in "".join(notebook.sources)


@every_notebook
def test_words_follow_every_figure(notebook):
    cells = nbformat.read(notebook.path, 4).cells
    for cell, after in zip(cells, cells[1:], strict=False):
        if any(kind.startswith("image/") for output in cell.get("outputs", []) for kind in output.get("data", {})):
            assert after.cell_type == "markdown" and not after.source.startswith("#"), cell.source


@every_notebook
def test_tables_fit_the_page(notebook):
    outputs = [output for cell in code_of(nbformat.read(notebook.path, 4)) for output in cell.outputs]
    for page in filter(None, (output.get("data", {}).get("text/html") for output in outputs)):
        rows = BeautifulSoup(page, "html.parser").select("tbody tr")
        assert len(rows) <= 25 and all(len(row.select("th, td")) <= 9 for row in rows), page[-600:]


@every_notebook
def test_a_method_keeps_its_colour(notebook):
    for cell in code_of(nbformat.read(notebook.path, 4)):
        for call in (node for node in ast.walk(ast.parse(cell.source)) if isinstance(node, ast.Call)):
            given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
            if re.fullmatch("'(method|solver|head)'", given.get("hue", "")):
                assert "palette" in given and "method_colours" in "".join(notebook.sources), ast.unparse(call)


@every_notebook
def test_a_lesson_uses_only_public_names(notebook):
    source = "\n".join(cell.source for cell in code_of(nbformat.read(notebook.path, 4)))
    assert private_names(source) == set()


def private_names(source):
    """What the code takes from `helpers` that is in no public module's `__all__`, and any `x._name`."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}  # by the name that the code uses
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}

    used, private = set(imported.values()), set()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, dot, rest = ast.unparse(node.value).partition(".")
            owner = imported.get(first, "") + dot + rest
            if owner in MODULES:
                used.add(f"{owner}.{node.attr}")
            elif re.fullmatch(r"_[a-z]\w*", node.attr) and node.attr not in ("_asdict", "_replace"):
                private.add(ast.unparse(node))

    public = {f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__}
    return private | {name for name in used - public - set(MODULES) if name.startswith("helpers.")}


def test_a_private_name_would_be_noticed():
    public = "import helpers; from helpers import acam as a; a.fit; helpers.plots.scores; helpers.CAV.load"
    private = "from helpers.plots.style import literal; a.heads.x; helpers.cavs.cav; report._pictures"
    expected = {"helpers.plots.style.literal", "helpers.acam.heads", "helpers.cavs", "report._pictures"}
    assert private_names(f"{public}; {private}") == expected
