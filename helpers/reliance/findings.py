"""The audit's findings as the report holds them: its tables' rows, with their verdicts and notes, and the maps."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from helpers.cavs.gradients import accuracy_notices
from helpers.network.outputs import Output, Target
from helpers.network.probe import Probe
from helpers.reliance.cautions import absence_caution, class_caution, few_inputs_caution, listed, scale_doubt
from helpers.reliance.concepts import Concept, Images, Learned, Reading
from helpers.reliance.removal import Remover
from helpers.reliance.report import thumbnails
from helpers.reliance.samples import grid_of, positions
from helpers.reliance.summaries import Standard
from helpers.reliance.verdicts import (
    DEFAULT_BOUND,
    UNCALIBRATED,
    Reliance,
    disagreement,
    doubt_about_clearing,
    doubt_about_detection,
    judge,
)

N_MAPS = 3  # inputs that the report keeps a picture of, for each row of its table


@dataclass(frozen=True)
class _Case:
    """One concept in one target's inputs, which is one row of the table."""

    name: str
    concept: Concept
    reading: Reading
    reliance: Reliance
    label_fall: float  # the mean fall if the outputs are separate labels, and not rival classes

    @property
    def amounts(self) -> np.ndarray:
        return self.reading.amounts[self.name]

    @property
    def is_present(self) -> np.ndarray:
        return self.concept.detector.is_present(self.amounts)

    @property
    def flipped(self) -> float:
        """The share of the inputs whose lead would be lost or won without the concept. NaN for a target function."""
        leads = self.reading.answers.leads
        changes = np.sign(leads) - np.sign(leads - self.reliance.falls)
        return float(np.abs(changes).clip(max=1).mean())

    def fall_at(self, layer: str) -> float:
        """The mean fall, by the amounts that one layer reads alone."""
        amounts = self.concept.by_layer[layer].amounts(self.reading.inputs.features)
        return float(np.mean(amounts * self.reliance.effects))


