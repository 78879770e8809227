"""What an erasure cost, and what is left of the concept."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import nn

from helpers.data.images import Images, Item, items_of
from helpers.data.sampling import Groups, Random, folds_of
from helpers.network.erasure import HEADER
from helpers.network.hooks import unwrapped
from helpers.network.models import Device, DType, Preprocess, card_of, load_model
from helpers.network.outputs import Target, resolve_target
from helpers.network.probe import Probe
from helpers.reliance.audit import audit
from helpers.reliance.detectors import auc
from helpers.reliance.erase import N_FOLDS, Contrast, contrasts_of, load_contrasts
from helpers.reliance.judging import MIN_GROUPS
from helpers.reliance.samples import Sample

OVERALL = "all"
_N_AUDITED = 20  # inputs of each class


@dataclass(frozen=True, eq=False)
class ErasureCheck:
    """Three tables, each with figures from before and after. docs/find-and-fix.md defines their columns."""

    accuracy: pd.DataFrame
    reliance: pd.DataFrame
    probes: pd.DataFrame

    def _repr_html_(self) -> str:
        titles = {
            "Accuracy, with a 95% interval for its change": self.accuracy,
            "Reliance on the concept": self.reliance,
            "The AUC of new probes, on held-out images. At 0.5 they find nothing": self.probes,
        }
        tables = (
            f"<p>{title}.</p>{x.to_html(index=False, float_format='{:.2f}'.format)}" for title, x in titles.items()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(tables)}</div>'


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
    models = {"before": model, "after": load_model(repaired, preprocess=card.preprocess, class_names=card.class_names)}
    own, new = (unwrapped(x).state_dict() for x in models.values())
    erased = [match for key in new if key not in own and (match := HEADER.fullmatch(key))]
    if not erased:
        raise ValueError("Give the original model first, and then the one that erase made from it.")
    sets = _load_groups(inputs, model, groups, seed)
    samples = load_contrasts(concept, random, groups, seed)

    by_class: dict[Any, list[Item]] = {}
    for (target, _), sample in sets.items():
        by_class.setdefault(target.label, []).extend(sample.items)
    audited = {label: Sample.of(x, groups, seed).at_most(_N_AUDITED).images for label, x in by_class.items()}
    concepts, tables = {name: own.images for name, (own, _) in samples.items()}, []
    random = next(iter(samples.values()))[1].images if random is None else random
    for when, network in models.items():
        with warnings.catch_warnings():
            if when == "after":  # they would repeat those of the first audit
                warnings.simplefilter("ignore", UserWarning)
            table = audit(network, concepts, random, audited, groups=groups, seed=seed, **compute).table
        columns = ["reliance", "reliance_low", "reliance_high", "verdict"]
        tables.append(table.set_index(["target", "concept"])[columns].add_suffix(f"_{when}"))

    probes: dict[str, dict[str, float]] = {name: {} for name in samples}
    fitted = torch.cat([new[f"{match[1]}.{match[2]}_images"].cpu() for match in erased]).numpy()
    if fresh := _unseen(samples, fitted):
        for when, network in models.items():
            for name, contrast in contrasts_of(Probe(network, erased[-1][1], **compute), fresh).items():
                probes[name] |= {f"{kind}_{when}": value for kind, value in _probe(contrast).items()}
    columns = ["linear_before", "linear_after", "nonlinear_before", "nonlinear_after"]
    found = pd.DataFrame([{"concept": name} | row for name, row in probes.items()], columns=["concept", *columns])
    accuracy = _accuracy([Probe(network, ..., **compute) for network in models.values()], sets)
    return ErasureCheck(accuracy, tables[0].join(tables[1]).reset_index(), found)


def _load_groups(
    inputs: Mapping[str | int, Any], model: nn.Module, groups: Groups | None, seed: int
) -> dict[tuple[Target, str], Sample]:
    if not isinstance(inputs, Mapping) or not inputs or any(map(callable, inputs)):
        raise ValueError("inputs must map each class to its images, or to a mapping of group to images.")
    sets = {}
    for label, own in inputs.items():
        target = resolve_target(label, card_of(model).class_names)
        for name, images in (own if isinstance(own, Mapping) else {OVERALL: own}).items():
            sets[target, str(name)] = Sample.of(items_of(images, f"the inputs of {label!r}"), groups, seed)
    return sets


def _accuracy(probes: list[Probe], sets: Mapping[tuple[Target, str], Sample]) -> pd.DataFrame:
    parts = []
    for (target, name), sample in sets.items():
        before, after = (_correct(probe, target, sample.items) for probe in probes)
        parts.append(pd.DataFrame({"target": target.label, "group": name, "key": sample.keys}))
        parts[-1] = parts[-1].assign(before=before, after=after)
    rows = []
    for part in [pd.concat(parts).assign(target=OVERALL, group=OVERALL), *parts]:
        changes = part.after - part.before
        # The standard error of a mean over clusters. The half image on each side keeps "no change" from being certain.
        totals = (changes - changes.mean()).groupby(part.key.to_numpy()).sum()
        error = stats.t.isf(0.025, max(len(totals) - 1, 1)) * np.sqrt(totals.pow(2).sum() + 1) / len(part)
        low, high = np.clip([changes.mean() - error, changes.mean() + error], -1, 1)
        rows.append([part.target.iloc[0], part.group.iloc[0], len(part), part.before.mean(), part.after.mean()])
        rows[-1] += [changes.mean(), low, high]
    return pd.DataFrame(
        rows, columns=["target", "group", "n", "before", "after", "change", "change_low", "change_high"]
    )


def _correct(probe: Probe, target: Target, items: list[Item]) -> list[float]:
    parts = probe.each(lambda batch: target.correct(probe.output(batch)), items, "Predicting")
    return [float(x) for _, part in parts for x in part.tolist()]  # type: ignore[union-attr]


def _unseen(samples: Mapping[str, tuple[Sample, Sample]], fitted: np.ndarray) -> dict[str, tuple[Sample, Sample]]:
    """Without the images that `erase` was given, whose means it made equal."""
    fresh = {}
    for name, both in samples.items():
        own, negatives = (x[np.flatnonzero(~np.isin(x.fingerprints, fitted))] for x in both)
        if min(own.n_groups, negatives.n_groups) >= MIN_GROUPS:
            fresh[name] = own, negatives
        else:
            message = f"No new probe is fitted for {name!r}: give images of it, and random ones, that erase never saw."
            warnings.warn(message, stacklevel=3)
    return fresh


def _probe(contrast: Contrast) -> dict[str, float]:
    """The held-out AUC of a linear and of a kernel classifier, as the mean over folds of whole groups."""
    from sklearn.svm import SVC

    x = torch.cat([side.values for side in contrast]).numpy()
    y = np.arange(len(x)) < len(contrast[0].keys)
    x = (x - x.mean(0)) / max(np.sqrt(x.var(0).sum()), 1e-12)
    folds, results = folds_of(np.concatenate([side.keys for side in contrast]), N_FOLDS), {}
    for kind, kernel in {"linear": "linear", "nonlinear": "rbf"}.items():
        aucs = []
        for held in (folds == fold for fold in range(N_FOLDS)):
            if len(set(y[held])) == len(set(y[~held])) == 2:
                classifier = SVC(kernel=kernel, class_weight="balanced").fit(x[~held], y[~held])
                scores = classifier.decision_function(x[held])
                aucs.append(auc(scores[y[held]], scores[~y[held]]))
        results[kind] = float(np.mean(aucs))
    return results
