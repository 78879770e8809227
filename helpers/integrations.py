"""FastCAV inside other libraries: a scikit-learn estimator, and a classifier for Captum's TCAV."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from helpers.cavs.cav import fit_cav

__all__ = ["CaptumFastCAV", "FastCAVClassifier"]


class FastCAVClassifier(ClassifierMixin, BaseEstimator):
    """A linear classifier along the difference of the class means; one against the rest for more than two classes.

    Each row of `coef_` has unit length, or is zero where a class has the same mean as the rest.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to rows `X` (n, features) with classes `y`."""
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("FastCAV needs at least two classes, but y holds only one class.")
        # Two classes need only one direction, towards the second.
        positives = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        centre = X.mean(0, dtype=np.float64)  # (features,)
        means = np.stack([X[y == label].mean(0, dtype=np.float64) for label in positives])  # (positives, features)
        directions = means - centre
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        self.coef_ = directions / np.where(lengths > 0, lengths, 1)
        self.intercept_ = -self.coef_ @ centre
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Each row's signed distance from the boundary. With more than two classes, there is a column for each."""
        check_is_fitted(self)
        scores = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class."""
        scores = self.decision_function(X)
        chosen = (scores > 0).astype(int) if len(self.classes_) == 2 else scores.argmax(1)
        return self.classes_[chosen]


# Captum asks only for the three methods of its `Classifier`. Inheriting from it would make this module need Captum.
class CaptumFastCAV:
    """FastCAV as the classifier of Captum's TCAV: `captum.concept.TCAV(classifier=CaptumFastCAV())`.

    It keeps only one sum for each concept, and holds no image out, so it reports no accuracy.
    """

    def train_and_eval(self, dataloader: Iterable[tuple[torch.Tensor, torch.Tensor]], **kwargs: Any) -> dict[str, Any]:
        """Fit each concept's CAV against the rest, and count its images. Captum calls this."""
        sums: dict[int, torch.Tensor] = {}
        counts: dict[int, int] = {}
        for rows, labels in dataloader:
            for label in labels.unique().tolist():
                members = rows[labels == label].detach().flatten(1).cpu()  # (images, dimension)
                sums[label] = sums.get(label, 0) + members.sum(0, dtype=torch.float64)
                counts[label] = counts.get(label, 0) + len(members)
        total = torch.stack(list(sums.values())).sum(0)
        n_images = sum(counts.values())

        self._classes = sorted(sums)
        vectors = []
        for label in self._classes:
            concept_mean = sums[label] / counts[label]
            mean_of_rest = (total - sums[label]) / (n_images - counts[label])
            vectors.append(fit_cav(concept_mean[None], mean_of_rest[None]).vector)
        self._weights = torch.stack(vectors).float()
        return {"counts": [counts[label] for label in self._classes]}

    def weights(self) -> torch.Tensor:
        """The CAVs, a row for each of `classes`."""
        return self._weights

    def classes(self) -> list[int]:
        """The concepts' ids, in the order of `weights`."""
        return self._classes
