"""Find the notebooks on disk, and read their parameters, the roles of those, and their presets."""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional, Union

from helpers.base.files import PROJECT
from helpers.base.messages import check_choice, suggest, suggest_path

WRITER = "run or sweep"  # they share a lock, since neither may use the other's folder

# All that a parameter's annotation may name.
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_TYPES |= {"Optional": Optional, "Union": Union}


def notebooks() -> list["Notebook"]:
    """The project's lessons, in order."""
    return [Notebook(path) for path in sorted((PROJECT / "notebooks").glob("*.ipynb"))]


def find_notebook(name: str) -> "Notebook":
    """By number ("04" or "4"), by name, or by the path of an .ipynb file."""
    path = Path(name).expanduser() if name.endswith(".ipynb") else None
    if path and path.is_file():
        return Notebook(path.resolve())

    for notebook in notebooks():
        number, _, subject = notebook.name.partition("_")
        if name.zfill(2) in (number, subject, notebook.name, notebook.path.name):
            return notebook

    hint = suggest_path(path) if path and not path.exists() else ""
    hint = hint or suggest(name, [notebook.name for notebook in notebooks()])
    raise ValueError(f"There is no notebook {name!r}.{hint}")


@dataclass(frozen=True)
class Parameter:
    """One line of the parameters cell: `name: annotation = default  # comment`."""

    default: Any
    kind: Any  # the annotation, as a type
    kind_name: str  # the annotation, as text
    comment: str


@dataclass(frozen=True)
class Roles:
    """What a notebook says of its parameters, under `conceptbook` in its metadata."""

    data: Sequence[str] | None = None  # they name files or folders that a run reads; None if any text may
    data_sets: Sequence[str] = ()  # they name a data set, whose folder under the data root starts the same
    scratch: Sequence[str] = ()  # they name folders that a run writes
    scratch_if: str | None = None  # a switch: when it is off, the run only reads those folders
    incidental: Sequence[str] = ()  # they do not bear on whether a run has the paper's settings

    def scratch_folders(self, values: Mapping[str, Any]) -> list[str]:
        """The parameters that name a folder which a run with these values writes to."""
        if self.scratch_if and not values.get(self.scratch_if, True):
            return []
        return [name for name in self.scratch if values.get(name) and isinstance(values[name], str)]


@dataclass(frozen=True)
class Notebook:
    """A notebook's file. Nothing here runs any of its code."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def content(self) -> dict[str, Any]:
        try:
            content = json.loads(self.path.read_bytes())
        except ValueError:
            content = None
        if not isinstance(content, dict) or "cells" not in content:
            raise ValueError(f"{self.path} is damaged, or is not a notebook. See whether Jupyter opens it.")
        return content

    @property
    def sources(self) -> list[str]:
        """The text of each cell."""
        return ["".join(cell["source"]) for cell in self.content["cells"]]

    @property
    def title(self) -> str:
        first_line = self.sources[0].partition("\n")[0]
        return first_line.lstrip("# ")

    @cached_property
    def original(self) -> "Notebook":
        """The lesson of which this may be a copy. Any other notebook is its own original."""
        lesson = PROJECT / "notebooks" / self.path.name
        return Notebook(lesson) if lesson != self.path and lesson.is_file() else self

    @property
    def presets(self) -> dict[str, Path | None]:
        """The file of each preset. `demo` has none, since it is the notebook's own defaults."""
        files = sorted((PROJECT / "data/presets" / self.name).glob("*.yaml"))
        return {"demo": None} | {path.stem: path for path in files}

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Read with `ast`, since papermill's own inspector drops some lines."""
        cells = [cell for cell in self.content["cells"] if "parameters" in cell["metadata"].get("tags", [])]
        if len(cells) != 1:
            raise ValueError(f"{self.path} must have one cell tagged 'parameters', not {len(cells)}.")
        return _read_parameters("".join(cells[0]["source"]), self.path)

    @cached_property
    def roles(self) -> Roles:
        declared = self.content["metadata"].get("conceptbook")
        if declared is None:
            return Roles(data_sets=["dataset"], scratch=["checkpoint_dir"], scratch_if="train")

        place = f"in the metadata of {self.path.name}"
        for role, given in declared.items():
            check_choice(f"role {place}:", role, vars(Roles()))
            takes_one_name = role == "scratch_if"
            if not isinstance(given, str if takes_one_name else list | None):
                raise ValueError(f"Of the roles {place}, scratch_if takes one name, and the rest lists.")
            names = [given] if takes_one_name else given
            for name in names or []:
                check_choice(f"parameter {place}:", name, self.parameters)
        return Roles(**declared)


def _read_parameters(source: str, path: Path) -> dict[str, Parameter]:
    try:
        statements = ast.parse(source).body
    except SyntaxError as error:
        raise ValueError(f"Line {error.lineno} of the parameters in {path} is not Python.") from None

    parameters = {}
    for node in statements:
        if not (isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value):
            raise ValueError(f"Line {node.lineno} of the parameters in {path} is not `name: type = literal`.")
        line = source.splitlines()[node.lineno - 1]
        try:
            parameters[node.target.id] = Parameter(
                default=ast.literal_eval(node.value),
                kind=_read_type(node.annotation),
                kind_name=ast.unparse(node.annotation),
                comment=line.partition("  # ")[2],
            )
        except (TypeError, ValueError):
            raise ValueError(
                f"Parameter {node.target.id} in {path} needs a literal value, and a type made of "
                f"{', '.join(_TYPES)}. Give a path as str."
            ) from None
    return parameters


def _read_type(node: ast.expr) -> Any:
    """The type that an annotation spells. It is never evaluated, so listing a stranger's notebook is safe."""
    match node:
        case ast.Constant(value=None):
            return None
        case ast.Name(id=name) if name in _TYPES:
            return _TYPES[name]
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):  # int | None
            return _read_type(left) | _read_type(right)
        case ast.Subscript(value=outer, slice=ast.Tuple(elts=inner)):  # dict[str, int]
            return _read_type(outer)[tuple(map(_read_type, inner))]
        case ast.Subscript(value=outer, slice=only):  # list[str]
            return _read_type(outer)[_read_type(only)]
    raise ValueError(f"{ast.unparse(node)} is not a type that a parameter may have.")