class Findings:
    """The report's rows, maps and notices, gathered a target at a time.

    trial: the model's output for a few inputs, which shows its form.
    """

    def __init__(
        self, probe: Probe, standard: Standard, learned: Learned, trial: Output, bound: float, seed: int
    ) -> None:
        self._probe = probe
        self._standard = standard
        self._learned = learned
        self._remover = Remover(probe, standard, learned)
        self._trial = trial
        self._bound = bound
        self._seed = seed
        self._grid_of = cache(partial(grid_of, probe, example=learned.random.sample.items[0]))

        self.rows: list[dict[str, Any]] = []
        self.by_input: list[pd.DataFrame] = []
        self.by_layer: list[dict[str, Any]] = []
        self.maps: dict[tuple[str | int, str], list[dict[str, Any]]] = {}  # by target and concept
        self.notices: list[str] = []
        # One notice a concept at most, since the pairs can be very many.
        for name, others in learned.similar.items():
            if later := [other for other in others if other > name]:
                self.notices.append(
                    f"Concepts {listed([name, *later])} are nearly the same here, so each gets credit for both."
                )

    def add(self, target: Target, inputs: Images) -> None:
        reading = self._learned.read(target, inputs)
        accuracy = float(reading.answers.correct.mean())
        self.notices += accuracy_notices(replace(target, label=self._name(target)), accuracy)
        doubt_of_scale = self._doubt_of_scale(reading)
        placebo = self._learned.placebo(target, self._seed)
        removals = self._remover.removals(reading)

        rows = []
        for name, concept in self._learned.by_name.items():
            reliance = self._learned.reliance(name, reading, removals.get(name))
            label_fall = self._learned.reliance(name, reading, removals.get(name), as_labels=True).fall
            case = _Case(name, concept, reading, reliance, label_fall)
            verdict, reasons = self._judge(case, doubt_of_scale)
            warnings = self._warnings(case)
            notes = [*warnings, *self._remarks(case), *reasons]
            rows.append(_row(case, verdict, placebo, notes))
            self.notices += [f"Concept {name!r}: {warning}." for warning in warnings if warning]
            self._add_details(case)
        self.rows += sorted(rows, key=lambda row: row["reliance"], reverse=True)

    def _name(self, target: Target) -> str | int:
        return indexed_name(self._probe, target) or target.label

    # The verdict and the notes. A note that does not apply is "".

    def _doubt_of_scale(self, reading: Reading) -> str:
        target = reading.target
        if target.function and self._bound != DEFAULT_BOUND:  # the user has set it to suit the function
            return ""
        return scale_doubt(target, self._trial, reading.answers, self._learned.random.answers[target])

    def _judge(self, case: _Case, doubt_of_scale: str) -> tuple[str, list[str]]:
        """The verdict, and notes on what stands in the way of a better one."""
        concept = case.concept
        doubt_of_layers = disagreement({layer: case.fall_at(layer) for layer in concept.detecting_layers}, self._bound)
        if undetected := doubt_about_detection(concept.detector, concept.examples.sample.n_groups):
            return "unclear", [undetected, doubt_of_layers, doubt_of_scale]

        falls_where_present = case.reliance.falls[case.is_present]
        doubt_of_mean = doubt_about_clearing(concept.detector, falls_where_present, case.flipped, self._bound)
        doubt = doubt_of_layers or doubt_of_mean or doubt_of_scale
        verdict, advice = judge(case.reliance, case.label_fall, doubt, self._bound)
        return verdict, [advice, doubt_of_layers, doubt_of_scale]

    def _warnings(self, case: _Case) -> list[str]:
        """The notes that are shown as warnings too."""
        concept = case.concept
        target = case.reading.target
        warnings = []
        if not (target.function or concept.twins):  # the differences within pairs hold nothing but the concept
            examples = concept.examples.answers[target]
            random = self._learned.random.answers[target]
            class_names = self._probe.card.class_names
            warnings.append(class_caution(examples, random, self._name(target), self._trial, class_names))
        is_judged = not doubt_about_detection(concept.detector, concept.examples.sample.n_groups)
        if is_judged and case.reliance.is_absent:
            warnings.append(absence_caution(self._name(target), int(case.is_present.sum())))
        return warnings

    def _remarks(self, case: _Case) -> list[str]:
        remarks = []
        if similar := self._learned.similar[case.name]:
            remarks.append(f"it is nearly the same as {listed(similar)}")
        remarks.append(few_inputs_caution(case.reading.inputs.sample.n_groups))
        if not case.reading.is_calibrated:
            remarks.append(UNCALIBRATED)
        return remarks

    # The other tables, and the maps

    def _add_details(self, case: _Case) -> None:
        label = case.reading.target.label
        keys = {"target": label, "concept": case.name}
        names = [item.name for item in case.reading.inputs.sample.items]
        columns = {"input": names, "reliance": case.reliance.falls, "present": case.is_present}
        self.by_input.append(pd.DataFrame(keys | columns))
        for layer, detector in case.concept.by_layer.items():
            self.by_layer.append({**keys, "layer": layer, "reliance": case.fall_at(layer), "auc": detector.auc})
        self.maps[label, case.name] = self._maps(case)

    def _maps(self, case: _Case) -> list[dict[str, Any]]:
        """Of the inputs that show the concept, those that it moves most, each with where the clearest layer sees it."""
        layer = case.concept.clearest_layer
        falls = case.reliance.falls
        most_moved = np.argsort(-np.sign(case.reliance.fall) * falls, kind="stable")
        shown = most_moved[case.is_present[most_moved]][:N_MAPS]
        if not len(shown):  # a faint map, which the page leaves out
            shown = most_moved[:1]
        if len(grid := self._grid_of(layer)) != 2:
            return []

        items = case.reading.inputs.sample[shown].items
        activations = torch.cat([by_layer[layer].cpu() for _, by_layer in self._probe.activations(items)])
        values = positions(activations, self._probe.geometry[layer]).numpy()  # (inputs, positions, channels)
        weights = case.concept.by_layer[layer].filters[layer]
        strengths = self._standard.by_position(layer, values, weights).clip(min=0) ** 2  # (inputs, positions)

        # Each map's peak is its input's amount, in per cent.
        peaks = strengths.max(1, keepdims=True).clip(min=1e-30)
        amounts = case.amounts[shown, None].clip(0, 1)
        per_cent = np.round(100 * amounts * strengths / peaks).astype(int).reshape(-1, *grid)
        return [
            {"input": items[i].name, "picture": picture, "map": per_cent[i].tolist(), "fall": float(falls[shown[i]])}
            for i, picture in enumerate(thumbnails(self._probe, items))  # inputs that are no pictures have none
        ]


def _row(case: _Case, verdict: str, placebo: float, notes: list[str]) -> dict[str, Any]:
    answers = case.reading.answers
    return {
        "target": case.reading.target.label,
        "concept": case.name,
        "layer": case.concept.clearest_layer,
        "reliance": case.reliance.fall,
        "reliance_low": case.reliance.low,
        "reliance_high": case.reliance.high,
        "verdict": verdict,
        "auc": case.concept.detector.auc,
        "present": case.is_present.mean(),
        "flipped": case.flipped,
        "placebo": placebo,
        "margin": float(answers.margins.mean()),
        "input_accuracy": float(answers.correct.mean()),
        "n_concept": len(case.concept.examples.sample),
        "n_inputs": len(case.reading.inputs.sample),
        "note": "; ".join(note for note in dict.fromkeys(notes) if note),
    }


def indexed_name(probe: Probe, target: Target) -> str | None:
    """The name of a class that was given by its index, if the model has one for it."""
    names = probe.card.class_names or []
    if target.index is None or str(target.label) != str(target.index) or target.index >= len(names):
        return None
    return str(names[target.index])
