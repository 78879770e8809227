"""The ways to fit a CAV: FastCAV, and the linear classifiers that the paper compares it with.

A solver takes rows of activations and their labels (True for the concept), and returns weights and an intercept.
With far more dimensions than images, it works on the small matrix of their inner products, the Gram matrix.
"""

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

Solution = tuple[np.ndarray, float]  # the weights and the intercept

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

    def solve(self, x: torch.Tensor, labels: np.ndarray, seed: int) -> Solution:
        if self.solver:
            return self.solver(x, labels, seed)
        assert self.classifier
        return by_gram(self.classifier(seed), x, labels)


def _sgd(seed: int) -> SGDClassifier:
    return SGDClassifier(**SGD_SETTINGS, random_state=seed % 2**32)


METHODS = {
    "fastcav": Method(),
    # On the raw activations, as the paper runs it, this is the yardstick for speed.
    "svm": Method(
        solver=lambda x, labels, seed: fit_classifier(_sgd(seed), x.numpy(), labels),
        classifier=_sgd,
        centred=False,
        epochs=SGD_EPOCHS,
    ),
    # Without a limit, sets that cannot be separated would stall it.
    "exact_svm": Method(classifier=lambda seed: SVC(kernel="linear", tol=1e-5, max_iter=2_000_000)),
    "lda": Method(solver=lambda x, labels, seed: lda(x, labels)),
    "logistic": Method(classifier=lambda seed: LogisticRegression(solver="newton-cholesky", tol=1e-10, max_iter=1000)),
    "sparse_logistic": Method(solver=lambda x, labels, seed: sparse_logistic(x, labels, seed)),
    "ridge": Method(classifier=lambda seed: RidgeClassifier()),
}


def check_methods(methods: str | Sequence[str]) -> list[str]:
    """Their names, each once."""
    if isinstance(methods, str):
        methods = [methods]
    if methods is None or len(methods) == 0:
        raise ValueError(f"Give at least one method: {', '.join(map(repr, METHODS))}.")
    for name in methods:
        check_choice("method", name, METHODS)
    return list(dict.fromkeys(methods))


def need_rows(methods: Sequence[str]) -> bool:
    """Whether any of them needs more than the sets' means."""
    return not all(METHODS[name].from_means for name in methods)


def fit_classifier(classifier: Any, x: np.ndarray, labels: np.ndarray) -> Solution:
    classifier.fit(x, labels)
    return classifier.coef_.ravel(), float(np.ravel(classifier.intercept_)[0])


def by_gram(classifier: Any, x: torch.Tensor, labels: np.ndarray) -> Solution:
    """Fit to the (images, dimension) activations `x`, through their Gram matrix if that is the smaller."""
    n_images, dimension = x.shape
    centre = x.mean(0)
    rows = Rows(x, centre=centre)
    if dimension <= n_images:
        weights, intercept = fit_classifier(classifier, rows.read().double().numpy(), labels)
    else:
        image_weights, intercept = in_span(classifier, inner(rows, rows), labels, centred=True)
        weights = combine(image_weights[None], rows)[0].double().numpy()
    return weights, intercept - float(weights @ centre.double().numpy())


def from_centred_gram(method: str, gram: np.ndarray, n_concept: int, seed: int) -> Solution:
    """A CAV of length 1 as a weight for each row of `gram`, and its intercept for centred activations.

    The rows are the centred concept images, the centred random images, and last the centre itself.
    """
    classifier = METHODS[method].classifier
    assert classifier
    n_images = len(gram) - 1
    labels = np.arange(n_images) < n_concept
    # An image as the network gave it is its centred row plus the centre.
    raw_gram = gram[:-1, :-1] + gram[:-1, -1:] + gram[-1:, :-1] + gram[-1, -1]
    image_weights, intercept = in_span(classifier(seed), raw_gram, labels, METHODS[method].centred)
    weights = np.append(image_weights, image_weights.sum())
    length = np.sqrt(weights @ gram @ weights)
    along_centre = weights @ gram[:, -1]
    return weights / length, (intercept + along_centre) / length


def in_span(classifier: Any, gram: np.ndarray, labels: np.ndarray, centred: bool) -> Solution:
    """The classifier as a weight for each image, given only the images' inner products."""
    with_mean = gram.mean(0)
    if centred:
        gram = gram - with_mean - with_mean[:, None] + with_mean.mean()
    if isinstance(classifier, SVC):
        classifier.set_params(kernel="precomputed").fit(gram, labels)
        image_weights = np.zeros(len(gram))
        image_weights[classifier.support_] = classifier.dual_coef_[0]
        intercept = float(classifier.intercept_[0])
    else:
        # Rotating the data only rotates these classifiers, so any coordinates with the same inner products will do.
        eigenvalues, axes = np.linalg.eigh(gram)
        is_used = eigenvalues > 1e-12 * eigenvalues[-1]
        lengths = np.sqrt(eigenvalues[is_used])
        axes = axes[:, is_used]  # (images, rank)
        weights, intercept = fit_classifier(classifier, axes * lengths, labels)
        image_weights = axes @ (weights / lengths)
    if centred:
        image_weights -= image_weights.mean()
        intercept -= float(image_weights @ with_mean)
    return image_weights, intercept


