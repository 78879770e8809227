"""Execute a notebook into a run folder."""

import json
import os
import shutil
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from helpers.base.files import atomic, write_json
from helpers.base.locks import locked
from helpers.base.provenance import environment
from helpers.runner.catalog import WRITER, Notebook
from helpers.runner.links import without_dead_links
from helpers.runner.pages import write_notebook_page
from helpers.runner.parameters import OUTPUT, emptied

FORMAT, VERSION = "conceptbook run", 1
_NOTE_TAG = "changed-settings"
_NOTE = "**This run changed the settings below,** so its outputs may differ from what the text describes."


class _OwnKernel(AsyncKernelManager):
    """Runs this Python, whatever kernel the user has installed under the name python3."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)


def run_notebook(
    notebook: Notebook, preset: str, parameters: dict[str, Any], out: Path, overwrite: bool
) -> dict[str, Any]:
    """The content of run.json, which is written last, however the run ends."""
    _earlier_run(out, notebook, overwrite)  # first, so that not even a lock is left in a folder that is refused
    with locked(out, WRITER):
        _prepare(out, _earlier_run(out, notebook, overwrite))
        return _execute(notebook, preset, parameters, out)


def _execute(notebook: Notebook, preset: str, parameters: dict[str, Any], out: Path) -> dict[str, Any]:
    executed = out / notebook.path.name
    record: dict[str, Any] = {"format": FORMAT, "format_version": VERSION, "notebook": notebook.name, "preset": preset}
    record |= {"status": "completed", "error": None}
    record |= {"parameters": notebook.with_both_names(parameters), "seed": parameters.get("seed")}
    record |= {"started": datetime.now(UTC).isoformat(timespec="seconds")} | environment()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # the kernel's PyTorch then spends less time on page faults
    clock = time.perf_counter()
    try:
        papermill.execute_notebook(
            _literal(notebook.path),
            _literal(executed),
            parameters | ({OUTPUT: str(out)} if OUTPUT in notebook.parameters else {}),
            kernel_name="python3",
            kernel_manager_class=_OwnKernel,
            # The kernel starts where the user is, for their relative paths, but must not import their helpers.py.
            extra_arguments=["--InteractiveShellApp.ignore_cwd=True", "--IPKernelApp.log_level=ERROR"],
            shutdown_kernel="immediate",
            progress_bar=sys.stderr.isatty(),
        )
    except KeyboardInterrupt:
        record |= {"status": "interrupted"}
    except papermill.PapermillExecutionError as error:
        record |= {"status": "failed", "error": f"{error.ename}: {error.evalue}{emptied(notebook, parameters)}"}
    except Exception as error:  # the kernel died, as when memory runs out
        record |= {"status": "failed", "error": f"{type(error).__name__}: {error}"}
    record["seconds"] = round(time.perf_counter() - clock, 1)
    try:
        if executed.exists():
            _present(notebook, parameters, executed)
    finally:
        digests = out / "data.json"
        write_json(out / "run.json", record | {"data": json.loads(digests.read_bytes()) if digests.exists() else {}})
    return record


def _present(notebook: Notebook, parameters: dict[str, Any], executed: Path) -> None:
    """Make the executed notebook fit to be read wherever its folder is sent, and write its page."""
    content = nbformat.read(executed, as_version=4)
    _drop_cells(content, _NOTE_TAG)  # that of an earlier run, if its notebook is being run again
    for cell in content.cells:
        if cell.cell_type == "markdown":
            cell.source = without_dead_links(cell.source, executed.parent)
    if changed := _changed(notebook, parameters):
        _drop_cells(content, "preview")  # what the defaults find, which a reader would take for this run's result
        lines = "".join(f"{name} = {value!r}\n" for name, value in changed.items())
        note = f"{_NOTE}\n\n```python\n{lines}```"
        place = next((i + 1 for i, cell in enumerate(content.cells) if _is_title(cell)), 0)
        content.cells.insert(place, nbformat.v4.new_markdown_cell(note, metadata={"tags": [_NOTE_TAG]}))
    with atomic(executed) as partial:
        nbformat.write(content, partial)
    write_notebook_page(content, executed.with_suffix(".html"))


def _changed(notebook: Notebook, parameters: dict[str, Any]) -> dict[str, Any]:
    """The values that are not the defaults. Those of a lesson are ours, even if they were edited in a copy of it."""
    defaults = notebook.original.with_both_names({name: x.default for name, x in notebook.original.parameters.items()})
    defaults = {name: x.default for name, x in notebook.parameters.items()} | defaults
    return {name: value for name, value in parameters.items() if value != defaults[name]}


def _drop_cells(content: nbformat.NotebookNode, tag: str) -> None:
    content.cells = [cell for cell in content.cells if tag not in cell.metadata.get("tags", [])]


def _is_title(cell: nbformat.NotebookNode) -> bool:
    return cell.cell_type == "markdown" and cell.source.startswith("# ")


def _literal(path: Path) -> str:
    """papermill takes a path for a format string, and one that starts with a hyphen for standard output."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def _earlier_run(out: Path, notebook: Notebook, overwrite: bool) -> str | None:
    """The name of the run to replace, if there is one. A folder that may not be used is refused."""
    if not any(path.is_file() and not path.name.startswith(".") for path in out.rglob("*")):
        return None
    earlier = _run_in(out, notebook)
    if earlier is None or out.resolve() == notebook.path.parent:
        raise FileExistsError(f"{out} is not empty, and is not a run folder. Choose another with --out.")
    if not overwrite:
        raise FileExistsError(f"{out} already holds a run. Choose another folder with --out, or pass --overwrite.")
    return earlier


def _prepare(out: Path, earlier: str | None) -> None:
    if earlier:
        for name in ("run.json", "data.json", f"{earlier}.ipynb", f"{earlier}.html"):
            (out / name).unlink(missing_ok=True)
        for name in ("figures", "tables", "results"):
            shutil.rmtree(out / name, ignore_errors=True)
    for name in ("figures", "tables"):
        (out / name).mkdir(parents=True, exist_ok=True)


def _run_in(out: Path, notebook: Notebook) -> str | None:
    """The name of the notebook whose run is in `out`. Other tools write a run.json too."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (out / "run.json").exists():
            record = json.loads((out / "run.json").read_bytes())
            return Path(record["notebook"]).name if record["format"] == FORMAT else None
        # A run that was killed outright has only its partial notebook.
        given = json.loads((out / notebook.path.name).read_bytes())["metadata"]["papermill"]["parameters"]
        return notebook.name if Path(given[OUTPUT]).resolve() == out.resolve() else None
    return None
