from dataclasses import replace
from statistics import mean

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from helpers import acam
from helpers.acam.feed import Feed
from helpers.acam.fitting import attention_error
from tests.acam.backbones import backbone


@pytest.fixture
def tested(data):
    return replace(data, examples=[replace(x, split="test") for x in data.examples[:24]])


def test_the_figures_match_a_naive_count(data):
    data = replace(data, examples=[replace(x, split="test") for x in data.examples[:12]])
    model = acam.ConceptModel(backbone(), data, "cram")
    images, targets = default_collate(list(Feed(model, data, "test")))
    output, hits, chances, right = model(images), [], [], []
    for attention, truth in zip(output["spatial"].flatten(0, 1), targets["spatial"].flatten(0, 1), strict=True):
        right.append(truth[attention.argmax()].item())
        if not truth[-1]:
            hits.append(right[-1])
            chances.append(truth.mean().item())
    errors = [
        2 * (t.sum() - t[a.topk(int(t.sum())).indices].sum()) / 6
        for a, t in zip(output["global"], targets["global"], strict=True)
    ]
    expected = {"accuracy": (output["logits"].argmax(1) == targets["label"]).double().mean(), "px_tpr": np.mean(hits)}
    expected["attention_error"] = attention_error(output["spatial"], targets["spatial"]).item()
    expected |= {"px_tpr_chance": np.mean(chances), "pixel_accuracy": np.mean(right), "concept_error": np.mean(errors)}
    figures = acam.evaluate(model, data, batch_size=5)
    np.testing.assert_allclose(figures[list(expected)], list(expected.values()), atol=1e-6)
    assert acam.evaluate(acam.ConceptModel(backbone(), data, "linear"), data).count() == 1


def test_iou_is_the_mean_over_the_concepts_that_occur(tested):
    data = replace(tested, examples=[x for x in tested.examples if x.label < 4][:8])  # no plain coat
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
def test_corrections_are_counted_image_by_image(tested, head):
    blanks = [replace(x, present=np.zeros(6, bool)) for x in tested.examples[:6]]  # these are told nothing
    data = replace(tested, examples=[*blanks, *tested.examples[6:]])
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
