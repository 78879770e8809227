"""Notebook 00 as a researcher uses it in Jupyter: six settings, and no output folder."""

import pytest
from bs4 import BeautifulSoup

from helpers.runner.catalog import find_notebook
from tests import toys


@pytest.mark.filterwarnings("ignore::UserWarning")  # of sets this small
def test_the_six_settings_give_a_page_and_its_path(workspace, capsys):
    for i, (folder, n) in enumerate({"concepts/ruler": 8, "other": 20, "test": 4}.items()):
        toys.folder(workspace / folder, range(100 * i, 100 * i + n))
    settings = {"model": toys.cnn(), "class_names": ["no", "yes", "maybe"], "target": "yes", "image_size": 8}
    settings |= {"inputs": "test", "concepts": "concepts", "random": "other"}
    (workspace / "audit-1.html").write_text("my own page")

    variables = {}
    for cell in find_notebook("00").content["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
        if "parameters" in cell["metadata"].get("tags", []):
            variables.update(settings)
        if cell["id"] == "page":
            break

    page = workspace.resolve() / "audit-2.html"
    assert f"The page is {page}\n" in capsys.readouterr().out
    assert (workspace / "audit-1.html").read_text() == "my own page"
    assert "ruler" in BeautifulSoup(page.read_text(), "html.parser").text
    assert variables["report"].edits.empty  # nobody chose one
