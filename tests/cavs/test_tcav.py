from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import nn

import helpers
from helpers.cavs.methods import METHODS
from tests import toys
from tests.captum_peer import MeanDifference, captum_scores
from tests.toys import noise

pytestmark = pytest.mark.filterwarnings("ignore:No image of", "ignore:The model's accuracy")
CONCEPTS = {"a": noise(12, 1, 0.2), "b": noise(12, 2, -0.2)}
RANDOMS = {f"r{i}": noise(10 + i, 10 + i) for i in range(4)}


@pytest.mark.parametrize("method", METHODS)
def test_every_column_matches_a_naive_float64_loop(cnn, job, method):
    result = helpers.tcav(cnn, **job | {"concepts": CONCEPTS, "random": RANDOMS}, method=method)
    for row in result.table.itertuples():
        # SGD and cross-validation depend on the order of the rows, so take the order that the seed gives.
        concept = toys.naive(cnn, row.layer, CONCEPTS[row.concept][np.random.default_rng([0, 0]).permutation(12)])[0]
        randoms = [toys.naive(cnn, row.layer, x)[0] for x in RANDOMS.values()]
        gradients = toys.naive(cnn, row.layer, job["inputs"])[1]
        cavs = [helpers.fit_cav(concept, random, method) for random in randoms]
        vectors = np.array([cav.vector for cav in cavs])
        scores = (gradients @ vectors.T > 0).mean(0)
        assert (row.score, row.score_std) == pytest.approx((scores.mean(), scores.std(ddof=1)))
        own = result.sensitivities.query("concept == @row.concept and layer == @row.layer")
        np.testing.assert_allclose(own.sensitivity, gradients @ vectors.mean(0), atol=2e-4)
        mean, length = result.cavs[row.concept, row.layer], np.linalg.norm(vectors.sum(0))
        np.testing.assert_allclose(mean.vector, vectors.sum(0) / length, atol=2e-3)
        assert mean.intercept == pytest.approx(sum(cav.intercept for cav in cavs) / length, abs=5e-3)
        a, b = concept @ gradients.mean(0), np.concatenate(randoms) @ gradients.mean(0)
        assert row.effect == pytest.approx((a.mean() - b.mean()) / b.std(ddof=1), abs=1e-4)
        assert (row.n_concept, row.n_random, row.n_inputs, row.input_accuracy) == (12, 46, 15, 1)
        if method == "fastcav":
            null = [(gradients @ (x.mean(0) - y.mean(0)) > 0).mean() for x, y in permutations(randoms, 2)]
            assert row.p_classic == pytest.approx(stats.ttest_ind(scores, null).pvalue)


def test_scores_match_captums(cnn, job):
    ours = helpers.tcav(cnn, **job | {"concepts": CONCEPTS, "random": RANDOMS}).scores
    sets = [[[x] for x in group.values()] for group in (CONCEPTS, RANDOMS)]
    theirs = captum_scores(cnn, ["two"], *sets, job["inputs"], 1, MeanDifference())
    assert len(np.unique(theirs)) > 2
    np.testing.assert_allclose(ours[ours.layer == "two"].score, theirs.ravel(), atol=1e-6)


@pytest.mark.parametrize("method", ["fastcav", "svm", "lda"])
def test_accuracy_is_the_grids(cnn, job, method):
    job["concepts"] = {"faint": noise(30, 1, 0.1)}
    grid = helpers.cav_grid(cnn, job["layers"], job["concepts"], job["random"], methods=method, n_sets=4, set_size=12)
    assert grid.accuracy.nunique() > 2
    np.testing.assert_allclose(helpers.tcav(cnn, **job, method=method).scores.accuracy, grid.accuracy)


def test_explicit_sets_test_each_others_cavs(cnn, job):
    concept = noise(20, 1, 0.3)[np.argsort(np.random.default_rng([0, 0]).permutation(20))]
    table = helpers.tcav(cnn, **job | {"concepts": {"c": concept}, "random": RANDOMS, "layers": "two"}).scores
    own, *randoms = (toys.naive(cnn, "two", x)[0] for x in (noise(20, 1, 0.3), *RANDOMS.values()))
    for i, found in enumerate(table.accuracy):
        cav = helpers.fit_cav(own[:12], randoms[i])
        negatives = np.concatenate([x[:2] for j, x in enumerate(randoms) if j != i])
        assert found == pytest.approx(
            np.mean([np.mean(x.numpy()) for x in (cav.score(own[12:]) > 0, cav.score(negatives) <= 0)])
        )


@pytest.mark.parametrize("method", ["fastcav", "svm"])
def test_the_table_ignores_batch_size_order_and_memory(cnn, job, method):
    expected = helpers.tcav(cnn, **job, method=method).table
    backwards = dict(reversed(job["concepts"].items()))
    for change in ({"batch_size": 1}, {"batch_size": 500}, {"concepts": backwards}, {"memory_gb": 0}):
        pd.testing.assert_frame_equal(helpers.tcav(cnn, **job | change, method=method).table, expected, atol=1e-5)
    assert not helpers.tcav(cnn, **job, method=method, seed=1).table.equals(expected)


