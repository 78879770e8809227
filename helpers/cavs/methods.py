"""The table of ways to fit a CAV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from helpers.base.matrices import Rows, blocks, combine, inner
from helpers.base.messages import check_choice

# The baselines. Each takes rows and boolean labels (True for the concept), and returns weights and an intercept.
#
# With far more dimensions than samples, the work is done on the n x n matrix of inner products.

Solution = tuple[np.ndarray, float]


def by_gram(classifier: Any, x: torch.Tensor, labels: np.ndarray, centred: bool) -> Solution:
    """Rotating the data only rotates some classifiers, so they can be fitted in any basis of the samples' span."""
    centre = x.mean(0) if centred else torch.zeros_like(x[0])
    rows = Rows(x, centre=centre)
    if x.shape[1] <= len(x):
        weights, intercept = fit_classifier(classifier, rows.read().double().numpy(), labels)
    else:
        dual, intercept = in_span(classifier, inner(rows, rows, double=not centred), labels, centred)
        weights = combine(dual[None], rows)[0].double().numpy()
    return weights, intercept - float(weights @ centre.double().numpy())


def in_span(classifier: Any, gram: np.ndarray, labels: np.ndarray, centred: bool) -> Solution:
    """The classifier as a weighted sum of the samples, given only their inner products."""
    means = gram.mean(0)
    if centred:
        gram = gram - means - means[:, None] + means.mean()
    if isinstance(classifier, SVC):
        classifier.set_params(kernel="precomputed").fit(gram, labels)
        dual, intercept = np.zeros(len(gram)), float(classifier.intercept_[0])
        dual[classifier.support_] = classifier.dual_coef_[0]
    else:
        values, vectors = np.linalg.eigh(gram)
        keep = values > 1e-12 * values[-1]
        lengths, vectors = np.sqrt(values[keep]), vectors[:, keep]
        weights, intercept = fit_classifier(classifier, vectors * lengths, labels)
        dual = vectors @ (weights / lengths)
    if centred:
        dual -= dual.mean()
        intercept -= float(dual @ means)
    return dual, intercept


def fit_classifier(classifier: Any, x: np.ndarray, labels: np.ndarray) -> Solution:
    classifier.fit(x, labels)
    return classifier.coef_.ravel(), float(np.ravel(classifier.intercept_)[0])


def lda(x: torch.Tensor, labels: np.ndarray) -> Solution:
    """scikit-learn's LDA: Fisher's direction on standardised features, by the pseudo-inverse of their covariance."""
    n, width = x.shape
    side = torch.from_numpy(labels).long()
    average = torch.nn.functional.one_hot(side).T.double()
    average /= average.sum(1, keepdim=True)
    means, scale = torch.empty(2, width, dtype=torch.float64), torch.empty(width, dtype=torch.float64)
    gram, pull = torch.zeros(n, n, dtype=torch.float64), torch.zeros(n, dtype=torch.float64)
    for columns in blocks(width, n):
        z = x[:, columns].to(torch.float64, copy=True)
        means[:, columns] = average @ z
        z.addmm_((average > 0).T.double(), means[:, columns], alpha=-1)
        spread = z.square().mean(0).sqrt()
        constant = spread <= 1e-12 * means[:, columns].abs().amax(0)
        scale[columns] = torch.where(constant, 1, spread)
        z /= scale[columns]
        gram += z @ z.T
        pull += z @ ((means[1, columns] - means[0, columns]) / scale[columns])
    values, vectors = torch.linalg.eigh(gram / n)
    values, vectors = values[values > 1e-8], vectors[:, values > 1e-8]
    dual = vectors @ (vectors.T @ pull / values**2) / n
    dual -= (average @ dual)[side]  # so that the class means drop out of the sum below
    weights = torch.cat([dual @ x[:, columns].double() for columns in blocks(width, n)]) / scale**2
    prior = np.log(labels.sum() / (~labels).sum())
    return weights.numpy(), float(prior - weights @ means.mean(0))


def sparse_logistic(x: torch.Tensor, labels: np.ndarray, seed: int) -> Solution:
    """L1 logistic regression, with the strength that has the least cross-validated log loss."""
    n_folds = min(3, labels.sum(), (~labels).sum())
    if n_folds < 2:
        raise ValueError("sparse_logistic cross-validates its strength, so it needs two rows on each side.")
    # Below the first of these, every weight is zero.
    strengths = np.geomspace(3, 300, 5) / np.abs(_correlations(x, labels - labels.mean())).max()
    losses = np.zeros(len(strengths))
    for train, test in StratifiedKFold(n_folds, shuffle=True, random_state=seed % 2**32).split(labels, labels):
        for i, (weights, intercept) in enumerate(l1_path(x, labels, train, strengths)):
            used = np.flatnonzero(weights)
            logits = x[:, used].numpy()[test] @ weights[used] + intercept
            losses[i] += np.logaddexp(0, np.where(labels[test], -logits, logits)).sum()
    return l1_path(x, labels, np.arange(len(x)), strengths[: losses.argmin() + 1])[-1]


def l1_path(x: torch.Tensor, labels: np.ndarray, rows: np.ndarray, strengths: np.ndarray) -> list[Solution]:
    """L1 logistic regression on `rows`, for each C in `strengths`.

    The solution uses fewer features than there are rows. So liblinear sees only a working set, which grows until
    no feature outside it breaks the optimality condition |C * x_j . residuals| <= 1.
    """
    residuals = np.zeros(len(x))
    residuals[rows] = labels[rows] - labels[rows].mean()
    working, path = np.array([], int), []
    pull = np.abs(_correlations(x, residuals))
    for strength in strengths:
        while True:
            pull[working] = -1
            best = torch.from_numpy(pull).topk(min(len(pull), 2 * len(rows))).indices.numpy()
            working = np.union1d(working, best)
            part = x[:, working].double().numpy()[rows]
            centre = part.mean(0)
            # liblinear penalises the intercept too, which centring and a large scale make negligible.
            classifier = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", tol=1e-5, max_iter=1000)
            classifier.set_params(intercept_scaling=10 * np.abs(part - centre).max() or 1, random_state=0)
            found, intercept = fit_classifier(classifier, part - centre, labels[rows])
            residuals[rows] = labels[rows] - expit((part - centre) @ found + intercept)
            residuals[rows] -= residuals[rows].mean()
            pull = np.abs(_correlations(x, residuals))
            pull[working] = 0
            if strength * pull.max() <= 1.001:
                break
        weights = np.zeros(x.shape[1])
        weights[working] = found
        path.append((weights, intercept - float(centre @ found)))
        working = working[found != 0] if found.any() else working
    return path


def _correlations(x: torch.Tensor, residuals: np.ndarray) -> np.ndarray:
    return (torch.from_numpy(residuals).to(x.dtype) @ x).numpy()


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
