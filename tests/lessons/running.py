"""Run a lesson in this process, which saves starting a kernel and importing PyTorch again."""

from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import yaml

from helpers.notebook import Run
from helpers.runner.parameters import resolve


def suggestions(notebook):
    """Each has the words that the lesson `says`, and the `parameters` or the `code` that a student would then try."""
    path = Path(__file__).with_name("suggestions") / f"{notebook.name[:2]}.yaml"
    return yaml.safe_load(path.read_bytes()) if path.exists() else []


def run_lesson(notebook, preset, settings, out, then=()):
    """Run the cells that `conceptbook run` would, with a preset and these settings on top of it, and `then` more."""
    parameters = resolve(notebook, preset, settings.items()) | {"output_dir": str(out)}
    variables = {"__name__": "__main__", "display": lambda *values: None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "figure", draw_once)
        patch.setattr(Run, "show", lambda run, figure, *words, **options: draw_once(run, "", figure))
        for number, cell in enumerate(notebook.content["cells"]):
            tags = cell["metadata"].get("tags", [])
            if cell["cell_type"] == "code" and "skip-execution" not in tags:
                exec(compile("".join(cell["source"]), f"{notebook.name}, cell {number}", "exec"), variables)
            if "parameters" in tags:
                variables.update(parameters)
        for code in then:
            exec(code, variables)
    variables.clear()  # which frees the models, and the lock on the folder


def draw_once(run, name, figure, *words, **options):
    """A figure that cannot be drawn still fails. Saving it in each format would draw it four more times."""
    figure.canvas.draw()
    plt.close(figure)
