"""What `audit` takes and says, on networks so plain that the truth is known exactly."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import helpers
from helpers.data.images import items_of
from helpers.network.layers import choose_layers
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:With only")
USED, OPPOSED, UNUSED, CLASS = range(4)
WORTH = {USED: 8 / 3, OPPOSED: -4 / 3}  # in the margin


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


def foreign(x):
    """The same images as another collection would give them, in channels that the model ignores."""
    return x + (torch.arange(12) >= 8)[:, None, None]


def job(seed=0, **changes):
    marks = {"used": USED, "opposed": OPPOSED, "unused": UNUSED}
    concepts = {name: images(15, seed + 1 + mark, mark) for name, mark in marks.items()} | {
        "fake": images(15, seed + 5)
    }
    inputs = images(12, seed + 7, USED, OPPOSED, UNUSED)
    return {"concepts": concepts, "random": images(120, seed + 6), "inputs": inputs, "target": 1} | changes


def rows_of(model=None, **changes):
    """An audit's table by concept, at the first layer unless `changes` say otherwise."""
    given = job(layers="0", batch_size=64) | changes
    return helpers.audit(model or network(), **given).table.set_index("concept")


@pytest.fixture(scope="module")
def report():
    return helpers.audit(network(), **job(), layers=["0", "1"])


def test_known_answers(report):
    table = report.table.set_index("concept")
    verdicts = {"used": "relies", "opposed": "opposes", "unused": "negligible", "fake": "unclear"}
    assert table.verdict.to_dict() == verdicts and table.reliance.is_monotonic_decreasing
    assert table.reliance[["used", "opposed", "unused"]].tolist() == pytest.approx([8 / 3, -4 / 3, 0], abs=0.15)
    assert table.present["used"] == table.auc["used"] == table.flipped["used"] == 1 and table.flipped["unused"] < 0.2
    assert "held-out images" in table.note["fake"]
    assert report.by_input.groupby("concept").reliance.mean()["used"] == pytest.approx(table.reliance["used"], abs=1e-5)


def test_the_table_keeps_its_columns(report):
    columns = "target concept layer reliance reliance_low reliance_high verdict auc present flipped placebo margin"
    assert list(report.table) == [*columns.split(), "input_accuracy", "n_concept", "n_inputs", "note"]


def test_the_order_of_the_images_and_the_batch_size_change_nothing():
    given = job(random=images(30, 6))
    backwards = {name: examples.flip(0) for name, examples in reversed(given["concepts"].items())}
    turned = rows_of(concepts=backwards, random=given["random"].flip(0), inputs=given["inputs"].flip(0), batch_size=1)
    pd.testing.assert_frame_equal(turned, rows_of(**given), atol=1e-4)


def lone_logit(*ends, class_names=None):
    model = network()
    model[3].weight.data = model[3].weight.data[1:]
    model[3].bias.data = model[3].bias.data[1:]
    return helpers.load_model(nn.Sequential(*model, *ends), class_names=class_names)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (network, {"layers": ["2", "0"]}),
        (network, {"dtype": torch.bfloat16}),
        (lambda: nn.Sequential(*network(), nn.Softmax(1)), {}),
        (lambda: nn.Sequential(*network(), nn.Sigmoid()), {}),
        (lambda: lone_logit(nn.Sigmoid(), class_names=["no", "yes"]), {"target": "no"}),
    ],
    ids=["layers out of order", "half precision", "softmax", "sigmoid", "the other side of a lone logit"],
)
def test_the_store_gives_what_a_live_pass_does(build, options, tmp_path):
    given = {"concepts": {"used": images(15, 1, USED)}, "random": images(60, 6), "inputs": images(8, 7, USED)} | options
    model = build()
    live = rows_of(model, **given)
    assert abs(live.reliance.item()) == pytest.approx(WORTH[USED], abs=0.2)
    seen = []
    model.register_forward_pre_hook(lambda _, x: seen.append(len(x[0])))
    for _ in "written", "read":
        seen.clear()
        pd.testing.assert_frame_equal(rows_of(model, **given, path=tmp_path), live, atol=1e-4)
    assert max(seen) < 8  # only the checks and the maps ran


def test_the_order_of_the_layers_changes_nothing():
    pd.testing.assert_frame_equal(rows_of(layers=["2", "0"]), rows_of(layers=["0", "2"]))


def test_a_target_function_has_no_answers_to_change_and_keeps_nothing_on_disk(tmp_path):
    table = rows_of(target=lambda output: output[:, 1].detach(), path=tmp_path)
    assert table.verdict["used"] == "relies" and table[["flipped", "input_accuracy"]].isna().all(axis=None)
    assert not list(tmp_path.iterdir())


