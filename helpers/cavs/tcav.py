"""Testing with Concept Activation Vectors (Kim et al., 2018): would more of a concept raise a class's logit?

A concept gets one CAV against each of several sets of random images. An input's *sensitivity* to the concept is
`gradient @ CAV`, where the gradient is that of the logit with respect to the layer's activations. The *TCAV score* is
the share of inputs whose sensitivity is positive. statistics.py tests whether luck could explain the result.

In short, for one layer, one concept and one random set:

    cav = concept_activations.mean(0) - random_activations.mean(0)  # FastCAV, up to its length
    score = (gradients @ cav > 0).mean()

The rest of this file does that for many of each at once, without holding the activations or building every CAV.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.files import StrPath
from helpers.base.matrices import Budget, inner
from helpers.base.messages import gathered_warnings, warn_all
from helpers.cavs.bank import Bank, concept_pairs, distinct_pairs, fit_bank
from helpers.cavs.cav import CAV
from helpers.cavs.gradients import Gradients, Inputs, accuracy_notices, load_inputs, take_gradients
from helpers.cavs.methods import METHODS, check_methods, need_rows
from helpers.cavs.result import TCAVResult, provenance_of
from helpers.cavs.statistics import Evidence, classic_p, margin_over_inputs
from helpers.cavs.summary import Summary, summarise
from helpers.data.sampling import Concepts, Groups, Plan, Random, make_plan
from helpers.network.compiled import Compile, Compiled, check_compile, for_sizes, for_store
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import TargetSpec
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store

# The columns of the result's table. docs/statistics.md defines them.
COLUMNS = [
    *("target", "concept", "layer", "method"),
    *("score", "score_std", "accuracy", "effect", "effect_low", "effect_high"),
    *("p_value", "p_adjusted", "significant", "p_classic"),
    *("n_concept", "n_random", "n_inputs", "input_accuracy", "note", "overall_low", "overall_high"),
]
MAX_CONTROLS = 20  # CAVs between two random sets that a result keeps, for `ablate`
RANDOM_CAVS_AT_ONCE = 5_000  # there is one for every pair of random sets, which can be millions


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
    compile: Compile = False,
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
    compile: run those passes in ONNX Runtime, which is faster on a CPU after a few seconds of setting up. True is
        exact. "int8" rounds them to 8 bits, where the sets are large and a trial shows that to be faithful and faster.
    """
    methods = check_methods(method)
    check_compile(compile)
    budget = Budget(memory_gb)
    # The probe runs the model, and reads out these layers.
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)

    # 1. Check the images, and plan which of them fit each CAV and which are held out to measure its accuracy.
    notices: list[str] = []
    inputs_by_target = load_inputs(inputs, target, probe.card.class_names, notices)
    plan = make_plan(
        concepts,
        random,
        notices,
        n_sets=n_sets,
        set_size=set_size,
        seed=seed,
        groups=groups,
        against=against,
        inputs={f"the inputs of {target.label!r}": images for target, images in inputs_by_target.items()},
    )
    # Activations come from the model, from its compiled copy, or from a store on disk that one of those fills.
    members = [plan.contrasts[0].reference, *(contrast.members for contrast in plan.contrasts)]
    sets = [[plan.images[i] for i in own] for own in members]
    if path is not None:
        compile = for_store(compile, notices)
    compile = for_sizes(compile, min(map(len, plan.sets)), len(plan.images), notices)
    compiled = Compiled(probe, compile, sets) if compile else None
    source = (compiled or probe) if path is None else Store(path, probe, compiled, sets=sets)
    warn_all(notices)

    # 2. Pass the inputs through the network and back, for each one's gradient at each layer.
    gradients = [
        take_gradients(probe, target, images, correct_only, budget) for target, images in inputs_by_target.items()
    ]
    doubts = [notice for of_target in gradients for notice in accuracy_notices(of_target.target, of_target.accuracy)]
    warn_all(doubts)

    # 3. Pass the concept and random images through it. A layer's summary holds each set's mean, from which FastCAV
    #    follows, and each image's projection on the mean gradient, from which the tests follow.
    directions = {layer: [of_target.means(layer, groups, seed) for of_target in gradients] for layer in probe.layers}
    summaries = summarise(
        source,
        plan,
        budget,
        keep=range(len(plan.images)) if need_rows(methods) else (),  # a classifier needs the activations themselves
        onto={layer: torch.cat(by_target) for layer, by_target in directions.items()},
    )
    targets = [target.label for target in inputs_by_target]
    projections = _projections(summaries, directions, targets)

    # 4. Fit the CAVs, and score each concept by the signs of `gradient @ CAV`.
    scores: dict[RowKey, ConceptScores] = {}
    kept: dict[str, KeptVectors] = {}
    for layer in probe.layers:
        summary = summaries.pop(layer)  # so that its memory is freed after its turn
        for name in methods:
            bank = _fit_cavs(summary, layer, name, seed, budget)
            scores |= _score_concepts(bank, plan, gradients, layer, name)
            if name == methods[0]:
                kept[layer] = _keep_vectors(bank, summary, probe, layer, name)

    # 5. Test whether each concept's images lie further along the mean gradient than the random ones.
    evidence = _evidence(projections, plan, seed)
    tests = _with_overall_intervals(evidence.tests(), projections, evidence)

    # 6. Put the rows in order, and record what they were made from.
    concept_names = [contrast.concept for contrast in plan.contrasts]
    rows = [scores[RowKey(*key)] for key in product(targets, concept_names, probe.layers, methods)]
    table = _table(rows, tests)
    missing = _missing_accuracies(table, plan)
    warn_all(missing)
    settings = {
        "n_sets": plan.n_sets,
        "set_size": int(set_size),
        "seed": int(seed),
        "against": against,
        "methods": methods,
        "correct_only": bool(correct_only),
        "grouped": groups is not None,
        "compiled": compiled.in_use if compiled else False,
        "pool": pool,
        "batch_size": int(probe.batch_size),
        **{f"{name}_epochs": METHODS[name].epochs for name in methods if METHODS[name].epochs},
    }
    notices += compiled.notices if compiled else []
    provenance = provenance_of(model, probe, settings, plan.digests, notices + doubts + missing)
    cavs = [replace(cav, weights=provenance["weights"]) for vectors in kept.values() for cav in vectors.cavs]
    return TCAVResult(
        table=table,
        scores=pd.concat([row.by_random_set for row in rows], ignore_index=True),
        sensitivities=pd.concat([row.by_input for row in rows], ignore_index=True),
        cavs={(str(cav.concept), str(cav.layer)): cav for cav in cavs},
        provenance=provenance,
        _evidence=evidence,
        _origins={layer: vectors.random_mean for layer, vectors in kept.items()},
        _controls={layer: vectors.controls for layer, vectors in kept.items()},
    )


