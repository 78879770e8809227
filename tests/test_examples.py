"""The reference's examples, in docs/examples/, and the code in the manual."""

import ast
import importlib
import inspect
import re
import runpy

import pytest

from helpers.base.files import PROJECT
from tests.promises import surface
from tools.site.reference import MODULES, examples, homes

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
every_example = pytest.mark.parametrize("example", examples(), ids=lambda example: example.path.stem)


def test_each_public_name_has_one_example():
    assert sorted(MODULES) == sorted(surface.MODULES)
    public = [name for module in MODULES for name in importlib.import_module(module).__all__]
    assert len(public) == len(homes()), "two modules share a name, so an example could mean either"
    assert sorted(name for example in examples() for name in example.names) == sorted(public)


def test_the_manual_lists_the_public_names_and_no_others():
    rows = re.findall(r"^\| (`[^|]+)", (PROJECT / "docs/api.md").read_text().partition("\n## ")[0], re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == sorted(homes())


@every_example
def test_an_example_uses_the_names_that_it_is_shown_for(example):
    nodes = ast.walk(ast.parse(example.code))
    assert set(example.names) <= {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}


def test_public_names_and_methods_have_docstrings():
    values = [getattr(importlib.import_module(module), name) for name, module in homes().items()]
    assert [value for value in values if not value.__doc__] == []
    members = [(kind, name) for kind in filter(inspect.isclass, values) for name in surface.members(kind)]
    own = [(kind, name) for kind, name in members if name not in getattr(kind, "__dataclass_fields__", ())]
    assert own and not [f"{kind.__name__}.{name}" for kind, name in own if not getattr(kind, name).__doc__]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@every_example
def test_an_example_runs_without_a_warning(example, workspace):
    runpy.run_path(str(example.path))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("page", [path for path in PAGES if b"```python" in path.read_bytes()], ids=lambda x: x.name)
def test_the_manuals_code_runs_without_a_warning(page, workspace):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
