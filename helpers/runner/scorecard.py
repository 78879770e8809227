"""Judge the papers' claims, as data/scorecard.yaml lists them, by the tables of some runs."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from scipy import stats

from helpers.files import PROJECT, check_format
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.measures import by, gap, lead, paired
from helpers.runner.parameters import OUTPUT, resolve
from helpers.runner.run import FORMAT, VERSION
from helpers.runner.sweeps import schedule
from helpers.runner.sweeps.grid import read_sweep

VERDICTS = REPRODUCED, SMALLER, NOT_REPRODUCED, NOT_RUN = (
    "reproduced",
    "reproduced at a smaller scale",
    "not reproduced",
    "not run",
)
_BUILT_IN = ("scenes", "phantoms")


@dataclass(frozen=True)
class Run:
    name: str
    notebook: str  # its number
    parameters: dict[str, Any]
    tables: Path
    page: Path | None = None  # its own HTML


@dataclass(frozen=True)
class Finding:
    run: Run
    value: float
    margin: float  # half of its 95% interval, or 0 if it has none
    model: str
    data: str
    synthetic: bool
    full_scale: bool


@dataclass(frozen=True)
class Claim:
    paper: str
    entry: dict[str, Any]
    findings: list[Finding]

    @property
    def full_scale(self) -> list[Finding]:
        found = [x for x in self.findings if x.full_scale and not x.synthetic]
        models = {model for finding in found for model in finding.model.split(", ")}
        return found if "combine" not in self.entry or len(models) >= self.entry.get("n_models", 1) else []

    @property
    def counted(self) -> list[Finding]:
        """Runs at the paper's own scale decide, if there are any."""
        return self.full_scale or [finding for finding in self.findings if not finding.synthetic]

    @property
    def combined(self) -> tuple[float, float] | None:
        """The value and margin of a claim about the mean or the best of several models."""
        if "combine" not in self.entry or not (found := self.counted):
            return None
        if self.entry["combine"] == "best":
            return max((x.value, x.margin) for x in found)
        return sum(x.value for x in found) / len(found), math.hypot(*(x.margin for x in found)) / len(found)

    def agrees(self, value: float, margin: float) -> bool:
        return bool(eval(self.entry["agrees"], {"ours": value, "margin": margin, "paper": self.entry["paper"]}))

    @property
    def verdict(self) -> str:
        estimates = [self.combined] if self.combined else [(x.value, x.margin) for x in self.counted]
        if not estimates:
            return NOT_RUN
        if not all(self.agrees(*estimate) for estimate in estimates):
            return NOT_REPRODUCED
        return REPRODUCED if self.full_scale else SMALLER


def recorded_runs() -> list[Run]:
    records = {
        path.parent: json.loads(path.read_bytes()) for path in sorted(PROJECT.glob("data/results/*/record.json"))
    }
    return [
        Run(folder.name, record["command"].split()[2], record["parameters"], folder)
        for folder, record in records.items()
        if "parameters" in record
    ]


def runs_in(folders: Iterable[Path]) -> list[Run]:
    """The completed runs at or under these folders. Of a sweep's, only those of its latest call count."""
    found, ours = {}, {notebook.name for notebook in notebooks()}
    for folder in folders:
        if not folder.is_dir():
            raise FileNotFoundError(f"There is no folder {folder}.")
        for path in sorted(folder.rglob("run.json")):
            record, home = _read(path), path.parent.resolve()
            if ".attempts" in path.parts or record.get("format") != FORMAT or record["notebook"] not in ours:
                continue
            check_format(path, record, FORMAT, VERSION)
            sweep, name = _read(home.with_name("sweep.json")), record["notebook"]
            outdated = sweep.get("format") == schedule.FORMAT and home.name not in sweep["runs"]
            if record["status"] == "completed" and not outdated:
                found[home] = Run(home.name, name[:2], record["parameters"], home / "tables", home / f"{name}.html")
    if not found:
        raise FileNotFoundError(f"There is no completed run in {', '.join(map(str, folders))}.")
    return list(found.values())


def _read(path: Path) -> dict[str, Any]:
    """Other tools write files of these names too."""
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def judge(runs: Sequence[Run]) -> list[Claim]:
    card = yaml.safe_load((PROJECT / "data/scorecard.yaml").read_bytes())
    claims = []
    for paper, entries in card["claims"].items():
        for entry in entries:
            entry = {"sizes": card["sizes"]} | card["notebooks"][entry["notebook"]] | entry
            found = (_measure(entry, run) for run in runs if run.notebook == entry["notebook"])
            claims.append(Claim(paper, entry, [finding for finding in found if finding]))
    return claims


def _measure(entry: dict[str, Any], run: Run) -> Finding | None:
    """None if the run does not bear on the claim, as when it lacks a class or a head, or has one seed."""
    words = re.findall(r"\w+", " ".join(entry.get(key, "") for key in ("when", "ours", "whole")))
    scope: dict[str, Any] = {path.stem: _table(path) for path in run.tables.glob("*.csv") if path.stem in words}
    scope |= {"by": by, "gap": gap, "paired": paired, "lead": lead, "p": run.parameters}
    try:
        if not eval(entry.get("when", "True"), scope):
            return None
        value, margin = _estimate(eval(entry["ours"], scope))
        whole = bool(eval(entry.get("whole", "True"), scope))
    except (KeyError, NameError):
        return None
    if math.isnan(value + margin):
        return None
    sources = list(dict.fromkeys(x for name in entry["data"] for x in _values(run.parameters.get(name))))
    synthetic = entry.get("simulated", False) or any(x.startswith("synthetic:") or x in _BUILT_IN for x in sources)
    full = whole and _essence(run.notebook, run.parameters) in _papers_settings(run.notebook)
    model = run.parameters.get(entry["model"], "")
    if entry.get("simulated"):
        model, sources = "", ["simulated"]
    models = [model] if isinstance(model, str) else list(model)
    sizes = [f"{run.parameters[name]} {unit}" for name, unit in entry["sizes"].items() if run.parameters.get(name)]
    return Finding(run, value, margin, ", ".join(models), ", ".join([*_folders(sources), *sizes]), synthetic, full)


def _estimate(ours: Any) -> tuple[float, float]:
    """A series holds independent repeats."""
    if isinstance(ours, pd.Series):
        return ours.mean(), stats.t.isf(0.025, ours.count() - 1) * ours.sem()
    return float(ours), 0.0


def _table(path: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(path)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _values(value: Any) -> list[str]:
    return list(value.values()) if isinstance(value, dict) else [value] if value else []


def _folders(sources: list[str]) -> list[str]:
    """Each source's first folder, or its last if it is absolute."""
    paths = [Path("synthetic" if x.startswith("synthetic:") else x) for x in sources]
    return list(dict.fromkeys(path.name if path.anchor or not path.parts else path.parts[0] for path in paths))


def _essence(number: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """The values that bear on a claim. A run from before a parameter existed had its default."""
    notebook = _notebook(number)
    ignored = {OUTPUT, *notebook.roles.incidental, *notebook.roles.scratch}
    return {name: parameters.get(name, x.default) for name, x in notebook.parameters.items() if name not in ignored}


_notebook = cache(find_notebook)


@cache
def _papers_settings(number: str) -> list[dict[str, Any]]:
    notebook, sweeps = find_notebook(number), map(read_sweep, sorted(PROJECT.glob("data/sweeps/*.yaml")))
    runs = [resolve(notebook, "paper", []), *(run for x in sweeps if x.notebook == notebook for run in x.runs)]
    return [_essence(number, parameters) for parameters in runs]
