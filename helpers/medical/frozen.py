"""A linear head on a frozen network, for a cohort that is too small to train a whole one."""

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

from helpers import activations
from helpers.medical.cohort import Cohort
from helpers.network.models import Device

N_FOLDS = 5
C = 0.003  # a strong penalty, for fewer patients than features. It is fixed, so that no score is tuned on its own folds


def fit_head(network: nn.Module, cohort: Cohort, findings: list[str], seed: int, device: Device = None) -> np.ndarray:
    """Fit the network's last linear layer to every split but the test one, and leave its other weights alone.

    Returns the cross-validated logits (images, findings): each image's come from a head that never saw its patient.
    """
    name, head = [(key, x) for key, x in network.named_modules() if isinstance(x, nn.Linear)][-1]
    network.set_submodule(name, nn.Sequential(nn.Identity(), head))  # a layer whose output is the head's input
    try:
        features = activations(network, f"{name}.0", cohort.images, device=device)[f"{name}.0"].double().numpy()
    finally:
        network.set_submodule(name, head)

    labels = cohort.labels[findings].to_numpy()
    people, names = pd.factorize(cohort.table.patient)
    folds = np.random.default_rng(seed).permutation(len(names))[people] % N_FOLDS
    logits = np.zeros(labels.shape)
    for held in (folds == fold for fold in range(N_FOLDS)):
        weights, biases = _regressions(features[~held], labels[~held])
        logits[held] = features[held] @ weights.T + biases

    known = (cohort.table.split != "test").to_numpy()
    weights, biases = _regressions(features[known], labels[known])
    head.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(biases)})
    return logits


def _regressions(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cases and controls weigh alike, or a fold with more of the cases would be scored by a head with a lower bias."""
    weights, biases = np.zeros((labels.shape[1], features.shape[1])), np.zeros(labels.shape[1])
    for i, column in enumerate(labels.T):
        known, scaler = ~np.isnan(column), StandardScaler()
        if len(set(column[known])) == 2:
            scaled = scaler.fit_transform(features[known])
            fitted = LogisticRegression(C=C, class_weight="balanced", max_iter=1000).fit(scaled, column[known])
            weights[i] = fitted.coef_[0] / scaler.scale_
            biases[i] = fitted.intercept_[0] - weights[i] @ scaler.mean_
    return weights, biases