def test_a_row_ignores_its_neighbours(cnn, job):
    alone = helpers.tcav(cnn, **job | {"concepts": {"dark": job["concepts"]["dark"]}, "layers": "two"}).table
    job["concepts"]["also dark"] = job["concepts"]["dark"][5:]
    with pytest.warns(UserWarning, match="21 images are in both"):
        among = helpers.tcav(
            cnn, **job | {"inputs": {0: noise(5, 9), 1: job["inputs"]}, "target": None}, method=["fastcav", "ridge"]
        )
    row = among.table.query("concept == 'dark' and layer == 'two' and target == 1 and method == 'fastcav'")
    own = alone.columns.drop(["p_adjusted", "significant"])
    pd.testing.assert_frame_equal(row[own].reset_index(drop=True), alone[own], atol=1e-5)


def test_a_large_offset_loses_no_digits():
    model = nn.Sequential(nn.Identity(), nn.Linear(500, 2))
    concept, random, inputs = (noise(n, n, shape=(500,)) + 1e4 for n in (30, 31, 5))
    cav = helpers.tcav(model, "0", {"c": concept}, {"r": random}, inputs, 0, set_size=30).cavs["c", "0"]
    np.testing.assert_allclose(cav.vector, helpers.fit_cav(concept.double(), random.double()).vector, atol=1e-6)


def test_a_planted_direction_is_found_and_fakes_are_not():
    used, ignored = torch.eye(20)[:2]
    concepts = {"for": used, "against": -used, "ignored": 3 * ignored} | {f"fake {i}": 0 for i in range(60)}
    concepts = {name: noise(60, i, 1.5 * shift, (20,)) for i, (name, shift) in enumerate(concepts.items())}
    model, random, inputs = nn.Sequential(nn.Identity()), noise(500, 100, shape=(20,)), noise(40, 101, shape=(20,))

    def target(x):
        return x[:, 0].tanh() + (x[:, 2:] ** 2).sum(1) / 100

    result = helpers.tcav(model, "0", concepts, random, inputs, target, batch_size=512)
    table = result.table.set_index("concept")
    assert set(table.index[table.significant]) == {"for", "against"}
    assert table.score["for"] > 0.9 and table.score["against"] < 0.1
    assert table.effect_low["for"] < 1.5 < table.effect_high["for"]
    assert result.cavs["for", "0"].vector @ used > 0.8  # 60 images in 20 dimensions allow about 0.93 ± 0.03
    fakes = table.filter(like="fake", axis=0)
    assert (fakes.p_value < 0.05).mean() < 0.12 and (fakes.p_classic < 0.05).mean() > 0.3

    forward, backward = result.compare("for", "ignored").iloc[0], result.compare("ignored", "for").iloc[0]
    assert forward.significant and forward.effect == pytest.approx(table.effect["for"] - table.effect["ignored"])
    assert (backward.effect, backward.effect_high, backward.p_value) == (
        -forward.effect,
        -forward.effect_low,
        forward.p_value,
    )


