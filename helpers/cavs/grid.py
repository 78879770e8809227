"""Time, accuracy and similarity of CAVs over concepts, random sets, layers and methods, as in the paper's Table 1."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import nn

from helpers.base.digests import code_digest, differences, digest_of_facts, key_digest
from helpers.base.files import StrPath, check_format, write_json
from helpers.base.locks import locked
from helpers.base.matrices import Budget, Rows, inner
from helpers.base.messages import check_count, gathered_warnings, progress, warn_all
from helpers.base.provenance import environment
from helpers.cavs.bank import accuracy, are_apart, fastcav_weights, identical_means
from helpers.cavs.cav import CAV, fit_cav
from helpers.cavs.methods import METHODS, check_methods, from_centred_gram, need_rows
from helpers.cavs.products import LayerActivations, Layout, Products
from helpers.data.sampling import Concepts, Contrast, Groups, Plan, Random, make_plan
from helpers.network.models import Device, DType, Preprocess
from helpers.network.probe import Layers, Probe
from helpers.network.reuse import reuse_key

FORMAT = "conceptbook grid part"
VERSION = 1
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
    baseline_sets: int | dict[str, int] | None = None,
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

    baseline_sets: fit the methods other than FastCAV against only so many random sets, or some of them, as in
        `{"lda": 2}`. By default every method faces all the sets.
    timed_svms: time only so many CAVs a layer. Each is a separate fit, which is the slowest part by far.
    path: a folder that keeps the table of each finished concept, from which a second call resumes.
    memory_gb: activations go to a temporary file past this much.
    """
    methods = check_methods(methods)
    budget = Budget(memory_gb)
    if timed_svms is not None:
        check_count("timed_svms", timed_svms, 0)
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    notices: list[str] = []
    plan = make_plan(concepts, random, notices, n_sets=n_sets, set_size=set_size, seed=seed, groups=groups)
    warn_all(notices)
    settings = Settings(_sets_by_method(methods, baseline_sets, plan.n_sets), timed_svms, seed)

    if path is None:
        parts = dict(_concept_tables(probe, plan, plan.contrasts, settings, budget))
    else:
        parts = _resume(Path(path).expanduser(), probe, plan, settings, budget)
    table = pd.concat([parts[contrast.concept] for contrast in plan.contrasts])
    table["network_seconds"] = table.groupby("concept").network_seconds.first().sum()

    order = np.lexsort([table.method.map(methods.index), table.layer.map(probe.layers.index)])
    table = table.iloc[order][COLUMNS].reset_index(drop=True)
    table.attrs["data"] = plan.digests
    return table


@dataclass(frozen=True)
class Settings:
    n_sets: dict[str, int]  # by method, the random sets that it faces
    n_timed: int | None  # CAVs a layer
    seed: int

    @property
    def n_baseline_sets(self) -> int:
        """The random sets whose images must be kept whole. One serves to time FastCAV."""
        return max([n for method, n in self.n_sets.items() if not METHODS[method].from_means], default=1)

    def n_timed_for(self, concept_number: int, n_concepts: int) -> int:
        """The timed CAVs are dealt out over the concepts. With no baseline to compare it with, one is enough."""
        if not need_rows(list(self.n_sets)):
            return int(concept_number == 0)
        if self.n_timed is None:
            return self.n_baseline_sets
        return min(len(range(concept_number, self.n_timed, n_concepts)), self.n_baseline_sets)


def _sets_by_method(methods: list[str], baseline_sets: int | dict[str, int] | None, n_sets: int) -> dict[str, int]:
    if baseline_sets is None:
        baseline_sets = {}
    elif not isinstance(baseline_sets, dict):
        baseline_sets = dict.fromkeys(METHODS, baseline_sets)
    for method, n in baseline_sets.items():
        check_methods(method)
        check_count("baseline_sets", n)
    limits = {method: min(n, n_sets) for method, n in baseline_sets.items() if not METHODS[method].from_means}
    return {method: limits.get(method, n_sets) for method in methods}


