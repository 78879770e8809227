"""What an erasure cost, and what is left of the concept."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.svm import SVC
from torch import nn

from helpers.data.images import Images, ImageSet, Item, items_of
from helpers.data.sampling import Groups, Random, folds_of
from helpers.network.erasure import HEADER
from helpers.network.hooks import unwrapped
from helpers.network.models import Device, DType, Preprocess, card_of, load_model
from helpers.network.outputs import Target, resolve_target
from helpers.network.probe import Probe
from helpers.reliance.audit import audit
from helpers.reliance.erase import N_FOLDS, Features, Sides, features_of, load_sides
from helpers.reliance.samples import MIN_GROUPS, Sample

OVERALL = "all"
N_AUDITED = 20  # inputs of each class

InputGroups = dict[tuple[Target, str], Sample]  # by class and name, such as the waterbirds "on land"


@dataclass(frozen=True, eq=False)
class ErasureCheck:
    """Three tables, each with figures from before and after. docs/find-and-fix.md defines their columns."""

    accuracy: pd.DataFrame
    reliance: pd.DataFrame
    probes: pd.DataFrame

    def _repr_html_(self) -> str:
        tables = {
            "Accuracy, with a 95% interval for its change": self.accuracy,
            "Reliance on the concept": self.reliance,
            "The AUC of new probes, on held-out images. At 0.5 they find nothing": self.probes,
        }
        html = ""
        for title, table in tables.items():
            html += f"<p>{title}.</p>" + table.to_html(index=False, float_format="{:.2f}".format)
        return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def check_erasure(
    model: nn.Module,
    repaired: nn.Module,
    concept: Images | Mapping[str, Images],
    random: Random | None,
    inputs: Mapping[str | int, Images | Mapping[str, Images]],
    *,
    groups: Groups | None = None,
    seed: int = 0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> ErasureCheck:
    """Compare a model with what `erase` made of it.

    It measures the accuracy, the reliance that remains, and whether a new probe can still find the concept.

    concept, random: as in `erase`, but other images, since no probe can find it in those that `erase` was given.
    inputs: each class's images, or for each class a mapping of group to images, such as "on land" and "on water".
    """
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    card = card_of(model)  # which a reloaded model may lack
    repaired = load_model(repaired, preprocess=card.preprocess, class_names=card.class_names)
    layer, seen = _find_erasure(model, repaired)
    input_groups = _load_groups(inputs, model, groups, seed)
    samples = load_sides(concept, random, groups, seed)

    # Does the answer still rest on the concept?
    concepts = {name: sides.positives.images for name, sides in samples.items()}
    if random is None:
        random = next(iter(samples.values())).negatives.images
    question = (concepts, random, _audited_inputs(input_groups, groups, seed))
    before = audit(model, *question, groups=groups, seed=seed, **compute)
    with warnings.catch_warnings(record=True, action="always") as caught:
        after = audit(repaired, *question, groups=groups, seed=seed, **compute)
    for warning in caught:
        if str(warning.message) not in before.provenance["warnings"]:  # those have been given already
            warnings.warn(f"In the repaired model: {warning.message}", warning.category, stacklevel=2)
    keys = ["target", "concept"]
    columns = [*keys, "reliance", "reliance_low", "reliance_high", "verdict"]
    reliance = before.table[columns].merge(after.table[columns], on=keys, suffixes=("_before", "_after"))

    # Can a new classifier still find it?
    unseen = _without(samples, seen)
    aucs: dict[str, dict[str, Any]] = {name: {"concept": name} for name in samples}
    for when, network in {"before": model, "after": repaired}.items():
        for name, sides in features_of(Probe(network, layer, **compute), unseen).items():
            aucs[name][f"linear_{when}"] = _classifier_auc(sides, kernel="linear")
            aucs[name][f"nonlinear_{when}"] = _classifier_auc(sides, kernel="rbf")
    columns = ["concept", "linear_before", "linear_after", "nonlinear_before", "nonlinear_after"]
    probes = pd.DataFrame(list(aucs.values()), columns=columns)

    # What did it cost?
    accuracy = _accuracy(Probe(model, ..., **compute), Probe(repaired, ..., **compute), input_groups)
    return ErasureCheck(accuracy, reliance, probes)


def _find_erasure(model: nn.Module, repaired: nn.Module) -> tuple[str, np.ndarray]:
    """The last layer that only the copy erases at, and the fingerprints of the images that `erase` was given."""
    old_state = unwrapped(model).state_dict()
    new_state = unwrapped(repaired).state_dict()
    headers = [HEADER.fullmatch(key) for key in new_state if key not in old_state]
    erasures = [header.groups() for header in headers if header]  # each one's layer and name
    if not erasures:
        raise ValueError("Give the original model first, and then the one that erase made from it.")
    fingerprints = torch.cat([new_state[f"{layer}.{name}_images"].cpu() for layer, name in erasures])
    return erasures[-1][0], fingerprints.numpy()


def _load_groups(inputs: Mapping[str | int, Any], model: nn.Module, groups: Groups | None, seed: int) -> InputGroups:
    if not isinstance(inputs, Mapping) or not inputs or any(map(callable, inputs)):
        raise ValueError("inputs must map each class to its images, or to a mapping of group to images.")
    input_groups = {}
    for label, given in inputs.items():
        target = resolve_target(label, card_of(model).class_names)
        by_name = given if isinstance(given, Mapping) else {OVERALL: given}
        for name, images in by_name.items():
            input_groups[target, str(name)] = Sample.of(items_of(images, f"the inputs of {label!r}"), groups, seed)
    return input_groups


def _audited_inputs(input_groups: InputGroups, groups: Groups | None, seed: int) -> dict[Any, ImageSet]:
    """A few images of each class."""
    by_class: dict[Any, list[Item]] = defaultdict(list)
    for (target, _), sample in input_groups.items():
        by_class[target.label] += sample.items
    return {label: Sample.of(items, groups, seed).at_most(N_AUDITED).images for label, items in by_class.items()}


def _without(samples: Mapping[str, Sides[Sample]], seen: np.ndarray) -> dict[str, Sides[Sample]]:
    """Leave out the images that `erase` was given, whose means it made equal."""
    unseen = {}
    for name, sides in samples.items():
        positives, negatives = (side[np.flatnonzero(~np.isin(side.fingerprints, seen))] for side in sides)
        if min(positives.n_groups, negatives.n_groups) >= MIN_GROUPS:
            unseen[name] = Sides(positives, negatives)
        else:
            message = f"No new probe is fitted for {name!r}: give images of it, and random ones, that erase never saw."
            warnings.warn(message, stacklevel=3)
    return unseen


def _classifier_auc(sides: Sides[Features], kernel: str) -> float:
    """An SVM's held-out AUC, as the mean over folds of whole groups."""
    x = torch.cat([side.values for side in sides]).numpy()
    x = (x - x.mean(0)) / max(np.sqrt(x.var(0).sum()), 1e-12)
    y = np.arange(len(x)) < len(sides.positives.keys)
    folds = folds_of(np.concatenate([side.keys for side in sides]), N_FOLDS)
    # A fold serves only if both of its parts have both sides.
    splits = [parts for parts in PredefinedSplit(folds).split() if all(len(set(y[rows])) == 2 for rows in parts)]
    classifier = SVC(kernel=kernel, class_weight="balanced")
    return float(cross_val_score(classifier, x, y, scoring="roc_auc", cv=splits).mean()) if splits else np.nan


