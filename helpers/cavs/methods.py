"""The table of ways to fit a CAV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.svm import SVC

from helpers.cavs.solvers import Solution, by_gram, fit_classifier, lda, sparse_logistic
from helpers.messages import check_choice

# The paper's SGD stopped once the hinge loss had stalled, which took about this many epochs. Since 1.8, scikit-learn
# waits for the penalty to stall too, which takes hundreds and hardly turns the CAV. docs/cavs.md has the comparison.
SGD_EPOCHS = 10
SGD_SETTINGS = {"alpha": 0.01, "max_iter": SGD_EPOCHS, "tol": None}


@dataclass(frozen=True)
class Method:
    """With neither a solver nor a classifier, a method needs only the two sets' means."""

    solver: Callable[[torch.Tensor, np.ndarray, int], Solution] | None = None  # from raw rows, labels and a seed
    classifier: Callable[[int], Any] | None = None  # from a seed, one that can be fitted through the Gram matrix
    centred: bool = True  # whether that classifier's answer is the same wherever the origin is
    epochs: int | None = None

    @property
    def from_means(self) -> bool:
        return not (self.solver or self.classifier)

    def solve(self, x: torch.Tensor, labels: np.ndarray, seed: int, shortcut: bool) -> Solution:
        """A method that has both goes through the Gram matrix only as a `shortcut`. The answer is the same."""
        if self.classifier and (shortcut or not self.solver):
            return by_gram(self.classifier(seed), x, labels, self.centred)
        assert self.solver
        return self.solver(x, labels, seed)


def _sgd(seed: int) -> SGDClassifier:
    return SGDClassifier(**SGD_SETTINGS, random_state=seed % 2**32)


METHODS = {
    "fastcav": Method(),
    # On the raw activations, as the paper runs it, this is the yardstick for speed.
    "svm": Method(lambda x, y, seed: fit_classifier(_sgd(seed), x.numpy(), y), _sgd, centred=False, epochs=SGD_EPOCHS),
    # Sets that cannot be separated would stall it.
    "exact_svm": Method(classifier=lambda seed: SVC(kernel="linear", tol=1e-5, max_iter=2_000_000)),
    "lda": Method(lambda x, y, seed: lda(x, y)),
    "logistic": Method(classifier=lambda seed: LogisticRegression(solver="newton-cholesky", tol=1e-10, max_iter=1000)),
    "sparse_logistic": Method(sparse_logistic),
    "ridge": Method(classifier=lambda seed: RidgeClassifier()),
}


def check_methods(methods: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys([methods] if isinstance(methods, str) else () if methods is None else methods))
    if not names:
        raise ValueError(f"Give at least one method: {', '.join(map(repr, METHODS))}.")
    for name in names:
        check_choice("method", name, METHODS)
    return names


def need_rows(methods: Sequence[str]) -> bool:
    """Whether any of them needs more than the sets' means."""
    return not all(METHODS[name].from_means for name in methods)
