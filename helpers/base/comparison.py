"""One head against another, on the same test images and with the same seeds. ACAM and the scorecard both use it."""

import math

import numpy as np
import pandas as pd
from scipy import stats

from helpers.base.messages import check_choice

SHARES = {  # each measure is one of `evaluate`'s counts over another, summed over the images
    "accuracy": ("right", "images"),
    "px_tpr": ("hits", "marked"),
    "pixel_accuracy": ("cells_right", "cells"),
    "errors_repaired": ("repaired", "wrong"),
}


def compare(
    images: pd.DataFrame, head: str, baseline: str, measure: str = "accuracy", *, level: float = 0.95
) -> pd.Series:
    """The `gain` of a head over a baseline, with an interval from `low` to `high` over test images and seeds.

    images: a row for each `head`, `seed` and `image`, with the columns of `evaluate(...).attrs["images"]`.
    measure: "accuracy", "px_tpr", "pixel_accuracy" or "errors_repaired".

    With one seed, the interval holds for those two trained models, and says nothing of another training. Where the two
    heads never differ, it is NaN.
    """
    check_choice("measure", measure, SHARES)
    for name in head, baseline:
        check_choice("head", name, list(images["head"].unique()))
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    pair = images[images["head"].isin([head, baseline])].assign(images=1, wrong=lambda x: 1 - x.right)
    part, whole = SHARES[measure]
    if part not in pair or pair[part].isna().any():
        raise ValueError(f"{head!r} and {baseline!r} do not both have a {measure} on these data.")
    counts = pair.pivot(index="image", columns=["head", "seed"], values=[part, whole])
    seeds = sorted(pair.seed.unique())
    if counts.isna().any(axis=None) or any(sorted(counts[part][name]) != seeds for name in (head, baseline)):
        raise ValueError(f"{head!r} and {baseline!r} must be marked on the same images, with the same seeds.")
    of_head = _terms(counts[part][head][seeds], counts[whole][head][seeds])
    of_baseline = _terms(counts[part][baseline][seeds], counts[whole][baseline][seeds])
    gains = of_head - of_baseline  # (images, seeds)
    error, degrees = _error_of_mean(gains)
    margin = stats.t.isf((1 - level) / 2, degrees) * error
    return pd.Series({"gain": gains.mean(), "low": gains.mean() - margin, "high": gains.mean() + margin})


def _terms(part: pd.DataFrame, whole: pd.DataFrame) -> np.ndarray:
    """(images, seeds), whose mean down a column is that seed's share, and whose spread gives its error.

    An image's cells go together, so the share is split by image, to first order.
    """
    share = part.sum() / whole.sum()
    return (share + (part - share * whole) / whole.mean()).to_numpy(float)


def _error_of_mean(values: np.ndarray) -> tuple[float, float]:
    """The standard error where rows and columns are both samples, and Satterthwaite's degrees of freedom."""
    n_images, n_seeds = values.shape
    if n_images < 2 or not values.std() > 1e-12:
        return math.nan, math.nan
    image_variance = values.mean(1).var(ddof=1) / n_images
    seed_variance = 0.0
    if n_seeds > 1:
        residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
        counted_twice = np.square(residuals).sum() / ((n_images - 1) * (n_seeds - 1) * values.size)
        seed_variance = max(0.0, values.mean(0).var(ddof=1) / n_seeds - counted_twice)
    variance = image_variance + seed_variance
    if not variance > 0:
        return math.nan, math.nan
    degrees = variance**2 / (image_variance**2 / (n_images - 1) + seed_variance**2 / max(1, n_seeds - 1))
    return math.sqrt(variance), degrees
