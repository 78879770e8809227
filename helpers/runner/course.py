"""Copy the notebooks and the manual: to work in, or for a class."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from helpers.base.files import PROJECT, json_bytes, write_bytes
from helpers.runner.catalog import notebooks
from helpers.runner.links import with_github_anchors, with_targets

_SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n.*?# END SOLUTION$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r'^#+ .*<a id="(.*)"></a>', re.MULTILINE)  # as `with_github_anchors` leaves it
_STUDENTS_OWN = {"exercise", "check", "own-concept"}  # the tags of cells that a student's code can make fail
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}  # or else JupyterLab asks for one


def copy_notebooks(out: Path) -> None:
    _write(out, _for_jupyter(lessons_with_manual()))


def write_course(out: Path) -> None:
    """JupyterLab opens nothing above the folder that it starts in, so each folder of notebooks has its own manual."""
    files = _manual(to_notebooks="../student/")
    for name, content in _for_jupyter(lessons_with_manual()).items():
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
        if _STUDENTS_OWN & set(cell["metadata"].get("tags", [])):
            cell["metadata"]["tags"].append("raises-exception")  # so that "Run All" goes on past it
    return notebook | {"cells": cells}


def _for_jupyter(files: dict[str, bytes]) -> dict[str, bytes]:
    """With each Markdown page as a notebook, since JupyterLab shows such a file as source unless a setting is made."""
    converted = {}
    for name, content in files.items():
        path = Path(name)
        if path.suffix not in (".md", ".ipynb"):
            converted[name] = content
            continue
        is_page = path.suffix == ".md"
        notebook = _as_notebook(content.decode()) if is_page else json.loads(content)
        new_target = partial(_to_notebook, own_page=path.name if is_page else "")
        for cell in notebook["cells"]:
            if cell["cell_type"] == "markdown":
                cell["source"] = with_targets("".join(cell["source"]), new_target).splitlines(keepends=True)
        converted[path.with_suffix(".ipynb").as_posix()] = json_bytes(notebook, indent=1)
    return converted


def _as_notebook(page: str) -> dict[str, Any]:
    """A cell for each section, which is named for the section's anchor."""
    starts = {"-top": 0} if not _HEADING.match(page) else {}
    for heading in _HEADING.finditer(page):
        starts.setdefault(_cell_name(heading[1]), heading.start())
    ends = [*list(starts.values())[1:], len(page)]
    cells = [
        {"cell_type": "markdown", "id": name, "metadata": {}, "source": page[start:end].strip()}
        for (name, start), end in zip(starts.items(), ends, strict=True)
    ]
    return {"cells": cells, "metadata": {"kernelspec": _KERNEL}, "nbformat": 4, "nbformat_minor": 5}


def _to_notebook(target: str, own_page: str) -> str:
    """From running.md#the-command to running.ipynb#cell-id=the-command, where JupyterLab scrolls to that cell."""
    path, _, anchor = target.partition("#")
    path = path or own_page
    if not path.endswith(".md"):
        return target
    path = f"{path.removesuffix('.md')}.ipynb"
    return f"{path}#cell-id={_cell_name(unquote(anchor))}" if anchor else path


def _cell_name(anchor: str) -> str:
    """What the notebook format allows."""
    return re.sub("[^a-zA-Z0-9_-]", "_", anchor)[:64]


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