def test_a_small_mean_does_not_clear_what_may_be_hidden():
    rare = torch.cat([images(5, 1, USED), images(196, 2)])
    common = torch.cat([images(36, 1, UNUSED), images(84, 2)])
    for doubtful, reason in [
        (rows_of(network(24.0), inputs=rare, bound=0.6).loc["used"], "some inputs"),
        (rows_of(random=common, bound=1).loc["unused"], "random images show it"),
    ]:
        assert doubtful.verdict == "unclear" and reason in doubtful.note


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_a_few_images_can_be_explained(n):
    row = rows_of(inputs=images(n, 9, USED)).iloc[0]
    assert (row.name, row.verdict, row.n_inputs) == ("used", "relies", n)
    assert row.reliance_low < WORTH[USED] < row.reliance_high
    assert ("these inputs alone" in row.note, "too few to show" in row.note) == (n <= 2, n <= 3)


def test_the_fewest_images_that_are_allowed_find_a_clear_mark():
    with pytest.warns(UserWarning, match="With only 15 random"):
        row = rows_of(concepts={"used": images(6, 1, USED)}, random=images(15, 2), inputs=images(12, 7, USED)).iloc[0]
    assert row.verdict == "relies" and row.reliance_low < WORTH[USED] < row.reliance_high


def test_examples_of_few_groups_get_no_verdict(tmp_path):
    given = pictures_job()
    concepts = {"one patient": toys.folder(tmp_path / "a", range(8))}
    random = toys.folder(tmp_path / "random", range(100, 120))
    inputs = toys.folder(tmp_path / "inputs", range(20, 25))
    given |= {"concepts": concepts, "random": random, "inputs": inputs, "layers": "one"}
    row = rows_of(toys.cnn(), **given, groups=lambda path: "a" if path.parent.name == "a" else path.name).iloc[0]
    assert row.verdict == "unclear" and "of only one group" in row.note


def test_an_image_may_be_in_two_concepts_or_among_the_random_ones():
    used = images(30, 1, USED)
    random = torch.cat([images(120, 6), used[:3]])
    with pytest.warns(UserWarning, match="Overlap"):
        table = rows_of(concepts={"a": used, "b": used}, random=random, inputs=images(12, 7, USED))
    assert table.reliance.tolist() == pytest.approx([WORTH[USED]] * 2, abs=0.4)
    assert set(table.verdict) == {"relies"} and table.note.str.contains("nearly the same").all()


def test_a_constant_margin_rests_on_nothing():
    table = rows_of(target=lambda output: 0 * output[:, 0] + 3)
    assert (table[["reliance", "reliance_low", "reliance_high"]].abs() < 1e-9).all(axis=None)
    assert table.verdict["used"] == "negligible"


def test_the_scale_of_the_activations_changes_nothing():
    model = network()
    model[0].weight.data *= 1e25
    model[3].weight.data /= 1e25
    pd.testing.assert_frame_equal(rows_of(model), rows_of(), atol=1e-4)


def test_a_model_may_take_several_inputs():
    class WithAge(nn.Sequential):
        def forward(self, image, age):
            return super().forward(image) + age

    def with_age(x):
        return [{"image": one, "age": torch.tensor([0.0, 1.0])} for one in x]

    given = {"random": with_age(images(60, 6)), "inputs": with_age(images(8, 7, USED))}
    row = rows_of(WithAge(*network()), concepts={"used": with_age(images(15, 1, USED))}, **given).iloc[0]
    assert row.reliance == pytest.approx(WORTH[USED], abs=0.2)
    assert row.margin == pytest.approx(WORTH[USED] + 0.5, abs=0.3)


def test_an_image_that_gives_nan_is_named():
    inputs = images(12, 7, USED)
    inputs[9, USED] = -1
    with pytest.raises(ValueError, match=r"margin of 'lambda' is NaN or infinite for inputs\[9\]"):
        rows_of(inputs=inputs, target=lambda output: (output[:, 1] + 5).log())
    inputs[9, USED] = 3e38  # whose sum overflows
    with pytest.raises(ValueError, match=r"Layer '0' has NaN or infinite activations for inputs\[9\]"):
        rows_of(inputs=inputs)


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
        assert "relies" not in set(helpers.audit(network(), **job(inputs=images(60, 50))).table.verdict)
    with pytest.warns(UserWarning, match=r"'used': it seems absent from all but \d of the inputs"):
        helpers.audit(network(), **job(inputs=torch.cat([images(1, 3, USED), images(79, 50)])))