# Step 3: projections on the mean gradient

Label = str | int  # a target's name or index
Projections = dict[tuple[Label, str], np.ndarray]  # by target and layer: (images, 1 + folds)


def _projections(
    summaries: dict[str, Summary], directions: dict[str, list[torch.Tensor]], targets: list[Label]
) -> Projections:
    """A summary has all the targets' projections side by side. This takes them apart."""
    projections = {}
    for layer, by_target in directions.items():
        widths = [len(rows) for rows in by_target]
        parts = summaries[layer].projections.cpu().double().split(widths, dim=1)
        for target, part in zip(targets, parts, strict=True):
            projections[target, layer] = part.numpy()
    return projections


# Step 4: CAVs and their scores


class RowKey(NamedTuple):
    target: Label
    concept: str
    layer: str
    method: str


@dataclass(frozen=True)
class ConceptScores:
    """One row of the table, without its test, and the values that it sums up."""

    row: dict[str, Any]
    by_random_set: pd.DataFrame
    by_input: pd.DataFrame


@dataclass(frozen=True)
class KeptVectors:
    """What a result keeps of one layer, for `ablate`, `rank_images` and `concept_maps`."""

    cavs: list[CAV]  # each concept's mean CAV
    controls: torch.Tensor  # (controls, dimension): CAVs between two random sets
    random_mean: torch.Tensor  # (dimension,)


def _fit_cavs(summary: Summary, layer: str, method: str, seed: int, budget: Budget) -> Bank:
    """A bank of CAVs: each concept against each random set, and after those each random set against each other."""
    pairs, _ = concept_pairs(summary.plan)
    random_pairs = list(combinations(range(summary.plan.n_sets), 2))
    # (0, 1), (2, 3) and so on come first, so that the first few, which are kept as controls, draw on every set.
    random_pairs.sort(key=lambda pair: (pair[1] - pair[0], pair[0] % 2))
    pairs = distinct_pairs(summary, layer, pairs + random_pairs)
    with gathered_warnings(f"{method} at {layer}"):
        return fit_bank(method, summary, pairs, seed, budget)


def _score_concepts(
    bank: Bank, plan: Plan, gradients: list[Gradients], layer: str, method: str
) -> dict[RowKey, ConceptScores]:
    """The TCAV scores of every concept for every target."""
    _, spans = concept_pairs(plan)  # where each concept's CAVs are in the bank
    # A contrast is one concept with the sets that it is compared with.
    accuracies = [bank.accuracy(plan, contrast, span) for contrast, span in zip(plan.contrasts, spans, strict=True)]
    found = {}
    for of_target in gradients:
        # Every CAV is a weighted sum of a few vectors, the bank's basis. For FastCAV, those are the sets' means.
        # So `gradient @ CAV` is the same weighted sum of `gradient @ basis`, which is worked out once.
        products = inner(of_target.rows[layer], bank.basis)  # (inputs, basis)
        random_scores = _random_scores(bank, products, first=spans[-1].stop)
        input_names = [image.name for image in of_target.inputs]

        for contrast, span, accuracy in zip(plan.contrasts, spans, accuracies, strict=True):
            sensitivities = bank.weigh(products, span)  # (inputs, random sets): gradient @ CAV
            is_positive = sensitivities > 0
            scores = is_positive.mean(0)  # (random sets,): the TCAV score of each of this concept's CAVs

            key = RowKey(of_target.target.label, contrast.concept, layer, method)
            row = {
                "score": scores.mean(),
                "score_std": pd.Series(scores).std(),
                "accuracy": pd.Series(accuracy).mean(),  # pandas skips the CAVs that no image was left to test
                "p_classic": classic_p(scores, random_scores),
                "n_inputs": len(input_names),
                "input_accuracy": of_target.accuracy,
                "note": "; ".join(of_target.notes[layer]),
            }
            by_random_set = {"random_set": list(contrast.negatives), "score": scores, "accuracy": accuracy}
            by_input = {
                "input": input_names,
                "sensitivity": sensitivities.mean(1),
                "share_positive": is_positive.mean(1),
            }
            found[key] = ConceptScores(
                row=key._asdict() | row,
                by_random_set=pd.DataFrame(key._asdict() | by_random_set),
                by_input=pd.DataFrame(key._asdict() | by_input),
            )
    return found


