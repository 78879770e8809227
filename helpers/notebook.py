"""What the lessons need besides the methods: a place for output, tables to compare with, and checks of exercises."""

import io
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from IPython.display import Image, display
from matplotlib.figure import Figure

from helpers.base.files import PROJECT, StrPath, atomic, check_folder_is_ours, write_csv, write_json
from helpers.base.locks import hold
from helpers.cavs.result import TCAVResult
from helpers.data.places import load_places
from helpers.data.synthetic import scene_masks
from helpers.reliance.report import AuditReport
from helpers.reliance.shortcut import shortcut_classifier

__all__ = ["Run", "check", "claims", "load_places", "published", "recorded", "scene_masks", "shortcut_classifier"]

_FORMAT = "conceptbook outputs"
_OUTPUTS = ("data.json", "figures/*.pdf", "figures/*.png", "tables/*.csv", "results/*")


class Run:
    """Sets the notebook's look, and saves what it is given under `folder`. With no folder, it saves nothing.

    The folder of a finished run is refused, since its run.json would then describe other results. So is one whose
    figures, tables or results no notebook saved.

    synthetic: whether the notebook's images are rendered ones. Each figure then says so.
    """

    def __init__(self, folder: StrPath | None, *, synthetic: bool = False) -> None:
        self._note = "Synthetic images" if synthetic else ""
        self._folder = None if folder is None else Path(folder).expanduser()
        self._digests: dict[str, Mapping[str, str]] = {}
        if folder := self._open_folder():
            mark = folder / ".outputs.json"
            in_the_way = (path for pattern in _OUTPUTS for path in folder.glob(pattern))
            check_folder_is_ours(mark, _FORMAT, in_the_way)
            hold(folder, "notebook", self)
            write_json(mark, {"format": _FORMAT})

        style = {"figure.dpi": 80, "figure.constrained_layout.use": True, "pdf.fonttype": 42}
        sns.set_theme(style="whitegrid", palette="colorblind", rc=style)
        pd.set_option("display.precision", 3, "display.max_columns", 30, "display.max_colwidth", 100)
        pd.set_option("display.html.use_mathjax", False)
        warnings.formatwarning = _plain_warning

    def table(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """Save tables/NAME.csv. `conceptbook run` prints the one named "summary"."""
        if folder := self._open_folder():
            has_named_index = any(table.index.names)
            write_csv(folder / "tables" / f"{name}.csv", table.reset_index() if has_named_index else table)
        return table

    def figure(self, name: str, figure: Figure, alt: str = "", *, note: str | None = None) -> None:
        """Show a figure as `show` does, and save it as figures/NAME.pdf and .png."""
        self.show(figure, alt, note=note)
        if folder := self._open_folder():
            for kind in ("pdf", "png"):
                with atomic(folder / "figures" / f"{name}.{kind}") as partial:
                    figure.savefig(partial, format=kind, dpi=150, bbox_inches="tight")

    def show(self, figure: Figure, alt: str = "", *, note: str | None = None) -> None:
        """Show a figure without saving it.

        alt: what it shows, for a reader who cannot see it.
        note: the words under it, if its data are not the notebook's images, such as "Recorded on real photos".
        """
        _set_note(figure, self._note if note is None else note)
        picture = io.BytesIO()
        if any(ax.images for ax in figure.axes):  # as PNG, photos make a notebook several times larger
            kind = "jpeg"
            figure.savefig(picture, format=kind, bbox_inches="tight", pil_kwargs={"quality": 90})
        else:
            kind = "png"
            figure.savefig(picture, format=kind, bbox_inches="tight")
        plt.close(figure)
        display(Image(picture.getvalue(), format=kind, alt=alt))

    def result(self, name: str, result: TCAVResult | AuditReport) -> None:
        """Save a TCAV result as results/NAME/, or an audit as results/NAME.json and .html."""
        self.data(name, result.provenance["data"])
        if folder := self._open_folder():
            if isinstance(result, AuditReport):
                result.save(folder / "results" / f"{name}.json", overwrite=True)
                result.to_html(folder / "results" / f"{name}.html")
            else:
                result.save(folder / "results" / name, overwrite=True)

    def data(self, name: str, digests: Mapping[str, str]) -> None:
        """Note which images were used, for run.json."""
        self._digests[name] = digests
        if folder := self._open_folder():
            write_json(folder / "data.json", self._digests)

    def _open_folder(self) -> Path | None:
        """The folder to save in, if there is one. The runner writes run.json only after the notebook has ended."""
        if self._folder and (self._folder / "run.json").exists():
            raise FileExistsError(
                f"{self._folder} holds a finished run, which its run.json describes. Choose another output_dir, "
                "or replace that run with `conceptbook run --overwrite`."
            )
        return self._folder


def _set_note(figure: Figure, note: str) -> None:
    """Write under a figure, in place of any note from an earlier showing."""
    for earlier in [text for text in figure.texts if text.get_gid() == "note"]:
        earlier.remove()
    if note:
        look: dict[str, Any] = {"fontsize": 10, "color": "0.3", "style": "italic"}
        figure.text(1, 0, note, gid="note", ha="right", va="top", parse_math=False, **look)


class _WrongAnswer(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback, which would only bury the hint."""
        return [str(self)]


def check(answer: Any, expected: Any, hint: str, tolerance: float = 1e-3) -> None:
    """Mark an exercise: raise an AssertionError with the hint, unless the answer's numbers are the expected ones.

    To mark several cases at once, give a list of answers and a list of what each should be. `answer` may be a function
    without arguments that returns them, so that an answer which raises an error gets the hint too.
    """
    if callable(answer):
        try:
            answer = answer()
        except Exception as error:
            raise _WrongAnswer(f"Not quite: your code raised {_described(error)}\n Hint: {hint}") from error
    several = isinstance(answer, list) and isinstance(expected, list) and len(answer) == len(expected)
    cases = list(zip(answer, expected, strict=True)) if several else [(answer, expected)]
    for i, (given, wanted) in enumerate(cases):
        if given is None:
            raise _WrongAnswer(f"Not answered yet. Hint: {hint}")
        if not _agrees(given, wanted, tolerance):
            which = f"case {i + 1} of {len(cases)}" if several else "that"
            raise _WrongAnswer(f"Not quite: {which} gave {given!s}. Hint: {hint}")
    print("Correct.")


def _described(error: Exception) -> str:
    """The error and the student's last line, since it is often raised deep within a library."""
    problem = "".join(traceback.format_exception_only(error)).strip()
    steps = list(traceback.walk_tb(error.__traceback__))[1:]  # the first is `check` itself
    own = [(frame, line) for frame, line in steps if frame.f_globals is steps[0][0].f_globals]
    lines = [f"    {step.line}" for step in traceback.StackSummary.extract(iter(own[-1:])) if step.line]
    return "\n".join([problem, *lines])


def _agrees(given: Any, wanted: Any, tolerance: float) -> bool:
    if isinstance(given, list | tuple) and isinstance(wanted, list | tuple):
        return len(given) == len(wanted) and all(_agrees(*pair, tolerance) for pair in zip(given, wanted, strict=True))
    try:
        given = _as_array(given)
        wanted = _as_array(wanted)
    except ValueError:  # rows of several lengths
        return False
    comparable = given.dtype.kind in "biuf" and given.shape == wanted.shape
    return comparable and np.allclose(given, wanted, rtol=0, atol=tolerance)


def _as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)


def recorded(prefix: str, table: str) -> pd.DataFrame:
    """One table of every recorded run whose name starts with `prefix`, with the rest of that name as column `run`."""
    paths = sorted((PROJECT / "data/results").glob(f"{prefix}*/{table}.csv*"))  # a large one is compressed
    if not paths:
        raise FileNotFoundError(f"No recorded run named {prefix}* has a table {table!r}.")
    tables = {path.parent.name.removeprefix(prefix): pd.read_csv(path) for path in paths}
    return pd.concat(tables, names=["run"]).reset_index("run").reset_index(drop=True)


def published(name: str) -> pd.DataFrame:
    """A table from one of the papers, such as "fastcav_table1"."""
    return pd.read_csv(PROJECT / "data/published" / f"{name}.csv")


def claims(notebook: str, covering: str = "") -> pd.DataFrame:
    """A notebook's claims as the scorecard judges them.

    notebook: its number, such as "04".
    covering: the start of a section's heading, for only the claims of that section.
    """
    table = pd.read_csv(PROJECT / "docs/scorecard.csv", dtype=str, keep_default_na=False)
    chosen = table[(table.notebook == notebook) & table.section.str.startswith(covering)]
    if chosen.empty:
        raise ValueError(f"The scorecard has no claim of notebook {notebook!r} in a section that starts {covering!r}.")
    shown = chosen.set_index("claim")[["where", "quantity", "published", "ours", "setting", "verdict", "lacks"]]
    return shown.rename(columns={"published": "paper"})


def _plain_warning(message: Any, category: type[Warning], filename: str, lineno: int, line: str | None = None) -> str:
    return f"{category.__name__}: {message}\n"
