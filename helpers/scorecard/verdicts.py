"""Judge the papers' claims, as data/scorecard.yaml lists them, by the tables of some runs."""

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from helpers.base.files import PROJECT
from helpers.scorecard import controls, measures
from helpers.scorecard.estimates import Estimate, Lacking, average, greatest, mean_of
from helpers.scorecard.runs import RunTables, has_the_papers_scale

VERDICTS = AGREES, DIFFERS, UNDECIDED, NOT_RUN = "agrees", "differs", "undecided", "not run"
SETTINGS = PAPER, OWN_NETWORK, STAND_IN = "paper", "own network", "stand-in"  # the nearest to the paper's first
_BUILT_IN_DATA = ("scenes", "phantoms")

Entry = dict[str, Any]  # a claim's keys in data/scorecard.yaml, with those of its notebook


@dataclass(frozen=True)
class Rule:
    """Where our figure must lie to agree with the paper."""

    above: float = -math.inf
    below: float = math.inf

    def side(self, found: Estimate) -> str:
        clears_floor = found.low > self.above or self.above == -math.inf
        clears_ceiling = found.high < self.below or self.below == math.inf
        if clears_floor and clears_ceiling:
            return AGREES
        if found.high <= self.above or found.low >= self.below:
            return DIFFERS
        return UNDECIDED

    def __str__(self) -> str:
        return " and ".join(f"{word} {limit:.3g}" for word, limit in vars(self).items() if math.isfinite(limit))


@dataclass(frozen=True)
class Measurement:
    """What one run found for one claim, on one model."""

    run: RunTables
    model: str
    data: str
    synthetic: bool = False
    setting: str = STAND_IN
    estimate: Estimate | None = None
    failed: tuple[str, ...] = ()  # the names of controls
    missing: str = ""  # what its tables lack

    @property
    def passes(self) -> bool:
        return not (self.synthetic or self.failed or self.missing)


@dataclass(frozen=True)
class Claim:
    paper: str
    entry: Entry
    measurements: list[Measurement]

    @property
    def rule(self) -> Rule:
        return Rule(**self.entry["rule"])

    @cached_property
    def counted(self) -> list[Measurement]:
        """Of the runs that pass the controls, those that come nearest to the paper's setting decide."""
        passing = [x for x in self.measurements if x.passes]
        at_scale = [x for x in passing if x.setting == PAPER]
        if len(_by_model(at_scale)) >= self.entry.get("n_models", 1):
            return at_scale
        return [x for x in passing if x.setting != STAND_IN] or passing

    @cached_property
    def shown(self) -> list[Measurement]:
        """Those that count, or else the one on real data that comes nearest to counting."""
        real = [x for x in self.measurements if not x.synthetic]
        real.sort(key=lambda x: not (x.estimate and x.estimate.has_interval))  # this only breaks ties
        real.sort(key=lambda x: (bool(x.missing), len(x.failed), SETTINGS.index(x.setting)))
        return self.counted or real[:1]

    @cached_property
    def setting(self) -> str:
        """A claim about several networks has the paper's setting only if enough of them were run."""
        furthest = max((x.setting for x in self.shown), key=SETTINGS.index, default=STAND_IN)
        if furthest == PAPER and len(_by_model(self.shown)) < self.entry.get("n_models", 1):
            return OWN_NETWORK
        return furthest

    @cached_property
    def estimate(self) -> Estimate | None:
        """The mean or the best of the models. Each counts once, however often it was run."""
        models = [average([x for x in own if x.has_interval] or own) for own in _by_model(self.shown)]
        if not models:
            return None
        some_were_not_run = "n_models" in self.entry and self.setting != PAPER
        if self.entry.get("combine") == "best":
            best = greatest(models)
            return Estimate(best.value, best.low, math.inf) if some_were_not_run else best
        of_these = average(models)
        if not some_were_not_run:
            return of_these
        of_such_models = mean_of(pd.Series([x.value for x in models]))
        low = max(min(of_such_models.low, of_these.low), self.entry.get("floor", -math.inf))
        high = min(max(of_such_models.high, of_these.high), self.entry.get("ceiling", math.inf))
        return Estimate(of_these.value, low, high)

    @cached_property
    def sides(self) -> set[str]:
        """Each model's side of the rule. A run too small to decide does not undo a larger one of the same model."""
        if self.counted and self.estimate and "combine" in self.entry:
            return {self.rule.side(self.estimate)}
        sides = set()
        for estimates in _by_model(self.counted):
            decided = {self.rule.side(x) for x in estimates} - {UNDECIDED}
            sides |= decided or {UNDECIDED}
        return sides

    @property
    def can_contradict(self) -> bool:
        """What the paper says of one network or data set, a run on another cannot contradict."""
        about = self.entry.get("about")
        return not about or all(_plain(about) in _plain(f"{_main_model(x.model)} {x.data}") for x in self.counted)

    @property
    def verdict(self) -> str:
        if not self.shown:
            return NOT_RUN
        if self.sides == {AGREES}:
            return AGREES
        if self.sides == {DIFFERS} and self.can_contradict:
            return DIFFERS
        return UNDECIDED

    @property
    def lacks(self) -> list[str]:
        """What stands in the way of a verdict."""
        if self.verdict == NOT_RUN:
            return [self.entry.get("needs", f"a run of notebook {self.entry['notebook']} on real data")]
        if self.verdict != UNDECIDED:
            return []
        if not self.counted:
            [nearest] = self.shown
            return [nearest.missing] if nearest.missing else [lack_of(name) for name in nearest.failed]
        lacks = []
        if self.sides >= {AGREES, DIFFERS}:
            lacks.append("runs that agree with each other")
        if UNDECIDED in self.sides:
            too_few_models = "n_models" in self.entry and self.setting != PAPER
            lacks.append("more of the paper's networks" if too_few_models else f"more {self.entry['interval']}")
        if DIFFERS in self.sides and not self.can_contradict:
            lacks.append(f"a run on {self.entry['about']}, as a run on another goes against it")
        return lacks

    @property
    def rule_came_after_data(self) -> bool:
        """A run that does not say when it started is taken to be the earlier."""
        runs = [x.run for x in self.measurements if x.estimate]
        if any(run.name in self.entry.get("designed_on", []) for run in runs):
            return True
        return any(run.started is None or run.started <= self.entry["written"] for run in runs)


