"""The audit, on networks so plain that the truth is known exactly."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import helpers
from helpers.data.images import items_of
from helpers.network.layers import choose_layers
from helpers.reliance import detectors
from helpers.reliance.detectors import Ridge
from helpers.reliance.samples import Sample
from helpers.reliance.verdicts import Reliance, disagreement, judge
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:With only")
USED, OPPOSED, UNUSED, CLASS = range(4)


def network(weight=8.0):
    """Class 1's margin is the mean over 36 positions of three of the twelve channels."""
    model = nn.Sequential(nn.Conv2d(12, 12, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 2))
    rows = torch.zeros(2, 12)
    rows[1, [USED, OPPOSED, CLASS]] = torch.tensor([weight, -4, 1])
    state = {"0.weight": torch.eye(12)[..., None, None], "0.bias": torch.zeros(12), "3.weight": rows}
    model.load_state_dict(state | {"3.bias": torch.tensor([0, -0.5])})
    return model


def images(n, seed, *marks, shift=0.0):
    """A mark adds 3 to its channel at four positions, and so a third of that channel's weight to the margin."""
    x, rng = 0.2 * toys.noise(n, seed, shape=(12, 6, 6)), np.random.default_rng(seed)
    x[:, CLASS] += shift
    for one in x:
        for mark, corner in zip(marks, rng.permutation(9), strict=False):
            one[mark].unfold(0, 2, 2).unfold(1, 2, 2)[corner // 3, corner % 3] += 3
    return x


def job(seed=0, **changes):
    marks = {"used": USED, "opposed": OPPOSED, "unused": UNUSED}
    concepts = {name: images(15, seed + 1 + mark, mark) for name, mark in marks.items()} | {
        "fake": images(15, seed + 5)
    }
    inputs = images(12, seed + 7, USED, OPPOSED, UNUSED)
    return {"concepts": concepts, "random": images(120, seed + 6), "inputs": inputs, "target": 1} | changes


@pytest.fixture(scope="module")
def report():
    return helpers.audit(network(), **job())


def test_known_answers(report):
    table = report.table.set_index("concept")
    verdicts = {"used": "relies", "opposed": "opposes", "unused": "negligible", "fake": "unclear"}
    assert table.verdict.to_dict() == verdicts and table.reliance.is_monotonic_decreasing
    assert table.reliance[["used", "opposed", "unused"]].tolist() == pytest.approx([8 / 3, -4 / 3, 0], abs=0.15)
    assert table.present["used"] == table.auc["used"] == table.flipped["used"] == 1 and table.flipped["unused"] < 0.2
    assert "held-out images" in table.note["fake"]
    assert report.by_input.groupby("concept").reliance.mean()["used"] == pytest.approx(table.reliance["used"], abs=1e-5)


def test_intervals_cover_the_truth_and_fakes_get_no_verdict():
    tables = pd.concat(
        [helpers.audit(network(), **job(10 * seed), layers="0", batch_size=64).table for seed in range(12)]
    ).set_index("concept")
    used = tables.loc["used"]
    assert ((used.reliance_low < 8 / 3) & (used.reliance_high > 8 / 3)).mean() >= 0.75
    assert (tables.verdict["fake"] == "unclear").all()
    assert set(tables.verdict["unused"]) <= {"negligible", "unclear"} and (tables.verdict["used"] == "relies").all()


def test_the_interval_resamples_the_inputs_and_keeps_their_groups_together():
    def width(inputs, **options):
        row = helpers.audit(network(), **job(inputs=inputs), **options).table.set_index("concept").loc["used"]
        return row.reliance_high - row.reliance_low

    mixed = torch.cat([images(4, 1, USED), images(4, 2)])
    assert width(mixed) > 1.3 * width(images(8, 1, USED))
    grouped = [item.__class__(item.name, item.source, i, group=i // 2) for i, item in enumerate(items_of(mixed))]
    assert width(helpers.data.ImageSet("grouped", grouped)) > 1.3 * width(mixed)


def test_a_row_ignores_order_neighbours_batch_size_and_the_store(report, tmp_path):
    given = job()
    alone = {"concepts": {"used": given["concepts"]["used"].flip(0)}, "random": given["random"].flip(0)}
    for options in {"batch_size": 5}, {"path": tmp_path}, {"path": tmp_path}:
        row = helpers.audit(network(), **given | alone, **options).table
        pd.testing.assert_frame_equal(row, report.table[:1], atol=1e-3)


def test_a_small_mean_does_not_clear_what_may_be_hidden():
    def row(model, concept="used", **changes):
        return helpers.audit(model, **job(**changes)).table.set_index("concept").loc[concept]

    class TwoStreams(nn.Module):
        def __init__(self):
            super().__init__()
            self.near, self.far = network(0.0), network()

        def forward(self, x):
            return self.near(x) + self.far(x)

    rare = torch.cat([images(4, 1, USED), images(196, 2)])
    common = torch.cat([images(36, 1, UNUSED), images(84, 2)])
    for doubtful, reason in [
        (row(TwoStreams(), layers="near.0"), "goes around"),
        (row(network(16.0), inputs=torch.cat([images(1, 3, USED), rare]), bound=1), "some inputs"),
        (row(network(), "unused", random=common, bound=1), "random images show it"),
    ]:
        assert doubtful.verdict == "unclear" and reason in doubtful.note


def test_one_image_can_be_explained():
    row = helpers.audit(network(), **job(inputs=images(1, 9, USED))).table.iloc[0]
    assert (row.concept, row.verdict, row.n_inputs) == ("used", "relies", 1) and "these inputs alone" in row.note


def test_pairs_leave_out_what_else_the_images_hold():
    marked, plain = images(20, 1, UNUSED, shift=1.5), images(20, 1, shift=1.5)
    concepts = {"confounded": marked, "paired": helpers.data.pairs(marked, plain)}
    with pytest.warns(UserWarning, match="'confounded': the model takes 100% of its images for 1"):
        table = helpers.audit(network(), **job(concepts=concepts, inputs=images(12, 2, UNUSED, shift=1.5))).table
    assert table.verdict[table.concept == "paired"].item() == "negligible"
    assert table.reliance[table.concept == "confounded"].item() > 0.1


def test_pairs_of_files_are_matched_by_name(tmp_path):
    first, second = toys.folder(tmp_path / "a", range(3)), toys.folder(tmp_path / "b", range(3))
    paired = helpers.data.pairs(first, sorted(second.iterdir(), reverse=True))
    assert [item.twin.path.name for item in items_of(paired)] == paired.names
    for other, message in (range(1, 4), "same name"), (range(5, 8), "same name"), (range(4), "but 4 without"):
        with pytest.raises(ValueError, match=message):
            helpers.data.pairs(first, toys.folder(tmp_path / str(other), other))


def test_warnings():
    concepts = {name: images(20, i, UNUSED, shift=0.6) for i, name in enumerate("ab")}
    concepts["other class"] = images(20, 3, OPPOSED, shift=0.6)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        given = job(concepts=concepts, random=images(120, 4, shift=0.6), inputs=images(12, 5, UNUSED, shift=0.6))
        said = " ".join(helpers.audit(network(), **given).provenance["warnings"])
    assert said == " ".join(str(x.message) for x in caught)
    assert "'a' and 'b' are nearly the same" in said and "'a' and 'other class'" not in said
    assert "'other class': its images differ from the random ones in class" in said
    with pytest.warns(UserWarning, match="'used': it seems absent"):
        assert "relies" not in set(helpers.audit(network(), **job(inputs=images(12, 5))).table.verdict)
    with pytest.warns(UserWarning, match=r"'used': it seems absent from all but \d of the inputs"):
        helpers.audit(network(), **job(inputs=torch.cat([images(1, 3, USED), images(79, 50)])))


def pictures_job(**changes):
    concepts = {"<b>$a_b$</b>": [toys.picture(i).point(lambda x: x // 2) for i in range(15)]}
    random, inputs = ([toys.picture(i) for i in seeds] for seeds in (range(100, 170), range(20, 29)))
    return {
        "concepts": concepts,
        "random": random,
        "inputs": inputs,
        "target": 1,
        "preprocess": toys.preprocess,
    } | changes


def test_an_edit_of_the_pixels_matches_predict(cnn):
    def blacken(image):
        image.paste(0, (0, 0, 8, 6))
        return image

    given = pictures_job()
    cnn.head[2].bias.data -= helpers.predict(cnn, given["inputs"], preprocess=toys.preprocess).mean(0)
    row = helpers.audit(cnn, **given, edits={"black": blacken}).edits.iloc[0]
    assert given["inputs"][0].tobytes() == toys.picture(20).tobytes()
    sides = given["inputs"], [blacken(x.copy()) for x in given["inputs"]]
    before, after = (helpers.predict(cnn, x, preprocess=toys.preprocess) for x in sides)
    change = (after - before) @ torch.tensor([-0.5, 1, -0.5])
    expected = [change, before.argmax(1) == 1, after.argmax(1) == 1, before.argmax(1) != after.argmax(1)]
    assert row[["change", "accuracy", "accuracy_edited", "flipped"]].tolist() == pytest.approx(
        [float(x.float().mean()) for x in expected], abs=1e-5
    )
    assert row.change_low < row.change < row.change_high and row.flipped > 0


@pytest.mark.parametrize(
    ("last", "other_weight", "verdict"),
    [
        (nn.Identity(), 8, "unclear"),
        (nn.Identity(), 16, "unclear"),  # the margin says that it opposes the label that it decides
        (nn.Sigmoid(), 8, "relies"),
        (nn.Softmax(1), 8, "negligible"),
        (nn.LogSoftmax(1), 16, "opposes"),
    ],
)
def test_a_concept_that_raises_every_output_is_cleared_only_among_rival_classes(last, other_weight, verdict):
    model = network()
    model[3].weight.data[0, USED] = other_weight
    given = job(concepts={"used": images(15, 1, USED)}, inputs=images(12, 7, USED))
    row = helpers.audit(nn.Sequential(*model, last), **given, layers="0").table.iloc[0]
    assert row.verdict == verdict
    assert ("separate labels" in row.note) == (verdict == "unclear")


def test_probabilities_with_no_logits_behind_them_clear_nothing():
    class Calibrated(nn.Module):
        def forward(self, logits):
            return 0.4 + 0.2 * logits.sigmoid()

    def row(**changes):
        given = job(concepts={"used": images(15, 1, USED)}, inputs=images(12, 7, USED), layers="0", **changes)
        return helpers.audit(nn.Sequential(*model, Calibrated()), **given).table.iloc[0]

    model = network()
    model[3].bias.data[1] = 0.5  # so that no answer flips
    for unclear, advice in (row(), "without its calibration"), (row(target=lambda x: x[:, 1]), "set bound="):
        assert unclear.verdict == "unclear" and unclear.note.count(advice) == 1
    assert row(target=lambda x: x[:, 1], bound=0.01).verdict == "relies"


def test_many_similar_concepts_cost_a_test_and_a_warning_each(monkeypatch):
    calls = []
    monkeypatch.setattr(detectors, "are_separated", lambda *scores: calls.append(scores) or True)
    concepts = {f"c{i}": images(15, 20 + i, USED) for i in range(9)}
    report = helpers.audit(network(), **job(concepts=concepts), layers="0")
    assert len(calls) == 9
    assert sum("nearly the same" in text for text in report.provenance["warnings"]) == 8
    assert report.table.note.str.contains("and 3 more").all()


def test_shuffled_positions_give_no_maps():
    model = toys.cnn()
    model.one.register_forward_hook(lambda module, inputs, output: output.flip(2, 3))
    report = helpers.audit(model, **pictures_job(), layers="one")
    assert [len(part) for part in report.maps("<b>$a_b$</b>")] == [0, 0]


def test_any_output_gives_the_same_margin(report):
    squashed, lone = nn.Sequential(*network(), nn.Softmax(1)), network()
    lone[3].weight.data, lone[3].bias.data = lone[3].weight.data[1:], lone[3].bias.data[1:]
    for model, target in (squashed, 1), (lone, 0), (network(), lambda output: output[:, 1] - output[:, 0]):
        table = helpers.audit(model, **job(target=target)).table
        np.testing.assert_allclose(table.reliance, report.table.reliance, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": ["7"]}, "no layer"),
        ({"random": None}, "Give random="),
        ({"target": "zebra"}, "no class names"),
        ({"concepts": {"few": images(3, 0)}}, "3 distinct images"),
        ({"random": images(9, 0)}, "9 distinct random"),
        ({"bound": 0}, "bound"),
        ({"edits": {"a": lambda image: image}}, "is a tensor"),
        ({"edits": [Image.Image.copy]}, "mapping"),
    ],
)
def test_bad_input_stops_before_the_network_runs(change, message):
    model = network()
    model.register_forward_pre_hook(lambda *_: pytest.fail("the network ran"))
    with pytest.raises((ValueError, TypeError), match=message):
        helpers.audit(model, **job(**change))


def test_a_layer_whose_patches_reach_nothing_clears_no_concept():
    with pytest.raises(ValueError, match="do not reach the answer"):
        helpers.audit(toys.vit(), **pictures_job(), layers="blocks.1")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet18", ["layer2", "layer3", "layer4"]),
        ("torchvision:resnet18", ["layer2", "layer3", "layer4"]),
        ("vit_tiny_patch16_224", ["blocks.4", "blocks.6", "blocks.8"]),
        ("convnext_atto", ["stages.1", "stages.2", "norm_pre"]),
    ],
)
def test_layers_are_chosen(name, expected):
    assert choose_layers(helpers.load_model(name, pretrained=False), items_of([toys.picture(0)])) == expected


@given(st.integers(4, 30), st.integers(1, 5), st.integers(1, 7))
def test_whitening_matches_a_float64_covariance(n, n_positions, batch_size):
    x = toys.noise(n, n, shape=(4, n_positions)) * torch.tensor([[1], [3], [0.5], [2]]) + 1e3
    values = positions(x, Geometry("layer", (4, n_positions), "first"))
    moments = Moments(values[:batch_size], "layer")
    for batch in values.split(batch_size):
        moments.add(batch)
    colouring = moments.background(torch.ones(1, n)).colouring
    covariance = np.mean([np.cov(values[:, i].double().T) for i in range(n_positions)], 0)
    expected = 0.9 * covariance + 0.1 * np.trace(covariance) / 4 * np.eye(4)
    np.testing.assert_allclose(colouring.T @ colouring, expected, rtol=1e-3, atol=1e-3)


@given(st.lists(st.integers(0, 12), min_size=8, max_size=60), st.integers(2, 30))
def test_no_group_is_both_held_out_and_fitted(groups, n_held):
    sample = Sample(items_of(toys.noise(len(groups), 0)), np.array(groups))
    held, fitted = sample.split(n_held, 100)
    assert not set(held.keys) & set(fitted.keys) and 0 < len(held) <= n_held
    assert len({(key, *row) for key, row in zip(groups, sample.weights().T.tolist(), strict=True)}) == sample.n_groups


def test_the_middle_layer_is_taken():
    assert [median_index(np.array(x)[:, None]).item() for x in ([0.1, 5, 2], [-3, 1], [0.5, 1], [7])] == [2, 0, 1, 0]


@pytest.mark.parametrize(
    ("numbers", "detected", "absent", "verdict"),
    [
        ((1, 0.5, 1.5), True, False, "relies"),
        ((-1, -1.5, -0.5), True, False, "opposes"),
        ((0.1, -0.1, 0.29), True, True, "negligible"),
        ((0, -0.01, 0.01), False, False, "unclear"),
        ((0.2, 0.1, 0.31), True, False, "unclear"),
        ((1, 0.1, 1.9), True, False, "unclear"),
        ((0.35, 0.3, 0.4), True, False, "unclear"),  # no more than the placebo
        ((1, 0.5, 1.5), True, True, "unclear"),
    ],
)
def test_the_rule(numbers, detected, absent, verdict):
    given, advice = judge(
        Reliance("layer", *numbers, detected, absent), "" if detected else "why", placebo=0.4, bound=0.3
    )
    assert given == verdict and bool(advice) == (verdict == "unclear")


def test_layers_that_disagree_are_named_and_their_median_clears_nothing():
    swin = Reliance("a", 0.01, -0.1, 4.7, True, False, by_layer={"a": 0.01, "b": -0.22, "c": 4.7})
    verdict, advice = judge(swin, "", placebo=0.05, bound=0.3)
    assert verdict == "unclear" and "disagree (0.01 at a, -0.22 at b, 4.70 at c)" in advice
    for falls in [0.2, -0.2], [3, 4.7], [5], []:  # too small to matter, near enough, or nothing to compare
        assert not disagreement(replace(swin, by_layer=dict(enumerate(falls))), bound=0.3)


class SideBranches(nn.Module):
    """The answer rests on `main`. It passes `side` too, but takes almost nothing from it."""

    def __init__(self):
        super().__init__()
        self.main, self.side, self.other = network(), network(), network()

    def forward(self, x):
        return self.main(x) + 1e-3 * (self.side(x) + self.other(x))


@pytest.mark.parametrize("main_auc", [1, 0.8], ids=["detects it as well", "detects it less well"])
def test_one_layer_with_a_large_fall_prevents_negligible(main_auc, monkeypatch):
    def auc(detector):
        return main_auc if detector is learned[0].detectors["main.0"] else 1

    def learn(*arguments):
        learned.append(real_learn(*arguments))
        return learned[0]

    learned, real_learn = [], detectors.Learner.learn
    monkeypatch.setattr(detectors.Learner, "learn", learn)
    monkeypatch.setattr(detectors.Detector, "auc", property(auc))
    monkeypatch.setattr("helpers.reliance.audit._is_bypassed", lambda *_: False)
    texture = torch.eye(12)[USED, :, None, None]  # it covers the picture, so the median is taken
    given = job(concepts={"texture": images(15, 1) + texture}, inputs=images(12, 7) + texture)
    report = helpers.audit(SideBranches(), **given, layers=["main.0", "side.0", "other.0"])
    row = report.table.iloc[0]
    assert abs(row.reliance) < 0.05 and report.by_layer.reliance.max() == pytest.approx(8, abs=1)
    assert row.verdict == "unclear" and row.note.count("the layers disagree") == 1
    assert "The layers disagree" in report.to_html()


def test_tcavs_overall_interval_counts_the_inputs():
    def widths(spread):
        inputs = spread * toys.noise(24, 3, shape=(2,)) + torch.tensor([1, 0])
        sets = {"c": toys.noise(400, 1, shape=(2,)) + torch.tensor([1, 2])}, toys.noise(900, 2, shape=(2,))
        job = *sets, inputs, lambda x: x.square().sum(1)
        row = helpers.tcav(nn.Sequential(nn.Identity()), "0", *job, n_sets=2, set_size=300).table.iloc[0]
        return row.effect_high - row.effect_low, row.overall_high - row.overall_low

    alike, varied = widths(1e-3), widths(1)
    assert alike[1] == pytest.approx(alike[0], rel=0.01)
    assert 0.4 < varied[1] / (2 * 1.96 * 2 / 24**0.5) < 2.5  # the gradient turns by 1 / sqrt(24), towards a gap of 2
    assert varied[1] > 2 * varied[0]


def merging():
    """From its second layer on, it cannot tell the unused channel's mark from the used one's, and relies on both."""
    first, *rest = network()
    merge = nn.Conv2d(12, 12, 1, bias=False)
    merge.weight.data = torch.eye(12)[..., None, None].clone()
    merge.weight.data[[USED, UNUSED], UNUSED] = torch.tensor([1.0, 0])[:, None, None]
    return nn.Sequential(first, merge, nn.Identity(), *rest)


def test_a_mark_gets_no_credit_for_one_that_late_layers_confuse_with_it():
    concepts = {"there": images(15, 1, USED), "elsewhere": images(15, 2, UNUSED)}
    report = helpers.audit(merging(), **job(concepts=concepts, inputs=images(12, 7, USED)), layers=["2", "1", "0"])
    table = report.table.set_index("concept")
    assert table.reliance[["there", "elsewhere"]].tolist() == pytest.approx([8 / 3, 0], abs=0.2)
    assert table.verdict["there"] == "relies" and table.verdict["elsewhere"] == "unclear"
    assert table.present["elsewhere"] == 0


def test_a_mark_that_is_fainter_in_the_inputs_is_not_cleared():
    faint = 0.85 * images(30, 7) + 0.15 * images(30, 7, USED)
    row = helpers.audit(network(40.0), **job(concepts={"used": images(15, 1, USED)}, inputs=faint)).table.iloc[0]
    assert row.verdict in ("relies", "unclear") and row.reliance_high > 0.3
