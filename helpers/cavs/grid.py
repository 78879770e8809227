"""Concepts x random sets x layers x methods: time, accuracy and similarity, as in the paper's Table 1."""

import time
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.cavs.bank import Bank, accuracy, concept_pairs, distinct_pairs, fit_bank
from helpers.cavs.cav import CAV
from helpers.cavs.fitting import check_methods, fit_cav
from helpers.cavs.parts import Parts
from helpers.cavs.storage import Budget, Rows, inner
from helpers.cavs.summary import Summary
from helpers.data.sampling import Concepts, Contrast, Groups, Plan, Random, make_plan
from helpers.files import StrPath
from helpers.messages import check_count, progress
from helpers.network.models import Preprocess
from helpers.network.probe import Device, DType, Layers, Probe

COLUMNS = [
    *("layer", "dimension", "concept", "method", "random_set", "seconds", "seconds_amortised", "accuracy"),
    *("intra_similarity", "inter_similarity", "inter_similarity_of_means", "network_seconds"),
]


def cav_grid(
    model: nn.Module,
    layers: Layers,
    concepts: Concepts,
    random: Random,
    *,
    methods: str | Sequence[str] = ("fastcav", "svm"),
    n_sets: int = 30,
    baseline_sets: int | None = None,
    set_size: int = 60,
    seed: int = 0,
    pool: str | None = None,
    groups: Groups | None = None,
    path: StrPath | None = None,
    memory_gb: float = 1.0,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> pd.DataFrame:
    """A row for each layer, concept, method and random set. docs/cavs.md defines the columns.

    The baselines are fitted against the first `baseline_sets` random sets (by default all), from activations that
    go to a temporary file past `memory_gb`. Finished parts are kept in the folder `path`, and a second call with
    the same content resumes from them.
    """
    methods, budget = check_methods(methods), Budget(memory_gb)
    if baseline_sets is not None:
        check_count("baseline_sets", baseline_sets)
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    notices: list[str] = []
    plan = make_plan(concepts, random, notices, n_sets=n_sets, set_size=set_size, seed=seed, groups=groups)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    n_fits = min(baseline_sets or plan.n_random, plan.n_random)
    parts = Parts(path, probe, plan.images, [seed, n_fits, _layout(plan)])
    names = [(layer, method, c.concept) for layer in probe.layers for method in methods for c in plan.contrasts]
    if missing := [name for name in names if parts.get(*name) is None]:
        probe.layers = list(dict.fromkeys(layer for layer, _, _ in missing))
        _fill(parts, missing, probe, plan, n_fits, seed, budget)
    table = pd.concat([parts.get(*name) for name in names], ignore_index=True)
    table.attrs["data"] = plan.digests
    return table


def _fill(
    parts: Parts, missing: list[tuple[str, str, str]], probe: Probe, plan: Plan, n_fits: int, seed: int, budget: Budget
) -> None:
    keep = [plan.sets[0], plan.sets[plan.contrasts[0].positive]]  # one pair, to time one FastCAV by itself
    if any(method != "fastcav" for _, method, _ in missing):
        keep += plan.sets[:n_fits] + [np.concatenate([c.members, c.held_negatives]) for c in plan.contrasts]
    summaries: dict[str, Summary] = {}
    seconds = dict.fromkeys(probe.layers, 0.0)
    for start, batches in probe.activations(plan.images):
        for layer, batch in batches.items():
            if layer not in summaries:
                summaries[layer] = Summary(plan, batch.flatten(1), budget, np.concatenate(keep))
            summaries[layer].keep(start, batch.flatten(1))
            clock = time.perf_counter()
            summaries[layer].add(start, batch.flatten(1))
            seconds[layer] += time.perf_counter() - clock

    with progress("Fitting", len(missing), "part") as bar:
        for layer in probe.layers:
            summary, clock = summaries.pop(layer), time.perf_counter()
            bank, fast = fastcav_table(summary, layer)
            fast["seconds_amortised"] = (seconds[layer] + time.perf_counter() - clock) / len(fast)
            fast["seconds"] = np.nan
            for name in (name for name in missing if name[0] == layer):
                _, method, concept = name
                i, contrast = next((i, c) for i, c in enumerate(plan.contrasts) if c.concept == concept)
                if method != "fastcav":
                    table = _baseline(method, summary, contrast, n_fits, seed, bank, concept_pairs(plan)[1][i])
                else:
                    table = fast[fast.concept == concept].reset_index(drop=True)
                    n_timed = n_fits if len(keep) > 2 else int(i == 0)
                    table.loc[: n_timed - 1, "seconds"] = _timed_fits(method, summary, contrast, n_timed, seed)[1]
                table = table.assign(layer=layer, dimension=summary.means.width, concept=concept, method=method)
                parts.put(table.assign(network_seconds=probe.seconds)[COLUMNS], *name)
                bar.update()


def fastcav_table(summary: Summary, layer: str) -> tuple[Bank, pd.DataFrame]:
    """Accuracy and similarity of every concept's FastCAVs, from the means alone."""
    plan = summary.plan
    pairs, spans = concept_pairs(plan)
    bank = fit_bank("fastcav", summary, distinct_pairs(summary, layer, pairs), 0, Budget(0))
    weights = bank.weights.toarray()
    table = {
        "concept": [c.concept for c in plan.contrasts for _ in c.negatives],
        "random_set": [name for c in plan.contrasts for name in c.negatives],
        "accuracy": np.concatenate(
            [bank.accuracy(plan, c, span) for c, span in zip(plan.contrasts, spans, strict=True)]
        ),
        "intra_similarity": np.concatenate([_to_others(weights[s] @ summary.gram @ weights[s].T) for s in spans]),
    }
    return bank, pd.DataFrame(table).assign(inter_similarity=1.0, inter_similarity_of_means=1.0)


def _baseline(
    method: str, summary: Summary, contrast: Contrast, n_fits: int, seed: int, fast: Bank, span: slice
) -> pd.DataFrame:
    clock = time.perf_counter()
    cavs, seconds = _timed_fits(method, summary, contrast, n_fits, seed)
    vectors = Rows(torch.stack([cav.vector for cav in cavs]))
    held = summary.centred(np.concatenate([contrast.held_out, contrast.held_negatives]))
    scores = inner(held, vectors) + [float(cav.score(summary.centre[None].double())) for cav in cavs]
    own, across = inner(vectors, vectors), fast.project(vectors)[:, span][:, :n_fits]
    theirs = fast.weights[span][:n_fits].sum(0)
    table = {
        "random_set": list(contrast.negatives)[:n_fits],
        "seconds": seconds,
        "accuracy": accuracy(summary.plan, contrast, scores),
        "intra_similarity": _to_others(own),
        "inter_similarity": across.diagonal(),
        "inter_similarity_of_means": across.sum() / np.sqrt(own.sum() * (theirs @ summary.gram @ theirs)),
    }
    return pd.DataFrame(table).assign(seconds_amortised=(time.perf_counter() - clock) / n_fits)


def _timed_fits(method: str, summary: Summary, contrast: Contrast, n: int, seed: int) -> tuple[list[CAV], list[float]]:
    """Each CAV by itself, with the clock on `fit_cav` alone and the activations already in memory."""
    cavs, seconds = [], []
    concept = summary.raw(summary.plan.sets[contrast.positive][: None if n else 0])
    for negative in list(contrast.negatives.values())[:n]:
        random = summary.raw(summary.plan.sets[negative])
        clock = time.perf_counter()
        cavs.append(fit_cav(concept, random, method, seed=seed))
        seconds.append(time.perf_counter() - clock)
    return cavs, seconds


def _to_others(cosines: np.ndarray) -> np.ndarray:
    """Each CAV's mean cosine with the others."""
    return (cosines.sum(1) - cosines.diagonal()) / (len(cosines) - 1 or np.nan)


def _layout(plan: Plan) -> list[object]:
    held = [(c.concept, c.negatives, c.held_out.tolist(), c.held_negatives.tolist()) for c in plan.contrasts]
    return [plan.groups.tolist(), [members.tolist() for members in plan.sets], held]
