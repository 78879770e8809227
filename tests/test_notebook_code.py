"""What the notebooks' code says, read without running it."""

import ast
import builtins
import inspect

import pytest

import helpers
from helpers import acam
from helpers.runner.catalog import notebooks


def statements(notebook):
    """Those at the top level of its code cells, less the parameters."""
    cells = [cell for cell in notebook.content["cells"] if cell["cell_type"] == "code"]
    sources = ["".join(cell["source"]) for cell in cells if "parameters" not in cell["metadata"].get("tags", [])]
    return ast.parse("\n".join(sources)).body


def names_in(node, use):
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, use)}


@pytest.mark.parametrize(
    "notebook", [x for x in notebooks() if "not planted" in "".join(x.sources)], ids=lambda notebook: notebook.name
)
def test_the_defaults_have_the_planted_truth(notebook):
    """Or else every `assert not planted or ...` would pass, whatever the result."""
    needed, steps = {"planted"}, []
    for statement in reversed(statements(notebook)):
        if isinstance(statement, ast.Assign | ast.AugAssign) and names_in(statement, ast.Store) & needed:
            needed |= names_in(statement, ast.Load) - set(vars(builtins))
            steps.insert(0, statement)
    values = {name: parameter.default for name, parameter in notebook.parameters.items()}
    exec(compile(ast.Module(steps, []), notebook.name, "exec"), values)
    assert values["planted"] is True


@pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)
def test_every_call_that_runs_a_network_is_told_the_device(notebook):
    nodes = [node for statement in statements(notebook) for node in ast.walk(statement)]
    assignments = [node for node in nodes if isinstance(node, ast.Assign | ast.AugAssign)]
    bundles = set()  # the names of dicts that hold the device, and of those made from them
    for node in assignments:
        if "'device':" in ast.unparse(node.value) or names_in(node.value, ast.Load) & bundles and is_dict(node.value):
            bundles |= names_in(node, ast.Store)
    for call in (node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        module = {"helpers": helpers, "acam": acam}.get(ast.unparse(call.func.value))
        if module and "device" in inspect.signature(getattr(module, call.func.attr)).parameters:
            unpacked = {name for x in call.keywords if x.arg is None for name in names_in(x, ast.Load)}
            assert "device" in [x.arg for x in call.keywords] or unpacked & bundles, ast.unparse(call)


def is_dict(node):
    return isinstance(node, ast.Dict) or isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr)
