"""How much of a model's answer rests on each concept.

The audit learns to find each concept (detectors.py), takes it out of the inputs (removal.py), and judges how far the
answer falls (verdicts.py). This file checks the question, runs those steps, and fills the report's tables.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.digests import weights_digest
from helpers.base.files import StrPath
from helpers.base.messages import check_count, progress
from helpers.base.provenance import environment
from helpers.cavs.gradients import Inputs, load_inputs
from helpers.data.images import Item, digest_of, distinct
from helpers.data.sampling import Concepts, Groups, Random, load_sets
from helpers.network.feeding import MAIN, Batch
from helpers.network.hooks import unwrapped
from helpers.network.layers import choose_layers
from helpers.network.models import Device, DType, Preprocess, card_of
from helpers.network.outputs import Output, Target, TargetSpec
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store
from helpers.reliance import verdicts
from helpers.reliance.detectors import MAX_FITTING, MAX_HELD, LearnedConcept, Learner
from helpers.reliance.removal import EditRow, Measurements, PixelEdit, check_edits, measure, measure_edit
from helpers.reliance.report import AuditReport, thumbnails
from helpers.reliance.samples import MIN_GROUPS, Sample, accuracy_notices, grid_of, positions

MIN_CONCEPT = 6
MIN_RANDOM = 15
FEW_RANDOM = 60
N_EXAMPLES = 4  # pictures of each concept that the report keeps
N_MAPS = 3  # and of inputs, for each row of its table


def audit(
    model: nn.Module,
    concepts: Concepts,
    random: Random | None = None,
    inputs: Inputs | None = None,
    target: TargetSpec | None = None,
    *,
    layers: Layers | None = None,
    edits: Mapping[str, PixelEdit] | None = None,
    bound: float = 0.3,
    groups: Groups | None = None,
    path: StrPath | None = None,
    seed: int = 0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> AuditReport:
    """Measure how much of a model's answer rests on each concept.

    The measure is how far the target's margin (its logit less the mean of the others) falls when the concept is taken
    out of a layer wherever it is present. docs/audit.md gives the method, and how often it is right.

    concepts, random, inputs, target, groups, path: as in `tcav`. Fifteen images are enough for a concept, and one
        for the inputs. Random images should be like the concepts' in all but the concept; see also `data.pairs`.
    layers: the layers to try. By default three are chosen.
    edits: your own changes to the inputs' pixels, by name: functions from a PIL image to a PIL image.
    bound: the largest fall in the margin that counts as negligible. Set it to suit a target function's units.
    """
    # Check the settings and the images before the network runs.
    check_count("seed", seed, 0)
    if not (isinstance(bound, Real) and 0 < float(bound) < math.inf):
        raise ValueError(f"bound must be a number above zero, not {bound!r}.")
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe = Probe(model, ... if layers is None else layers, **compute)
    notices: list[str] = []
    by_target = load_inputs(inputs, target, card_of(model).class_names, notices)
    input_sets = {f"the inputs of {one.label!r}": items for one, items in by_target.items()}
    concept_sets, _, all_sets = load_sets(concepts, random, notices, MAX_FITTING, seed, groups, input_sets)
    samples = {name: Sample.of(items, groups, seed) for name, items in concept_sets.items()}
    distinct_random = {item.digest: item for item in all_sets["the random images"]}
    negatives = Sample.of(list(distinct_random.values()), groups, seed)
    _check_sizes(samples, negatives, notices)
    edits = edits or {}
    check_edits(edits, [items[0] for items in by_target.values()])

    # Try a few images, so that a bad layer or target shows early.
    first_target = next(iter(by_target))
    if layers is None:
        probe = Probe(model, choose_layers(model, by_target[first_target], **compute), **compute)
    squash = _try_out(probe, by_target, notices if layers else [])
    is_bypassed = _is_bypassed(probe, first_target, negatives.items[:2])
    _warn(notices)

    # Learn to find each concept.
    with_logits = probe if all(one.function for one in by_target) else probe.with_logits()
    if path is None:
        learner = Learner(probe, probe, with_logits, negatives)
    else:
        n_images = MAX_HELD + sum(min(len(sample), MAX_HELD) for sample in samples.values())
        learner = Learner(probe, Store(path, probe), Store(path, with_logits, None, n_images), negatives)
    learned = {}
    with progress("Concepts", len(samples), "concept") as bar:
        for name, sample in samples.items():
            learned[name] = learner.learn(sample)
            bar.update()
    placebos = learner.placebos(seed)
    settings = {
        "layers": probe.layers,
        "bound": float(bound),
        "seed": int(seed),
        "grouped": groups is not None,
        "n_random": learner.n_random,
        "device": str(probe.device),
        "dtype": str(probe.dtype).removeprefix("torch."),
    }
    findings = _Findings(probe, learned, learner.random_logits, squash, bound=float(bound), is_bypassed=is_bypassed)
    del learner  # and with it the random images' activations

    # Take each concept out of each target's inputs, and judge the fall.
    edit_rows = []
    for one, items in by_target.items():
        sample = Sample.of(items, groups, seed)
        measured = measure(probe, one, items, learned, placebos)
        findings.add(one, sample, measured)
        edit_rows += [measure_edit(probe, one, sample, measured, name, edit) for name, edit in edits.items()]
    new_notices = list(dict.fromkeys(findings.notices))
    _warn(new_notices)

    provenance = {
        "model": probe.card.name,
        "weights": weights_digest(unwrapped(model)),
        "settings": settings,
        "data": {label: digest_of(items) for label, items in all_sets.items()},
        "warnings": notices + new_notices,
        **environment(),
    }
    examples = {name: thumbnails(probe, concept.sample.items[:N_EXAMPLES]) for name, concept in learned.items()}
    return AuditReport(
        table=pd.DataFrame(findings.rows),
        edits=pd.DataFrame(edit_rows, columns=list(EditRow._fields)),
        by_input=pd.concat(findings.by_input, ignore_index=True),
        by_layer=pd.DataFrame(findings.by_layer),
        provenance=provenance,
        _pictures={"examples": examples, "maps": [findings.maps[x["target"], x["concept"]] for x in findings.rows]},
    )


def _warn(notices: list[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)


def _check_sizes(concepts: Mapping[str, Sample], random: Sample, notices: list[str]) -> None:
    for name, sample in concepts.items():
        if len(sample) < MIN_CONCEPT:
            raise ValueError(
                f"There are {len(sample)} distinct images in concept {name!r}. Give at least {MIN_CONCEPT}, "
                "and better 15 or more."
            )
        if negatives := sample.paired_negatives:
            distinct(negatives.items, f"the paired negatives of {name!r}", [])  # which checks that each can be read
            if np.array_equal(negatives.fingerprints, sample.fingerprints):
                raise ValueError(f"The pairs of concept {name!r} are the same with and without it.")
    if len(random) < MIN_RANDOM or random.n_groups < MIN_GROUPS:
        raise ValueError(
            f"There are {len(random)} distinct random images in {random.n_groups} groups. Give at least {MIN_RANDOM} "
            f"in {MIN_GROUPS}, and better 200."
        )
    if len(random) < FEW_RANDOM:
        notices.append(f"With only {len(random)} random images, concepts are hard to detect. 200 would be better.")


def _try_out(probe: Probe, by_target: Mapping[Target, list[Item]], notices: list[str]) -> str | None:
    """Drop the layers whose positions do not reach the answer, since there every concept would seem negligible.

    It returns the model's last step, if that is a "softmax" or a "sigmoid".
    """
    idle = set(probe.layers)
    for target, items in by_target.items():
        _, batch = next(probe.batches(items[:2], "Checking the model"))
        output, _, gradients = probe.gradients(batch, target.margin, target)
        idle -= {layer for layer, gradient in gradients.items() if positions(gradient, probe.geometry[layer]).any()}
    if idle:
        problem = f"The positions of {sorted(idle)} do not reach the answer, so nothing can be measured there."
        if len(idle) == len(probe.layers):
            raise ValueError(f"{problem} Choose earlier layers.")
        notices.append(problem)
        probe.layers[:] = [layer for layer in probe.layers if layer not in idle]
    return output.squash


def _is_bypassed(probe: Probe, target: Target, two_images: list[Item]) -> bool:
    """Whether two images still get different answers, whichever layer is made the same for both."""

    def copy_first(wanted: str, layer: str, values: torch.Tensor) -> torch.Tensor | None:
        return values[[0, 0]] if layer == wanted else None

    [(_, batch)] = probe.batches(two_images, "Checking the model", 2)
    batch = Batch(batch[[0, 0]].tensors | {MAIN: batch.main})  # any further inputs are the same for both
    for layer in probe.layers:
        first, second = target.margin(probe.output(batch, partial(copy_first, layer)))
        if not abs(first - second) > 1e-3 * (1 + abs(first)):
            return False
    return True


@dataclass
class _Findings:
    """The report's rows, maps and notices, gathered a target at a time."""

    probe: Probe
    concepts: Mapping[str, LearnedConcept]
    random_logits: torch.Tensor | None
    squash: str | None
    bound: float
    is_bypassed: bool

    def __post_init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.by_input: list[pd.DataFrame] = []
        self.by_layer: list[dict[str, Any]] = []
        self.maps: dict[tuple[str | int, str], list[dict[str, Any]]] = {}  # by target and concept
        self.notices: list[str] = []
        self.similar = verdicts.similar_concepts(self.concepts)
        # One notice a concept at most, since the pairs can be very many.
        named = set()
        for name, others in self.similar.items():
            named.add(name)
            if later := [other for other in others if other not in named]:
                self.notices.append(
                    f"Concepts {_listed([name, *later])} are nearly the same here, so each gets credit for both."
                )

    def add(self, target: Target, inputs: Sample, measured: Measurements) -> None:
        self.notices += accuracy_notices(target, float(measured.correct.mean()))
        rows = [self._judge(target, name, inputs, measured) for name in self.concepts]
        self.rows += sorted(rows, key=lambda row: row["reliance"], reverse=True)

    def _judge(self, target: Target, name: str, inputs: Sample, measured: Measurements) -> dict[str, Any]:
        """One concept's row in the main table. Its other rows and its maps are noted on the way."""
        concept = self.concepts[name]
        removals = measured.removals[name]
        placebo = verdicts.placebo_size(measured.placebo_falls)
        reliance = verdicts.estimate(concept, removals, inputs, placebo)
        detector = concept.detectors[reliance.layer]
        removal = removals[reliance.layer]
        doubt = verdicts.doubt_about(concept, reliance, removal, self.bound, self.is_bypassed)
        verdict, advice = verdicts.judge(reliance, doubt, placebo, self.bound)

        keys = {"target": target.label, "concept": name}
        present = detector.is_present(removal.scores)
        names = [item.name for item in inputs.items]
        falls = removal.falls.astype(float)
        self.by_input.append(pd.DataFrame({**keys, "input": names, "reliance": falls, "present": present}))
        for layer in removals:
            mean_fall = float(removals[layer].falls.mean())
            self.by_layer.append({**keys, "layer": layer, "reliance": mean_fall, "auc": concept.detectors[layer].auc})
        self.maps[target.label, name] = self._maps(inputs, reliance, removal.falls, removal.maps)

        notes = [*self._notes(target, name, inputs, reliance), advice]
        return {
            **keys,
            "layer": reliance.layer,
            "reliance": reliance.fall,
            "reliance_low": reliance.low,
            "reliance_high": reliance.high,
            "verdict": verdict,
            "auc": detector.auc,
            "present": present.mean(),
            "flipped": float(removal.flips.mean()),
            "placebo": placebo,
            "margin": float(measured.margins.mean()),
            "input_accuracy": float(measured.correct.mean()),
            "n_concept": len(concept.sample),
            "n_inputs": len(inputs),
            "note": "; ".join(note for note in notes if note),
        }

    def _notes(self, target: Target, name: str, inputs: Sample, reliance: verdicts.Reliance) -> list[str]:
        notes = [self._class_caution(target, self.concepts[name])]
        if reliance.is_absent:
            notes.append(
                f"it seems absent from the inputs of {target.label!r}, so this says nothing of images that show it"
            )
        self.notices += [f"Concept {name!r}: {note}." for note in notes if note]  # these two are warnings as well
        if self.similar.get(name):
            notes.append(f"it is nearly the same as {_listed(self.similar[name])}")
        if inputs.n_groups <= 2:
            notes.append("the interval holds for these inputs alone")
        return notes

    def _class_caution(self, target: Target, concept: LearnedConcept) -> str:
        if target.function or concept.logits is None or self.random_logits is None:
            return ""
        if concept.sample.paired_negatives:  # their differences hold nothing but the concept
            return ""
        on_concept = Output(concept.logits, len(concept.logits), self.squash)
        on_random = Output(self.random_logits, len(self.random_logits), self.squash)
        return verdicts.class_caution(on_concept, on_random, target, self.probe.card.class_names)

    def _maps(
        self, inputs: Sample, reliance: verdicts.Reliance, falls: np.ndarray, amounts: np.ndarray
    ) -> list[dict[str, Any]]:
        """The inputs that the concept moves most, each with its amount in each place, in per cent."""
        grid = grid_of(self.probe.geometry[reliance.layer])
        if len(grid) != 2:
            return []
        moved = np.sign(reliance.fall) * falls[: len(amounts)]
        chosen = np.argsort(-moved, kind="stable")[:N_MAPS]
        maps = []
        for i, picture in zip(chosen, thumbnails(self.probe, inputs[chosen].items), strict=False):
            per_cent = (100 * amounts[i].clip(max=1)).round().astype(int).reshape(grid).tolist()
            maps.append({"input": inputs.items[i].name, "picture": picture, "map": per_cent, "fall": float(falls[i])})
        return maps


def _listed(names: list[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return " and ".join(map(repr, names[:most])) + rest
