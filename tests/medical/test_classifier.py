import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torchvision.transforms.functional import to_tensor

import helpers
from helpers.data import load_images
from helpers.medical import Cohort, auroc, fit_head
from helpers.medical.classifier import C


def twins(n=150):
    """Each patient has two nearly equal images. One finding shows in them, and the other is a coin's toss."""
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.integers(2, size=(n, 2)).repeat(2, 0), columns=["shown", "tossed"], dtype=float)
    pixels = rng.integers(150, size=(n, 12, 12, 3)).repeat(2, 0) + rng.integers(5, size=(2 * n, 12, 12, 3))
    pixels[labels.shown == 1, :3] += 60
    labels.loc[:9, "shown"] = np.nan
    table = pd.DataFrame({"patient": np.arange(2 * n) // 2, "split": ["train"] * (2 * n - 40) + ["test"] * 40})
    network = helpers.load_model(nn.Sequential(nn.Flatten(), nn.Linear(432, 2)), preprocess=to_tensor)
    return network, Cohort(load_images([Image.fromarray(x.astype("uint8")) for x in pixels]), table, labels)


def test_cross_validation_cannot_score_by_recognising_patients():
    network, cohort = twins()
    areas = auroc(fit_head(network, cohort, ["shown", "tossed"], device="cpu"), cohort.labels).auroc
    assert areas["shown"] > 0.99 and 0.35 < areas["tossed"] < 0.65
    seen = auroc(helpers.predict(network, cohort.images[:-40], device="cpu"), cohort.labels[:-40]).auroc
    assert seen["tossed"] > 0.9  # so a leak would have shown


def test_the_head_is_a_logistic_regression_that_never_saw_the_test_split():
    network, cohort = twins()
    fit_head(network, cohort, ["shown", "tossed"], device="cpu")
    x = torch.stack([to_tensor(image).flatten() for image in cohort.images]).double().numpy()
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=C, class_weight="balanced"))
    reference.fit(x[10:-40], cohort.labels.shown[10:-40])
    logits = helpers.predict(network, cohort.images, device="cpu")[:, 0]
    assert np.allclose(logits, reference.decision_function(x), atol=1e-3)
    assert isinstance(network[1], nn.Linear)


@given(st.integers(0, 10**6))
def test_auroc_matches_scikit_learn_with_ties_and_unknowns(seed):
    rng = np.random.default_rng(seed)
    scores, truth = rng.integers(5, size=(30, 3)), rng.choice([0, 1, -1, np.nan], (30, 3))
    truth[:2, :2], truth[:, 2] = [[0, 1], [1, 0]], 0
    expected = [roc_auc_score(y[y >= 0], x[y >= 0]) for x, y in zip(scores.T[:2], truth.T[:2], strict=True)]
    np.testing.assert_allclose(auroc(scores, truth).auroc, [*expected, np.nan, np.mean(expected)])


def test_auroc_refuses_class_numbers():
    with pytest.raises(ValueError, match="A label is 2"):
        auroc(np.zeros((3, 1)), [[0], [1], [2]])


def test_copies_of_a_patient_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    scores, truth, patients = rng.random((40, 1)), rng.integers(2, size=(40, 1)), np.arange(40)
    once, often = auroc(scores, truth, patients), auroc(*(x.repeat(5, 0) for x in (scores, truth, patients)))
    np.testing.assert_allclose(once[["low", "high"]], often[["low", "high"]])
    assert once.low[0] < once.auroc[0] < once.high[0]


def test_a_head_of_another_size_is_refused():
    with pytest.raises(ValueError, match="n_classes=1"):
        fit_head(*twins(20), ["shown"])
