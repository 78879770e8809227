"""How much of a model's answer rests on each concept.

An input's *reliance* on a concept is the amount of it that the input holds (detectors.py), times what the concept adds
to the margin (effects.py), which is checked by taking it out of some inputs (removal.py). This file checks the
question, takes those steps, and makes a report of the findings (findings.py).
"""

import math
from collections.abc import Mapping
from datetime import date
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from helpers.base.files import StrPath
from helpers.base.messages import check_count, check_limit, progress, warn_all
from helpers.cavs.gradients import Inputs, load_inputs
from helpers.cavs.result import provenance_of
from helpers.data.images import digest_of, distinct, load_concepts
from helpers.data.sampling import Concepts, Groups, Random, load_sets
from helpers.network.layers import choose_layers
from helpers.network.models import Device, DType, Preprocess
from helpers.network.outputs import TargetSpec
from helpers.network.probe import Layers, Probe
from helpers.network.store import Store
from helpers.reliance.concepts import Images, Learned
from helpers.reliance.findings import Findings, indexed_name
from helpers.reliance.pixel_edits import EditRow, PixelEdit, check_edits, measure_edit
from helpers.reliance.report import AuditReport, thumbnails
from helpers.reliance.samples import MIN_GROUPS, Sample
from helpers.reliance.summaries import Standard, summarise
from helpers.reliance.verdicts import DEFAULT_BOUND

MIN_CONCEPT = 6
MAX_CONCEPT = 200
MAX_CONCEPTS = 200
MAX_EXAMPLES = 4000  # of all the concepts together, since one fit has them all
MIN_RANDOM = 15
FEW_RANDOM = 60
MAX_RANDOM = 480
MAX_CHANNELS = 8192  # of a layer, since every image's pooled values are held at once
N_EXAMPLES = 4  # pictures that the report keeps of each concept, and of the random images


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
        from the inputs' collection; see also `data.pairs`. The concepts are learned together, so a concept's row
        depends a little on the others. With a target function, nothing is kept under `path`.
    layers: where to look for the concepts. By default three or four are chosen.
    edits: your own changes to the inputs' pixels, by name: functions from a PIL image to a PIL image.
    bound: the largest fall in the margin that counts as negligible. Set it to suit a target function's units.
    """
    # 1. Check the settings and the images before the network runs.
    check_count("seed", seed, 0)
    if not (isinstance(bound, Real) and 0 < float(bound) < math.inf):
        raise ValueError(f"bound must be a number above zero, not {bound!r}.")
    concepts = load_concepts(concepts)  # only listed so far, so that too many are refused before any is read
    check_limit("concepts", len(concepts), "Audit them in several calls.", limit=MAX_CONCEPTS)
    compute: dict[str, Any] = {"device": device, "dtype": dtype, "batch_size": batch_size, "preprocess": preprocess}
    probe = Probe(model, ... if layers is None else layers, **compute)  # runs the model; `...` reads no layer yet
    notices: list[str] = []
    by_target = load_inputs(inputs, target, probe.card.class_names, notices)
    input_sets = {f"the inputs of {one.label!r}": items for one, items in by_target.items()}
    concept_sets, _, all_sets = load_sets(concepts, random, notices, MAX_RANDOM, seed, groups, input_sets)
    n_examples = min(MAX_CONCEPT, MAX_EXAMPLES // len(concept_sets))
    samples = {name: Sample.of(items, groups, seed).at_most(n_examples) for name, items in concept_sets.items()}
    twin_samples = {name: twins for name, sample in samples.items() if (twins := sample.paired_negatives)}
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
    _check_widths(probe)
    (_, trial), *_ = probe.each(probe.output, few, "Checking the model", 2)
    warn_all(notices)

    # 3. Run every image through the network once, and learn each concept.
    store = None
    if path is not None and not any(one.function for one in targets):  # a store keeps logits, not the whole output
        n_images = len(random_sample) + sum(map(len, by_target.values()))
        n_images += sum(map(len, [*samples.values(), *twin_samples.values()]))
        store = Store(path, probe.with_logits(), n_images=n_images)
    summarise_known = partial(summarise, probe, targets=targets, store=store, with_covariance=len(probe.layers) > 1)
    of_random = summarise_known(random_sample.items)
    of_examples = {}
    of_twins = {}
    with progress("Concepts", len(samples), "concept") as bar:
        for name, sample in samples.items():
            of_examples[name] = summarise_known(sample.items)
            if name in twin_samples:
                of_twins[name] = summarise_known(twin_samples[name].items)
            bar.update()
    standard = Standard(of_random.features, [own.features for own in of_examples.values()])
    examples = {name: Images.of(samples[name], own, standard) for name, own in of_examples.items()}
    twins = {name: Images.of(twin_samples[name], own, standard) for name, own in of_twins.items()}
    learned = Learned(examples, twins, Images.of(random_sample, of_random, standard))

    # 4. Estimate each concept's part in each target's margin, and judge it.
    findings = Findings(probe, standard, learned, trial, float(bound), seed)
    edit_rows = []
    for one, items in by_target.items():
        own = Images.of(Sample.of(items, groups, seed), summarise(probe, items, [one], store), standard)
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
    provenance["indexed_classes"] = {str(one.label): name for one in by_target if (name := indexed_name(probe, one))}
    return AuditReport(
        table=pd.DataFrame(findings.rows),
        edits=pd.DataFrame(edit_rows, columns=list(EditRow._fields)),
        by_input=pd.concat(findings.by_input, ignore_index=True),
        by_layer=pd.DataFrame(findings.by_layer),
        provenance=provenance,
        _pictures=pictures,
    )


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


def _check_widths(probe: Probe) -> None:
    for layer, geometry in probe.geometry.items():
        width = math.prod(geometry.shape) // geometry.n_positions
        if width > MAX_CHANNELS:
            raise ValueError(
                f"Layer {layer!r} has {width:,} channels, and the limit is {MAX_CHANNELS:,}. Choose another."
            )
