"""How much of a model's answer rests on each concept.

The audit learns to find each concept (detectors.py), and takes it out of the inputs (removal.py). Its *reliance* is
how far the answer then falls. This file checks the question, runs those two steps, and gives each concept a verdict.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import nn

from helpers.base.files import StrPath
from helpers.base.messages import check_count, progress, warn_all
from helpers.cavs.gradients import Inputs, accuracy_notices, load_inputs
from helpers.cavs.result import provenance_of
from helpers.data.images import Item, digest_of, distinct
from helpers.data.sampling import Concepts, Groups, Random, load_sets
from helpers.network.feeding import MAIN, Batch
from helpers.network.layers import choose_layers
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import Output, Target, TargetSpec
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store
from helpers.reliance.detectors import MAX_FITTING, MAX_HELD, N_PLACEBOS, LearnedConcept, Learner
from helpers.reliance.removal import (
    EditRow,
    Measurements,
    PixelEdit,
    Reliance,
    Removal,
    check_edits,
    estimate,
    measure,
    measure_edit,
    placebo_size,
)
from helpers.reliance.report import SEEMS_ABSENT, AuditReport, thumbnails
from helpers.reliance.samples import MIN_GROUPS, Grid, Sample, grid_of, positions

MIN_CONCEPT = 6
MIN_RANDOM = 15
FEW_RANDOM = 60
DEFAULT_BOUND = 0.3
N_CHECKED = 16  # inputs, and as many random images, whose outputs show whether they are probabilities
SAME_COSINE = 0.75  # from which two concepts are nearly the same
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

    The measure is how far the target's margin (its logit less the mean of the others) falls when the concept is taken
    out of a layer wherever it is present. docs/audit.md gives the method, and how often it is right.

    concepts, random, inputs, target, groups, path: as in `tcav`. Fifteen images are enough for a concept, and one
        for the inputs. Random images should be like the concepts' in all but the concept; see also `data.pairs`.
    layers: the layers to try. By default three are chosen.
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
    concept_sets, _, all_sets = load_sets(concepts, random, notices, MAX_FITTING, seed, groups, input_sets)
    samples = {name: Sample.of(items, groups, seed) for name, items in concept_sets.items()}
    distinct_random = {item.digest: item for item in all_sets["the random images"]}
    negatives = Sample.of(list(distinct_random.values()), groups, seed)
    _check_sizes(samples, negatives, notices)
    edits = edits or {}
    check_edits(edits, [items[0] for items in by_target.values()])

    # 2. Try a few images, so that a bad layer or target shows early.
    first_target = next(iter(by_target))
    if layers is None:
        probe = Probe(model, choose_layers(model, by_target[first_target], **compute), **compute)
    squash = _try_out(probe, by_target, notices if layers else [])
    grids = {layer: grid_of(probe, layer, negatives.items[0]) for layer in probe.layers}
    is_bypassed = _is_bypassed(probe, first_target, negatives.items[:2])
    warn_all(notices)

    # 3. Learn to find each concept.
    with_logits = probe if all(one.function for one in by_target) else probe.with_logits()
    if path is None:
        learner = Learner(probe, probe, with_logits, negatives)
    else:
        n_images = MAX_HELD + sum(min(len(sample), MAX_HELD) for sample in samples.values())
        learner = Learner(probe, Store(path, probe), Store(path, with_logits, None, n_images), negatives)
    learned = {}
    with progress("Concepts", len(samples), "concept") as bar:
        for name, sample in samples.items():
            learned[name] = learner.learn(sample, grids)
            bar.update()
    placebos = learner.placebos(seed)
    settings = {"bound": float(bound), "seed": int(seed), "grouped": groups is not None, "n_random": learner.n_random}
    findings = _Findings(probe, grids, learned, learner.random_logits, squash, float(bound), is_bypassed)
    del learner  # and with it the random images' activations

    # 4. Take each concept out of each target's inputs, and judge the fall.
    edit_rows = []
    for one, items in by_target.items():
        sample = Sample.of(items, groups, seed)
        measured = measure(probe, one, items, learned, placebos, grids)
        scale_doubt = _scale_doubt(probe, one, items[:N_CHECKED] + negatives.items[:N_CHECKED], bound)
        findings.add(one, sample, measured, scale_doubt)
        edit_rows += [measure_edit(probe, one, sample, measured, name, edit) for name, edit in edits.items()]
    new_notices = list(dict.fromkeys(findings.notices))
    warn_all(new_notices)

    # 5. Record what the report was made from.
    digests = {label: digest_of(items) for label, items in all_sets.items()}
    examples = {name: thumbnails(probe, concept.sample.items[:N_EXAMPLES]) for name, concept in learned.items()}
    pictures = {
        "examples": examples,
        "random": thumbnails(probe, negatives.at_most(N_EXAMPLES).items),
        "maps": [findings.maps[row["target"], row["concept"]] for row in findings.rows],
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


# Steps 1 and 2: checks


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


# Step 4: the report's rows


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
    grids: Mapping[str, Grid]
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
        self.similar = similar_concepts(self.concepts)
        # One notice a concept at most, since the pairs can be very many.
        for name, others in self.similar.items():
            if later := [other for other in others if other > name]:
                self.notices.append(
                    f"Concepts {_listed([name, *later])} are nearly the same here, so each gets credit for both."
                )

    def add(self, target: Target, inputs: Sample, measured: Measurements, scale_doubt: str) -> None:
        named = replace(target, label=self._name(target))
        self.notices += accuracy_notices(named, float(measured.correct.mean()))
        rows = [self._row(target, name, inputs, measured, scale_doubt) for name in self.concepts]
        self.rows += sorted(rows, key=lambda row: row["reliance"], reverse=True)

    def _name(self, target: Target) -> str | int:
        return _indexed_name(self.probe, target) or target.label

    def _row(
        self, target: Target, name: str, inputs: Sample, measured: Measurements, scale_doubt: str
    ) -> dict[str, Any]:
        """One concept's row in the main table. Its other rows and its maps are noted on the way."""
        concept = self.concepts[name]
        removals = measured.removals[name]
        placebo = placebo_size(measured.placebo_falls)
        reliance = estimate(concept, removals, inputs, placebo)
        detector = concept.detectors[reliance.layer]
        removal = removals[reliance.layer]
        doubt = doubt_about(concept, reliance, removal, self.bound, self.is_bypassed) or scale_doubt
        verdict, advice = judge(reliance, doubt, placebo, self.bound)

        keys = {"target": target.label, "concept": name}
        present = detector.is_present(removal.scores)
        names = [item.name for item in inputs.items]
        falls = removal.falls.astype(float)
        self.by_input.append(pd.DataFrame({**keys, "input": names, "reliance": falls, "present": present}))
        for layer in removals:
            mean_fall = float(removals[layer].falls.mean())
            self.by_layer.append({**keys, "layer": layer, "reliance": mean_fall, "auc": concept.detectors[layer].auc})
        self.maps[target.label, name] = self._maps(inputs, reliance, removal.falls, removal.maps)

        cautions = self._notes(target, name, inputs, reliance, n_present=int(present.sum()))
        notes = dict.fromkeys([*cautions, advice, disagreement(reliance, self.bound), scale_doubt])  # each once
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

    def _notes(self, target: Target, name: str, inputs: Sample, reliance: Reliance, n_present: int) -> list[str]:
        notes = [self._class_caution(target, self.concepts[name])]
        if reliance.is_absent:
            which, how_much = (f"all but {n_present} of the", "little") if n_present else ("the", "nothing")
            where = f"{which} inputs of {self._name(target)!r}"
            notes.append(f"{SEEMS_ABSENT} from {where}, so this says {how_much} of images that show it")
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
        return class_caution(on_concept, on_random, target, self._name(target), self.probe.card.class_names)

    def _maps(self, inputs: Sample, reliance: Reliance, falls: np.ndarray, amounts: np.ndarray) -> list[dict[str, Any]]:
        """The inputs that the concept moves most, each with its amount in each place, in per cent."""
        grid = self.grids[reliance.layer]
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


