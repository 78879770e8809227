"""How much of a model's answer rests on each concept."""

import math
import warnings
from collections.abc import Mapping
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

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
from helpers.network.outputs import Target, TargetSpec
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store
from helpers.reliance import pixels
from helpers.reliance.background import positions
from helpers.reliance.cautions import about_classes
from helpers.reliance.judging import MIN_GROUPS
from helpers.reliance.learning import MAX_FITTING, MAX_HELD, Learner
from helpers.reliance.measuring import measure
from helpers.reliance.report import AuditReport
from helpers.reliance.samples import Sample
from helpers.reliance.tables import Tables

MIN_CONCEPT, MIN_RANDOM, FEW_RANDOM = 6, 15, 60


def audit(
    model: nn.Module,
    concepts: Concepts,
    random: Random | None = None,
    inputs: Inputs | None = None,
    target: TargetSpec | None = None,
    *,
    layers: Layers | None = None,
    edits: Mapping[str, pixels.PixelEdit] | None = None,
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
    check_count("seed", seed, 0)
    if not (isinstance(bound, Real) and 0 < float(bound) < math.inf):
        raise ValueError(f"bound must be a number above zero, not {bound!r}.")
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe, notices = Probe(model, ... if layers is None else layers, **compute), []  # type: ignore[var-annotated]
    by_target = load_inputs(inputs, target, card_of(model).class_names, notices)
    labelled = {f"the inputs of {one.label!r}": items for one, items in by_target.items()}
    named, _, sources = load_sets(concepts, random, notices, MAX_FITTING, seed, groups, labelled)
    samples = {name: Sample.of(items, groups, seed) for name, items in named.items()}
    negatives = Sample.of(list({x.digest: x for x in sources["the random images"]}.values()), groups, seed)
    _check_sizes(samples, negatives, notices)
    pixels.check_edits(edits or {}, [items[0] for items in by_target.values()])
    if layers is None:
        probe = Probe(model, choose_layers(model, next(iter(by_target.values())), **compute), **compute)
    squash = _try_out(probe, by_target, notices if layers else [])
    is_bypassed = _is_bypassed(probe, next(iter(by_target)), negatives.items[:2])
    _warn(notices)

    whole = probe if all(one.function for one in by_target) else probe.with_logits()
    n_images = MAX_HELD + sum(min(len(sample), MAX_HELD) for sample in samples.values())
    fitting, answering = (probe, whole) if path is None else (Store(path, probe), Store(path, whole, None, n_images))
    learner, learned = Learner(probe, fitting, answering, negatives), {}
    with progress("Concepts", len(samples), "concept") as bar:
        for name, sample in samples.items():
            learned[name] = learner.learn(sample)
            bar.update()
    placebos, random_logits, n_random = (
        learner.placebos(seed),
        learner.random_logits,
        len(learner.held) + len(learner.fitted),
    )
    del learner  # and with it the random images' activations

    tables = Tables(probe, learned, float(bound), is_bypassed)
    for one, items in by_target.items():
        measured, sample = measure(probe, one, items, learned, placebos), Sample.of(items, groups, seed)
        cautions = {x: about_classes(learned[x], random_logits, one, squash, probe.card.class_names) for x in learned}
        tables.add(one, sample, measured, cautions)
        tables.edits += [pixels.try_edit(probe, one, sample, measured, *edit) for edit in (edits or {}).items()]
    _warn(tables.notices)

    settings = {"layers": probe.layers, "bound": float(bound), "seed": int(seed), "grouped": groups is not None}
    settings |= {"n_random": n_random, "device": str(probe.device), "dtype": str(probe.dtype).removeprefix("torch.")}
    provenance = {"model": probe.card.name, "weights": weights_digest(unwrapped(model)), "settings": settings}
    provenance |= {"data": {label: digest_of(items) for label, items in sources.items()}}
    provenance |= {"warnings": notices + tables.notices} | environment()
    return tables.report(provenance)


def _check_sizes(concepts: Mapping[str, Sample], random: Sample, notices: list[str]) -> None:
    for name, sample in concepts.items():
        if len(sample) < MIN_CONCEPT:
            raise ValueError(
                f"There are {len(sample)} distinct images in concept {name!r}. Give at least {MIN_CONCEPT}, "
                "and better 15 or more."
            )
        twins = [item.twin for item in sample.items if item.twin]
        distinct(twins, f"the twins of {name!r}", [])
        if twins and all(item.twin and item.twin.digest == item.digest for item in sample.items):
            raise ValueError(f"The pairs of concept {name!r} are the same with and without it.")
    if len(random) < MIN_RANDOM or random.n_groups < MIN_GROUPS:
        raise ValueError(
            f"There are {len(random)} distinct random images in {random.n_groups} groups. Give at least {MIN_RANDOM} "
            f"in {MIN_GROUPS}, and better 200."
        )
    if len(random) < FEW_RANDOM:
        notices.append(f"With only {len(random)} random images, concepts are hard to detect. 200 would be better.")


def _try_out(probe: Probe, by_target: Mapping[Target, list[Item]], notices: list[str]) -> str | None:
    """Two inputs of each target, so that a bad layer or target shows early. Gives the output's squash."""
    idle = set(probe.layers)
    for target, items in by_target.items():
        [(_, batch)] = islice(probe.batches(items[:2], "Checking the model"), 1)
        output, _, gradients = probe.gradients(batch, target.margin, target)
        for layer, gradient in gradients.items():
            if positions(gradient, probe.geometry[layer]).any():
                idle.discard(layer)
    if idle:  # whatever was taken out there would seem negligible
        problem = f"The positions of {sorted(idle)} do not reach the answer, so nothing can be measured there."
        if len(idle) == len(probe.layers):
            raise ValueError(f"{problem} Choose earlier layers.")
        notices.append(problem)
        probe.layers[:] = [layer for layer in probe.layers if layer not in idle]
    return output.squash


def _is_bypassed(probe: Probe, target: Target, two: list[Item]) -> bool:
    """Whether two images still get different answers, whichever layer is made the same for both."""

    def make_alike(wanted: str, layer: str, values: torch.Tensor) -> torch.Tensor | None:
        return values[[0, 0]] if layer == wanted else None

    [(_, batch)] = probe.batches(two, "Checking the model", 2)
    batch = Batch(batch[[0, 0]].tensors | {MAIN: batch.main})
    margins = [target.margin(probe.output(batch, partial(make_alike, layer))) for layer in probe.layers]
    return all(abs(a - b) > 1e-3 * (1 + abs(a)) for a, b in margins)


def _warn(notices: list[str]) -> None:
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
