"""Whatever a lesson tells a student to try works. test_form.py checks that suggestions/NN.yaml lists it all."""

import pytest

from helpers.runner.catalog import notebooks
from tests.lessons.running import run_lesson, suggestions


@pytest.mark.slow
@pytest.mark.parametrize("notebook", list(filter(suggestions, notebooks())), ids=lambda notebook: notebook.name)
def test_every_suggestion_runs(notebook, workspace):
    """One run takes all the parameters together, since a run for each would take too long."""
    listed = suggestions(notebook)
    settings = {name: value for entry in listed for name, value in entry.get("parameters", {}).items()}
    run_lesson(notebook, "demo", settings, workspace, then=[entry["code"] for entry in listed if "code" in entry])
