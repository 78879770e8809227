"""Copies of the notebooks and the manual: to work in, or for a class."""

import json
import re
from pathlib import Path
from typing import Any

from helpers.files import PROJECT, atomic
from helpers.runner.catalog import notebooks

_SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION$", re.DOTALL | re.MULTILINE)


def copy_notebooks(out: Path) -> None:
    files = {notebook.path.name: _read(notebook.path).replace("](../docs/", "](docs/") for notebook in notebooks()}
    _write(out, files | _manual("../"))


def write_course(out: Path) -> None:
    files = _manual("../student/")
    for notebook in notebooks():
        files[f"instructor/{notebook.path.name}"] = text = _read(notebook.path)
        files[f"student/{notebook.path.name}"] = json.dumps(for_students(json.loads(text)), indent=1) + "\n"
    _write(out, files)


def for_students(notebook: dict[str, Any]) -> dict[str, Any]:
    """Without the cells tagged `solution`, the code between the markers, or any output."""
    cells = [dict(cell) for cell in notebook["cells"] if "solution" not in cell["metadata"].get("tags", [])]
    for cell in cells:
        if cell["cell_type"] == "code":
            source = _SOLUTION.sub(r"\1...  # your code here", "".join(cell["source"]))
            cell.update(source=source.splitlines(keepends=True), outputs=[], execution_count=None)
    return notebook | {"cells": cells}


def _manual(to_notebooks: str) -> dict[str, str]:
    pages = sorted(PROJECT.glob("docs/*.md"))
    return {f"docs/{page.name}": _read(page).replace("](../notebooks/", f"]({to_notebooks}") for page in pages}


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def _write(out: Path, files: dict[str, str]) -> None:
    """Someone may have worked in an earlier copy, so nothing is written unless it all can be."""
    for name, text in files.items():
        if (out / name).exists() and (out / name).read_bytes() != text.encode():
            raise FileExistsError(f"{out / name} is there already, and differs. Move it, or choose another folder.")
    for name, text in files.items():
        with atomic(out / name) as partial:
            partial.write_bytes(text.encode())
