"""From a sweep file to the checked parameters of every run."""

import json
import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from helpers.base.messages import suggest
from helpers.base.text import load_yaml
from helpers.runner.catalog import Notebook, find_notebook
from helpers.runner.parameters import resolve

MAX_RUNS = 1000
_SHAPES = {
    "notebook": (str, "a number, a name or an .ipynb file"),
    "preset": (str, "a preset's name or a YAML file"),
    "parameters": (dict, "indented lines of the form `name: value`"),
    "grid": (dict, "indented lines of the form `name: [value, value]`"),
    "cases": (list, "a list such as `- {dataset: cub, psi: 1}`"),
}


@dataclass(frozen=True)
class Sweep:
    notebook: Notebook
    preset: str
    named: list[str]  # the parameters that the file sets
    runs: list[dict[str, Any]]  # every parameter's value


def read_sweep(path: Path) -> Sweep:
    content = load_yaml(path)
    try:
        return _expand(content)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _expand(content: Any) -> Sweep:
    if not isinstance(content, dict):
        raise ValueError("A sweep must hold `notebook:`, and `grid:` or `cases:`.")
    for key, value in content.items():
        if key not in _SHAPES:
            raise ValueError(f"A sweep has no entry {key!r}.{suggest(key, _SHAPES)}")
        if not isinstance(value, _SHAPES[key][0]) or not value:
            raise ValueError(f"`{key}` must be {_SHAPES[key][1]}.")
    if "notebook" not in content or not content.keys() & {"grid", "cases"}:
        raise ValueError("A sweep must hold `notebook:`, and `grid:` or `cases:`.")
    fixed, grid, cases = content.get("parameters", {}), content.get("grid", {}), content.get("cases", [{}])
    if not all(isinstance(case, dict) for case in cases):
        raise ValueError(f"`cases` must be {_SHAPES['cases'][1]}.")
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f"In the grid, {name} must have a list of values, as in `{name}: [a, b]`.")
    if (n := len(cases) * math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise ValueError(f"That is {n:,} runs, and the limit is {MAX_RUNS:,}. Split the sweep.")

    notebook, preset = find_notebook(content["notebook"]), content.get("preset", "demo")
    outside = notebook.with_new_names(fixed).keys() | {x for case in cases for x in notebook.with_new_names(case)}
    for name in grid:
        if notebook.roles.renamed.get(name, name) in outside:
            raise ValueError(f"{name} is in the grid, and is also set outside it.")
    given = [
        fixed | case | dict(zip(grid, values, strict=True)) for case in cases for values in product(*grid.values())
    ]
    runs, seen = [], set()
    for flags in given:
        runs.append(resolve(notebook, preset, flags.items()))
        if (text := json.dumps(runs[-1])) in seen:
            raise ValueError(f"The run with {flags} comes twice.")
        seen.add(text)
    return Sweep(notebook, preset, list(dict.fromkeys(name for flags in given for name in flags)), runs)
