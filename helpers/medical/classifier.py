"""Fit a classifier of several findings to a small cohort, and measure how well one ranks its images."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

from helpers.base.messages import check_choice
from helpers.base.randomness import Stream
from helpers.medical.cohort import Cohort
from helpers.network.layers import activations
from helpers.network.models import Device

N_FOLDS = 5
N_RESAMPLES = 1000
C = 0.003  # a strong penalty, for fewer patients than features. It is fixed, so that no score is tuned on its own folds


def fit_head(
    network: nn.Module, cohort: Cohort, findings: list[str], *, seed: int = 0, device: Device = None
) -> np.ndarray:
    """Fit the network's last linear layer to a cohort, in place, and leave its other weights alone.

    That layer needs an output for each of `findings`. It is fitted to every split but the test one.

    Returns the cross-validated logits (images, findings): each image's come from a head that never saw its patient.
    """
    for finding in findings:
        check_choice("finding", finding, cohort.labels)
    linear = [(name, module) for name, module in network.named_modules() if isinstance(module, nn.Linear)]
    if not linear or linear[-1][1].out_features != len(findings) or linear[-1][1].bias is None:
        raise ValueError(
            f"The network must end in a linear layer with a bias and {len(findings)} outputs, one a finding. "
            f"Load it with n_classes={len(findings)}."
        )
    name, head = linear[-1]

    network.set_submodule(name, nn.Sequential(nn.Identity(), head))  # a layer whose output is the head's input
    try:
        found = activations(network, f"{name}.0", cohort.images, device=device)
    finally:
        network.set_submodule(name, head)
    features = found[f"{name}.0"].double().numpy()  # (images, features)
    labels = cohort.labels[findings].to_numpy()  # (images, findings)

    # Whole patients are dealt into the folds.
    patient_numbers, patients = pd.factorize(cohort.table.patient)
    folds = np.random.default_rng(seed).permutation(len(patients))[patient_numbers] % N_FOLDS
    logits = np.zeros(labels.shape)
    for fold in range(N_FOLDS):
        is_held = folds == fold
        weights, biases = _regressions(features[~is_held], labels[~is_held])
        logits[is_held] = features[is_held] @ weights.T + biases

    is_test = (cohort.table.split == "test").to_numpy()
    weights, biases = _regressions(features[~is_test], labels[~is_test])
    head.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})
    return logits


def _regressions(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cases and controls weigh alike, or a fold with more of the cases would be scored by a head with a lower bias."""
    weights = np.zeros((labels.shape[1], features.shape[1]))  # (findings, features)
    biases = np.zeros(labels.shape[1])
    for i, column in enumerate(labels.T):
        is_known = ~np.isnan(column)
        if len(set(column[is_known])) < 2:
            continue
        scaler = StandardScaler()
        regression = LogisticRegression(C=C, class_weight="balanced", max_iter=1000)
        regression.fit(scaler.fit_transform(features[is_known]), column[is_known])
        # The scaling goes into the weights, so that they apply to the features as they are.
        weights[i] = regression.coef_[0] / scaler.scale_
        biases[i] = regression.intercept_[0] - weights[i] @ scaler.mean_
    return weights, biases


def auroc(logits: Any, labels: Any, patients: Any = None, *, seed: int = 0) -> pd.DataFrame:
    """The area under the ROC curve: the chance that a positive image scores above a negative one.

    The table has a row for each column of `labels` and one for their "mean", with `auroc` and `positives`.

    A label is 1 or 0. Those that are NaN (unknown) or -1 (uncertain) are left out.
    Given each image's patient, `low` and `high` are a 95% interval from resampling patients.
    """
    if not isinstance(labels, pd.DataFrame):
        labels = pd.DataFrame(np.asarray(labels))
    scores = np.asarray(logits, float)  # (images, findings)
    truth = labels.to_numpy(float, na_value=np.nan)
    truth = np.where(truth == -1, np.nan, truth)
    odd = truth[~(np.isin(truth, (0, 1)) | np.isnan(truth))]
    if odd.size:
        raise ValueError(f"A label is {odd[0]:g}. Use 1, 0, -1 (uncertain) or NaN, in a column for each finding.")
    if scores.shape != truth.shape:
        raise ValueError(f"The logits have shape {scores.shape}, but the labels {truth.shape}.")

    table = pd.DataFrame({"auroc": _areas(scores, truth)}, pd.Index([*labels, "mean"], name="finding"))
    if patients is not None:
        rng = np.random.default_rng([seed, Stream.AUROC])
        rows_of = list(labels.groupby(np.asarray(patients)).indices.values())
        resampled = []
        for _ in range(N_RESAMPLES):
            rows = np.concatenate([rows_of[i] for i in rng.integers(len(rows_of), size=len(rows_of))])
            resampled.append(_areas(scores[rows], truth[rows]))
        table[["low", "high"]] = pd.DataFrame(resampled).quantile([0.025, 0.975]).to_numpy().T
    return table.assign(positives=pd.array([*(truth == 1).sum(0), None], "Int64"))


def _areas(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The Mann-Whitney statistic of each column, and then the mean of those that have both classes."""
    ranks = rankdata(np.where(np.isnan(truth), np.inf, scores), axis=0)  # unknown labels rank last, out of the way
    n_positive = (truth == 1).sum(0)
    n_negative = (truth == 0).sum(0)
    # A positive's rank counts the images below it. Take the other positives away, and the negatives are left.
    n_wins = (ranks * (truth == 1)).sum(0) - n_positive * (n_positive + 1) / 2
    with np.errstate(invalid="ignore"):
        areas = n_wins / (n_positive * n_negative)
        return np.append(areas, np.nansum(areas) / np.isfinite(areas).sum())
