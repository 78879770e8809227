import numpy as np
import pandas as pd
import pytest
import torch

import helpers
from helpers.base.matrices import Budget, OnDisk
from helpers.cavs import grid
from helpers.cavs.methods import METHODS
from helpers.data.sampling import make_plan
from tests import toys

TIMES = ["seconds", "seconds_amortised", "network_seconds"]


@pytest.fixture
def options(job):
    concepts = {"bright": toys.noise(20, 1, 0.15), "dark": toys.noise(26, 2, -0.15)}
    return {key: job[key] for key in ("layers", "random", "n_sets", "set_size")} | {"concepts": concepts}


@pytest.mark.parametrize("method", METHODS)
def test_the_grid_matches_a_naive_loop(cnn, options, method):
    table = helpers.cav_grid(cnn, **options, methods=method)
    plan = make_plan(options["concepts"], options["random"], [], n_sets=4, set_size=12, seed=0)
    x = helpers.activations(cnn, "two", torch.stack([item.fetch() for item in plan.images]))["two"]
    for c in plan.contrasts:
        cavs, fast = (
            [helpers.fit_cav(x[plan.sets[c.positive]], x[s], m) for s in plan.sets[:4]] for m in (method, "fastcav")
        )
        own, other = (torch.stack([cav.vector for cav in group]) for group in (cavs, fast))
        expected = {
            "accuracy": [
                np.mean([*(cav.score(x[c.held_out]) > 0), *(cav.score(x[c.held_negatives]) <= 0)]) for cav in cavs
            ],
            "intra_similarity": ((own @ own.T).sum(1) - 1) / 3,
            "inter_similarity": (own * other).sum(1),
            "inter_similarity_of_means": torch.cosine_similarity(own.mean(0), other.mean(0), 0),
        }
        for column, values in expected.items():
            np.testing.assert_allclose(
                table[(table.layer == "two") & (table.concept == c.concept)][column], values, atol=1e-4
            )


def test_methods_share_one_pass_and_baselines_may_take_fewer_sets(cnn, options):
    seen = []
    cnn.one.register_forward_hook(lambda _, x, y: seen.append(len(y)))
    table = helpers.cav_grid(cnn, **options, methods=["fastcav", "svm", "lda"], baseline_sets=2)
    assert sum(seen) == 20 + 26 + 4 * 12 + 14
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
    fitted, baseline = [], grid._baseline

    def mortal(method, summary, contrast, *rest):
        fitted.append(contrast.concept)
        if len(fitted) == 4:
            raise KeyboardInterrupt
        return baseline(method, summary, contrast, *rest)

    expected = helpers.cav_grid(cnn, **options).drop(columns=TIMES)
    monkeypatch.setattr(grid, "_baseline", mortal)
    with pytest.raises(KeyboardInterrupt):
        helpers.cav_grid(cnn, **options, path=tmp_path)
    resumed = helpers.cav_grid(cnn, **options, path=tmp_path)
    pd.testing.assert_frame_equal(resumed.drop(columns=TIMES), expected)
    pd.testing.assert_frame_equal(helpers.cav_grid(cnn, **options, path=tmp_path), resumed)
    assert len(fitted) == 5

    for change in ({"seed": 1}, {"pool": "mean"}, {"random": options["random"] * 2}):
        helpers.cav_grid(cnn, **options | change, path=tmp_path)
    cnn.one.bias.data += 1
    helpers.cav_grid(cnn, **options, path=tmp_path)
    assert len(fitted) == 5 + 4 * 4
