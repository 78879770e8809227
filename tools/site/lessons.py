"""A page for each notebook, from its committed outputs, and the gallery. Nothing is executed."""

import base64
import re
from collections.abc import Sequence

import nbformat
from nbformat import NotebookNode

from helpers.runner.catalog import Notebook
from helpers.runner.course import for_students
from tools.previews import tagged
from tools.site.markdown import contents, fenced, folded, with_site_links

_PICTURES = {"image/png": "png", "image/jpeg": "jpg"}
_WIDGET = "*In Jupyter, this cell shows controls that redraw the figure. They need a running kernel: see `make lab`.*"
_GALLERY = """# The lessons

Each lesson is a notebook that answers one question, and its picture here is the finding. These pages show the outputs
of the default settings, which use synthetic data. To run a lesson and do its exercises, open it with `make lab`.
"""


class Lesson:
    """`text` is a notebook's page, and `pictures` are the files that it shows, by name."""

    def __init__(self, notebook: Notebook) -> None:
        self.name, self.title = notebook.name, notebook.title
        self.pictures: dict[str, bytes] = {}
        self._content = nbformat.read(notebook.path, as_version=4)
        self.text = "\n\n".join(map(self._cell, self._content.cells))

    def card(self) -> str:
        previews = [cell for cell in tagged(self._content, "preview") if "finding" in cell.get("attachments", {})]
        if not previews:
            raise SystemExit(f"{self.name} has no opening picture for the gallery. See docs/architecture.md.")
        [picture] = re.findall(r"!\[.*?\]\(attachment:finding\)", previews[0].source, re.DOTALL)
        picture = picture.replace("attachment:finding", self._save(previews[0].attachments["finding"]))
        return fenced("{container} card", f"[{picture} **{self.name[:2]}** {self.title}]({self.name}.md)")

    def _cell(self, cell: NotebookNode) -> str:
        tags = cell.metadata.get("tags", [])
        if cell.cell_type == "markdown":
            text = with_site_links(cell.source)
            for name, data in cell.get("attachments", {}).items():
                text = text.replace(f"(attachment:{name})", f"({self._save(data)})")
            return folded("Show the answer", text) if "solution" in tags else text
        code = fenced("python", cell.source)
        if "exercise" in tags:
            [blank] = for_students({"cells": [cell]})["cells"]
            return fenced("python", "".join(blank["source"])) + folded("Show the solution", code)
        if "check" in tags:  # its output is about the solution, and not the blank above it
            return folded("Show the check", code)
        if "ipywidgets.interact" in cell.source:
            return code + _WIDGET
        shown = "\n\n".join(map(self._output, cell.outputs))
        if "solution" in tags:
            return folded("Show the solution", code + shown)
        if cell.metadata.get("jupyter", {}).get("source_hidden"):
            code = folded("Show the settings" if "parameters" in tags else "Show the code", code)
        return code + shown

    def _output(self, output: NotebookNode) -> str:
        if output.output_type == "error":
            raise SystemExit(f"{self.name} was saved with an error: {output.ename}: {output.evalue}")
        data = output.get("data") or {"text/plain": output.get("text", "")}
        if data.keys() & _PICTURES.keys():
            return f"![A figure, which the text below describes]({self._save(data)})"
        if "text/html" in data:
            return fenced("{raw} html", f'<div class="output" tabindex="0">{data["text/html"]}</div>')
        if "text/markdown" in data:
            return with_site_links(data["text/markdown"])
        return fenced("{code-block} text", f":class: printed\n\n{data['text/plain']}")

    def _save(self, data: dict[str, str]) -> str:
        kind = next(kind for kind in _PICTURES if kind in data)
        content = base64.b64decode(data[kind])
        known = (name for name, other in self.pictures.items() if other == content)
        name = next(known, f"{self.name}-{len(self.pictures)}.{_PICTURES[kind]}")
        self.pictures[name] = content
        return name


def files(notebooks: Sequence[Notebook]) -> dict[str, str | bytes]:
    lessons = [Lesson(notebook) for notebook in notebooks]
    cards = fenced("{container} gallery", "".join(lesson.card() for lesson in lessons))
    entries = [f"{lesson.name[:2]} {lesson.title} <{lesson.name}>" for lesson in lessons]
    found: dict[str, str | bytes] = {"index.md": _GALLERY + cards + contents(entries)}
    for lesson in lessons:
        found |= {f"{lesson.name}.md": lesson.text, **lesson.pictures}
    return {f"notebooks/{name}": content for name, content in found.items()}