# Step 4: the verdict

_LABELS_DOUBT = (
    "it moves the other logits along with this one, which the margin does not show: end the model in nn.Sigmoid() "
    "if they are separate labels, or in nn.Softmax(1) if they are rivals"
)


def judge(reliance: Reliance, doubt: str, placebo: float, bound: float) -> tuple[str, str]:
    """The verdict and, if it is unclear, what would settle it."""
    if not reliance.is_detected:
        return "unclear", doubt
    if -bound < reliance.low and reliance.high < bound:
        return ("unclear", doubt) if doubt else ("negligible", "")

    size = abs(reliance.fall)
    end_nearest_zero = reliance.low if reliance.fall > 0 else -reliance.high
    if reliance.is_faint and max(size, abs(reliance.fall + reliance.outside_fall)) >= bound:
        advice = "give examples that look as it does in the inputs, or edit the pixels"
        return "unclear", f"something that resembles it, more faintly than its examples, moves the answer: {advice}"
    if reliance.is_absent:
        return "unclear", "try inputs that show it"
    if size < bound or end_nearest_zero <= bound / 2:
        advice = "add images, give pairs, or edit the pixels"
        too_wide = f"the interval reaches past the bound, but not clearly: {advice}"
        return "unclear", disagreement(reliance, bound) or too_wide
    if reliance.label_fall * np.sign(reliance.fall) <= -bound:  # its own logit goes the other way
        return "unclear", _LABELS_DOUBT
    if size <= placebo:
        return "unclear", f"one of {N_PLACEBOS} sets of random images does as much: give pairs, or edit the pixels"
    return ("relies" if reliance.fall > 0 else "opposes"), ""


