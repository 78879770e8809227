"""What notebooks need besides the methods: a place for its output, figures to compare with, and exercises' checks."""

import io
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

from helpers.base.files import PROJECT, StrPath, atomic, write_csv, write_json
from helpers.base.locks import hold
from helpers.cavs.result import TCAVResult
from helpers.data.places import load_places
from helpers.data.synthetic import scene_masks
from helpers.reliance.report import AuditReport
from helpers.reliance.shortcut import shortcut_classifier

__all__ = ["Run", "check", "load_places", "published", "recorded", "scene_masks", "shortcut_classifier"]


class Run:
    """Sets the notebook's look, and saves what it is given under `folder`. With no folder, it saves nothing."""

    def __init__(self, folder: StrPath | None) -> None:
        self._folder = None if folder is None else Path(folder).expanduser()
        if self._folder:
            hold(self._folder, "notebook", self)
        self._digests: dict[str, Mapping[str, str]] = {}
        style = {"figure.dpi": 80, "figure.constrained_layout.use": True, "pdf.fonttype": 42}
        sns.set_theme(style="whitegrid", palette="colorblind", rc=style)
        pd.set_option("display.precision", 3, "display.max_columns", 30, "display.max_colwidth", 100)
        pd.set_option("display.html.use_mathjax", False)
        warnings.formatwarning = _plain_warning

    def table(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """Save tables/NAME.csv. `conceptbook run` prints the one named "summary"."""
        if self._folder:
            write_csv(self._folder / "tables" / f"{name}.csv", table.reset_index() if any(table.index.names) else table)
        return table

    def figure(self, name: str, figure: Figure) -> None:
        """Show a figure, and save it as figures/NAME.pdf and .png."""
        if self._folder:
            for kind in ("pdf", "png"):
                with atomic(self._folder / "figures" / f"{name}.{kind}") as partial:
                    figure.savefig(partial, format=kind, dpi=150, bbox_inches="tight")
        if any(ax.images for ax in figure.axes):  # as PNG, photos make a notebook several times larger
            figure.savefig(jpeg := io.BytesIO(), format="jpeg", bbox_inches="tight", pil_kwargs={"quality": 90})
            display(Image(jpeg.getvalue(), format="jpeg"))
            plt.close(figure)
        plt.show()

    def result(self, name: str, result: TCAVResult | AuditReport) -> None:
        """Save a TCAV result as results/NAME/, or an audit as results/NAME.json and .html."""
        self.data(name, result.provenance["data"])
        if self._folder and isinstance(result, AuditReport):
            result.save(self._folder / "results" / f"{name}.json", overwrite=True)
            result.to_html(self._folder / "results" / f"{name}.html")
        elif self._folder:
            result.save(self._folder / "results" / name, overwrite=True)

    def data(self, name: str, digests: Mapping[str, str]) -> None:
        """Note which images were used, for run.json."""
        self._digests[name] = digests
        if self._folder:
            write_json(self._folder / "data.json", self._digests)


class _WrongAnswer(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback, which would only bury the hint."""
        return [str(self)]


def check(answer: Any, expected: Any, hint: str, tolerance: float = 1e-3) -> None:
    """Mark an exercise: raise an AssertionError with the hint, unless the answer's numbers are the expected ones.

    To mark several cases at once, give a list of answers and a list of what each should be.
    """
    several = isinstance(answer, list) and isinstance(expected, list) and len(answer) == len(expected)
    cases = list(zip(answer, expected, strict=True)) if several else [(answer, expected)]
    for i, (given, wanted) in enumerate(cases):
        if given is None:
            raise _WrongAnswer(f"Not answered yet. Hint: {hint}")
        if not _agrees(given, wanted, tolerance):
            which = f"case {i + 1} of {len(cases)}" if several else "that"
            raise _WrongAnswer(f"Not quite: {which} gave {given!s}. Hint: {hint}")
    print("Correct.")


def _agrees(given: Any, wanted: Any, tolerance: float) -> bool:
    if isinstance(given, list | tuple) and isinstance(wanted, list | tuple):
        return len(given) == len(wanted) and all(_agrees(*pair, tolerance) for pair in zip(given, wanted, strict=True))
    try:
        given, wanted = (np.asarray(x.detach().cpu() if isinstance(x, torch.Tensor) else x) for x in (given, wanted))
    except ValueError:  # rows of several lengths
        return False
    comparable = given.dtype.kind in "biuf" and given.shape == wanted.shape
    return comparable and np.allclose(given, wanted, rtol=0, atol=tolerance)


def recorded(prefix: str, table: str) -> pd.DataFrame:
    """One table of every recorded run whose name starts with `prefix`, with the rest of that name as column `run`."""
    paths = sorted((PROJECT / "data/results").glob(f"{prefix}*/{table}.csv"))
    if not paths:
        raise FileNotFoundError(f"No recorded run named {prefix}* has a table {table!r}.")
    tables = {path.parent.name.removeprefix(prefix): pd.read_csv(path) for path in paths}
    return pd.concat(tables, names=["run"]).reset_index("run").reset_index(drop=True)


def published(name: str) -> pd.DataFrame:
    """A table from one of the papers, such as "fastcav_table1"."""
    return pd.read_csv(PROJECT / "data/published" / f"{name}.csv")


def _plain_warning(message: Any, category: type[Warning], filename: str, lineno: int, line: str | None = None) -> str:
    return f"{category.__name__}: {message}\n"
