"""How much of a model's answer rests on each concept.

An input's *reliance* on a concept is the amount of it that the input holds (detectors.py), times what the concept adds
to the margin (effects.py). This file checks the question, takes those two steps, and writes the report.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.files import StrPath
from helpers.base.messages import check_count, check_limit, progress, warn_all
from helpers.cavs.gradients import Inputs, accuracy_notices, load_inputs
from helpers.cavs.result import provenance_of
from helpers.data.images import digest_of, distinct
from helpers.data.sampling import Concepts, Groups, Random, load_sets
from helpers.network.layers import choose_layers
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import Output, Target, TargetSpec
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store
from helpers.reliance.cautions import class_caution, listed, scale_doubt
from helpers.reliance.concepts import Concept, Images, Learned, Reading
from helpers.reliance.pixel_edits import EditRow, PixelEdit, check_edits, measure_edit
from helpers.reliance.report import SEEMS_ABSENT, AuditReport, thumbnails
from helpers.reliance.samples import MIN_GROUPS, Sample, grid_of, positions
from helpers.reliance.summaries import Standard, summarise
from helpers.reliance.verdicts import AT_LEAST, disagreement, doubt_about_clearing, doubt_about_detection, judge

MIN_CONCEPT = 6
MAX_CONCEPT = 200
MAX_CONCEPTS = 200
MAX_EXAMPLES = 4000  # of all the concepts together, since one fit has them all
MIN_RANDOM = 15
FEW_RANDOM = 60
MAX_RANDOM = 480
DEFAULT_BOUND = 0.3
N_EXAMPLES = 4  # pictures that the report keeps of each concept, and of the random images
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
    bound: float = DEFAULT_BOUND,
    groups: Groups | None = None,
    path: StrPath | None = None,
    seed: int = 0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> AuditReport:
    """Measure how much of a model's answer rests on each concept.

    The measure is how far the target's margin (its logit less the mean of the others) would fall if the inputs lacked
    the concept. docs/audit.md gives the method, and how often it is right.

    concepts, random, inputs, target, groups, path: as in `tcav`. Thirty images are enough for a concept, and one
        for the inputs. The examples should be like the random images in all but the concept, and both should come
        from the inputs' collection; see also `data.pairs`.
    layers: where to look for the concepts. By default three or four are chosen.
    edits: your own changes to the inputs' pixels, by name: functions from a PIL image to a PIL image.
    bound: the largest fall in the margin that counts as negligible. Set it to suit a target function's units.
    """
    # 1. Check the settings and the images before the network runs.
    check_count("seed", seed, 0)
    if not (isinstance(bound, Real) and 0 < float(bound) < math.inf):
        raise ValueError(f"bound must be a number above zero, not {bound!r}.")
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe = Probe(model, ... if layers is None else layers, **compute)  # runs the model; `...` reads no layer yet
    notices: list[str] = []
    by_target = load_inputs(inputs, target, probe.card.class_names, notices)
    input_sets = {f"the inputs of {one.label!r}": items for one, items in by_target.items()}
    concept_sets, _, all_sets = load_sets(concepts, random, notices, MAX_RANDOM, seed, groups, input_sets)
    samples = {name: Sample.of(items, groups, seed) for name, items in concept_sets.items()}
    distinct_random = {item.digest: item for item in all_sets["the random images"]}
    random_sample = Sample.of(list(distinct_random.values()), groups, seed).at_most(MAX_RANDOM)
    _check_sizes(samples, random_sample, notices)
    edits = edits or {}
    check_edits(edits, [items[0] for items in by_target.values()])

    # 2. Try a few images, so that a bad layer or target shows early.
    targets = list(by_target)
    few = by_target[targets[0]][:2]
    if layers is None:
        probe = Probe(model, choose_layers(model, few, with_last=True, **compute), **compute)
    summarise(probe, few, targets)
    [(_, trial)] = probe.each(probe.output, few, "Checking the model", 2)
    warn_all(notices)

    # 3. Run every image through the network once, and learn each concept.
    store = None if path is None else Store(path, probe.with_logits(), None, sum(map(len, all_sets.values())))
    of_random = summarise(probe, random_sample.items, targets, store)
    standard = Standard(of_random.features)

    def measured(sample: Sample, targets: Sequence[Target]) -> Images:
        summaries = summarise(probe, sample.items, targets, store)
        return Images(sample, standard(summaries.features), summaries.answers)

    examples = {}
    twins = {}
    with progress("Concepts", len(samples), "concept") as bar:
        for name, sample in samples.items():
            used = sample.at_most(min(MAX_CONCEPT, MAX_EXAMPLES // len(samples)))
            examples[name] = measured(used, targets)
            if without := used.paired_negatives:
                twins[name] = measured(without, targets)
            bar.update()
    learned = Learned(examples, twins, Images(random_sample, standard(of_random.features), of_random.answers))

    # 4. Estimate each concept's part in each target's margin, and judge it.
    findings = _Findings(probe, standard, learned, trial, float(bound), seed)
    edit_rows = []
    for one, items in by_target.items():
        own = measured(Sample.of(items, groups, seed), [one])
        findings.add(one, own)
        edit_rows += [measure_edit(probe, one, own.sample, own.answers[one], *edit) for edit in edits.items()]
    new_notices = list(dict.fromkeys(findings.notices))
    warn_all(new_notices)

    # 5. Record what the report was made from.
    digests = {label: digest_of(items) for label, items in all_sets.items()}
    pictures = {
        "examples": {name: thumbnails(probe, one.sample.items[:N_EXAMPLES]) for name, one in examples.items()},
        "random": thumbnails(probe, random_sample.items[:N_EXAMPLES]),
        "maps": [findings.maps[row["target"], row["concept"]] for row in findings.rows],
    }
    settings = {
        "method": "amount times effect",
        "bound": float(bound),
        "seed": int(seed),
        "grouped": groups is not None,
        "n_random": len(random_sample),
    }
    provenance = provenance_of(model, probe, settings, digests, notices + new_notices)
    provenance["date"] = date.today().isoformat()
    provenance["indexed_classes"] = {str(one.label): name for one in by_target if (name := _indexed_name(probe, one))}
    return AuditReport(
        table=pd.DataFrame(findings.rows),
        edits=pd.DataFrame(edit_rows, columns=list(EditRow._fields)),
        by_input=pd.concat(findings.by_input, ignore_index=True),
        by_layer=pd.DataFrame(findings.by_layer),
        provenance=provenance,
        _pictures=pictures,
    )


def _check_sizes(concepts: Mapping[str, Sample], random: Sample, notices: list[str]) -> None:
    check_limit("concepts", len(concepts), "Audit them in several calls.", limit=MAX_CONCEPTS)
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


def _indexed_name(probe: Probe, target: Target) -> str | None:
    """The name of a class that was given by its index, if the model has one for it."""
    names = probe.card.class_names or []
    if target.index is None or str(target.label) != str(target.index) or target.index >= len(names):
        return None
    return str(names[target.index])


@dataclass
class _Findings:
    """The report's rows, maps and notices, gathered a target at a time."""

    probe: Probe
    standard: Standard
    learned: Learned
    trial: Output  # for a few inputs, which shows the output's form
    bound: float
    seed: int

    def __post_init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.by_input: list[pd.DataFrame] = []
        self.by_layer: list[dict[str, Any]] = []
        self.maps: dict[tuple[str | int, str], list[dict[str, Any]]] = {}  # by target and concept
        self.notices: list[str] = []
        self.grid_of = cache(partial(grid_of, self.probe, example=self.learned.random.sample.items[0]))
        # One notice a concept at most, since the pairs can be very many.
        for name, others in self.learned.similar.items():
            if later := [other for other in others if other > name]:
                self.notices.append(
                    f"Concepts {listed([name, *later])} are nearly the same here, so each gets credit for both."
                )

    def add(self, target: Target, inputs: Images) -> None:
        answers = inputs.answers[target]
        self.notices += accuracy_notices(replace(target, label=self._name(target)), float(answers.correct.mean()))
        doubt = ""
        if not (target.function and self.bound != DEFAULT_BOUND):  # or else the user has set it to suit the function
            doubt = scale_doubt(target, self.trial, answers, self.learned.random.answers[target])
        placebo = self.learned.placebo(target, self.seed)
        reading = self.learned.read(inputs)
        rows = [self._row(target, name, reading, placebo, doubt) for name in self.learned.by_name]
        self.rows += sorted(rows, key=lambda row: row["reliance"], reverse=True)

    def _name(self, target: Target) -> str | int:
        return _indexed_name(self.probe, target) or target.label

    def _row(self, target: Target, name: str, reading: Reading, placebo: float, doubt_of_scale: str) -> dict[str, Any]:
        """One concept's row in the main table. Its other rows and its maps are noted on the way."""
        concept = self.learned.by_name[name]
        inputs = reading.inputs
        answers = inputs.answers[target]
        amounts = reading.amounts[name]
        present = concept.detector.is_present(amounts)
        reliance = self.learned.reliance(name, target, reading)
        flipped = np.abs(np.sign(answers.leads) - np.sign(answers.leads - reliance.falls)).clip(max=1).mean()

        keys = {"target": target.label, "concept": name}
        names = [item.name for item in inputs.sample.items]
        self.by_input.append(pd.DataFrame({**keys, "input": names, "reliance": reliance.falls, "present": present}))
        where_detected = {}
        for layer, detector in concept.by_layer.items():
            fall = float(np.mean(detector.amounts(inputs.features) * reliance.effects))
            self.by_layer.append({**keys, "layer": layer, "reliance": fall, "auc": detector.auc})
            if detector.is_detected:
                where_detected[layer] = fall
        moved = np.argsort(-np.sign(reliance.fall) * reliance.falls, kind="stable")
        shown = moved[present[moved]][:N_MAPS]
        self.maps[target.label, name] = self._maps(concept, inputs.sample[shown], amounts[shown], reliance.falls[shown])

        of_layers = disagreement(where_detected, self.bound)
        verdict = "unclear"
        advice = doubt_about_detection(concept.detector, concept.examples.sample.n_groups)
        notes = [self._class_caution(target, concept)]
        if not advice:
            doubt = doubt_about_clearing(concept.detector, reliance.falls[present], flipped, self.bound)
            label_fall = self.learned.reliance(name, target, reading, "label_margins").fall
            verdict, advice = judge(reliance, label_fall, of_layers or doubt or doubt_of_scale, self.bound)
            notes.append(self._absence(target, int(present.sum())) if reliance.is_absent else "")
        self.notices += [f"Concept {name!r}: {note}." for note in notes if note]  # these two are warnings as well
        if self.learned.similar[name]:
            notes.append(f"it is nearly the same as {listed(self.learned.similar[name])}")
        if inputs.sample.n_groups <= 2:
            notes.append("the interval holds for these inputs alone")
        notes += ["" if reading.is_calibrated else AT_LEAST, advice, of_layers, doubt_of_scale]
        return {
            **keys,
            "layer": concept.clearest_layer,
            "reliance": reliance.fall,
            "reliance_low": reliance.low,
            "reliance_high": reliance.high,
            "verdict": verdict,
            "auc": concept.detector.auc,
            "present": present.mean(),
            "flipped": float(flipped),
            "placebo": placebo,
            "margin": float(answers.margins.mean()),
            "input_accuracy": float(answers.correct.mean()),
            "n_concept": len(concept.examples.sample),
            "n_inputs": len(inputs.sample),
            "note": "; ".join(note for note in dict.fromkeys(notes) if note),
        }

    def _absence(self, target: Target, n_present: int) -> str:
        which = f"all but {n_present} of the" if n_present else "the"
        how_much = "little" if n_present else "nothing"
        where = f"{which} inputs of {self._name(target)!r}"
        return f"{SEEMS_ABSENT} from {where}, so this says {how_much} of images that show it"

    def _class_caution(self, target: Target, concept: Concept) -> str:
        if target.function or concept.twins:  # the differences within pairs hold nothing but the concept
            return ""
        answers = concept.examples.answers[target], self.learned.random.answers[target]
        return class_caution(*answers, self._name(target), self.trial, self.probe.card.class_names)

    def _maps(self, concept: Concept, inputs: Sample, amounts: np.ndarray, falls: np.ndarray) -> list[dict[str, Any]]:
        """For each input, where the clearest layer finds the concept, in per cent. The peak is the input's amount."""
        layer = concept.clearest_layer
        if not len(inputs) or len(grid := self.grid_of(layer)) != 2:
            return []
        activations = torch.cat([by_layer[layer].cpu() for _, by_layer in self.probe.activations(inputs.items)])
        values = positions(activations, self.probe.geometry[layer]).numpy()
        readings = self.standard.by_position(layer, values, concept.by_layer[layer].filters[layer]).clip(min=0) ** 2
        peaks = readings.max(1, keepdims=True).clip(min=1e-30)
        per_cent = np.round(100 * amounts.clip(0, 1)[:, None] * readings / peaks).astype(int).reshape(-1, *grid)
        parts = zip(inputs.items, thumbnails(self.probe, inputs.items), per_cent.tolist(), falls.tolist(), strict=False)
        return [
            {"input": item.name, "picture": picture, "map": own, "fall": fall} for item, picture, own, fall in parts
        ]
