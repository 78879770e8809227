"""Copy the notebooks and the manual: to work in, or for a class."""

import json
import re
from pathlib import Path
from typing import Any

from helpers.base.files import PROJECT, json_bytes, write_bytes
from helpers.runner.catalog import notebooks
from helpers.runner.links import with_github_anchors

_SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION$", re.DOTALL | re.MULTILINE)


def copy_notebooks(out: Path) -> None:
    _write(out, lessons_with_manual())


def write_course(out: Path) -> None:
    """JupyterLab opens nothing above the folder that it starts in, so each folder of notebooks has its own manual."""
    files = _manual(to_notebooks="../student/")
    for name, content in lessons_with_manual().items():
        files[f"instructor/{name}"] = content
        if name.endswith(".ipynb"):
            content = json_bytes(_for_students(json.loads(content)), indent=1)
        files[f"student/{name}"] = content
    _write(out, files)


def lessons_with_manual() -> dict[str, bytes]:
    """The files of a folder that holds the notebooks, and docs/ among them. No link leads out of it."""
    files = {}
    for notebook in notebooks():
        files[notebook.path.name] = notebook.path.read_bytes().replace(b"](../docs/", b"](docs/")
    return files | _manual(to_notebooks="../")


def without_solution(source: str) -> str:
    """An exercise's code, with a blank for what lies between the markers."""
    return _SOLUTION.sub(r"\1...  # your code here", source)


def _for_students(notebook: dict[str, Any]) -> dict[str, Any]:
    """Without the cells tagged `solution`, the solutions of the exercises, or any output."""
    cells = [cell for cell in notebook["cells"] if "solution" not in cell["metadata"].get("tags", [])]
    for cell in cells:
        if cell["cell_type"] == "code":
            source = without_solution("".join(cell["source"]))
            cell.update(source=source.splitlines(keepends=True), outputs=[], execution_count=None)
    return notebook | {"cells": cells}


def _manual(to_notebooks: str) -> dict[str, bytes]:
    """The pages, with their pictures and examples. `to_notebooks` is the path from docs/ to the notebooks."""
    files = {}
    for path in sorted(PROJECT.glob("docs/**/*")):
        name = path.relative_to(PROJECT)
        if path.is_dir() or any(part.startswith((".", "__pycache__")) for part in name.parts):
            continue
        content = path.read_bytes()
        if path.suffix == ".md":
            text = with_github_anchors(content.decode())
            text = re.sub(r"\[([^][]*)\]\(\.\./notebooks/\)", r"\1", text)  # a folder is not a page, so it gets no link
            content = text.replace("](../notebooks/", f"]({to_notebooks}").encode()
        files[name.as_posix()] = content
    return files


def _write(out: Path, files: dict[str, bytes]) -> None:
    """Someone may have worked in an earlier copy, so nothing is written unless it all can be."""
    for name, content in files.items():
        if (out / name).exists() and (out / name).read_bytes() != content:
            raise FileExistsError(f"{out / name} is there already, and differs. Move it, or choose another folder.")
    for name, content in files.items():
        write_bytes(out / name, content)