def test_groups_reach_the_test(cnn, job, tmp_path):
    job |= {
        "concepts": {"c": toys.folder(tmp_path / "c", range(20))},
        "random": toys.folder(tmp_path / "r", range(100, 170)),
        "inputs": toys.folder(tmp_path / "i", range(200, 500, 20)),
    }
    with pytest.warns(UserWarning, match="accuracy, which is NaN"):
        table = helpers.tcav(cnn, **job, preprocess=toys.preprocess, groups=lambda path: int(path.stem) // 20).table
    assert table.p_value.isna().all() and not table.significant.any()
    assert table.note.str.contains("too few independent").all()


def test_relative_tcav_sets_a_concept_against_the_rest(cnn, job):
    concepts = CONCEPTS | {"c": noise(12, 3)}
    result = helpers.tcav(cnn, **job | {"concepts": concepts, "random": None}, against="others")
    a, b, c = (toys.naive(cnn, "two", x)[0] for x in concepts.values())
    np.testing.assert_allclose(
        result.cavs["a", "two"].vector, helpers.fit_cav(a, np.concatenate([b, c])).vector, atol=1e-5
    )
    two = helpers.tcav(cnn, **job, against="others").table
    assert two.groupby("layer").score.sum().tolist() == pytest.approx([1, 1]) and (two.accuracy > 0.9).all()


@pytest.mark.parametrize("pool", ["mean", "max", "cls"])
def test_a_pooled_sensitivity_is_a_finite_difference(job, pool):
    model = toys.vit().double()
    result = helpers.tcav(model, **job | {"layers": "blocks.0", "n_sets": 1}, pool=pool)
    step = torch.zeros(17, 12, dtype=torch.float64)
    step[: 1 if pool == "cls" else None] = 1e-6 * result.cavs["bright", "blocks.0"].vector
    before = model(job["inputs"].double())[:, 1]
    model.blocks[0].register_forward_hook(lambda _, x, y: y + step)
    expected = (model(job["inputs"].double())[:, 1] - before).detach() / 1e-6
    np.testing.assert_allclose(
        result.sensitivities.query("concept == 'bright'").sensitivity, expected, rtol=1e-3, atol=1e-5
    )


def test_layers_that_cannot_say_much_get_a_note(cnn, job):
    table = helpers.tcav(cnn, **job | {"layers": ["two", "three"]}).table
    assert table.note.str.contains("only be 0 or 1").tolist() == [False, True] * 2
    table = helpers.tcav(toys.vit(), **job | {"layers": ["blocks.0", "blocks.1"]}).table
    assert table.note.str.contains("only the CLS token").tolist() == [False, True] * 2
    table = helpers.tcav(cnn, **job | {"target": lambda output: 0 * output[:, 0]}).table
    assert table.note.str.contains("every gradient is zero").all() and not table.significant.any()


def test_low_input_accuracy_warns_and_can_be_filtered(job):
    model = toys.vit()
    job |= {"layers": "blocks.0", "inputs": noise(40, 5)}
    model.head.bias.data -= model(job["inputs"]).mean(0).detach()
    chosen = model(job["inputs"]).argmax(1)
    job["target"] = int(min(chosen.unique(), key=lambda c: (chosen == c).sum()))
    right = chosen == job["target"]
    with pytest.warns(UserWarning, match="accuracy on the inputs .* is low"):
        kept = helpers.tcav(model, **job, correct_only=True)
    assert (kept.table.n_inputs == int(right.sum())).all()
    assert kept.table.input_accuracy[0] == pytest.approx(right.float().mean())
    assert kept.table.score.equals(helpers.tcav(model, **job | {"inputs": job["inputs"][right]}).table.score)
    assert set(kept.sensitivities.input) == {f"inputs[{i}]" for i in np.flatnonzero(right)}


def test_a_lone_output_that_may_be_a_probability_has_no_accuracy(job):
    class Calibrated(nn.Module):
        def forward(self, x):
            return 0.25 + 0.2 * x.mean((1, 2, 3)).tanh()[:, None]  # never above one half

    model = nn.Sequential(nn.Identity(), Calibrated())
    job |= {"layers": "0", "target": 0}
    table = helpers.tcav(model, **job).table
    assert table.input_accuracy.isna().all() and table.score.tolist() == [1, 0]
    with pytest.raises(ValueError, match="may be a logit or a probability"):
        helpers.tcav(model, **job, correct_only=True)


def test_inputs_that_are_also_concept_images_warn(cnn, job):
    with pytest.warns(UserWarning, match="3 images are in both concept 'dark' and the inputs of 1"):
        helpers.tcav(cnn, **job | {"inputs": job["concepts"]["dark"][:3]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": ["tow"]}, "Did you mean 'two'"),
        ({"method": "svn"}, "Did you mean 'svm'"),
        ({"pool": "avg"}, "Unknown pool"),
        ({"n_sets": 0}, "n_sets"),
        ({"batch_size": 0}, "batch_size"),
        ({"dtype": "int8"}, "Unknown dtype"),
        ({"device": "gpu"}, "not available"),
        ({"target": "zebra"}, "no class names"),
        ({"target": None}, "target="),
        ({"random": None}, "Give random="),
        ({"concepts": {}}, "at least one concept"),
    ],
)
def test_bad_arguments_stop_before_the_network_runs(cnn, job, change, message):
    cnn.register_forward_pre_hook(lambda *_: pytest.fail("the network ran"))
    with pytest.raises(ValueError, match=message):
        helpers.tcav(cnn, **job | change)


@pytest.mark.filterwarnings("ignore:Overlap")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": 3}, "has 3 outputs"),
        ({"target": lambda output: output}, "one value an input"),
        ({"target": lambda output: output[:, 0].detach()}, "no gradient"),
        ({"target": 0, "correct_only": True}, "left no inputs"),
        ({"concepts": CONCEPTS, "random": {"same": CONCEPTS["a"]}}, "'a' .* identical means"),
    ],
)
def test_faults_that_only_the_network_shows(cnn, job, change, message):
    with pytest.raises(ValueError, match=message):
        helpers.tcav(cnn, **job | change)


@pytest.mark.slow
def test_real_zebras_respond_to_real_stripes(real_data):
    load = helpers.data.load_images
    concepts = {name: load(real_data / "dtd/images" / name)[:36] for name in ("striped", "dotted")}
    job = concepts, load("imagenet/random")[:72], load("imagenet/classes/zebra")[:12], "zebra"
    result = helpers.tcav(helpers.load_model("resnet18.a1_in1k"), "layer3", *job, n_sets=2, set_size=24)
    striped = result.table.set_index("concept").loc["striped"]
    assert striped.significant and striped.score > 0.6 and striped.accuracy > 0.85 and striped.input_accuracy > 0.9
    assert result.compare("striped", "dotted").effect_low[0] > 0
