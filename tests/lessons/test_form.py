"""What every lesson has, read from its committed outputs."""

import ast
import re

import nbformat
import pytest
from bs4 import BeautifulSoup

from helpers.runner.catalog import notebooks
from tools.previews import headline, tagged

every_notebook = pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)


def code_of(content):
    return [cell for cell in content.cells if cell.cell_type == "code"]


@every_notebook
def test_a_lesson_opens_with_its_finding(notebook):
    content = nbformat.read(notebook.path, 4)
    question, preview = content.cells[:2]
    assert "?" in question.source and tagged(content, "preview") == [preview]
    assert "](attachment:finding)" in preview.source and "default" in preview.source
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
def test_an_older_name_reaches_its_parameter_through_plain_papermill(notebook):
    """papermill puts its values in a cell after the parameters, so the next cell takes them over."""
    cells = code_of(nbformat.read(notebook.path, 4))
    after = cells[cells.index(tagged(nbformat.read(notebook.path, 4), "parameters")[0]) + 1]
    names = {x.id for cell in cells for x in ast.walk(ast.parse(cell.source)) if isinstance(x, ast.Name)}
    for old, new in notebook.roles.renamed.items():
        assert f'{new} = globals().pop("{old}", {new})' in after.source and old not in names


def test_what_means_the_same_has_one_name():
    older = {name for notebook in notebooks() for name in notebook.roles.renamed}
    assert older and not older & {name for notebook in notebooks() for name in notebook.parameters}
