"""The lessons and the manual as pages, for the links of a report or of a run to lead to."""

import re
from pathlib import Path

import nbformat

from helpers.base.files import write_bytes
from helpers.runner.course import lessons_with_manual
from helpers.runner.links import with_links_to_html, with_targets
from helpers.runner.pages import write_markdown_page, write_notebook_page

_NOTE = "> This page comes with conceptbook, and does not change with the results of [{}]({})."


def write_manual(folder: Path, owner: str, owners_page: str) -> None:
    """Every notebook and the whole manual, since they link to each other. `owners_page` lies beside `folder`."""
    for name, content in lessons_with_manual().items():
        path = folder / name
        note = _NOTE.format(owner, "../" * len(Path(name).parts) + owners_page)
        if path.suffix == ".ipynb":
            notebook = nbformat.reads(content.decode(), as_version=4)
            notebook.cells.insert(0, nbformat.v4.new_markdown_cell(note))
            for cell in notebook.cells:
                if cell.cell_type == "markdown":
                    cell.source = with_links_to_html(cell.source)
            write_notebook_page(notebook, path.with_suffix(".html"))
        elif path.suffix == ".md":
            write_markdown_page(f"{note}\n\n{with_links_to_html(content.decode())}", path.with_suffix(".html"))
        else:
            write_bytes(path, content)


def with_links_into(folder: str, texts: list[str]) -> list[str]:
    """The texts of a lesson, or of a copy of one, with their links moved to what `write_manual` puts in `folder`."""
    pages = {re.sub(r"\.(md|ipynb)$", ".html", name) for name in lessons_with_manual()}

    def moved(target: str) -> str:
        path, mark, anchor = target.partition("#")
        page = re.sub(r"\.(md|ipynb)$", ".html", path.removeprefix("../"))
        return f"{folder}/{page}{mark}{anchor.removeprefix('cell-id=')}" if page in pages else target

    return [with_targets(text, moved) for text in texts]
