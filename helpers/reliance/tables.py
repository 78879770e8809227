"""From what was measured to the report's tables, notes and pictures."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from helpers.cavs.gradients import LOW_ACCURACY
from helpers.network.outputs import Target
from helpers.network.probe import Probe
from helpers.reliance import pixels
from helpers.reliance.cautions import near_twins
from helpers.reliance.judging import Finding, doubt, estimate, judge, middle
from helpers.reliance.learning import Learned
from helpers.reliance.measuring import Measured, Removal
from helpers.reliance.report import AuditReport
from helpers.reliance.samples import Sample
from helpers.reliance.thumbnails import thumbnails

_N_EXAMPLES, _N_MAPS = 4, 3


class Tables:
    """The report's rows, a target at a time."""

    def __init__(self, probe: Probe, concepts: Mapping[str, Learned], bound: float, is_bypassed: bool) -> None:
        self._is_bypassed = is_bypassed
        self._probe, self._concepts, self._bound = probe, concepts, bound
        self._rows: list[dict[str, Any]] = []
        self._by_input: list[pd.DataFrame] = []
        self._by_layer: list[dict[str, Any]] = []
        self._maps: list[list[dict[str, Any]]] = []
        self._alike = defaultdict(list)
        self.edits: list[list[Any]] = []
        self.notices: list[str] = []
        for name, other in near_twins(concepts):
            self._alike[name].append(other)
            self._alike[other].append(name)
            self.notices.append(
                f"Concepts {name!r} and {other!r} are nearly the same here, so each gets credit for both."
            )

    def add(self, target: Target, inputs: Sample, measured: Measured, cautions: Mapping[str, str | None]) -> None:
        accuracy = float(measured.correct.mean())
        if accuracy < LOW_ACCURACY:
            self.notices.append(
                f"The model's accuracy on the inputs of {target.label!r} is low: {accuracy:.0%}. "
                "Check the preprocessing and the class names."
            )
        fakes = measured.placebos.T
        placebo = float(np.abs(fakes[middle(fakes), np.arange(fakes.shape[1])]).max())
        rows: list[tuple[dict[str, Any], list[dict[str, Any]]]] = []
        for name, concept in self._concepts.items():
            finding = estimate(concept, measured.removals[name], inputs, placebo)
            detector, removal = concept.detectors[finding.layer], measured.removals[name][finding.layer]
            reason = doubt(concept, finding, removal, self._bound, self._is_bypassed)
            verdict, advice = judge(finding, reason, placebo, self._bound)
            present = detector.finds(removal.scores)
            keys = {"target": target.label, "concept": name}
            row = keys | {"layer": finding.layer, "reliance": finding.reliance, "reliance_low": finding.low}
            row |= {"reliance_high": finding.high, "verdict": verdict, "auc": detector.auc, "present": present.mean()}
            row |= {
                "flipped": float(removal.flips.mean()),
                "placebo": placebo,
                "margin": float(measured.margins.mean()),
            }
            row |= {"input_accuracy": accuracy, "n_concept": len(concept.sample), "n_inputs": len(inputs)}
            notes = self._notes(target, name, inputs, finding, cautions[name])
            rows.append(
                (row | {"note": "; ".join(filter(None, [*notes, advice]))}, self._mapped(inputs, finding, removal))
            )
            by_input = {"input": [item.name for item in inputs.items], "reliance": removal.falls.astype(float)}
            self._by_input.append(pd.DataFrame(keys | by_input | {"present": present}))
            for layer, own in measured.removals[name].items():
                numbers = {"reliance": float(own.falls.mean()), "auc": concept.detectors[layer].auc}
                self._by_layer.append(keys | {"layer": layer} | numbers)
        for row, maps in sorted(rows, key=lambda both: both[0]["reliance"], reverse=True):
            self._rows.append(row)
            self._maps.append(maps)

    def report(self, provenance: dict[str, Any]) -> AuditReport:
        examples = {name: thumbnails(self._probe, x.sample.items[:_N_EXAMPLES]) for name, x in self._concepts.items()}
        table, edits = pd.DataFrame(self._rows), pd.DataFrame(self.edits, columns=pixels.COLUMNS)
        by_input, by_layer = pd.concat(self._by_input, ignore_index=True), pd.DataFrame(self._by_layer)
        return AuditReport(table, edits, by_input, by_layer, provenance, {"examples": examples, "maps": self._maps})

    def _notes(self, target: Target, name: str, inputs: Sample, finding: Finding, caution: str | None) -> list[str]:
        notes = [caution] if caution else []
        if finding.is_absent:
            notes.append(
                f"it seems absent from the inputs of {target.label!r}, so this says nothing of images that show it"
            )
        self.notices += [text for note in notes if (text := f"Concept {name!r}: {note}.") not in self.notices]
        if others := self._alike[name]:
            notes.append(f"it is nearly the same as {' and '.join(map(repr, others))}")
        if inputs.n_groups <= 2:
            notes.append("the interval holds for these inputs alone")
        return notes

    def _mapped(self, inputs: Sample, finding: Finding, removal: Removal) -> list[dict[str, Any]]:
        """The inputs that it moves most, each with the amount of the concept in each place."""
        chosen = np.argsort(-np.sign(finding.reliance) * removal.falls[: len(removal.maps)], kind="stable")[:_N_MAPS]
        with suppress(ValueError):  # no grid, and so no map
            if len(grid := self._probe.geometry[finding.layer].grid()) == 2:
                maps = (100 * removal.maps[chosen].clip(max=1)).round().astype(int).reshape(-1, *grid).tolist()
                return [
                    {"input": inputs.items[i].name, "picture": picture, "map": cells, "fall": float(removal.falls[i])}
                    for i, picture, cells in zip(
                        chosen, thumbnails(self._probe, inputs[chosen].items), maps, strict=False
                    )
                ]
        return []