def disagreement(reliance: Reliance, bound: float) -> str:
    """A caution if one layer's fall reaches the bound, and another is over half of it away, or else ""."""
    falls = list(reliance.by_layer.values())
    largest = max(map(abs, falls), default=0)
    if largest < bound or max(falls) - min(falls) <= largest / 2:
        return ""
    listed = ", ".join(f"{fall:z.2f} at {layer}" for layer, fall in reliance.by_layer.items())
    return f"the layers disagree ({listed}), so the size is uncertain: an edit of the pixels would settle it"


def doubt_about(concept: LearnedConcept, reliance: Reliance, removal: Removal, bound: float, is_bypassed: bool) -> str:
    """Why a small mean would not clear the concept, or "" if it would."""
    if concept.sample.n_groups < MIN_GROUPS:
        return f"its images are of only {concept.sample.n_groups} groups, and {MIN_GROUPS} are needed: add some"
    if not reliance.is_detected:
        advice = "add images from more sources, or use random images that lack it"
        return f"no layer tells its held-out images from the random ones: {advice}"
    if is_bypassed:
        return "part of the answer goes around these layers: give layers that all of it passes, or edit the pixels"
    if caution := disagreement(reliance, bound):  # the interval leaves out a layer that detects it less well
        return caution

    detector = concept.detectors[reliance.layer]
    share = (detector.random_scores >= np.median(detector.concept_scores)).mean()
    if share > 0.1:
        return f"{share:.0%} of the random images show it as plainly as its own, which hides it: use some that lack it"

    falls_where_present = removal.falls[detector.is_present(removal.scores)]
    moves_some = len(falls_where_present) >= 3 and np.abs(falls_where_present).mean() > 2 * bound
    if moves_some or removal.flips.mean() >= 0.25:
        return "it is small on average, but moves some inputs or answers: see by_input, and audit those by themselves"
    return _LABELS_DOUBT if abs(reliance.label_fall) >= bound else ""


def _scale_doubt(probe: Probe, target: Target, items: list[Item], bound: float) -> str:
    """The bound is meant for logits. Among probabilities, a deciding concept can seem negligible."""
    if target.function and bound != DEFAULT_BOUND:  # the user has set it to suit the function
        return ""
    for _, batch in probe.batches(items, "Checking the model", 2):
        output = probe.output(batch)
        values = target.value(output) if target.function else output.logits
        has_logits = output.squash and not target.function
        if has_logits or values.min() < 0 or values.max() > 1:
            return ""
    if target.function:
        advice = "return a logit, or set bound= to suit these values"
    else:
        advice = "give the model without its calibration, ending in its logits or in nn.Sigmoid()"
    return f"the outputs all lie between 0 and 1, as probabilities do, so no concept can be cleared: {advice}"


# Step 4: signs that a concept's images carry more than the concept


def class_caution(
    concept: Output, random: Output, target: Target, target_name: str | int, class_names: Sequence[str] | None
) -> str:
    """A caution if the model gives the concept's images another class than the random ones, or else ""."""
    advice = "either it decides the answer, or its images carry that class too, and pairs or an edit would tell which"
    is_target = np.asarray(target.correct(concept))
    if is_target.mean() >= 0.5 and _is_commoner(is_target, np.asarray(target.correct(random)), gap=0.25):
        return f"the model takes {is_target.mean():.0%} of its images for {target_name!r}: {advice}"

    answers = np.asarray(target.answer(concept))
    random_answers = np.asarray(target.answer(random))
    gap = 0.25 if random.logits.shape[1] <= 100 else 0.6  # among very many classes, any texture looks like one
    for answer in np.unique(answers):
        in_concept = answers == answer
        in_random = random_answers == answer
        if _is_commoner(in_concept, in_random, gap):
            if answers.dtype == bool:  # a lone logit says only whether it is the target
                label = "another"
            else:
                label = repr(class_names[answer] if class_names and answer < len(class_names) else int(answer))
            shares = f"{in_concept.mean():.0%} are called {label}, against {in_random.mean():.0%}"
            return f"its images differ from the random ones in class ({shares}): {advice}"
    return ""


def _is_commoner(in_concept: np.ndarray, in_random: np.ndarray, gap: float) -> bool:
    counts = [[hits.sum(), (~hits).sum()] for hits in (in_concept, in_random)]
    return bool(in_concept.mean() - in_random.mean() >= gap and stats.fisher_exact(counts).pvalue < 0.01)


def similar_concepts(concepts: Mapping[str, LearnedConcept]) -> dict[str, list[str]]:
    """For each detected concept, the others whose filters point nearly the same way at the median layer."""
    names = [name for name, concept in concepts.items() if any(x.is_detected for x in concept.detectors.values())]
    if not names:
        return {}
    layers = concepts[names[0]].detectors
    by_layer = [torch.stack([concepts[name].detectors[layer].filters[0] for name in names]) for layer in layers]
    directions = [torch.nn.functional.normalize(filters).cpu().numpy() for filters in by_layer]

    similar = {}
    for i, name in enumerate(names):
        cosines = np.median([rows @ rows[i] for rows in directions], axis=0)  # (concepts,)
        similar[name] = [names[other] for other in np.flatnonzero(cosines >= SAME_COSINE) if other != i]
    return similar
