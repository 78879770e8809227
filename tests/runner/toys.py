"""Notebooks that run in a moment."""

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook


def write(path, parameters, body):
    cells = [
        new_markdown_cell("# Toy"),
        new_code_cell(parameters, metadata={"tags": ["parameters"]}),
        new_code_cell(body),
    ]
    nbformat.write(new_notebook(cells=cells, metadata={"language_info": {"name": "python"}}), path)
