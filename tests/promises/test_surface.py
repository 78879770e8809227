"""A program written against the last release keeps working, but for the upgrade steps in CHANGELOG.md."""

import json
from pathlib import Path

import pytest

from tests.promises import surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
# What has changed on purpose, as it was and as it is. CHANGELOG.md has a step for each that can break a program.
CHANGED = {
    "helpers.erase": {"*share=0.5": "*share=None"},
    "02_table1_benchmark": {"baseline_sets: int": "baseline_sets: Union[int, dict[str, int]]"},
}
REMOVED = {"04_tcav": ["n_random_cavs: int"]}


def released(part):
    return {
        name: [CHANGED.get(name, {}).get(x, x) for x in entries if x not in REMOVED.get(name, [])]
        for name, entries in RELEASED[part].items()
    }


def accepts(now, old):
    """Whether every call that fitted the released signature fits this one, and means the same."""
    positional = [argument for argument in old if argument[0] != "*"]
    kept = now[: len(positional)] == positional and set(old) <= set(now)
    return kept and all("=" in argument for argument in set(now) - set(old))


def test_released_calls_still_fit():
    now = surface.calls()
    assert [name for name, old in released("calls").items() if name not in now or not accepts(now[name], old)] == []


@pytest.mark.parametrize("part", ["commands", "parameters"])
def test_released_flags_and_parameters_remain(part):
    now = getattr(surface, part)()
    assert {name: lost for name, old in released(part).items() if (lost := set(old) - set(now.get(name, [])))} == {}


def test_a_break_would_be_noticed():
    old = ["a", "b=1", "*c=2"]
    assert accepts(["a", "b=1", "d=0", "*e=0", "*c=2"], old)
    for now in (["b=1", "a", "*c=2"], ["a", "b=2", "*c=2"], ["a", "b=1"], [*old, "*d"], ["a", "*b=1", "*c=2"]):
        assert not accepts(now, old)
