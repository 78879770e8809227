import copy
import math
from statistics import mean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import helpers
from helpers import acam
from helpers.acam import loss
from helpers.acam.fitting import attention_error
from tests.acam.backbones import backbone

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


def test_only_annotated_rows_count_in_the_loss():
    attention = torch.tensor([[0.5, 0.5, 0], [1, 0, 0], [0, 0, 1]])
    assert attention_error(attention, torch.tensor([[1.0, 1, 0], [0, 1, 0], [0, 0, 0]])) == pytest.approx(1)
    assert attention_error(attention, torch.zeros(3, 3)) == 0


@pytest.mark.parametrize(
    ("name", "block"),
    [("timm deit", "blocks.0."), ("timm swin", "layers.1.blocks.0."), ("hf dino", ".0."), ("hf swin", "1.blocks.0.")],
)
def test_only_the_last_blocks_are_tuned(name, block, data):
    shared = backbone(name)
    model = acam.ConceptModel(shared, data, "cram")
    acam.fit(model, data, helpers.Recipe(epochs=1, batch_size=12), n_blocks=1)
    changed = {key for key, x in model.backbone.named_parameters() if not torch.equal(x, shared.get_parameter(key))}
    inside = {key for key, x in shared.named_parameters() if block in key}
    assert inside >= {key for key in changed if "norm" not in key.split(".")[-2]} and len(inside - changed) <= 1
    assert all(weight.requires_grad for weight in model.parameters())


def test_blocks_that_cannot_be_tuned_are_refused(data):
    model, recipe = acam.ConceptModel(backbone(), data, "cram"), helpers.Recipe(epochs=1)
    with pytest.raises(ValueError, match="n_blocks is 2, and the limit is 1"):
        acam.fit(model, data, recipe, n_blocks=2)
    with pytest.raises(ValueError, match="give the data itself"):
        acam.fit(model, acam.Tokens(model.backbone, data), recipe, n_blocks=1)


def test_a_baseline_trains_until_its_validation_likelihood_stops_rising(data):
    model = acam.ConceptModel(backbone(), data, "cbm")
    tokens = acam.Tokens(model.backbone, data)
    assert not acam.fit(copy.deepcopy(model), tokens, helpers.Recipe(epochs=2)).attrs["converged"]
    history = acam.fit(model, tokens, helpers.Recipe(epochs=40, schedule="cosine", keep="last"), converge=True)
    assert history.attrs["converged"] and history.epoch.max() == history.score[1:].idxmax() + 20
    chances = [model.explain(data.images[i]).probabilities.iloc[data.labels[i]] for i in data.rows("validate")]
    assert history.score[1:].max() == pytest.approx(np.log(chances).mean(), abs=0.0051)


@pytest.mark.parametrize("setting", [{"psi": 2}, {"pyramid_size": 24}])
def test_a_checkpoint_is_tied_to_the_heads_settings(data, setting, tmp_path):
    vit, recipe = backbone(), helpers.Recipe(epochs=1, batch_size=8)
    tokens = acam.Tokens(vit, data)
    acam.fit(acam.ConceptModel(vit, data), tokens, recipe, path=tmp_path)
    with pytest.raises(ValueError, match="architecture"):
        acam.fit(acam.ConceptModel(vit, data, **setting), tokens, recipe, path=tmp_path)