def lda(x: torch.Tensor, labels: np.ndarray) -> Solution:
    """scikit-learn's LDA: Fisher's direction on standardised features, by the pseudo-inverse of their covariance."""
    n_images, dimension = x.shape
    side = torch.from_numpy(labels).long()  # (images,): 1 for the concept
    membership = torch.nn.functional.one_hot(side).double()  # (images, 2)
    averaging = (membership / membership.sum(0)).T  # (2, images)

    means = torch.empty(2, dimension, dtype=torch.float64)
    scale = torch.empty(dimension, dtype=torch.float64)
    gram = torch.zeros(n_images, n_images, dtype=torch.float64)
    along_difference = torch.zeros(n_images, dtype=torch.float64)
    for columns in blocks(dimension, n_images):
        # Take each image's class mean off, and standardise what is left.
        z = x[:, columns].to(torch.float64, copy=True)
        means[:, columns] = averaging @ z
        z.addmm_(membership, means[:, columns], alpha=-1)
        spread = z.square().mean(0).sqrt()
        is_constant = spread <= 1e-12 * means[:, columns].abs().amax(0)
        scale[columns] = torch.where(is_constant, 1, spread)
        z /= scale[columns]
        gram += z @ z.T
        difference = (means[1, columns] - means[0, columns]) / scale[columns]
        along_difference += z @ difference

    # The covariance has the same eigenvalues as the Gram matrix, so its pseudo-inverse acts through the images.
    eigenvalues, axes = torch.linalg.eigh(gram / n_images)
    axes = axes[:, eigenvalues > 1e-8]
    eigenvalues = eigenvalues[eigenvalues > 1e-8]
    image_weights = axes @ (axes.T @ along_difference / eigenvalues**2) / n_images
    image_weights -= (averaging @ image_weights)[side]  # so that the class means drop out of the sum below
    sums = [image_weights @ x[:, columns].double() for columns in blocks(dimension, n_images)]
    weights = torch.cat(sums) / scale**2
    log_prior = np.log(labels.sum() / (~labels).sum())
    return weights.numpy(), float(log_prior - weights @ means.mean(0))


def sparse_logistic(x: torch.Tensor, labels: np.ndarray, seed: int) -> Solution:
    """L1 logistic regression, with the strength that has the least cross-validated log loss."""
    n_folds = min(3, labels.sum(), (~labels).sum())
    if n_folds < 2:
        raise ValueError("sparse_logistic cross-validates its strength, so it needs two rows on each side.")
    least_strength = 1 / _pull(x, labels - labels.mean()).max()  # below this, every weight is zero
    strengths = np.geomspace(3, 300, 5) * least_strength
    losses = np.zeros(len(strengths))
    folds = StratifiedKFold(n_folds, shuffle=True, random_state=seed % 2**32)
    for train, test in folds.split(labels, labels):
        for i, (weights, intercept) in enumerate(l1_path(x, labels, train, strengths)):
            used = np.flatnonzero(weights)
            logits = x[:, used].numpy()[test] @ weights[used] + intercept
            losses[i] += np.logaddexp(0, np.where(labels[test], -logits, logits)).sum()
    up_to_best = strengths[: losses.argmin() + 1]
    return l1_path(x, labels, np.arange(len(x)), up_to_best)[-1]


def l1_path(x: torch.Tensor, labels: np.ndarray, rows: np.ndarray, strengths: np.ndarray) -> list[Solution]:
    """L1 logistic regression on `rows`, for each C in `strengths`.

    The solution uses fewer features than there are rows. So liblinear sees only a working set, which grows until
    no feature outside it breaks the optimality condition |C * x_j . residuals| <= 1.
    """
    residuals = np.zeros(len(x))
    residuals[rows] = labels[rows] - labels[rows].mean()
    pull = _pull(x, residuals)
    working = np.array([], int)
    path = []
    for strength in strengths:
        while True:
            # Add the features that pull hardest.
            pull[working] = -1
            strongest = torch.from_numpy(pull).topk(min(len(pull), 2 * len(rows))).indices.numpy()
            working = np.union1d(working, strongest)

            # liblinear penalises the intercept too, which centring and a large scale make negligible.
            features = x[:, working].double().numpy()[rows]
            centre = features.mean(0)
            features -= centre
            classifier = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", tol=1e-5, max_iter=1000)
            classifier.set_params(intercept_scaling=10 * np.abs(features).max() or 1, random_state=0)
            found, intercept = fit_classifier(classifier, features, labels[rows])

            residuals[rows] = labels[rows] - expit(features @ found + intercept)
            residuals[rows] -= residuals[rows].mean()
            pull = _pull(x, residuals)
            pull[working] = 0
            if strength * pull.max() <= 1.001:
                break
        weights = np.zeros(x.shape[1])
        weights[working] = found
        path.append((weights, intercept - float(centre @ found)))
        if found.any():
            working = working[found != 0]
    return path


def _pull(x: torch.Tensor, residuals: np.ndarray) -> np.ndarray:
    """The size of the loss's slope along each feature."""
    return (torch.from_numpy(residuals).to(x.dtype) @ x).abs().numpy()
