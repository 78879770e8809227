"""Concepts x random sets x layers x methods: time, accuracy and similarity, as in the paper's Table 1."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.digests import bytes_of, code_digest, digest_of_facts, weights_digest, without_addresses
from helpers.base.files import StrPath, check_format, make_folder, write_json
from helpers.base.locks import locked
from helpers.base.matrices import Budget, Rows, inner
from helpers.base.messages import check_count, gathered_warnings, progress
from helpers.base.provenance import environment
from helpers.cavs.bank import Bank, accuracy, concept_pairs, distinct_pairs, from_means
from helpers.cavs.cav import CAV, fit
from helpers.cavs.methods import METHODS, check_methods, need_rows
from helpers.cavs.summary import Source, Summary, summarise, used_columns
from helpers.data.images import Item
from helpers.data.sampling import Concepts, Contrast, Groups, Plan, Random, make_plan
from helpers.network.models import Device, DType, Preprocess
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store

Name = tuple[str, str, str]  # of a part: layer, method and concept

COLUMNS = [
    *("layer", "dimension", "concept", "method", "random_set", "seconds", "seconds_amortised", "accuracy"),
    *("intra_similarity", "inter_similarity", "inter_similarity_of_means", "network_seconds", "epochs"),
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
    timed_svms: int | None = None,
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
    """Time and compare ways to fit CAVs.

    The table has a row for each layer, concept, method and random set. docs/cavs.md defines the columns.

    The baselines are fitted against the first `baseline_sets` random sets (by default all), from activations that
    go to a temporary file past `memory_gb`. Timing the paper's SGD is the slowest part by far, so `timed_svms` limits
    it to that many CAVs a layer. The folder `path` keeps the finished parts, from which a second call resumes, and the
    activations, as in `tcav`.
    """
    methods, budget = check_methods(methods), Budget(memory_gb)
    if baseline_sets is not None:
        check_count("baseline_sets", baseline_sets)
    if timed_svms is not None:
        check_count("timed_svms", timed_svms, 0)
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    notices: list[str] = []
    plan = make_plan(concepts, random, notices, n_sets=n_sets, set_size=set_size, seed=seed, groups=groups)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    n_fits = min(baseline_sets or plan.n_sets, plan.n_sets)
    parts = Parts(path, probe, plan.images, [seed, n_fits, timed_svms, plan.digest])
    names = [(layer, method, c.concept) for layer in probe.layers for method in methods for c in plan.contrasts]
    if missing := [name for name in names if parts.get(*name) is None]:
        probe.layers[:] = list(dict.fromkeys(layer for layer, _, _ in missing))
        with parts.writing():
            for name, table in _tables(missing, probe, path, plan, n_fits, timed_svms, seed, budget):
                parts.put(table, *name)
    table = pd.concat([parts.get(*name) for name in names], ignore_index=True)
    table.attrs["data"] = plan.digests
    return table


def _tables(
    names: list[Name],
    probe: Probe,
    path: StrPath | None,
    plan: Plan,
    n_fits: int,
    timed_svms: int | None,
    seed: int,
    budget: Budget,
) -> Iterator[tuple[Name, pd.DataFrame]]:
    baselines = need_rows([method for _, method, _ in names])
    keep = [plan.sets[0], plan.sets[plan.contrasts[0].positive]]  # one pair, to time one FastCAV by itself
    if baselines:
        keep += plan.sets[:n_fits] + [np.concatenate([c.members, c.held_negatives]) for c in plan.contrasts]
    store = None if path is None else Store(path, probe)
    network = _Timed(store or probe, probe.device)
    summaries = summarise(network, plan, budget, keep=np.concatenate(keep), clock=network.clock)
    network_seconds = np.nan if store and store.n_served else network.seconds
    concepts, spans = {c.concept: i for i, c in enumerate(plan.contrasts)}, concept_pairs(plan)[1]
    with progress("Fitting", len(names), "part") as bar:
        for layer in probe.layers:
            summary, clock = summaries.pop(layer), time.perf_counter()
            bank, fast = fastcav_table(summary, layer)
            fast["seconds_amortised"] = (summary.seconds + time.perf_counter() - clock) / len(fast)
            for method, concept in (name[1:] for name in names if name[0] == layer):
                i = concepts[concept]
                with gathered_warnings(f"{method} for {concept} at {layer}"):
                    if METHODS[method].from_means:
                        table, n_timed = fast[spans[i]].reset_index(drop=True), n_fits if baselines else int(i == 0)
                    else:
                        table = _baseline(method, summary, plan.contrasts[i], n_fits, seed, bank, spans[i])
                        # The timed SVMs are dealt out over the concepts.
                        n_timed = n_fits if timed_svms is None else len(range(i, timed_svms, len(concepts)))
                    if METHODS[method].from_means or METHODS[method].epochs:  # those rows came by a shortcut
                        plain = partial(fit, method=method, seed=seed)
                        _, seconds = _timed(plain, summary, plan.contrasts[i], min(n_timed, n_fits))
                        table["seconds"] = pd.Series(seconds, dtype=float)
                table = table.assign(layer=layer, dimension=summary.means.width, concept=concept, method=method)
                table = table.assign(network_seconds=network_seconds, epochs=METHODS[method].epochs or np.nan)
                yield (layer, method, concept), table[COLUMNS]
                bar.update()


class _Timed:
    """A source, and the seconds spent in it. Its clock waits for an accelerator to finish."""

    def __init__(self, source: Source, device: torch.device) -> None:
        self._source, self._device, self.seconds = source, device, 0.0

    def clock(self) -> float:
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)
        return time.perf_counter()

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        began = self.clock()
        for batch in self._source.activations(items):
            self.seconds += self.clock() - began
            yield batch
            began = self.clock()


def fastcav_table(summary: Summary, layer: str) -> tuple[Bank, pd.DataFrame]:
    """Accuracy and similarity of every concept's FastCAVs, from the means alone."""
    plan = summary.plan
    pairs, spans = concept_pairs(plan)
    bank = from_means(summary, distinct_pairs(summary, layer, pairs))
    table = {
        "concept": [c.concept for c in plan.contrasts for _ in c.negatives],
        "random_set": [name for c in plan.contrasts for name in c.negatives],
        "accuracy": np.concatenate(
            [bank.accuracy(plan, c, span) for c, span in zip(plan.contrasts, spans, strict=True)]
        ),
        "intra_similarity": np.concatenate([_to_others(_cosines(summary, bank, span)) for span in spans]),
    }
    return bank, pd.DataFrame(table).assign(inter_similarity=1.0, inter_similarity_of_means=1.0)


