"""The reference's examples, in docs/examples/."""

import ast
import importlib
import inspect
import runpy
import warnings

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from tests.promises import surface
from tools.site.reference import MODULES, examples, homes

DISPLAY = ("display.precision", "display.max_columns", "display.max_colwidth", "display.html.use_mathjax")
every_example = pytest.mark.parametrize("example", examples(), ids=lambda example: example.path.stem)


def test_each_public_name_has_one_example():
    assert sorted(MODULES) == sorted(surface.MODULES)
    public = [name for module in MODULES for name in importlib.import_module(module).__all__]
    assert len(public) == len(homes()), "two modules share a name, so an example could mean either"
    assert sorted(name for example in examples() for name in example.names) == sorted(public)


@every_example
def test_an_example_uses_the_names_that_it_is_shown_for(example):
    nodes = ast.walk(ast.parse(example.code))
    assert set(example.names) <= {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}


def test_public_methods_have_docstrings():
    values = [getattr(importlib.import_module(module), name) for name, module in homes().items()]
    members = [(kind, name) for kind in filter(inspect.isclass, values) for name in surface.members(kind)]
    own = [(kind, name) for kind, name in members if name not in getattr(kind, "__dataclass_fields__", ())]
    assert own and not [f"{kind.__name__}.{name}" for kind, name in own if not getattr(kind, name).__doc__]


@pytest.mark.slow
@every_example
def test_an_example_runs_without_a_warning(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)  # `Run` sets this, and the look of plots
    options = [x for key in DISPLAY for x in (key, pd.get_option(key))]
    with warnings.catch_warnings(), plt.rc_context(), pd.option_context(*options):
        warnings.simplefilter("error", UserWarning)
        runpy.run_path(str(example.path))
    plt.close("all")
