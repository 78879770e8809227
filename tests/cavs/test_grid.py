import numpy as np
import pandas as pd
import pytest
import torch

import helpers
from helpers.base.matrices import Budget, OnDisk, Rows
from helpers.cavs import grid
from helpers.cavs.methods import METHODS
from helpers.cavs.products import gram_matrix
from helpers.data.sampling import make_plan
from tests import toys

TIMES = ["seconds", "seconds_amortised", "network_seconds"]


@pytest.fixture
def options(job):
    concepts = {"bright": toys.noise(20, 1, 0.15), "dark": toys.noise(26, 2, -0.15)}
    return {key: job[key] for key in ("layers", "random", "n_sets", "set_size")} | {"concepts": concepts}


def assert_matches_a_naive_loop(cnn, options, method, layer="two", **more):
    table = helpers.cav_grid(cnn, **options, methods=method, **more)
    plan = make_plan(options["concepts"], options["random"], [], n_sets=4, set_size=12, seed=0)
    x = helpers.activations(cnn, layer, torch.stack([item.fetch() for item in plan.images]), **more)[layer]
    for c in plan.contrasts:
        cavs, fast = (
            [helpers.fit_cav(x[plan.sets[c.positive]], x[s], m) for s in plan.sets[:4]] for m in (method, "fastcav")
        )
        own, other = (torch.stack([cav.vector for cav in group]) for group in (cavs, fast))
        accuracy = []
        for cav, random_set in zip(cavs, plan.sets, strict=False):
            positives, negatives = (np.setdiff1d(held, random_set) for held in (c.held_out, c.held_negatives))
            rates = (cav.score(x[positives]) > 0).float().mean(), (cav.score(x[negatives]) <= 0).float().mean()
            accuracy.append(np.mean(rates))
        expected = {
            "accuracy": accuracy,
            "intra_similarity": ((own @ own.T).sum(1) - 1) / 3,
            "inter_similarity": (own * other).sum(1),
            "inter_similarity_of_means": torch.cosine_similarity(own.mean(0), other.mean(0), 0),
        }
        rows = table[(table.layer == layer) & (table.concept == c.concept)]
        for column, values in expected.items():
            np.testing.assert_allclose(rows[column], values, atol=1e-4)


@pytest.mark.parametrize("layer", ["one", "two"])
@pytest.mark.parametrize("method", METHODS)
def test_the_grid_matches_a_naive_loop(cnn, options, method, layer):
    assert_matches_a_naive_loop(cnn, options | {"layers": layer}, method, layer)


@pytest.mark.parametrize("method", ["fastcav", "svm", "ridge"])
def test_so_does_a_layer_with_fewer_dimensions_than_images(cnn, options, method):
    assert_matches_a_naive_loop(cnn, options, method, pool="mean")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["fastcav", "ridge", "lda"])
def test_so_do_sets_that_share_images(cnn, options, method):
    pool, bright = options["random"][:40], options["concepts"]["bright"]
    concepts = {"bright": bright, "mixed": torch.cat([bright[:10], pool[:3], toys.noise(12, 7, 0.2)])}
    assert_matches_a_naive_loop(cnn, options | {"concepts": concepts, "random": pool}, method, "one")


