import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.svm import SVC

from helpers import CAV, fit_cav
from helpers.cavs.methods import METHODS, l1_path

REFERENCES = {
    "svm": SGDClassifier(alpha=0.01, max_iter=10, tol=None, random_state=0),
    "exact_svm": SVC(kernel="linear", tol=1e-8),
    "lda": LinearDiscriminantAnalysis(),
    "logistic": LogisticRegression(tol=1e-12, max_iter=10_000),
    "ridge": RidgeClassifier(),
}


def sets(d, n_concept=25, n_random=35, seed=0):
    rng = np.random.default_rng(seed)
    scale = rng.uniform(0.2, 2, d)
    x = (rng.normal(size=(n_concept + n_random, d)) + 1).clip(0) * scale
    x[:n_concept, :5] += 1.5
    x[:, -1] = 0  # a dead unit
    return x[:n_concept], x[n_concept:]


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 30), st.integers(0, 999))
def test_fastcav_is_equations_2_to_4(n_concept, n_random, d, seed):
    rng = np.random.default_rng(seed)
    concept, random = rng.normal(size=(n_concept, d)), rng.normal(size=(n_random, d))
    middle = sum([*concept, *random]) / (n_concept + n_random)
    vector = sum(x - middle for x in concept)
    vector /= np.linalg.norm(vector)
    cav = fit_cav(concept, random)
    np.testing.assert_allclose(cav.vector, vector, atol=1e-9)
    assert cav.intercept == pytest.approx(-vector @ middle)


def test_pattern_cav_has_the_same_direction():
    concept, random = sets(40)
    slopes = np.polyfit(np.arange(60) < 25, np.concatenate([concept, random]), 1)[0]
    np.testing.assert_allclose(fit_cav(concept, random).vector, slopes / np.linalg.norm(slopes), atol=1e-9)


@pytest.mark.parametrize("method", REFERENCES)
@pytest.mark.parametrize(("d", "dtype"), [(10, np.float64), (300, np.float64), (9000, np.float32)])
def test_baselines_match_scikit_learn(method, d, dtype):
    concept, random = (x.astype(dtype) for x in sets(d))
    x = np.concatenate([concept, random]).astype(dtype if method == "svm" else float)
    reference = REFERENCES[method].fit(x, np.arange(60) < 25)
    length = np.linalg.norm(reference.coef_)
    cav = fit_cav(concept, random, method)
    assert cav.vector.numpy() @ reference.coef_.ravel() / length == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(cav.score(x), reference.decision_function(x) / length, atol=0.03)


def test_the_working_set_solves_the_whole_sparse_problem():
    x, labels = np.concatenate(sets(2000)), np.arange(60) < 25
    strengths = np.array([0.1, 1, 10])
    for strength, (weights, intercept) in zip(
        strengths, l1_path(torch.tensor(x), labels, np.arange(60), strengths), strict=True
    ):
        options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 100, "tol": 1e-7, "max_iter": 10_000}
        reference = LogisticRegression(C=strength, **options).fit(x - x.mean(0), labels)
        ours, theirs = (
            np.abs(w).sum() + strength * np.logaddexp(0, np.where(labels, -logits, logits)).sum()
            for w, logits in [
                (weights, x @ weights + intercept),
                (reference.coef_, reference.decision_function(x - x.mean(0))),
            ]
        )
        assert ours == pytest.approx(theirs, rel=2e-3)
        assert weights @ reference.coef_[0] > 0.999 * np.linalg.norm(weights) * np.linalg.norm(reference.coef_)


def test_sparse_logistic_finds_the_few_features_that_matter():
    vector = fit_cav(*sets(2000, 60, 60), "sparse_logistic").vector
    assert (vector != 0).sum() < 120 and vector[:5].norm() > 0.9


@pytest.mark.parametrize("method", ["fastcav", "exact_svm"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, np.float16, np.int32])
def test_any_precision_is_summed_in_float32_or_better(dtype, method):
    n = 3000 if method == "fastcav" else 5  # 3,000 values near 100 overflow float16
    rows = [100 + 8 * x.reshape(n, 2, 10) for x in sets(20, n, n)]
    rows = [torch.tensor(x).to(dtype) if isinstance(dtype, torch.dtype) else x.astype(dtype) for x in rows]
    exact = fit_cav(*(torch.as_tensor(x).double() for x in rows), method)
    np.testing.assert_allclose(fit_cav(*rows, method).vector, exact.vector, atol=2e-4)


def test_fastcav_does_not_copy_the_activations():
    concept, random = (x.astype(np.float16) for x in sets(5000, 200, 200))
    tracemalloc.start()
    fit_cav(concept, random)
    assert tracemalloc.get_traced_memory()[1] < concept.nbytes / 10
    tracemalloc.stop()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True, acc_events=True
    ) as profile:
        fit_cav(torch.from_numpy(concept), torch.from_numpy(random))
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < concept.nbytes / 10


@pytest.mark.parametrize("method", METHODS)
def test_bad_activations(method):
    x = np.random.default_rng(0).normal(size=(60, 50)).astype(np.float32)
    for concept, message in [
        (x[:, :3], "must match"),
        (x[:0], "empty"),
        (x[0], "a row an image"),
        (x[::-1], "identical means"),
        (np.where(x > 3, np.nan, x), "concept activations hold NaN"),
        (np.where(x > 3, np.inf, x), "infinite"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_cav(concept, x, method)


def test_identical_means_near_zero():
    x = torch.from_numpy(sets(50)[0]).float()
    with pytest.raises(ValueError, match="identical means"):
        fit_cav(x - x.mean(0), (x - x.mean(0)).flip(0))


def test_the_exact_svm_gives_up_on_hopeless_sets():
    with pytest.warns(UserWarning, match="terminated early"):
        fit_cav(*100 * np.random.default_rng(0).normal(size=(2, 60, 32)), "exact_svm")


def test_a_mistyped_method():
    with pytest.raises(ValueError, match="Did you mean 'fastcav'"):
        fit_cav(*sets(8), "fast")


def test_a_cav_survives_its_file(tmp_path):
    cav = fit_cav(*sets(8), model="résnet", layer="layer3", pool="mean")
    cav.save(tmp_path / "cav.safetensors")
    loaded = CAV.load(tmp_path / "cav.safetensors")
    assert torch.equal(loaded.vector, cav.vector) and repr(loaded) == repr(cav)


def test_a_cav_replaces_an_earlier_cav_but_no_other_file(tmp_path):
    path = tmp_path / "best.safetensors"
    fit_cav(*sets(8)).save(path)
    fit_cav(*sets(9)).save(path)
    assert len(CAV.load(path).vector) == 9
    save_file({"weight": torch.ones(2)}, path)
    weights = path.read_bytes()
    with pytest.raises(FileExistsError, match="not a saved conceptbook CAV"):
        fit_cav(*sets(8)).save(path)
    assert path.read_bytes() == weights


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "file"
    for header, message in [(None, "not a saved"), ({"format": "conceptbook CAV", "format_version": "99"}, "Upgrade")]:
        save_file({"vector": torch.ones(2)}, path, header)
        with pytest.raises(ValueError, match=message):
            CAV.load(path)
    path.write_bytes(b"junk")
    with pytest.raises(ValueError, match="damaged"):
        CAV.load(path)