def _concept_tables(
    probe: Probe, plan: Plan, contrasts: list[Contrast], settings: Settings, budget: Budget
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Run the shared images, and then one concept at a time. Each table has its own share of the network's time."""
    layout = Layout(plan, settings.n_baseline_sets)
    classifiers = any(METHODS[method].classifier for method in settings.n_sets)
    layers: dict[str, LayerActivations] = {}
    numbers = {contrast.concept: i for i, contrast in enumerate(plan.contrasts)}

    def run_network(images: np.ndarray) -> float:
        """The seconds that the network took."""
        seconds = 0.0
        began = time.perf_counter()
        for start, by_layer in probe.activations([plan.images[i] for i in images]):
            batches = {name: values.flatten(1).cpu() for name, values in by_layer.items()}
            seconds += time.perf_counter() - began
            for name, batch in batches.items():
                if name not in layers:
                    layers[name] = LayerActivations(layout, batch, budget, classifiers)
                layers[name].add(images[start : start + len(batch)], batch)
            began = time.perf_counter()
        return seconds

    shared_network_seconds = run_network(layout.shared_images) / len(plan.contrasts)
    shared_seconds = {}
    with progress("Inner products", len(layers), "layer") as bar:
        for name, layer in layers.items():
            began = time.perf_counter()
            layer.multiply_shared()
            shared_seconds[name] = (time.perf_counter() - began) / len(plan.contrasts)
            bar.update()

    with progress("Fitting", len(contrasts), "concept") as bar:
        for contrast in contrasts:
            own_images = layout.own_images(contrast)
            network_seconds = shared_network_seconds + (run_network(own_images) if len(own_images) else 0)
            n_timed = settings.n_timed_for(numbers[contrast.concept], len(numbers))
            tables: list[pd.DataFrame] = []
            for name, layer in layers.items():
                with gathered_warnings(f"{contrast.concept} at {name}"):
                    tables += _layer_tables(name, layer, contrast, settings, n_timed, shared_seconds[name])
            yield contrast.concept, pd.concat(tables, ignore_index=True).assign(network_seconds=network_seconds)
            bar.update()


@dataclass(frozen=True)
class Fitted:
    """One method's CAVs for one concept and layer, as far as the table needs them. Each has length 1."""

    held_scores: np.ndarray  # (held-out images and then held-out negatives, CAVs); positive is the concept's side
    along_means: np.ndarray  # (the concept's mean and then each random set's, CAVs)
    cosines: np.ndarray  # (CAVs, CAVs)


def _layer_tables(
    name: str, layer: LayerActivations, contrast: Contrast, settings: Settings, n_timed: int, shared_seconds: float
) -> Iterator[pd.DataFrame]:
    """A table for each method, with a row for each random set."""
    plan = layer.layout.plan
    began = time.perf_counter()
    products = layer.multiply(contrast)
    product_seconds = shared_seconds + time.perf_counter() - began

    began = time.perf_counter()
    fast_weights, intercepts = _fastcavs(name, plan, contrast, products)
    fast = _from_weights(fast_weights, intercepts, products)
    fast_seconds = time.perf_counter() - began

    for method, n_sets in settings.n_sets.items():
        began = time.perf_counter()
        seconds = None
        if METHODS[method].from_means:
            fitted = fast
            setup_seconds = product_seconds + fast_seconds
        elif METHODS[method].classifier and layer.has_image_products:
            fitted = _classifiers_from_products(method, layer.layout, contrast, products, n_sets, settings.seed)
            setup_seconds = product_seconds
        else:
            cavs, seconds = _fit_each(method, layer, contrast, n_sets, settings.seed)
            fitted = _from_vectors(cavs, layer, contrast)
            setup_seconds = 0.0
            if METHODS[method].classifier:  # so that the same rows have a time at every layer
                seconds = seconds[:n_timed]

        # A FastCAV is a weighted sum of means, and so is its cosine with another CAV.
        with_fastcav = fast_weights[:n_sets][:, products.means] @ fitted.along_means  # (FastCAVs, CAVs)
        length_of_sums = np.sqrt(fitted.cosines.sum() * fast.cosines[:n_sets, :n_sets].sum())
        columns = {
            "random_set": list(contrast.negatives)[:n_sets],
            "accuracy": accuracy(plan, contrast, fitted.held_scores),
            "intra_similarity": (fitted.cosines.sum(1) - fitted.cosines.diagonal()) / (n_sets - 1 or np.nan),
            "inter_similarity": with_fastcav.diagonal(),
            "inter_similarity_of_means": with_fastcav.sum() / length_of_sums,
            "seconds_amortised": (setup_seconds + time.perf_counter() - began) / n_sets,
        }
        if seconds is None:
            _, seconds = _fit_each(method, layer, contrast, min(n_timed, n_sets), settings.seed)
        table = pd.DataFrame(columns).assign(layer=name, dimension=layer.dimension, concept=contrast.concept)
        table["seconds"] = pd.Series(seconds, dtype=float)
        yield table.assign(method=method, epochs=METHODS[method].epochs or np.nan)


def _fastcavs(layer_name: str, plan: Plan, contrast: Contrast, products: Products) -> tuple[csr_array, np.ndarray]:
    """FastCAV against every random set: the weights on the terms, and the intercepts."""

    def gram(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return products.gram[a, b]

    random_means = products.means[1:]
    concept_mean = np.zeros_like(random_means)
    if not are_apart(gram, concept_mean, random_means).all():
        raise identical_means(layer_name, contrast.concept)
    sizes = np.zeros(len(products.gram))
    sizes[products.means] = [len(plan.sets[number]) for number in contrast.sets]
    return fastcav_weights(gram, sizes, concept_mean, random_means)


def _classifiers_from_products(
    method: str, layout: Layout, contrast: Contrast, products: Products, n_sets: int, seed: int
) -> Fitted:
    concept_terms = np.arange(1, products.n_own)
    centre_term = products.n_own + layout.centre_row
    weights = np.zeros((n_sets, len(products.gram)))
    intercepts = np.zeros(n_sets)
    for i in range(n_sets):
        random_terms = products.n_own + layout.basis_row[layout.plan.sets[i]]
        terms = np.concatenate([concept_terms, random_terms, [centre_term]])
        gram = products.gram[np.ix_(terms, terms)]
        weights[i, terms], intercepts[i] = from_centred_gram(method, gram, len(concept_terms), seed)
    return _from_weights(csr_array(weights), intercepts, products)


def _from_weights(weights: csr_array, intercepts: np.ndarray, products: Products) -> Fitted:
    """weights: (CAVs, terms)"""
    along_terms = (weights @ products.gram).T  # (terms, CAVs)
    return Fitted(
        held_scores=products.held @ weights.T + intercepts,
        along_means=along_terms[products.means],
        cosines=weights @ along_terms,
    )


def _from_vectors(cavs: list[CAV], layer: LayerActivations, contrast: Contrast) -> Fitted:
    vectors = Rows(torch.stack([cav.vector for cav in cavs]))
    intercepts = [float(cav.score(layer.centre[None].double())) for cav in cavs]  # for centred activations
    return Fitted(
        held_scores=layer.project_held(contrast, vectors) + intercepts,
        along_means=layer.project_means(vectors),
        cosines=inner(vectors, vectors),
    )


def _fit_each(
    method: str, layer: LayerActivations, contrast: Contrast, n_sets: int, seed: int
) -> tuple[list[CAV], list[float]]:
    """Each CAV by itself, and its seconds. The clock is on the fit alone, with the activations already in memory."""
    if n_sets == 0:
        return [], []
    cavs, seconds = [], []
    concept = layer.concept_set(contrast)
    for i in range(n_sets):
        random = layer.random_set(i)
        began = time.perf_counter()
        cavs.append(fit_cav(concept, random, method, seed=seed))
        seconds.append(time.perf_counter() - began)
    return cavs, seconds


def _resume(folder: Path, probe: Probe, plan: Plan, settings: Settings, budget: Budget) -> dict[str, pd.DataFrame]:
    """Each concept's table, from its file if an earlier call finished it."""
    image_sets = [plan.contrasts[0].reference, *(contrast.members for contrast in plan.contrasts)]
    image_sets.append(np.unique(np.concatenate([contrast.held_negatives for contrast in plan.contrasts])))
    key = reuse_key(probe, [[plan.images[i] for i in images] for images in image_sets])
    key |= {"settings": repr(settings), "sets": plan.digest, "layers": probe.layers, "code": code_digest()}
    machine = environment()  # since the tables hold timings
    key |= {"device": str(probe.device), "versions": machine["versions"], "hardware": machine["hardware"]}

    with locked(folder, f"run of grid {key_digest(key)[:12]}"):  # other grids may share the folder
        name = _name_for(key, folder)
        files = {c.concept: folder / f"{digest_of_facts([name, c.concept])[:32]}.json" for c in plan.contrasts}
        if missing := [contrast for contrast in plan.contrasts if not files[contrast.concept].exists()]:
            for concept, table in _concept_tables(probe, plan, missing, settings, budget):
                content = {"format": FORMAT, "format_version": VERSION, "table": table.to_dict("list")}
                write_json(files[concept], content, None)
    return {concept: _read_part(file) for concept, file in files.items()}


def _name_for(key: dict[str, Any], folder: Path) -> str:
    """Models that differ only in what they do, as through a hook, share a digest. So each gets its own number."""
    number = 0
    while (file := folder / f"{key_digest(key)[:24]}-{number}.key").exists():
        if not differences(key, _read_json(file)):
            return file.stem
        number += 1
    write_json(file, key, None)
    return file.stem


def _read_part(file: Path) -> pd.DataFrame:
    content = _read_json(file)
    check_format(file, content, FORMAT, VERSION)
    return pd.DataFrame(content["table"])


def _read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError:
        raise ValueError(f"{file} is damaged. Delete it, and that part of the grid is computed again.") from None
