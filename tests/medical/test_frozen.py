"""A linear head on a frozen network, cross-validated by patient."""

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torchvision.transforms.functional import to_tensor

import helpers
from helpers.data import load_images
from helpers.medical import Cohort, auroc
from helpers.medical.frozen import C, fit_head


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
    areas = auroc(fit_head(network, cohort, ["shown", "tossed"], 0, "cpu"), cohort.labels).auroc
    assert areas["shown"] > 0.99 and 0.35 < areas["tossed"] < 0.65
    seen = auroc(helpers.predict(network, cohort.images[:-40], device="cpu"), cohort.labels[:-40]).auroc
    assert seen["tossed"] > 0.9  # so a leak would have shown


def test_the_head_is_a_logistic_regression_that_never_saw_the_test_split():
    network, cohort = twins()
    fit_head(network, cohort, ["shown", "tossed"], 0, "cpu")
    x = torch.stack([to_tensor(image).flatten() for image in cohort.images]).double().numpy()
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=C, class_weight="balanced"))
    reference.fit(x[10:-40], cohort.labels.shown[10:-40])
    logits = helpers.predict(network, cohort.images, device="cpu")[:, 0]
    assert np.allclose(logits, reference.decision_function(x), atol=1e-3)
    assert isinstance(network[1], nn.Linear)
