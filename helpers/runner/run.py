"""Execute a notebook into a run folder."""

import json
import os
import re
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbformat import NotebookNode

from helpers.base.files import atomic, make_folder
from helpers.base.locks import locked
from helpers.base.provenance import environment
from helpers.runner import records
from helpers.runner.catalog import WRITER, Notebook
from helpers.runner.links import without_dead_links
from helpers.runner.manual import with_links_into, write_manual
from helpers.runner.pages import tags_of, write_notebook_page
from helpers.runner.parameters import OUTPUT

REPORT_EVERY = 30  # seconds between two lines on the same progress bar
_NOTE_TAG = "changed-settings"
_NOTE = "**This run changed the settings below,** so its outputs may differ from what the text describes."
_NOTE_ON_PREVIEW = "The picture and the answer that follow are from our recorded runs, and **not from this run.**"
# What tqdm writes to draw a bar, and to clear it.
_BAR = re.compile(r"\r[^\r\n]*\| \d+/\d+ \[[^\]\r\n]*\] *|\r *(?=\r|\Z)")


def run_notebook(
    notebook: Notebook,
    preset: str,
    parameters: dict[str, Any],
    out: Path,
    overwrite: bool = False,
    manual: bool = False,
) -> Path:
    """The folder that holds the new run, however it ended. That is `out`, unless it failed to replace a run there.

    manual: add the pages that a lesson links to. They take megabytes, so the many runs of a sweep go without.
    """
    _check_folder(out, notebook, overwrite)  # first, so that not even a lock is left in a folder that is refused
    with locked(out, WRITER):
        _check_folder(out, notebook, overwrite)
        if _is_empty(out):
            _execute(notebook, preset, parameters, out, manual)
            return out

        # The earlier run stays whole until the new one has completed.
        attempt = new_folder(out / "attempt")
        if _execute(notebook, preset, parameters, attempt, manual) != "completed":
            return attempt
        records.move_run(attempt, out)
        return out


def new_folder(path: Path) -> Path:
    """Make `path`, or else path-2, path-3 and so on, so that runs which start together get a folder each."""
    make_folder(path.parent)
    folder = path
    numbers = count(2)
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = path.with_name(f"{path.name}-{next(numbers)}")


# Which folders a run may use


def _check_folder(out: Path, notebook: Notebook, overwrite: bool) -> None:
    if _is_empty(out):
        return
    if not _holds_a_run(out, notebook) or out.resolve() == notebook.path.parent:
        raise FileExistsError(f"{out} is not empty, and is not a run folder. Choose another with --out.")
    if not overwrite:
        raise FileExistsError(f"{out} already holds a run. Choose another folder with --out, or pass --overwrite.")
    if (out / "run.json").exists():
        records.read_run(out / "run.json")  # refuses a later release's run now, and not after the work


def _is_empty(folder: Path) -> bool:
    return not any(path.is_file() and not path.name.startswith(".") for path in folder.rglob("*"))


def _holds_a_run(out: Path, notebook: Notebook) -> bool:
    if (out / "run.json").exists():
        return records.has_format(out / "run.json", records.RUN_FORMAT)
    # A run that was killed outright has only its partial notebook, in which papermill noted the folder.
    try:
        partial = json.loads((out / notebook.path.name).read_bytes())
        given = partial["metadata"]["papermill"]["parameters"]
        return Path(given[OUTPUT]).resolve() == out.resolve()
    except (OSError, ValueError, LookupError, TypeError):
        return False


# Running


def _execute(notebook: Notebook, preset: str, parameters: dict[str, Any], folder: Path, manual: bool) -> str:
    """Fill an empty folder, and return the run's status. run.json is written last, however the run ends."""
    for name in ("figures", "tables"):
        make_folder(folder / name)
    executed = folder / notebook.path.name
    record: dict[str, Any] = {
        "notebook": notebook.name,
        "preset": preset,
        "status": "completed",
        "error": None,
        "parameters": parameters,
        "seed": parameters.get("seed"),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        **environment(),
    }

    start = time.perf_counter()
    try:
        _run_cells(notebook, parameters, executed)
    except KeyboardInterrupt:
        record.update(status="interrupted")
    except papermill.PapermillExecutionError as error:
        record.update(status="failed", error=f"{error.ename}: {error.evalue}")
    except Exception as error:  # the notebook exited early, or its kernel died, as when memory runs out
        record.update(status="failed", error=f"{type(error).__name__}: {error}")
    record["seconds"] = round(time.perf_counter() - start, 1)

    try:
        if executed.exists():
            present(notebook, parameters, executed, manual)
    finally:
        records.write_run(folder, record)
    return record["status"]


