"""One layer's TCAV scores, from its summary and the inputs' gradients."""

from itertools import combinations

import numpy as np
import pandas as pd
import torch

from helpers.cavs.bank import Bank, concept_pairs, distinct_pairs, fit_bank
from helpers.cavs.cav import CAV
from helpers.cavs.summary import Summary
from helpers.matrices import Budget, inner
from helpers.messages import gathered_warnings
from helpers.network.probe import Probe
from helpers.scoring.gradients import LOW_ACCURACY, Gradients
from helpers.scoring.statistics import classic_p

MAX_CONTROLS = 20
_RANDOM_CAVS = 5_000  # scored at a time, since there is one for every pair of random sets


class LayerScores:
    """The parts of the result's three tables, and the first method's mean CAVs and random CAVs."""

    def __init__(
        self,
        probe: Probe,
        name: str,
        summary: Summary,
        gradients: list[Gradients],
        methods: list[str],
        seed: int,
        budget: Budget,
    ) -> None:
        self.name, self._plan = name, summary.plan
        self.rows: list[pd.DataFrame] = []
        self.scores: list[pd.DataFrame] = []
        self.sensitivities: list[pd.DataFrame] = []
        pairs, self._spans = concept_pairs(self._plan)
        # Neighbours first, so that the first few random CAVs, which are kept as controls, draw on every set.
        random_pairs = sorted(
            combinations(range(self._plan.n_sets), 2), key=lambda pair: (pair[1] - pair[0], pair[0] % 2)
        )
        pairs = distinct_pairs(summary, name, pairs + random_pairs)
        for method in methods:
            with gathered_warnings(f"{method} at {name}"):
                bank = fit_bank(method, summary, pairs, seed, budget)
            self._score(bank, method, gradients)
            if method == methods[0]:
                self._keep_vectors(bank, method, summary, probe)

    def _score(self, bank: Bank, method: str, gradients: list[Gradients]) -> None:
        accuracies = [bank.accuracy(self._plan, *both) for both in zip(self._plan.contrasts, self._spans, strict=True)]
        for of_target in gradients:
            products = inner(of_target.rows[self.name], bank.basis)
            starts = range(self._spans[-1].stop, len(bank.intercepts), _RANDOM_CAVS)
            between_random = (bank.weigh(products, slice(start, start + _RANDOM_CAVS)) for start in starts)
            # Reversing a pair of random sets reverses its CAV.
            null = np.hstack([np.empty((2, 0)), *([(x > 0).mean(0), (x < 0).mean(0)] for x in between_random)]).ravel()
            low = [f"low input accuracy: {of_target.accuracy:.0%}"] if of_target.accuracy < LOW_ACCURACY else []
            for contrast, span, accuracy in zip(self._plan.contrasts, self._spans, accuracies, strict=True):
                keys = {
                    "target": of_target.target.label,
                    "concept": contrast.concept,
                    "layer": self.name,
                    "method": method,
                }
                own = bank.weigh(products, span)  # (inputs, CAVs)
                scores = (own > 0).mean(0)
                by_set = {"random_set": list(contrast.negatives), "score": scores, "accuracy": accuracy}
                by_input = {
                    "input": [item.name for item in of_target.items],
                    "sensitivity": own.mean(1),
                    "share_positive": (own > 0).mean(1),
                }
                row = {
                    "score": scores.mean(),
                    "score_std": pd.Series(scores).std(),
                    "accuracy": pd.Series(accuracy).mean(),
                }
                row |= {
                    "p_classic": classic_p(scores, null),
                    "n_inputs": len(own),
                    "input_accuracy": of_target.accuracy,
                }
                self.scores.append(pd.DataFrame(keys | by_set))
                self.sensitivities.append(pd.DataFrame(keys | by_input))
                self.rows.append(pd.DataFrame([keys | row | {"note": "; ".join(of_target.notes[self.name] + low)}]))

    def _keep_vectors(self, bank: Bank, method: str, summary: Summary, probe: Probe) -> None:
        n_concepts, first_random = len(self._spans), self._spans[-1].stop
        controls = [slice(j, j + 1) for j in range(first_random, len(bank.intercepts))[:MAX_CONTROLS]]
        vectors = bank.sums([*self._spans, *controls])
        intercepts = [bank.intercepts[span].sum() for span in self._spans]
        self.cavs, self.controls = [], vectors[n_concepts:].clone()
        for contrast, total, intercept in zip(self._plan.contrasts, vectors, intercepts, strict=False):
            length = float(total.double().norm())
            intercept = (intercept - float(total.double() @ summary.centre.double())) / length
            labels = (method, contrast.concept, probe.card.name, self.name, probe.pool)
            self.cavs.append(CAV(total / length, float(intercept), *labels))
        self.origin: torch.Tensor = summary.centre + summary.means.read()[: self._plan.n_sets or n_concepts].mean(0)
