"""What every lesson has, read from its committed outputs."""

import ast
import importlib
import re

import nbformat
import pytest
from bs4 import BeautifulSoup

from helpers.runner.catalog import notebooks
from tests.lessons.names import assigned, mutated, needed
from tests.lessons.running import suggestions
from tests.promises.surface import MODULES
from tools.previews import headline, tagged

every_notebook = pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)
MOST_WORDS = 2900
MOST_CELLS = 56
UNTIDY = re.compile(r"\b(NaN|nan)\b|<td>None</td>|(?<![\w.])[-−]0\.0+(?![\de])|[GM]B (is )?free")
TRY = re.compile(r"(?<!\bwe )(?<!\bwe also )\btry\b(?! to\b)", re.IGNORECASE)


def code_of(content):
    return [cell for cell in content.cells if cell.cell_type == "code"]


def prose_of(content):
    return " ".join(word for cell in content.cells if cell.cell_type == "markdown" for word in cell.source.split())


def outputs_of(content):
    return [output for cell in code_of(content) for output in cell.outputs]


@every_notebook
def test_a_lesson_opens_with_its_finding(notebook):
    content = nbformat.read(notebook.path, 4)
    preview = content.cells[1]
    assert tagged(content, "preview") == [preview] and "](attachment:finding)" in preview.source
    assert preview.attachments == {"finding": headline(content)}, "run make notebooks"
    assert code_of(content)[0].metadata.jupyter.source_hidden and "plots.diagram(" in "".join(notebook.sources)


@every_notebook
def test_the_finding_is_a_recorded_result(notebook):
    [cell] = tagged(nbformat.read(notebook.path, 4), "headline")
    assert "recorded(" in cell.source


@every_notebook
def test_a_lesson_fits_a_class(notebook):
    content = nbformat.read(notebook.path, 4)
    n_words = len(prose_of(content).split())
    n_cells = len(content.cells)
    assert n_words <= MOST_WORDS and n_cells <= MOST_CELLS, f"{n_words} words and {n_cells} cells"


@every_notebook
def test_no_cell_changes_a_parameter(notebook):
    """Or else an earlier cell, run again, would give another answer."""
    content = nbformat.read(notebook.path, 4)
    sources = [cell.source for cell in code_of(content) if cell not in tagged(content, "parameters")]
    changed = {name for source in sources for name in assigned(source) | mutated(source)}
    assert changed & set(notebook.parameters) == set()


def test_what_a_cell_does_with_names_is_noticed():
    source = "a, b = c; d += b; e[0].x = 1; f.append(1); [g for g in h]\ndef i(j): j[0] = k = a; m.clear()"
    assert assigned(source) == set("abdi") and mutated(source) == set("efm") and needed(source) == set("cdefham")


@every_notebook
def test_every_figure_has_its_own_alt_text(notebook):
    content = nbformat.read(notebook.path, 4)
    assert "![](" not in prose_of(content) and "plt.show(" not in "".join(notebook.sources)
    alts = [
        output.metadata.get(kind, {}).get("alt")
        for output in outputs_of(content)
        for kind in output.get("data", {})
        if kind.startswith("image/")
    ]
    assert all(alts) and len(set(alts)) == len(alts), alts


@every_notebook
def test_outputs_are_tidy(notebook):
    for output in outputs_of(nbformat.read(notebook.path, 4)):
        forms = output.get("data", {})
        text = output.get("text") or forms.get("text/html") or forms.get("text/plain", "")
        assert not UNTIDY.search(text), forms.get("text/plain", text)


def test_untidy_text_is_noticed():
    assert all(map(UNTIDY.search, ["<td>NaN</td>", "is -0.000.", "(−0.00 to 1)", "and 77.5 GB is free."]))
    assert not UNTIDY.search("banana, -0.001, 0.000 and 0.0-0.00")


@every_notebook
def test_every_suggestion_is_listed(notebook):
    """In suggestions/NN.yaml, which test_suggestions.py runs."""
    listed = suggestions(notebook)
    prose = prose_of(nbformat.read(notebook.path, 4))
    quotes = [" ".join(entry["says"].split()) for entry in listed]
    assert [quote for quote in quotes if quote not in prose] == []
    assert unlisted(prose, quotes) == []

    settings = {}
    for entry in listed:
        assert {"says"} < set(entry) <= {"says", "parameters", "code"}
        for name, value in entry.get("parameters", {}).items():
            assert name in notebook.parameters and settings.setdefault(name, value) == value, "one run takes them all"


def unlisted(prose, quotes):
    """The sentences that say "try", and hold no part of any quote."""
    for quote in quotes:
        prose = prose.replace(quote, " ".join(f"✓{word}" for word in quote.split()))
    return [sentence for sentence in re.split(r"(?<=[.?!]) ", prose) if TRY.search(sentence) and "✓" not in sentence]


def test_an_unlisted_suggestion_is_noticed():
    prose = "We try two. Try to guess. Why? Try a larger set. Now try a seed."
    assert unlisted(prose, ["a larger set"]) == ["Now try a seed."]


@every_notebook
def test_words_follow_every_figure(notebook):
    cells = nbformat.read(notebook.path, 4).cells
    for cell, after in zip(cells, cells[1:], strict=False):
        if any(kind.startswith("image/") for output in cell.get("outputs", []) for kind in output.get("data", {})):
            assert after.cell_type == "markdown" and not after.source.startswith("#"), cell.source


@every_notebook
def test_tables_fit_the_page(notebook):
    outputs = outputs_of(nbformat.read(notebook.path, 4))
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
