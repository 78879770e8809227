"""From what each run found to a claim's verdict, and to what is lacking for one."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from helpers.scorecard.estimates import Estimate, average, greatest, mean_of
from helpers.scorecard.runs import Run

VERDICTS = REPRODUCED, SMALLER, NOT_REPRODUCED, INCONCLUSIVE, NOT_RUN = (
    "reproduced",
    "reproduced at a smaller scale",
    "not reproduced",
    "inconclusive",
    "not run",
)
AGREES, DIFFERS, UNDECIDED = "agrees", "differs", "undecided"


@dataclass(frozen=True)
class Rule:
    """Where our figure must lie to agree with the paper."""

    above: float | None = None
    below: float | None = None

    def side(self, found: Estimate) -> str:
        if (self.above is None or found.low > self.above) and (self.below is None or found.high < self.below):
            return AGREES
        if self.above is not None and found.high <= self.above or self.below is not None and found.low >= self.below:
            return DIFFERS
        return UNDECIDED

    def __str__(self) -> str:
        return " and ".join(f"{word} {limit:.3g}" for word, limit in vars(self).items() if limit is not None)


@dataclass(frozen=True)
class Finding:
    """What one run found, on one model."""

    run: Run
    model: str
    data: str
    synthetic: bool
    estimate: Estimate | None = None
    full_scale: bool = False
    failed: tuple[str, ...] = ()  # the names of controls
    missing: str = ""  # what its tables lack

    @property
    def is_sound(self) -> bool:
        return not (self.synthetic or self.failed or self.missing)


@dataclass(frozen=True)
class Claim:
    paper: str
    entry: dict[str, Any]
    findings: list[Finding]
    remeasured: dict[str, list[Finding]] = field(default_factory=dict)  # for earlier forms with their own measure

    @property
    def rule(self) -> Rule:
        return Rule(**self.entry["rule"])

    @property
    def rule_came_after_data(self) -> bool:
        """A run that does not say when it started is taken to be the earlier."""
        starts = [x.run.started for x in self.findings]
        return any(start is None or start <= self.entry["written"] for start in starts)

    @cached_property
    def full_scale(self) -> list[Finding]:
        found = [x for x in self.findings if x.is_sound and x.full_scale]
        return found if len(_by_model(found)) >= self.entry.get("n_models", 1) else []

    @cached_property
    def counted(self) -> list[Finding]:
        """Runs at the paper's own scale decide, if there are any."""
        return self.full_scale or [x for x in self.findings if x.is_sound]

    @cached_property
    def combined(self) -> Estimate | None:
        """For a claim about the mean or the best of several models. Each counts once, however often it was run."""
        if "combine" not in self.entry or not self.counted:
            return None
        models = [average([x for x in found if x.has_interval] or found) for found in _by_model(self.counted)]
        stand_ins = "n_models" in self.entry and not self.full_scale
        if self.entry["combine"] == "best":
            best = greatest(models)
            return Estimate(best.value, best.low, math.inf) if stand_ins else best  # one not run may be better
        if not stand_ins:
            return average(models)
        sample, own = mean_of(pd.Series([x.value for x in models])), average(models)
        low = max(min(sample.low, own.low), self.entry.get("floor", -math.inf))
        return Estimate(own.value, low, max(sample.high, own.high))

    @cached_property
    def sides(self) -> set[str]:
        """Each model's side of the rule. A run too small to decide does not undo a larger one of the same model."""
        if self.combined:
            return {self.rule.side(self.combined)}
        models = [set(map(self.rule.side, found)) - {UNDECIDED} for found in _by_model(self.counted)]
        return {side for sides in models for side in sides or {UNDECIDED}}

    @property
    def can_contradict(self) -> bool:
        """What the paper says of one network or data set, a run on another cannot contradict."""
        about = self.entry.get("about")
        return not about or all(_plain(about) in _plain(f"{x.model} {x.data}") for x in self.counted)

    @property
    def verdict(self) -> str:
        if all(x.synthetic for x in self.findings):
            return NOT_RUN
        if self.sides == {AGREES}:
            return REPRODUCED if self.full_scale else SMALLER
        if self.sides == {DIFFERS} and self.can_contradict:
            return NOT_REPRODUCED
        return INCONCLUSIVE

    @property
    def failed(self) -> list[str]:
        """The controls that stand in the way of a verdict, in the run that comes nearest to passing."""
        failures = [x.failed for x in self.findings if x.failed and not x.synthetic]
        if self.counted or not failures:
            return []
        fewest = min(failures, key=len)
        return list(fewest)

    @property
    def lacking(self) -> list[str]:
        """What else does."""
        if self.verdict == NOT_RUN:
            return [self.entry.get("needs", f"a run of notebook {self.entry['notebook']} on real data")]
        if self.verdict != INCONCLUSIVE:
            return []
        if not self.counted:
            return _distinct(x.missing for x in self.findings if x.missing and not x.synthetic)
        lacks = []
        if self.sides >= {AGREES, DIFFERS}:
            lacks.append("runs that agree with each other")
        if UNDECIDED in self.sides:
            estimates = [self.combined] if self.combined else [x.estimate for x in self.counted]
            what = "a narrower interval" if any(x and x.has_interval for x in estimates) else "an interval"
            if "n_models" in self.entry and not self.full_scale:
                lacks.append(f"{what}, from more models or from the paper's own")
            else:
                lacks.append(f"{what}, from more {self.entry['interval']}")
        if DIFFERS in self.sides and not self.can_contradict:
            lacks.append(f"a run on {self.entry['about']}, of which the paper says this")
        return lacks

    def under(self, form: dict[str, Any]) -> str | None:
        """The side of an earlier form of the rule, which had no controls. None if no run on real data has a figure."""
        models = _by_model([x for x in self.remeasured.get(form["when"], self.findings) if not x.synthetic])
        if form.get("with_interval"):
            models = [[x for x in found if x.has_interval] for found in models]
        else:
            models = [[Estimate(x.value, x.value, x.value) for x in found] for found in models]
        if not any(models):
            return None
        if "combine" in form:
            combine = greatest if form["combine"] == "best" else average
            models = [[combine([average(found) for found in models if found])]]
        return AGREES if all(Rule(**form["rule"]).side(x) == AGREES for found in models for x in found) else DIFFERS


def _by_model(findings: list[Finding]) -> list[list[Estimate]]:
    """The estimates for each model and, where a notebook has several, each data set."""
    groups = defaultdict(list)
    for x in findings:
        if x.estimate:
            groups[x.model, x.run.parameters.get("dataset"), x.run.parameters.get("source")].append(x.estimate)
    return list(groups.values())


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
