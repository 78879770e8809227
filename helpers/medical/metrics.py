"""How well a multi-label classifier ranks its images."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from helpers.base.randomness import Stream


def auroc(logits: Any, labels: Any, patients: Any = None, *, seed: int = 0) -> pd.DataFrame:
    """The area under the ROC curve: the chance that a positive image scores above a negative one.

    The table has a row for each column of `labels` and one for their "mean", with `auroc` and `positives`.

    A label is 1 or 0. Those that are NaN (unknown) or -1 (uncertain) are left out.
    Given each image's patient, `low` and `high` are a 95% interval from resampling patients.
    """
    labels = pd.DataFrame(labels if isinstance(labels, pd.DataFrame) else np.asarray(labels))
    scores, truth = np.asarray(logits, float), labels.to_numpy(float, na_value=np.nan)
    truth = np.where(truth == -1, np.nan, truth)
    if (odd := truth[~(np.isin(truth, (0, 1)) | np.isnan(truth))]).size:
        raise ValueError(f"A label is {odd[0]:g}. Use 1, 0, -1 (uncertain) or NaN, in a column for each finding.")
    if scores.shape != truth.shape:
        raise ValueError(f"The logits have shape {scores.shape}, but the labels {truth.shape}.")
    table = pd.DataFrame({"auroc": _areas(scores, truth)}, pd.Index([*labels, "mean"], name="finding"))
    if patients is not None:
        rng, rows = (
            np.random.default_rng([seed, Stream.AUROC]),
            list(labels.groupby(np.asarray(patients)).indices.values()),
        )
        draws = (np.concatenate([rows[i] for i in rng.integers(len(rows), size=len(rows))]) for _ in range(1000))
        ends = pd.DataFrame([_areas(scores[draw], truth[draw]) for draw in draws]).quantile([0.025, 0.975])
        table[["low", "high"]] = ends.to_numpy().T
    return table.assign(positives=pd.array([*(truth == 1).sum(0), None], "Int64"))


def _areas(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The Mann-Whitney statistic of each column, and the mean of those that have both classes."""
    ranks = rankdata(np.where(np.isnan(truth), np.inf, scores), axis=0)  # unknown labels rank last, out of the way
    positives, negatives = (truth == 1).sum(0), (truth == 0).sum(0)
    with np.errstate(invalid="ignore"):
        areas = ((ranks * (truth == 1)).sum(0) - positives * (positives + 1) / 2) / (positives * negatives)
        return np.append(areas, np.nansum(areas) / np.isfinite(areas).sum())
