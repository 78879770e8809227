"""The audit's check: take a concept out of some inputs at the first layer, and see how far their margins fall.

That is steadier than the examples' margins, which carry the luck of their content. But it seldom takes out all of the
concept, so a later layer's detector measures how much it took.
"""

from functools import partial

import numpy as np
import torch

from helpers.network.probe import Probe
from helpers.reliance.clouds import N_TURNS, Move
from helpers.reliance.concepts import Learned, Reading
from helpers.reliance.effects import Removal
from helpers.reliance.summaries import Standard, first_layer, summarise_changed

MIN_INPUTS = 6  # that show a concept, each of another group
MAX_PASSES = 48  # for one target, over all its concepts
MAX_CONCEPTS = 6


class Remover:
    def __init__(self, probe: Probe, standard: Standard, learned: Learned) -> None:
        self._probe = probe
        self._standard = standard
        self._learned = learned
        self._moves: dict[str, Move] = {}

    def removals(self, reading: Reading) -> dict[str, Removal]:
        """For the concepts that the inputs show most of. The examples' move does not suit inputs unlike them."""
        if not reading.is_calibrated:
            return {}
        showing = {name: self._inputs_showing(name, reading) for name in reading.amounts if self._can_remove(name)}
        names = [name for name, rows in showing.items() if len(rows) >= MIN_INPUTS]
        names.sort(key=lambda name: reading.amounts[name].mean(), reverse=True)
        names = names[:MAX_CONCEPTS]

        removals = {}
        for name in names:
            n_pairs = min(len(showing[name]), N_TURNS, MAX_PASSES // len(names)) // 2
            removals[name] = self._remove(name, reading, showing[name][: 2 * n_pairs])
        return removals

    def _can_remove(self, name: str) -> bool:
        concept = self._learned.by_name[name]
        is_detected_later = bool(set(concept.detecting_layers) - {first_layer(self._probe)})
        return is_detected_later and bool(concept.examples.cloud and self._learned.baseline(name).cloud)

    def _inputs_showing(self, name: str, reading: Reading) -> np.ndarray:
        """One of each group, in a seeded order."""
        found = self._learned.found(name, reading)
        rows = np.flatnonzero(found.is_present & (found.amounts > 0) & (not found.is_absent))
        _, one_a_group = np.unique(found.groups[rows], return_index=True)
        return rows[one_a_group]

    def _move(self, name: str) -> Move:
        if name not in self._moves:
            examples = self._learned.by_name[name].examples.cloud
            negatives = self._learned.baseline(name).cloud
            assert examples and negatives
            self._moves[name] = Move(examples, negatives, self._probe.geometry[first_layer(self._probe)])
        return self._moves[name]

    def _remove(self, name: str, reading: Reading, rows: np.ndarray) -> Removal:
        amounts = reading.amounts[name][rows]
        change = partial(self._move(name), torch.from_numpy(amounts))
        after = summarise_changed(self._probe, reading.inputs.sample[rows].items, reading.target, change)

        # The last layer that detects the concept is the nearest to the margin, so it says how much is left.
        concept = self._learned.by_name[name]
        detector = concept.by_layer[concept.detecting_layers[-1]]
        taken = detector.amounts(reading.inputs.features)[rows] - detector.amounts(self._standard(after.features))
        answers = after.answers[reading.target]
        return Removal(
            rows=rows,
            falls=reading.answers.margins[rows] - answers.margins,
            label_falls=reading.answers.label_margins[rows] - answers.label_margins,
            taken=float(taken.mean().clip(0, amounts.mean())),
        )
