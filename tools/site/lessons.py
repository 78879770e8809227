"""A page for each notebook, from its committed outputs, and the gallery. Nothing is executed.

A lesson's text stays Markdown, so that Sphinx checks its links and lists its headings. Its code and outputs become HTML
as they do in a run's page.
"""

import base64
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import nbformat
import yaml
from nbformat import NotebookNode

from helpers.base.files import PROJECT
from helpers.runner.catalog import Notebook
from helpers.runner.course import without_solution
from helpers.runner.pages import cell_html, code_html, folded, outputs_html, tags_of
from tools.site.markdown import contents, fenced, with_site_links

_SUFFIXES = {"image/png": "png", "image/jpeg": "jpg"}
_WIDGET = (
    "<p><em>In Jupyter, this cell shows controls that redraw the figure. "
    "They need a running kernel: see <code>make lab</code>.</em></p>"
)
_OWN_CONCEPT = "<p><em>This is only an example. In Jupyter, put a concept of your own in its place.</em></p>"
_GALLERY = """# The lessons

Each lesson is a notebook that answers one question. Its picture here is our recorded result on real data, beside the
paper's where there is one. The rest of its page shows the outputs of the default settings, which use synthetic data.
To run a lesson and do its exercises, open it with `make lab`.
"""


def files(notebooks: Sequence[Notebook]) -> dict[str, str | bytes]:
    """The content of each file in the site's notebooks/."""
    lessons = [Lesson(notebook) for notebook in notebooks]
    cards = fenced("{container} gallery", "".join(lesson.card() for lesson in lessons))
    entries = [f"{lesson.name[:2]} {lesson.title} <{lesson.name}>" for lesson in lessons]
    found: dict[str, str | bytes] = {"index.md": _GALLERY + cards + contents(entries)}
    claims = yaml.safe_load((PROJECT / "data/scorecard.yaml").read_bytes())["claims"]
    for lesson in lessons:
        found[f"{lesson.name}.md"] = with_search_entries(lesson.text, lesson.name[:2], claims)
        found.update(lesson.pictures)
    return {f"notebooks/{name}": content for name, content in found.items()}


def with_search_entries(text: str, number: str, claims: dict[str, list[dict[str, Any]]]) -> str:
    """So that a search for "Table 1", or "ACAM Table 1", leads to the section with our version of it."""
    sections: dict[str, str] = {}  # the first one for each search
    for paper, own in claims.items():
        for claim in own:
            for place in claim["covers"] if claim["notebook"] == number else []:
                sections.setdefault(place, claim["section"])
                sections.setdefault(f"{paper} {place}", claim["section"])
    entries = defaultdict(list)
    for search, section in sections.items():
        entries[section].append(f"!{search}")  # Sphinx lists an entry with this mark first

    def indexed(heading: re.Match[str]) -> str:
        if heading[1] not in entries:
            return heading[0]
        return fenced("{index} " + ", ".join(entries[heading[1]]), "") + f"\n{heading[0]}"

    return re.sub("^#+ (.+)", indexed, text, flags=re.MULTILINE)


class Lesson:
    """`text` is a notebook's page, and `pictures` are the files that its Markdown shows, by name."""

    def __init__(self, notebook: Notebook) -> None:
        self.name = notebook.name
        self.title = notebook.title
        self.pictures: dict[str, bytes] = {}
        self._opening_picture = None

        parts = []
        for cell in nbformat.read(notebook.path, as_version=4).cells:
            if cell.cell_type == "markdown":
                parts.append(self._text_cell(cell))
            else:
                parts.append(fenced("{raw} html", self._code_cell(cell)))
        self.text = "\n\n".join(parts)

    def card(self) -> str:
        """Its entry in the gallery."""
        if not self._opening_picture:
            raise SystemExit(f"{self.name} has no opening picture for the gallery. See docs/architecture.md.")
        words = f"{self._opening_picture} **{self.name[:2]}** {self.title}"
        return fenced("{container} card", f"[{words}]({self.name}.md)")

    def _text_cell(self, cell: NotebookNode) -> str:
        text = with_site_links(cell.source)
        for name, forms in cell.get("attachments", {}).items():
            kind = next(kind for kind in _SUFFIXES if kind in forms)
            file = f"{self.name}-{len(self.pictures)}.{_SUFFIXES[kind]}"
            self.pictures[file] = base64.b64decode(forms[kind])
            text = text.replace(f"(attachment:{name})", f"({file})")
            if name == "finding" and "preview" in tags_of(cell):
                [self._opening_picture] = re.findall(rf"!\[.*?\]\({re.escape(file)}\)", text, re.DOTALL)
        if "solution" in tags_of(cell):
            return folded("Show the answer", f"\n\n{text}\n\n")  # without blank lines, it would not be read as Markdown
        return text

    def _code_cell(self, cell: NotebookNode) -> str:
        for output in cell.get("outputs", []):
            if output.output_type == "error":
                raise SystemExit(f"{self.name} was saved with an error: {output.ename}: {output.evalue}")
        tags = tags_of(cell)
        if "exercise" in tags:
            return code_html(without_solution(cell.source)) + folded("Show the solution", code_html(cell.source))
        if "check" in tags:  # its output is about the solution, and not the blank above it
            return folded("Show the check", code_html(cell.source))
        if "own-concept" in tags:  # the reader is asked to predict its result
            result = folded("Show the example's result", outputs_html(cell))
            return code_html(cell.source) + _OWN_CONCEPT + result
        if "ipywidgets.interact" in cell.source:
            return code_html(cell.source) + _WIDGET
        if "solution" in tags:
            return folded("Show the solution", cell_html(cell))
        return cell_html(cell)