def lack_of(control: str) -> str:
    """What a run that fails it lacks: the first line of its docstring, as part of a sentence."""
    line = describe(control).partition("\n")[0].removesuffix(".")
    return re.sub("^[A-Z](?![A-Z])", lambda initial: initial[0].lower(), line)


def describe(control: str) -> str:
    return inspect.getdoc(getattr(controls, control)) or control


def read_card() -> dict[str, Any]:
    return yaml.safe_load((PROJECT / "data/scorecard.yaml").read_bytes())


def judge(runs: Sequence[RunTables]) -> list[Claim]:
    card = read_card()
    runs = [replace(run, _read={}) for run in runs]  # each table is read once in a call, and again in the next
    claims = []
    for paper, entries in card["claims"].items():
        for entry in entries:
            entry = {"written": card["written"]} | entry
            measurements: list[Measurement] = []
            for run in runs:
                if run.notebook in (entry["notebook"], entry.get("also")):
                    measurements += _measure_run(card["notebooks"][run.notebook] | entry, run)
                elif not run.notebook and run.name == entry.get("benchmark"):
                    measurements += _measure(entry, Measurement(run, "", "random weights", setting=OWN_NETWORK))
            claims.append(Claim(paper, entry, measurements))
    return claims


def _measure_run(entry: Entry, run: RunTables) -> Iterator[Measurement]:
    """One for each of the run's models that bears on the claim."""
    if any(run.parameters.get(name) not in values for name, values in entry.get("when", {}).items()):
        return
    run = run.only(**entry.get("rows", {}))
    if entry.get("simulated"):
        yield from _measure(entry, Measurement(run, "", "simulated"))
        return

    if missing := [name for name in [entry["model"], *entry["data"]] if name not in run.parameters]:
        yield Measurement(run, "", "", missing=f"the parameter {missing[0]}")
        return

    sources = [source for name in entry["data"] for source in _values(run.parameters[name])]
    synthetic = any(source.startswith("synthetic:") or source in _BUILT_IN_DATA for source in sources)
    data = ", ".join(dict.fromkeys(map(_data_set, sources)))
    models = run.parameters[entry["model"]]
    if isinstance(models, dict):  # each has its own rows in the tables
        names = [run.parameters["row"]] if run.parameters.get("row") else models
        by_model = {name: run.only(model=name) for name in names}
    else:
        by_model = {", ".join(_values(models)): run}
    for model, own in by_model.items():
        is_own = any(_plain(network) in _plain(_main_model(model)) for network in entry["networks"])
        yield from _measure(entry, Measurement(own, model, data, synthetic, OWN_NETWORK if is_own else STAND_IN))


def _measure(entry: Entry, found: Measurement) -> Iterator[Measurement]:
    """Fill in the figure and the controls. There is none if the run does not bear on the claim."""
    run = found.run
    try:
        estimate = getattr(measures, entry["function"])(run, **entry.get("given", {}))
        if estimate is None:
            return
        found = replace(found, estimate=estimate)
        found = replace(found, failed=tuple(name for name in entry["controls"] if not getattr(controls, name)(run)))
        if has_the_papers_scale(run, entry.get("whole_data", [])):
            found = replace(found, setting=PAPER)
    except Lacking as lack:
        found = replace(found, missing=str(lack))
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise ValueError(f"Could not judge {entry['claim']!r} by the tables in {run.folder}. {problem}") from error
    yield found


def _by_model(measurements: list[Measurement]) -> list[list[Estimate]]:
    """The estimates for each model and, where a notebook has several, each data set."""
    groups = defaultdict(list)
    for x in measurements:
        if x.estimate:
            groups[x.model, x.run.parameters.get("dataset"), x.run.parameters.get("source")].append(x.estimate)
    return list(groups.values())


def _main_model(models: str) -> str:
    """Of several backbones, notebook 09 compares its heads on the first."""
    return models.split(",")[0]


def _values(value: str | list[str] | dict[str, str] | None) -> list[str]:
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value or []


def _data_set(source: str) -> str:
    """A path's first folder, or its last if it is absolute."""
    path = Path("synthetic" if source.startswith("synthetic:") else source)
    return path.name if path.anchor or not path.parts else path.parts[0]


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
