"""The projection that closes the gap between a concept and its negatives. docs/find-and-fix.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from helpers.data.sampling import folds_of

SHRINKAGE = 0.9  # of the covariance, towards its mean variance. At 1, this is the plain projection
N_FOLDS = 5


@dataclass(frozen=True)
class Features:
    """A row for each image of one set, and the key of its group."""

    values: torch.Tensor
    keys: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return Features(self.values[rows], self.keys[rows])


Contrast = tuple[Features, Features]  # a concept's images, and its negatives


def fit_projection(
    contrasts: Sequence[Contrast], share: float, shrinkage: float = SHRINKAGE
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Filters (width, concepts), offsets and patterns (concepts, width), so that every image holds `share` of each."""
    bases = torch.stack([negatives.values.mean(0) for _, negatives in contrasts])
    patterns = torch.stack([own.values.mean(0) for own, _ in contrasts]) - bases
    sets = {id(one): one.values for contrast in contrasts for one in contrast}  # negatives may be shared
    spread = torch.cat([values - values.mean(0) for values in sets.values()])
    whitened = _whiten(patterns.T, spread, shrinkage)
    filters = whitened @ torch.linalg.pinv(patterns @ whitened, rtol=1e-8)
    return filters, ((bases + share * patterns) * filters.T).sum(1), patterns


def held_out_scores(own: Features, negatives: Features) -> tuple[np.ndarray, np.ndarray]:
    """How much of the concept each image holds, by a filter that never saw its group."""
    folds = np.split(folds_of(np.concatenate([own.keys, negatives.keys]), N_FOLDS), [len(own.keys)])
    scores = np.zeros(len(own.keys)), np.zeros(len(negatives.keys))
    for fold in range(N_FOLDS):
        if all((x != fold).any() for x in folds):
            filters, offsets, _ = fit_projection([(own[folds[0] != fold], negatives[folds[1] != fold])], 0.5)
            for side, x, out in zip((own, negatives), folds, scores, strict=True):
                out[x == fold] = (side.values[x == fold] @ filters - offsets)[:, 0].numpy()
    return scores


def _whiten(columns: torch.Tensor, spread: torch.Tensor, shrinkage: float) -> torch.Tensor:
    """Up to a factor, the inverse covariance times `columns`. Woodbury's identity keeps the smaller side."""
    n, width = spread.shape
    ridge = shrinkage * max(float(spread.square().sum()) / width, 1e-30)
    spread = spread * ((1 - shrinkage) / ridge) ** 0.5
    if width <= n:
        return torch.linalg.solve(spread.T @ spread + torch.eye(width), columns)
    return columns - spread.T @ torch.linalg.solve(spread @ spread.T + torch.eye(n), spread @ columns)