def test_a_lone_logit_that_the_examples_lean_to_is_named():
    examples = torch.cat([images(9, 1, UNUSED, shift=1.5), images(11, 2, UNUSED)])
    model = lone_logit(class_names=["no", "yes"])
    with pytest.warns(UserWarning, match="are called 'yes', against"):
        rows_of(model, concepts={"mark": examples}, random=images(120, 6, shift=-1), target="yes")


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

    other_side = rows_of(lone_logit(Calibrated(), class_names=["no", "yes"]), target="no")
    assert set(other_side.verdict) == {"unclear"} and other_side.note.str.contains("without its calibration").all()


def test_many_similar_concepts_get_a_warning_each():
    concepts = {f"c{i}": images(15, 20 + i, USED) for i in range(9)}
    report = helpers.audit(network(), **job(concepts=concepts), layers="0")
    assert sum("nearly the same" in text for text in report.provenance["warnings"]) == 8
    assert report.table.note.str.contains("nearly the same").all()
    assert report.table.note.str.contains("and 3 more").any()


def test_a_map_peaks_where_the_mark_is_at_the_amount_that_the_input_holds():
    def marked(n, seed, strength):
        x = 0.1 * toys.noise(n, seed)
        x[:, 0, 2, 5] += 3 * strength
        return x

    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    model.load_state_dict({"0.weight": torch.eye(3)[..., None, None], "0.bias": torch.zeros(3)})
    inputs = torch.cat([marked(1, 3, 0.5), marked(1, 4, 1)])
    report = helpers.audit(model, {"dot": marked(15, 1, 1)}, marked(60, 2, 0), inputs, 0, layers="0")
    _, maps = report.maps("dot")
    assert maps[:, 2, 5] == pytest.approx([1, 0.5], abs=0.12) and (maps > 0.1).sum() == 2

    absent = helpers.audit(model, {"dot": marked(15, 1, 1)}, marked(60, 2, 0), marked(2, 3, 0), 0, layers="0")
    assert absent.table.present.item() == 0 and [len(part) for part in absent.maps("dot")] == [1, 1]


def test_shuffled_positions_or_none_give_no_maps():
    given = pictures_job()
    [name] = given["concepts"]
    given["inputs"] = [toys.picture(i).point(lambda x: x // 2) for i in range(20, 29)]
    model = toys.cnn()
    model.one.register_forward_hook(lambda module, inputs, output: output.flip(2, 3))
    for layer in "one", "head.1":
        report = helpers.audit(model, **given, layers=layer)
        assert report.table.present.item() > 0 and [len(part) for part in report.maps(name)] == [0, 0]


def test_any_output_gives_the_same_margin():
    expected = rows_of().reliance
    for model, target, sign in [
        (nn.Sequential(*network(), nn.Softmax(1)), 1, 1),
        (network(), lambda output: output[:, 1] - output[:, 0], 1),
        (lone_logit(), 0, 1),
        (lone_logit(class_names=["no", "yes"]), "yes", 1),
        (lone_logit(class_names=["no", "yes"]), "no", -1),
    ]:
        np.testing.assert_allclose(rows_of(model, target=target).reliance[expected.index], sign * expected, atol=1e-4)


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


def test_too_many_concepts_are_refused_before_an_image_is_read():
    class Unread:
        def __len__(self):
            return 10

        def __getitem__(self, i):
            pytest.fail("an image was read")

    with pytest.raises(ValueError, match="201 concepts, and the limit is 200"):
        helpers.audit(network(), {f"c{i}": Unread() for i in range(201)}, Unread(), Unread(), 1)


def test_a_layer_that_is_too_wide_or_constant_is_refused():
    with pytest.raises(ValueError, match="10,800 channels, and the limit is 8,192"):
        rows_of(nn.Sequential(nn.Upsample(scale_factor=5), nn.Flatten(), nn.Linear(10800, 2)), layers="1")
    dead = network()
    dead[0].weight.data.zero_()
    with pytest.raises(ValueError, match="the same for all the random images"):
        rows_of(dead)


@pytest.mark.parametrize(
    ("name", "expected", "last"),
    [
        ("resnet18", ["layer2", "layer3", "layer4"], []),
        ("torchvision:resnet18", ["layer2", "layer3", "layer4"], []),
        ("vit_tiny_patch16_224", ["blocks.4", "blocks.6", "blocks.8"], ["norm"]),
        ("convnext_atto", ["stages.1", "stages.2", "norm_pre"], []),
    ],
)
def test_layers_are_chosen(name, expected, last):
    model = helpers.load_model(name, pretrained=False)
    example = items_of([toys.picture(0)])
    assert choose_layers(model, example) == expected
    assert choose_layers(model, example, with_last=True) == expected + last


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
