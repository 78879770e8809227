"""The notebooks on disk, with their parameters and presets."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Optional, Union

import yaml

from helpers.base.files import PROJECT
from helpers.base.messages import check_choice, suggest, suggest_path

WRITER = "run or sweep"  # they share a lock, since neither may use the other's folder
_TYPES = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)} | {"Optional": Optional, "Union": Union}


@dataclass(frozen=True)
class Parameter:
    default: Any
    kind: Any  # the annotation, as a type
    kind_name: str
    comment: str


@dataclass(frozen=True)
class Roles:
    """What a notebook says of its parameters, under `conceptbook` in its metadata."""

    data: Sequence[str] | None = None  # they name files or folders that a run reads; None if any text may
    data_sets: Sequence[str] = ()  # they name a data set, whose folder under the data root starts the same
    scratch: Sequence[str] = ()  # they name folders that a run writes
    scratch_if: str | None = None  # a switch: when it is off, the run only reads those folders
    incidental: Sequence[str] = ()  # they do not bear on whether a run has the paper's settings
    renamed: Mapping[str, str] = field(default_factory=dict)  # a name that still works, and the parameter it now means

    def scratch_folders(self, values: dict[str, Any]) -> list[str]:
        given = [name for name in self.scratch if values.get(name) and isinstance(values[name], str)]
        return given if values.get(self.scratch_if or "", True) else []


@dataclass(frozen=True)
class Notebook:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def title(self) -> str:
        return self.sources[0].partition("\n")[0].lstrip("# ")

    @property
    def sources(self) -> list[str]:
        return ["".join(cell["source"]) for cell in self.content["cells"]]

    @cached_property
    def original(self) -> "Notebook":
        """The lesson of which this may be a copy, and whose presets it shares. Any other notebook is its own."""
        lesson = PROJECT / "notebooks" / self.path.name
        return Notebook(lesson) if lesson != self.path and lesson.is_file() else self

    @property
    def presets(self) -> dict[str, Path | None]:
        """`demo` is the notebook's own defaults."""
        return {"demo": None} | {
            path.stem: path for path in sorted((PROJECT / "data/presets" / self.name).glob("*.yaml"))
        }

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Read with `ast`, since papermill's own inspector drops some lines."""
        cells = [cell for cell in self.content["cells"] if "parameters" in cell["metadata"].get("tags", [])]
        if len(cells) != 1:
            raise ValueError(f"{self.path} must have one cell tagged 'parameters', not {len(cells)}.")
        source = "".join(cells[0]["source"])
        found = {}
        try:
            statements = ast.parse(source).body
        except SyntaxError as error:
            raise ValueError(f"Line {error.lineno} of the parameters in {self.path} is not Python.") from None
        for node in statements:
            if not (isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value):
                raise ValueError(f"Line {node.lineno} of the parameters in {self.path} is not `name: type = literal`.")
            kind_name = ast.unparse(node.annotation)
            try:
                kind, default = eval(kind_name, {"__builtins__": _TYPES}), ast.literal_eval(node.value)
            except (NameError, TypeError, ValueError):
                raise ValueError(
                    f"Parameter {node.target.id} in {self.path} needs a literal value, and a type made of "
                    f"{', '.join(_TYPES)}. Give a path as str."
                ) from None
            comment = source.splitlines()[node.lineno - 1].partition("  # ")[2]
            found[node.target.id] = Parameter(default, kind, kind_name, comment)
        return found

    @cached_property
    def roles(self) -> Roles:
        declared = self.content["metadata"].get("conceptbook")
        if declared is None:
            return Roles(**yaml.safe_load((PROJECT / "data/roles.yaml").read_bytes()))
        for role, names in declared.items():
            check_choice(f"role in the metadata of {self.path.name}:", role, vars(Roles()))
            if isinstance(names, str) != (role == "scratch_if") or isinstance(names, dict) != (role == "renamed"):
                raise ValueError(
                    f"In the metadata of {self.path.name}, scratch_if takes one name, renamed a mapping from old "
                    "names to new, and the rest lists."
                )
            names = list(names.values()) if isinstance(names, dict) else names
            for name in [names] if isinstance(names, str) else names or []:
                check_choice(f"parameter in the metadata of {self.path.name}:", name, self.parameters)
        if both := sorted(declared.get("renamed", {}).keys() & self.parameters.keys()):
            raise ValueError(f"In {self.path.name}, {both[0]} is a parameter, so it cannot be another's older name.")
        return Roles(**declared)

    def with_new_names(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {self.roles.renamed.get(name, name): value for name, value in values.items()}

    def with_both_names(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """For what we write, which a program may read by either name."""
        return {**values, **{old: values[new] for old, new in self.roles.renamed.items() if new in values}}

    @cached_property
    def content(self) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(content := json.loads(self.path.read_bytes()), dict) and "cells" in content:
                return content
        raise ValueError(f"{self.path} is damaged, or is not a notebook. See whether Jupyter opens it.")


def notebooks() -> list[Notebook]:
    return [Notebook(path) for path in sorted((PROJECT / "notebooks").glob("*.ipynb"))]


def find_notebook(name: str) -> Notebook:
    """By number ("04" or "4"), by name, or by the path of an .ipynb file."""
    if name.endswith(".ipynb") and Path(name).expanduser().is_file():
        return Notebook(Path(name).expanduser().resolve())
    for notebook in notebooks():
        if name.zfill(2) in (notebook.name[:2], notebook.name[3:], notebook.name, notebook.path.name):
            return notebook
    hint = suggest_path(Path(name).expanduser()) if name.endswith(".ipynb") and not Path(name).exists() else ""
    raise ValueError(f"There is no notebook {name!r}.{hint or suggest(name, [one.name for one in notebooks()])}")
