"""A page for each notebook, from its committed outputs, and the gallery. Nothing is executed.

A lesson's text stays Markdown, so that Sphinx checks its links and lists its headings. Its code and outputs become HTML
as they do in a run's page.
"""

import base64
import re
from collections.abc import Sequence

import nbformat
from nbformat import NotebookNode

from helpers.runner.catalog import Notebook
from helpers.runner.course import without_solution
from helpers.runner.pages import cell_html, code_html, folded, tags_of
from tools.site.markdown import contents, fenced, with_site_links

_SUFFIXES = {"image/png": "png", "image/jpeg": "jpg"}
_WIDGET = (
    "<p><em>In Jupyter, this cell shows controls that redraw the figure. "
    "They need a running kernel: see <code>make lab</code>.</em></p>"
)
_GALLERY = """# The lessons

Each lesson is a notebook that answers one question, and its picture here is the finding. These pages show the outputs
of the default settings, which use synthetic data. To run a lesson and do its exercises, open it with `make lab`.
"""


def files(notebooks: Sequence[Notebook]) -> dict[str, str | bytes]:
    """The content of each file in the site's notebooks/."""
    lessons = [Lesson(notebook) for notebook in notebooks]
    cards = fenced("{container} gallery", "".join(lesson.card() for lesson in lessons))
    entries = [f"{lesson.name[:2]} {lesson.title} <{lesson.name}>" for lesson in lessons]
    found: dict[str, str | bytes] = {"index.md": _GALLERY + cards + contents(entries)}
    for lesson in lessons:
        found[f"{lesson.name}.md"] = lesson.text
        found.update(lesson.pictures)
    return {f"notebooks/{name}": content for name, content in found.items()}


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
        if "ipywidgets.interact" in cell.source:
            return code_html(cell.source) + _WIDGET
        if "solution" in tags:
            return folded("Show the solution", cell_html(cell))
        return cell_html(cell)
