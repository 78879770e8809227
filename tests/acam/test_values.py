"""The loss and the measures, against plain loops over their definitions."""

import math
from dataclasses import replace
from statistics import mean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import acam
from helpers.acam.fitting import loss
from tests.acam.test_model import backbone

seeds, weights = st.integers(0, 10**6), st.sampled_from([0, 1, 10])


def batch(seed):
    """Four images, three classes, three global concepts, and five cells of two spatial ones. Some are not annotated."""
    torch.manual_seed(seed)
    truth = {"global": torch.rand(4, 3) < 0.3, "spatial": torch.rand(4, 5, 2) < 0.1}
    return torch.randn(4, 3), {"label": torch.randint(3, (4,))} | {key: x.float() for key, x in truth.items()}


def cross_entropy(logits, labels):
    return mean(math.log(sum(map(math.exp, row))) - row[k] for row, k in zip(logits.tolist(), labels, strict=True))


@given(seeds, weights, st.sampled_from([(), ("global",), ("spatial",), ("global", "spatial")]))
def test_the_loss_of_an_attention_head(seed, weight, streams):
    logits, targets = batch(seed)
    output = {"logits": logits} | {name: torch.randn_like(targets[name]).softmax(-1) for name in streams}
    expected = cross_entropy(logits, targets["label"])
    for name in streams:
        rows = zip(output[name].flatten(0, -2).numpy(), targets[name].flatten(0, -2).numpy(), strict=True)
        errors = [math.dist(attention, truth / truth.sum()) ** 2 for attention, truth in rows if truth.any()]
        expected += weight * mean(errors or [0])
    if "spatial" in streams:
        expected += 0.5 * mean(-p * math.log(p) for p in output["spatial"].flatten().tolist())
    assert loss(output, targets, weight).item() == pytest.approx(expected, rel=1e-5)


@given(seeds, weights)
def test_the_third_stream_is_pulled_towards_the_concepts_that_are_anywhere(seed, weight):
    logits, targets = batch(seed)
    attention = torch.randn(4, 2).softmax(-1)
    rows = zip(attention.numpy(), targets["spatial"].any(1).numpy(), strict=True)
    errors = [math.dist(own, truth / truth.sum()) ** 2 for own, truth in rows if truth.any()]
    expected = cross_entropy(logits, targets["label"]) + weight * mean(errors or [0])
    assert loss({"logits": logits, "anywhere": attention}, targets, weight).item() == pytest.approx(expected, rel=1e-5)


@given(seeds, weights)
def test_the_loss_of_a_bottleneck(seed, weight):
    logits, targets = batch(seed)
    scores, errors = torch.randn(4, 3 + 2), []
    for chances, whole, cells in zip(scores.sigmoid().tolist(), targets["global"], targets["spatial"], strict=True):
        for own, truth in (chances[:3], whole), (chances[3:], cells.any(0)):
            if truth.any():
                errors += [-math.log(p if present else 1 - p) for p, present in zip(own, truth, strict=True)]
    expected = cross_entropy(logits, targets["label"]) + weight * mean(errors or [0])
    output = {"logits": logits, "bottleneck": scores, "global": scores[:, :3].sigmoid()}
    assert loss(output, targets, weight).item() == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def data():
    scenes = acam.load_dataset("scenes", n_images=24)
    return replace(scenes, examples=[replace(x, split="test") for x in scenes.examples])


def test_iou_is_the_mean_over_the_concepts_that_occur(data):
    data = replace(data, examples=[x for x in data.examples if x.label < 4][:8])  # no plain coat
    model, both, either, true = acam.ConceptModel(backbone(), data, "cram"), {}, {}, set()
    with torch.no_grad():
        model.head.spatial.concepts *= 10
    for row, image in enumerate(data.images):
        maps, truth = model.explain(image).maps, data.truth(row, (4, 4))[1]
        for cell in np.ndindex(4, 4):
            top = max(maps, key=lambda name: maps[name][cell])
            for name in truth:
                both[name] = both.get(name, 0) + (name == top and truth[name][cell])
                either[name] = either.get(name, 0) + (name == top or truth[name][cell])
        true |= {name for name, cells in truth.items() if cells.any()}
    overlaps = [both[name] / either[name] for name in true - {"background"}]
    assert "plain coat" not in true and either["plain coat"] and len(set(overlaps)) > 2
    assert acam.evaluate(model, data, batch_size=3).iou == pytest.approx(np.mean(overlaps))


@pytest.mark.parametrize("head", ["cbm", "cram"])
def test_corrections_are_counted_image_by_image(data, head):
    blanks = [replace(x, present=np.zeros(6, bool)) for x in data.examples[:6]]  # these are told nothing
    data = replace(data, examples=[*blanks, *data.examples[6:]])
    model, classes, examples, outcomes = acam.ConceptModel(backbone(), data, head), data.vocabulary.classes, [], []
    with torch.no_grad():  # so that the global concepts decide
        if head == "cbm":
            model.head.out.weight.copy_(torch.eye(6, 12))
        else:
            model.head.whole.out.weight *= 100
    for row, image in enumerate(data.images):
        told = data.truth(row, (4, 4))[0] if row >= 6 else None
        before, after = (classes.index(model.explain(image, x).prediction) for x in (None, told))
        label = (before, after, min({0, 1, 2} - {before, after}))[row % 3]  # so that every outcome occurs
        examples.append(replace(data.examples[row], label=label))
        outcomes.append((before == label, after == label))
    assert {(False, True), (True, False), (False, False)} <= set(outcomes)  # repaired, spoilt and still wrong
    figures = acam.evaluate(model, replace(data, examples=examples), batch_size=5)
    assert figures.accuracy_corrected == pytest.approx(mean(after for _, after in outcomes))
    assert figures.errors_repaired == pytest.approx(mean(after for before, after in outcomes if not before))