def test_the_gram_matrix_matches_float64():
    rows = torch.randn(70, 9000, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(gram_matrix(Rows(rows), band=16), rows.double() @ rows.double().T, atol=0.02)


def test_more_concepts_need_no_more_room(cnn, options, monkeypatch):
    sizes, allocate = [], Budget.allocate
    monkeypatch.setattr(Budget, "allocate", lambda self, n, width: sizes.append(n) or allocate(self, n, width))
    for n_concepts in (2, 6):
        concepts = {str(i): toys.noise(20, 10 + i, 0.2) for i in range(n_concepts)}
        helpers.cav_grid(cnn, **options | {"concepts": concepts, "layers": "one"}, timed_svms=0)
    assert sizes[:2] == sizes[2:]


def test_each_method_may_have_its_own_number_of_sets(cnn, options):
    table = helpers.cav_grid(cnn, **options, methods=["fastcav", "svm", "lda"], baseline_sets={"lda": 2})
    assert table.groupby("method").random_set.nunique().to_dict() == {"fastcav": 4, "svm": 4, "lda": 2}
    with pytest.raises(ValueError, match="Did you mean 'lda'"):
        helpers.cav_grid(cnn, **options, baseline_sets={"ldaa": 2})


def test_methods_share_one_pass_and_baselines_may_take_fewer_sets(cnn, options):
    seen = []
    cnn.one.register_forward_hook(lambda _, x, y: seen.append(len(y)))
    table = helpers.cav_grid(cnn, **options, methods=["fastcav", "svm", "lda"], baseline_sets=2)
    n_images = 20 + 26 + 4 * 12 + 14
    assert n_images <= sum(seen) < n_images + 12  # the trial pass adds a few, and no set goes through twice
    assert table.groupby("method").size().to_dict() == {"fastcav": 16, "svm": 8, "lda": 8}
    assert table.dropna(subset="epochs").groupby("method").epochs.unique().to_dict() == {"svm": [10]}
    assert table.groupby("method").seconds.count().eq(8).all() and (table.seconds_amortised > 0).all()


def test_timing_fewer_svms_changes_only_the_timings(cnn, options):
    few, every = (helpers.cav_grid(cnn, **options, methods="svm", timed_svms=n) for n in (3, None))
    assert few.groupby(["layer", "concept"]).seconds.count().tolist() == [2, 1, 2, 1]
    pd.testing.assert_frame_equal(few.drop(columns=TIMES), every.drop(columns=TIMES))


def test_spilling_to_disk_changes_nothing(cnn, options):
    budget = Budget(1e-6)
    assert [type(budget.allocate(10, 20)) for _ in range(2)] == [torch.Tensor, OnDisk]
    held, spilled = (helpers.cav_grid(cnn, **options, memory_gb=gb).drop(columns=TIMES) for gb in (1, 0))
    pd.testing.assert_frame_equal(held, spilled)


def test_a_killed_grid_resumes_and_never_reuses_stale_parts(cnn, options, tmp_path, monkeypatch):
    fitted, layer_tables = [], grid._layer_tables

    def mortal(name, layer, contrast, *rest):
        fitted.append(contrast.concept)
        if len(fitted) == 4:
            raise KeyboardInterrupt
        return layer_tables(name, layer, contrast, *rest)

    expected = helpers.cav_grid(cnn, **options).drop(columns=TIMES)
    monkeypatch.setattr(grid, "_layer_tables", mortal)
    with pytest.raises(KeyboardInterrupt):
        helpers.cav_grid(cnn, **options, path=tmp_path)
    resumed = helpers.cav_grid(cnn, **options, path=tmp_path)
    pd.testing.assert_frame_equal(resumed.drop(columns=TIMES), expected)
    pd.testing.assert_frame_equal(helpers.cav_grid(cnn, **options, path=tmp_path), resumed)
    assert fitted[4:] == ["dark", "dark"]  # at two layers
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 20_000  # tables, and no activations

    for change in ({"seed": 1}, {"pool": "mean"}, {"random": options["random"] * 2}):
        helpers.cav_grid(cnn, **options | change, path=tmp_path)
    cnn.one.bias.data += 1
    helpers.cav_grid(cnn, **options, path=tmp_path)
    cnn.one.register_forward_hook(lambda module, inputs, output: output * torch.arange(len(output[0]))[:, None, None])
    helpers.cav_grid(cnn, **options, path=tmp_path)
    assert len(fitted) == 6 + 5 * 4


@pytest.mark.parametrize("pattern", ["*.json", "*.key"])
def test_a_damaged_part_is_named_and_can_be_made_again(cnn, options, tmp_path, pattern):
    first = helpers.cav_grid(cnn, **options, methods="fastcav", path=tmp_path)
    file = next(tmp_path.glob(pattern))
    file.write_bytes(bytes(100))
    with pytest.raises(ValueError, match=f"{file.name} is damaged"):
        helpers.cav_grid(cnn, **options, methods="fastcav", path=tmp_path)
    file.unlink()
    assert helpers.cav_grid(cnn, **options, methods="fastcav", path=tmp_path).accuracy.equals(first.accuracy)
