"""Copy each lesson's headline figure to its opening, so that a reader sees the finding before any code has run.

python -m tools.previews notebooks/04_tcav.ipynb
"""

import sys

import nbformat
from nbformat import NotebookNode


def tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def headline(notebook: NotebookNode) -> dict[str, str]:
    """The last picture that the cell tagged `headline` shows, by its media type."""
    [cell] = tagged(notebook, "headline")
    shown = [output.get("data", {}) for output in cell.outputs]
    return [{kind: data[kind]} for data in shown for kind in ("image/png", "image/jpeg") if kind in data][-1]


def main(paths: list[str]) -> None:
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        for cell in tagged(notebook, "preview"):
            cell.attachments = {"finding": headline(notebook)}
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main(sys.argv[1:])