def _accuracy(original: Probe, repaired: Probe, input_groups: InputGroups) -> pd.DataFrame:
    """A row for all the inputs, and then one for each group."""
    answers = {}
    for (target, name), sample in input_groups.items():
        before = _correct(original, target, sample.items)
        after = _correct(repaired, target, sample.items)
        answers[target.label, name] = pd.DataFrame({"key": sample.keys, "before": before, "after": after})
    rows = [_accuracy_row(OVERALL, OVERALL, pd.concat(answers.values()))]
    rows += [_accuracy_row(label, name, part) for (label, name), part in answers.items()]
    return pd.DataFrame(rows)


def _correct(probe: Probe, target: Target, items: list[Item]) -> np.ndarray:
    parts = probe.each(lambda batch: target.correct(probe.output(batch)), items, "Predicting")
    return torch.cat([part.cpu() for _, part in parts if part is not None]).double().numpy()


def _accuracy_row(label: str | int, group: str, answers: pd.DataFrame) -> dict[str, Any]:
    changes = answers.after - answers.before
    change = changes.mean()
    # The standard error of a mean over clusters. The added 1 keeps "no change" from being certain.
    totals = (changes - change).groupby(answers.key.to_numpy()).sum()
    error = stats.t.isf(0.025, max(len(totals) - 1, 1)) * np.sqrt(totals.pow(2).sum() + 1) / len(answers)
    return {
        "target": label,
        "group": group,
        "n": len(answers),
        "before": answers.before.mean(),
        "after": answers.after.mean(),
        "change": change,
        "change_low": max(change - error, -1.0),
        "change_high": min(change + error, 1.0),
    }