def _random_scores(bank: Bank, products: np.ndarray, first: int) -> np.ndarray:
    """The TCAV scores of the CAVs between two random sets, which start at `first`. The classic test needs them."""
    scores: list[float] = []
    for start in range(first, len(bank.intercepts), RANDOM_CAVS_AT_ONCE):
        sensitivities = bank.weigh(products, slice(start, start + RANDOM_CAVS_AT_ONCE))  # (inputs, CAVs)
        scores += (sensitivities > 0).mean(0).tolist()
        scores += (sensitivities < 0).mean(0).tolist()  # the same two sets the other way round give the opposite CAV
    return np.array(scores)


def _keep_vectors(bank: Bank, summary: Summary, probe: Probe, layer: str, method: str) -> KeptVectors:
    plan = summary.plan
    _, spans = concept_pairs(plan)
    random_cavs = range(spans[-1].stop, len(bank.intercepts))
    control_spans = [slice(i, i + 1) for i in random_cavs[:MAX_CONTROLS]]
    sums = bank.sums(spans + control_spans)  # (concepts + controls, dimension)

    # A concept's mean CAV is the sum of its CAVs, scaled to length 1.
    cavs = []
    for contrast, span, total in zip(plan.contrasts, spans, sums[: len(spans)], strict=True):
        length = float(total.double().norm())
        # The bank's intercepts are for activations less `summary.centre`, and a CAV's is for raw ones.
        intercept = bank.intercepts[span].sum() - float(total.double() @ summary.centre.double())
        cav = CAV(
            vector=total / length,
            intercept=float(intercept / length),
            method=method,
            concept=contrast.concept,
            model=probe.card.name,
            layer=layer,
            pool=probe.pool,
        )
        cavs.append(cav)

    # The random sets' means come first. Relative TCAV has none, and there the concepts' stand in for them.
    means = summary.means.read()[: plan.n_sets or len(plan.contrasts)]
    return KeptVectors(cavs=cavs, controls=sums[len(spans) :].clone(), random_mean=summary.centre + means.mean(0))


# Step 5: tests


def _evidence(projections: Projections, plan: Plan, seed: int) -> Evidence:
    return Evidence(
        projections=np.column_stack([values[:, 0] for values in projections.values()]),
        columns=list(projections),
        groups=plan.groups,
        members={contrast.concept: contrast.members for contrast in plan.contrasts},
        reference={contrast.concept: contrast.reference for contrast in plan.contrasts},
        seed=int(seed),
    )


def _with_overall_intervals(tests: pd.DataFrame, projections: Projections, evidence: Evidence) -> pd.DataFrame:
    """Widen each effect's interval by what other inputs could change. Independent errors add in quadrature."""
    margins = []
    for target, concept, layer in zip(tests.target, tests.concept, tests.layer, strict=True):
        without_folds = projections[target, layer][:, 1:]
        margins.append(margin_over_inputs(without_folds, evidence.members[concept], evidence.reference[concept]))
    below = np.hypot(tests.effect - tests.effect_low, margins)
    above = np.hypot(tests.effect_high - tests.effect, margins)
    return tests.assign(overall_low=tests.effect - below, overall_high=tests.effect + above)


# Step 6: the result


def _table(rows: list[ConceptScores], tests: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame([scores.row for scores in rows])
    # A test is of two sets of images. So all methods share it, and Holm's correction counts it once.
    table = table.merge(tests, how="left", on=["target", "concept", "layer"])
    untested = np.where(table.testable, "", "; too few independent images or groups to test")
    table["note"] = (table.note + untested).str.removeprefix("; ")
    return table[COLUMNS]


def _missing_accuracies(table: pd.DataFrame, plan: Plan) -> list[str]:
    """The plan has already named the concepts that have no held-out image of their own."""
    expected = {contrast.concept for contrast in plan.contrasts if len(contrast.held_out)}
    missing = sorted(expected - set(table.concept[table.accuracy.notna()]))
    if not missing:
        return []
    return [f"Accuracy is NaN for {missing}: no held-out negative, or no unseen group, is left. Add random images."]