def _run_cells(notebook: Notebook, parameters: dict[str, Any], executed: Path) -> None:
    if OUTPUT in notebook.parameters:
        parameters = parameters | {OUTPUT: str(executed.parent)}
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # the kernel's PyTorch then spends less time on page faults
    progress = ProgressLog(notebook)
    result = papermill.execute_notebook(
        _literal(notebook.path),
        _literal(executed),
        parameters,
        kernel_name="python3",
        kernel_manager_class=_OwnKernel,
        # The kernel starts where the user is, for their relative paths, but must not import their helpers.py.
        extra_arguments=["--InteractiveShellApp.ignore_cwd=True", "--IPKernelApp.log_level=ERROR"],
        shutdown_kernel="immediate",
        progress_bar=False,
        on_cell_start=progress.start_cell,
        stderr_file=progress,
    )
    # papermill stops at sys.exit(), and reports success.
    if result.metadata.papermill["exception"]:
        raise RuntimeError(f"The notebook exited early, in cell {progress.cell}, so its results are not whole.")


class _OwnKernel(AsyncKernelManager):
    """Runs this Python, whatever kernel the user has installed under the name python3."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)


def _literal(path: Path) -> str:
    """papermill takes a path for a format string, and one that starts with a hyphen for standard output."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


class ProgressLog:
    """Says how far a run is, in plain lines that suit a log file as well as a terminal."""

    def __init__(self, notebook: Notebook) -> None:
        self.cell = 0  # counts the notebook's own code cells, from 1
        self._n_cells = sum(_is_own_code(cell) for cell in notebook.content["cells"])
        self._heading = notebook.name
        self._start = time.monotonic()
        self._last_said: dict[str, float] = {}  # for each progress bar of this cell

    def start_cell(self, cell: NotebookNode, cell_index: int) -> None:
        if cell.cell_type == "markdown":
            for heading in re.findall(r"^#+ +(.+)", cell.source, re.MULTILINE):
                self._heading = heading
        elif _is_own_code(cell):
            self.cell += 1
            self._last_said.clear()
            self._say(self._heading)

    def write(self, text: str) -> None:
        """Takes the kernel's standard error, where a progress bar redraws itself after each carriage return."""
        now = time.monotonic()
        for bar in re.findall(r"\r(\S[^\r\n\x1b]*)", text):
            # Bars may be nested, so each has its own clock. The words before its first number tell which it is.
            label = re.split(r"\s*\d", bar)[0]
            if label not in self._last_said or now - self._last_said[label] >= REPORT_EVERY:
                self._last_said[label] = now
                without_drawing = re.sub(r"\|.*\|", "", bar)
                self._say(" ".join(without_drawing.split()))

    def flush(self) -> None:
        """papermill calls this after each write. Every line is flushed already."""

    def _say(self, words: str) -> None:
        elapsed = timedelta(seconds=round(time.monotonic() - self._start))
        print(f"{elapsed} [cell {self.cell}/{self._n_cells}] {words}", file=sys.stderr, flush=True)


def _is_own_code(cell: dict[str, Any]) -> bool:
    return cell["cell_type"] == "code" and "injected-parameters" not in tags_of(cell)


# What the reader gets


def present(notebook: Notebook, parameters: dict[str, Any], executed: Path, manual: bool = False) -> None:
    """Make the executed notebook fit to be read wherever its folder is sent, and write its page."""
    content = nbformat.read(executed, as_version=4)
    _drop_cells(content, _NOTE_TAG)  # that of an earlier run, if its notebook is being run again
    if manual:
        _link_to_manual(content, executed.with_suffix(".html"))
    for cell in content.cells:
        if cell.cell_type == "markdown":
            cell.source = without_dead_links(cell.source, executed.parent)
        elif cell.cell_type == "code":
            _drop_bars(cell)

    # A lesson's text describes our defaults, even if they were edited in a copy of it.
    declared = notebook.parameters | notebook.original.parameters
    changed = {name: value for name, value in parameters.items() if value != declared[name].default}
    if changed:
        lines = "".join(f"{name} = {value!r}\n" for name, value in changed.items())
        text = f"{_NOTE}\n\n```python\n{lines}```"
        if any("preview" in tags_of(cell) for cell in content.cells):
            text += f"\n\n{_NOTE_ON_PREVIEW}"
        note = nbformat.v4.new_markdown_cell(text, metadata={"tags": [_NOTE_TAG]})
        content.cells.insert(_after_title(content), note)

    with atomic(executed) as partial:
        nbformat.write(content, partial)
    write_notebook_page(content, executed.with_suffix(".html"))


def _link_to_manual(content: NotebookNode, page: Path) -> None:
    cells = [cell for cell in content.cells if cell.cell_type == "markdown"]
    texts = [cell.source for cell in cells]
    linked = with_links_into(records.MANUAL, texts)
    if linked != texts:
        write_manual(page.with_name(records.MANUAL), "this run", quote(page.name))
    for cell, text in zip(cells, linked, strict=True):
        cell.source = text


def _drop_bars(cell: NotebookNode) -> None:
    """The log has shown them. Here they would only bury the warnings."""
    for output in list(cell.outputs):
        if output.get("name") == "stderr":
            output.text = _BAR.sub("", output.text)
            if not output.text:
                cell.outputs.remove(output)


def _drop_cells(content: NotebookNode, tag: str) -> None:
    content.cells = [cell for cell in content.cells if tag not in tags_of(cell)]


def _after_title(content: NotebookNode) -> int:
    for index, cell in enumerate(content.cells):
        if cell.cell_type == "markdown" and cell.source.startswith("# "):
            return index + 1
    return 0
