"""Notebook 08 shows the paper's Table 1 whole."""

import nbformat
from bs4 import BeautifulSoup

from helpers.notebook import published
from helpers.runner.catalog import find_notebook


def test_every_entry_of_table_1_is_shown():
    cells = nbformat.read(find_notebook("08").path, 4).cells
    pages = [output.get("data", {}).get("text/html", "") for cell in cells for output in cell.get("outputs", [])]
    [table] = [BeautifulSoup(page, "html.parser") for page in pages if "mnist_parity" in page]
    assert {"cbm", "cram", "acam"} <= {heading.text for heading in table.select("thead th")}
    shown = [cell.text for cell in table.select("td") if cell.text]
    assert sorted(shown) == sorted(f"{value:.3f}" for value in published("acam_table1").value)
