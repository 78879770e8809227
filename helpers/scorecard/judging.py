"""Judge the papers' claims, as data/scorecard.yaml lists them, by the tables of some runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from helpers.base.files import PROJECT
from helpers.scorecard import acam, controls, fastcav
from helpers.scorecard.estimates import Lacking
from helpers.scorecard.runs import Run, recorded_runs, runs_in
from helpers.scorecard.scale import had_all_the_data
from helpers.scorecard.verdicts import Claim, Finding

__all__ = ["Run", "judge", "recorded_runs", "runs_in"]

MEASURES = {"FastCAV": fastcav, "ACAM": acam}
_BUILT_IN = ("scenes", "phantoms")
_SIZES = {"n_classes": "classes", "n_images": "images", "n_patients": "patients"}


def judge(runs: Sequence[Run]) -> list[Claim]:
    card = yaml.safe_load((PROJECT / "data/scorecard.yaml").read_bytes())
    runs = [replace(run, _read={}) for run in runs]  # each table is read once in a call, and again in the next

    def findings(paper: str, entry: dict[str, Any]) -> list[Finding]:
        own = [run for run in runs if run.notebook in (entry["notebook"], entry.get("also"))]
        return [x for run in own for x in _findings(paper, card["notebooks"][run.notebook] | entry, run)]

    claims = []
    for paper, entries in card["claims"].items():
        for entry in entries:
            entry = {"written": card["written"]} | entry
            forms = [form for form in entry.get("earlier", []) if "given" in form]
            remeasured = {form["when"]: findings(paper, entry | {"given": form["given"]}) for form in forms}
            claims.append(Claim(paper, entry, findings(paper, entry), remeasured))
    return claims


def _findings(paper: str, entry: dict[str, Any], run: Run) -> Iterator[Finding]:
    """One for each of the run's models that bears on the claim."""
    if any(run.setting(name) not in values for name, values in entry.get("when", {}).items()):
        return
    sources = list(dict.fromkeys(x for name in entry["data"] for x in _values(run.setting(name))))
    synthetic = any(x.startswith("synthetic:") or x in _BUILT_IN for x in sources)
    sizes = [f"{run.parameters[name]} {unit}" for name, unit in _SIZES.items() if run.parameters.get(name)]
    data, models = ", ".join([*_folders(sources), *sizes]), run.setting(entry["model"])
    run = run.only(**entry.get("rows", {}))
    if entry.get("simulated"):
        blanks = [Finding(run, "", "simulated", synthetic=False)]
    elif isinstance(models, dict):
        blanks = [Finding(run.only(model=name), name, data, synthetic) for name in models]
    else:
        blanks = [Finding(run, models if isinstance(models, str) else ", ".join(models), data, synthetic)]
    for blank in blanks:
        try:
            finding = _measured(paper, entry, blank)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise ValueError(f"Could not judge {entry['claim']!r} by the tables in {run.tables}. {problem}") from error
        if finding:
            yield finding


def _measured(paper: str, entry: dict[str, Any], finding: Finding) -> Finding | None:
    run = finding.run
    try:
        estimate = getattr(MEASURES[paper], entry["function"])(run, **entry.get("given", {}))
        if estimate is None:
            return None
        finding = replace(finding, estimate=estimate)
        failed = tuple(name for name in entry["controls"] if not getattr(controls, name)(run))
        return replace(finding, failed=failed, full_scale=run.has_the_papers_settings and had_all_the_data(run))
    except Lacking as lack:
        return replace(finding, missing=str(lack))


def _values(value: Any) -> list[str]:
    return list(value.values()) if isinstance(value, dict) else [value] if value else []


def _folders(sources: list[str]) -> list[str]:
    """Each source's first folder, or its last if it is absolute."""
    paths = [Path("synthetic" if x.startswith("synthetic:") else x) for x in sources]
    return list(dict.fromkeys(path.name if path.anchor or not path.parts else path.parts[0] for path in paths))
