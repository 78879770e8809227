"""A program written against a release keeps working. released.json only ever grows."""

import json
from pathlib import Path

import pytest

from tests.promises import surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def accepts(now, released):
    """Whether every call that fitted the released signature fits this one, and means the same."""
    positional = [argument for argument in released if argument[0] != "*"]
    kept = now[: len(positional)] == positional and set(released) <= set(now)
    return kept and all("=" in argument for argument in set(now) - set(released))


def test_released_calls_still_fit():
    now = surface.calls()
    assert [name for name, old in RELEASED["calls"].items() if name not in now or not accepts(now[name], old)] == []


@pytest.mark.parametrize("part", ["commands", "parameters"])
def test_released_flags_and_parameters_remain(part):
    now = getattr(surface, part)()
    assert {name: lost for name, old in RELEASED[part].items() if (lost := set(old) - set(now.get(name, [])))} == {}


def test_a_break_would_be_noticed():
    released = ["a", "b=1", "*c=2"]
    assert accepts(["a", "b=1", "d=0", "*e=0", "*c=2"], released)
    for now in (["b=1", "a", "*c=2"], ["a", "b=2", "*c=2"], ["a", "b=1"], [*released, "*d"], ["a", "*b=1", "*c=2"]):
        assert not accepts(now, released)
