"""Notebooks that run in a moment."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook


def write(path, parameters, body, text=(), roles=None):
    """`text` holds more cells, which follow the title."""
    cells = [
        new_markdown_cell("# Toy"),
        *text,
        new_code_cell(parameters, metadata={"tags": ["parameters"]}),
        new_code_cell(body),
    ]
    metadata = {"language_info": {"name": "python"}} | ({"conceptbook": roles} if roles else {})
    nbformat.write(new_notebook(cells=cells, metadata=metadata), path)