def _baseline(
    method: str, summary: Summary, contrast: Contrast, n_fits: int, seed: int, fast: Bank, span: slice
) -> pd.DataFrame:
    clock = time.perf_counter()
    cavs, seconds = _timed(partial(fit, method=method, seed=seed, shortcut=True), summary, contrast, n_fits)
    vectors = Rows(torch.stack([cav.vector for cav in cavs]))
    held = summary.centred(np.concatenate([contrast.held_out, contrast.held_negatives]))
    scores = inner(held, vectors) + [float(cav.score(summary.centre[None].double())) for cav in cavs]
    own, across = inner(vectors, vectors), fast.project(vectors, span)[:, :n_fits]
    theirs = _cosines(summary, fast, span)[:n_fits, :n_fits]
    table = {
        "random_set": list(contrast.negatives)[:n_fits],
        "seconds": seconds,
        "accuracy": accuracy(summary.plan, contrast, scores),
        "intra_similarity": _to_others(own),
        "inter_similarity": across.diagonal(),
        "inter_similarity_of_means": across.sum() / np.sqrt(own.sum() * theirs.sum()),
    }
    return pd.DataFrame(table).assign(seconds_amortised=(time.perf_counter() - clock) / n_fits)


def _timed(
    fit_one: Callable[[torch.Tensor, torch.Tensor], CAV], summary: Summary, contrast: Contrast, n: int
) -> tuple[list[CAV], list[float]]:
    """Each CAV by itself, with the clock on the fit alone and the activations already in memory."""
    cavs, seconds = [], []
    concept = summary.raw(summary.plan.sets[contrast.positive][: None if n else 0])
    for negative in list(contrast.negatives.values())[:n]:
        random = summary.raw(summary.plan.sets[negative])
        clock = time.perf_counter()
        cavs.append(fit_one(concept, random))
        seconds.append(time.perf_counter() - clock)
    return cavs, seconds


def _cosines(summary: Summary, fast: Bank, span: slice) -> np.ndarray:
    """Among one concept's FastCAVs."""
    sets, weights = used_columns(fast.weights[span])
    return weights @ summary.gram(sets[:, None], sets) @ weights.T


def _to_others(cosines: np.ndarray) -> np.ndarray:
    """Each CAV's mean cosine with the others."""
    return (cosines.sum(1) - cosines.diagonal()) / (len(cosines) - 1 or np.nan)


# The finished parts of a long run, each in a file named for all that made it.

FORMAT, VERSION = "conceptbook grid part", 1


class Parts:
    """Tables by name. With a `folder`, they outlive the process."""

    def __init__(self, folder: StrPath | None, probe: Probe, images: Sequence[Item], settings: Any) -> None:
        self._folder = None if folder is None else Path(folder).expanduser()
        self._tables: dict[tuple[str, ...], pd.DataFrame] = {}
        if self._folder:
            make_folder(self._folder)
            self._key = _content_key(probe, images, settings)

    def writing(self) -> AbstractContextManager[None]:
        """Other grids may share the folder, since their parts have other names. The same grid may not."""
        return locked(self._folder, f"run of grid {self._key[:12]}") if self._folder else nullcontext()

    def get(self, *name: str) -> pd.DataFrame | None:
        if name not in self._tables and (path := self._path(name)) and path.exists():
            content = json.loads(path.read_bytes())
            check_format(path, content, FORMAT, VERSION)
            self._tables[name] = pd.DataFrame(content["table"])
        return self._tables.get(name)

    def put(self, table: pd.DataFrame, *name: str) -> None:
        self._tables[name] = table
        if path := self._path(name):
            write_json(path, {"format": FORMAT, "format_version": VERSION, "table": table.to_dict("list")}, None)

    def _path(self, name: tuple[str, ...]) -> Path | None:
        return self._folder and self._folder / f"{digest_of_facts([self._key, name])[:32]}.json"


def _content_key(probe: Probe, images: Sequence[Item], settings: Any) -> str:
    """The model, the images as it sees them, our code, and the machine, since the parts hold timings."""
    machine = environment()
    facts = [settings, probe.pool, probe.dtype, probe.device, machine["versions"], machine["hardware"]]
    facts += [weights_digest(probe.model), without_addresses(probe.model), code_digest()]
    digest = hashlib.sha256(digest_of_facts(facts).encode())
    for _, batch in probe.batches(images, "Identifying the run"):
        for tensor in batch.tensors.values():
            digest.update(bytes_of(tensor))
    return digest.hexdigest()
