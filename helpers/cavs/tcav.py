"""One layer's TCAV scores, from its summary and the inputs' gradients."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.digests import weights_digest
from helpers.base.files import StrPath
from helpers.base.matrices import Budget, inner
from helpers.base.messages import gathered_warnings
from helpers.base.provenance import environment
from helpers.cavs.bank import Bank, concept_pairs, distinct_pairs, fit_bank
from helpers.cavs.cav import CAV
from helpers.cavs.gradients import LOW_ACCURACY, Gradients, Inputs, load_inputs, take_gradients
from helpers.cavs.methods import METHODS, check_methods, need_rows
from helpers.cavs.result import TCAVResult
from helpers.cavs.statistics import Evidence, classic_p, error_over_inputs
from helpers.cavs.summary import Summary, summarise
from helpers.data.sampling import Concepts, Groups, Random, group_keys, make_plan
from helpers.network.compiled import Compiled
from helpers.network.hooks import unwrapped
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import TargetSpec
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store

# TCAV in two passes: one for the inputs' gradients, and one for the concept and random images.

KEYS = ["target", "concept", "layer", "method"]
COLUMNS = [
    *(*KEYS, "score", "score_std", "accuracy", "effect", "effect_low", "effect_high"),
    *("p_value", "p_adjusted", "significant", "p_classic", "n_concept", "n_random", "n_inputs", "input_accuracy"),
    *("note", "overall_low", "overall_high"),
]


def tcav(
    model: nn.Module,
    layers: Layers,
    concepts: Concepts,
    random: Random | None = None,
    inputs: Inputs | None = None,
    target: TargetSpec | None = None,
    *,
    n_sets: int = 20,
    set_size: int = 60,
    seed: int = 0,
    method: str | Sequence[str] = "fastcav",
    pool: str | None = None,
    against: str = "random",
    groups: Groups | None = None,
    correct_only: bool = False,
    memory_gb: float = 1.0,
    path: StrPath | None = None,
    compile: bool = False,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> TCAVResult:
    """Test how each target responds to each concept at each layer.

    concepts: a mapping of name to images, or one folder of subfolders.
    random: a pool to draw `n_sets` sets of `set_size` from, or a mapping of name to a set that is used whole.
    inputs, target: images, and a class name, an index or a function from the output to one value an input.
        For several targets, `inputs` is a mapping of target to images.
    method: as in `fit_cav`. Several methods share the network passes, and each gets its own rows.
    pool: None for flat activations, or "mean", "max" or "cls".
    against: "random", or "others" to set each concept against the rest (relative TCAV; `random` is not used).
    groups: a function from an image's path to its patient or source, whose images are then kept together.
    correct_only: use only the inputs that the model classifies as their target.
    memory_gb: gradients, and the activations that baselines need, go to a temporary file past this much.
    path: a folder that keeps the concept and random images' activations, so that later calls skip their passes.
    compile: run those passes in ONNX Runtime, which is faster on a CPU after a few seconds of setting up.
    """
    methods, budget = check_methods(method), Budget(memory_gb)
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    notices: list[str] = []
    inputs_by_target = load_inputs(inputs, target, probe.card.class_names, notices)
    sampling: dict[str, Any] = {"n_sets": n_sets, "set_size": set_size, "seed": seed, "against": against}
    labelled = {f"the inputs of {target.label!r}": items for target, items in inputs_by_target.items()}
    plan = make_plan(concepts, random, notices, groups=groups, inputs=labelled, **sampling)
    compiled = Compiled(probe) if compile else None
    source = (compiled or probe) if path is None else Store(path, probe, compiled)
    said = _warn(notices)

    gradients = [
        take_gradients(probe, target, items, correct_only, budget) for target, items in inputs_by_target.items()
    ]
    said += _warn(_about_inputs(gradients))
    keys = [group_keys(own.items, groups, seed) for own in gradients]
    onto, widths = {}, []
    for layer in probe.layers:  # each target's mean gradient, and then each one's without a fold of its inputs
        partial_means = [own.jackknife(layer, x) for own, x in zip(gradients, keys, strict=True)]
        onto[layer] = torch.cat([torch.stack([own.mean[layer] for own in gradients]), *partial_means])
        widths = [len(gradients), *map(len, partial_means)]
    keep = range(len(plan.images) if need_rows(methods) else 0)
    summaries = summarise(source, plan, budget, keep=keep, onto=onto)
    projections = {layer: summaries[layer].projections.cpu().double().split(widths, 1) for layer in probe.layers}
    errors = {
        (own.target.label, c.concept, layer): error_over_inputs(part.numpy(), c.members, c.reference)
        for layer in probe.layers
        for own, part in zip(gradients, projections[layer][1:], strict=True)
        for c in plan.contrasts
    }
    evidence = Evidence(
        torch.cat([projections[layer][0] for layer in probe.layers], 1).numpy(),
        [(own.target.label, layer) for layer in probe.layers for own in gradients],
        plan.groups,
        {contrast.concept: contrast.members for contrast in plan.contrasts},
        {contrast.concept: contrast.reference for contrast in plan.contrasts},
        int(seed),
    )
    scored = [
        LayerScores(probe, layer, summaries.pop(layer), gradients, methods, seed, budget) for layer in probe.layers
    ]
    order: list[list[Any]] = [
        [target.label for target in inputs_by_target],
        list(evidence.members),
        probe.layers,
        methods,
    ]
    table, scores, sensitivities = (
        _in_order([part for layer in scored for part in getattr(layer, name)], order)
        for name in ("rows", "scores", "sensitivities")
    )
    table = _with_tests(table, evidence, errors)
    measured = set(table.concept[table.accuracy.notna()])
    if unfair := [c.concept for c in plan.contrasts if len(c.held_out) and c.concept not in measured]:
        said += _warn(
            [f"Accuracy is NaN for {unfair}: no held-out negative, or no unseen group, is left. Add random images."]
        )

    settings: dict[str, Any] = {
        name: value if isinstance(value, str) else int(value) for name, value in sampling.items()
    }
    settings |= {"methods": methods, "layers": probe.layers, "pool": pool, "correct_only": bool(correct_only)}
    settings |= {"n_sets": plan.n_sets, "grouped": groups is not None, "batch_size": int(probe.batch_size)}
    settings |= {"device": str(probe.device), "dtype": str(probe.dtype).removeprefix("torch.")}
    settings["compiled"] = bool(compiled and compiled.in_use)
    settings |= {f"{name}_epochs": METHODS[name].epochs for name in methods if METHODS[name].epochs}
    weights = weights_digest(unwrapped(model))
    provenance = {"model": probe.card.name, "weights": weights, "settings": settings}
    provenance |= {"data": plan.digests, "warnings": said} | environment()
    cavs = {(cav.concept or "", layer.name): replace(cav, weights=weights) for layer in scored for cav in layer.cavs}
    origins, controls = {x.name: x.origin for x in scored}, {x.name: x.controls for x in scored}
    return TCAVResult(table, scores, sensitivities, cavs, provenance, evidence, origins, controls)


def _about_inputs(gradients: list[Gradients]) -> list[str]:
    return [
        f"The model's accuracy on the inputs of {own.target.label!r} is low: {own.accuracy:.0%}. Scores may say "
        "little about how it recognises this class. Check the preprocessing and the class names."
        for own in gradients
        if own.accuracy < LOW_ACCURACY
    ]


def _with_tests(table: pd.DataFrame, evidence: Evidence, errors: dict[tuple[Any, str, str], float]) -> pd.DataFrame:
    """The test is of the mean difference whatever the method, so methods share it and Holm counts it once."""
    table = table.merge(evidence.tests(), "left", on=KEYS[:3])
    error = np.array([errors[key] for key in zip(table.target, table.concept, table.layer, strict=True)])
    table["overall_low"] = table.effect - np.hypot(table.effect - table.effect_low, error)
    table["overall_high"] = table.effect + np.hypot(table.effect_high - table.effect, error)
    extra = np.where(table.testable, "", "; too few independent images or groups to test")
    return table.assign(note=(table.note + extra).str.removeprefix("; "))[COLUMNS]


def _in_order(parts: list[pd.DataFrame], order: list[list[Any]]) -> pd.DataFrame:
    """One table from parts that each have a single value of every key."""
    ranks = {key: {value: i for i, value in enumerate(values)} for key, values in zip(KEYS, order, strict=True)}
    parts.sort(key=lambda part: [ranks[key][part[key].iloc[0]] for key in KEYS])
    return pd.concat(parts, ignore_index=True)


def _warn(notices: list[str]) -> list[str]:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return list(notices)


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
