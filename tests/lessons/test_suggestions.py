"""Whatever a lesson tells a student to try works. test_form.py checks that suggestions/NN.yaml lists it all."""

import pytest

from helpers.runner.catalog import Notebook, notebooks
from tests.lessons.running import run_lesson, suggestions
from tests.runner import toys


@pytest.mark.slow
@pytest.mark.parametrize("notebook", list(filter(suggestions, notebooks())), ids=lambda notebook: notebook.name)
def test_every_suggestion_runs(notebook, workspace):
    """One run takes all the parameters together, since a run for each would take too long."""
    listed = suggestions(notebook)
    settings = {name: value for entry in listed for name, value in entry.get("parameters", {}).items()}
    run_lesson(notebook, "demo", settings, workspace, then=[entry["code"] for entry in listed if "code" in entry])


def test_a_suggestion_sees_the_lessons_variables_and_may_fail(workspace):
    toys.write("toy.ipynb", "set_size: int = 20", "total = 2 * set_size")
    with pytest.raises(KeyError, match="60"):
        run_lesson(Notebook(workspace / "toy.ipynb"), "demo", {"set_size": 30}, workspace, then=["{}[total]"])
