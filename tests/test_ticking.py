"""The grid of `hard_examples`, in JupyterLab. A screenshot is left in pytest's temporary folder."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tests.browser import browser  # noqa: F401 (fixtures)
from tests.test_widgets import PATIENCE, lab, open_in_lab  # noqa: F401

pytestmark = pytest.mark.slow

SHOW = """
import torch, helpers
from PIL import Image
from torchvision.transforms.functional import to_tensor

model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))
model = helpers.load_model(model, preprocess=to_tensor, class_names=["red", "<b>$blue$"])
classes = {
    "red": [Image.new("RGB", (80, 60), (250 - 9 * i, 40, 0)) for i in range(20)],
    "<b>$blue$": [Image.new("RGB", (80, 60), (0, 40, 250 - 9 * i)) for i in range(20)],
}
hard = helpers.hard_examples(model, classes, n=12)
hard.ticked = hard["red"][:1]
hard
"""
READ = """
shown = [name for images in hard.values() for name in images.names]
print("ticked:", sorted(map(shown.index, hard.ticked.names)))
hard.ticked = hard["red"][5:]
"""


def test_pictures_are_ticked_by_mouse_and_by_keyboard(open_in_lab, tmp_path):  # noqa: F811
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        new_notebook(cells=[new_code_cell(SHOW), new_code_cell(READ)], metadata=kernel), tmp_path / "a.ipynb"
    )
    page = open_in_lab(tmp_path / "a.ipynb")

    def run_cell(index):
        page.evaluate(f"window.jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-cell')")

    def expect_ticks(n):
        expect(output.get_by_role("status")).to_have_text(f"{n} ticked", timeout=PATIENCE)

    run_cell(0)
    output = page.locator(".jp-OutputArea").first
    boxes = output.get_by_role("checkbox")
    pictures = output.locator(".tick-box > label:last-child")
    expect_ticks(1)
    expect(boxes).to_have_count(12)
    expect(boxes.first).to_be_checked()
    expect(output.get_by_text("<b>$blue$")).to_be_visible()
    assert len(set(pictures.evaluate_all("all => all.map(x => getComputedStyle(x).backgroundImage)"))) == 12

    pictures.nth(3).click(position={"x": 70, "y": 100})  # on the picture, far from its box
    expect_ticks(2)
    pictures.first.click(position={"x": 70, "y": 100})
    expect_ticks(1)

    boxes.nth(5).focus()
    for key in "Tab", "Tab", "Space":  # into the next class
        page.keyboard.press(key)
    expect_ticks(2)
    page.screenshot(path=tmp_path / "grid.png")

    run_cell(1)
    expect(page.locator(".jp-OutputArea").nth(1)).to_contain_text("ticked: [3, 7]", timeout=PATIENCE)
    expect(boxes.nth(5)).to_be_checked(timeout=PATIENCE)
    expect(boxes.nth(7)).not_to_be_checked(timeout=PATIENCE)
