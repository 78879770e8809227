"""Many CAVs of one layer, held as weights on a shared basis and never built unless they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array

from helpers.cavs.fitting import fit_cav
from helpers.cavs.methods import METHODS
from helpers.cavs.solvers import in_span
from helpers.cavs.summary import Summary
from helpers.data.sampling import Contrast, Plan
from helpers.matrices import Budget, Rows, combine, inner
from helpers.messages import progress

Pair = tuple[int, int]  # the positive and the negative set


@dataclass(frozen=True)
class Bank:
    """CAV j is `weights[j] @ basis`, of unit length. `products` is (images, basis), for the centred images."""

    weights: csr_array
    intercepts: np.ndarray  # for centred activations
    basis: Rows
    products: np.ndarray

    def project(self, rows: Rows) -> np.ndarray:
        """(rows, CAVs)."""
        return inner(rows, self.basis) @ self.weights.T

    def mix(self, mixtures: np.ndarray) -> torch.Tensor:
        """The vectors `mixtures @ CAVs`."""
        return combine(mixtures @ self.weights, self.basis)

    def accuracy(self, plan: Plan, contrast: Contrast, cavs: slice) -> np.ndarray:
        images = np.concatenate([contrast.held_out, contrast.held_negatives])
        return accuracy(plan, contrast, self.products[images] @ self.weights[cavs].T + self.intercepts[cavs])


def accuracy(plan: Plan, contrast: Contrast, scores: np.ndarray) -> np.ndarray:
    """Balanced accuracy of each of a concept's first CAVs, from their scores on its held-out images and negatives."""
    n = len(contrast.held_out)
    rates = []
    for images, right in (contrast.held_out, scores[:n] > 0), (contrast.held_negatives, scores[n:] <= 0):
        fair = plan.unseen(images, contrast)[:, : scores.shape[1]]
        with np.errstate(invalid="ignore"):
            rates.append((right & fair).sum(0) / fair.sum(0))
    return np.mean(rates, 0)


def concept_pairs(plan: Plan) -> tuple[list[Pair], list[slice]]:
    """Every concept against each of its negative sets, and where each concept's pairs are in that list."""
    pairs = [(contrast.positive, negative) for contrast in plan.contrasts for negative in contrast.negatives.values()]
    n = len(plan.contrasts[0].negatives)
    return pairs, [slice(start, start + n) for start in range(0, len(pairs), n)]


def distinct_pairs(summary: Summary, layer: str, pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that have a direction between them. It is an error for a concept's not to."""
    a, b = np.reshape(pairs, (-1, 2)).astype(int).T
    gram = summary.gram
    apart = gram[a, a] + gram[b, b] - 2 * gram[a, b] > 1e-10 * (gram[a, a] + gram[b, b])
    for contrast in summary.plan.contrasts:
        if not apart[a == contrast.positive].all():
            raise ValueError(
                f"At layer {layer!r}, concept {contrast.concept!r} and a set it is compared with have identical means. "
                "They may be the same images, or the layer may be constant."
            )
    return [pair for pair, keep in zip(pairs, apart, strict=True) if keep]


def fit_bank(method: str, summary: Summary, pairs: Sequence[Pair], seed: int, budget: Budget) -> Bank:
    if METHODS[method].from_means:
        return from_means(summary, pairs)
    if METHODS[method].classifier and summary.means.width > 2 * max(map(len, summary.plan.sets)):
        return _in_span(method, summary, pairs, seed)
    return _one_by_one(method, summary, pairs, seed, budget)


def from_means(summary: Summary, pairs: Sequence[Pair]) -> Bank:
    """Eq. 3 and 4 for every pair, from the inner products of the sets' means."""
    a, b = np.transpose(pairs)
    gram, sizes = summary.gram, np.array([len(members) for members in summary.plan.sets])
    lengths = np.sqrt(gram[a, a] + gram[b, b] - 2 * gram[a, b])
    middle = (sizes[a] * (gram[a, a] - gram[a, b]) + sizes[b] * (gram[a, b] - gram[b, b])) / (sizes[a] + sizes[b])
    identity = csr_array(diags_array(np.ones(len(sizes))))
    weights = csr_array(diags_array(1 / lengths) @ (identity[a] - identity[b]))
    return Bank(weights, -middle / lengths, summary.means, summary.products)


def _in_span(method: str, summary: Summary, pairs: Sequence[Pair], seed: int) -> Bank:
    """Each classifier as a weighted sum of its images, all from one Gram matrix."""
    sets, (basis, products) = summary.plan.sets, summary.span
    classifier, centred = METHODS[method].classifier, METHODS[method].centred
    assert classifier
    values, columns, intercepts = [], [], []
    with progress(f"Fitting {method}", len(pairs), "CAV") as bar:
        for a, b in pairs:
            images = np.concatenate([sets[a], sets[b]])
            used = np.append(images, len(basis) - 1)
            gram = products[np.ix_(np.append(images, -1), used)]
            uncentre = np.column_stack([np.eye(len(images)), np.ones(len(images))])
            labels = np.arange(len(images)) < len(sets[a])
            dual, intercept = in_span(classifier(seed), uncentre @ gram @ uncentre.T, labels, centred)
            weights = dual @ uncentre
            length = np.sqrt(weights @ gram @ weights)
            values.append(weights / length)
            columns.append(used)
            intercepts.append((intercept + weights @ gram[:, -1]) / length)
            bar.update()
    starts = np.cumsum([0, *map(len, columns)])
    matrix = csr_array((np.concatenate(values), np.concatenate(columns), starts), (len(pairs), len(basis)))
    return Bank(matrix, np.array(intercepts), basis, products)


def _one_by_one(method: str, summary: Summary, pairs: Sequence[Pair], seed: int, budget: Budget) -> Bank:
    sets = summary.plan.sets
    vectors, intercepts = budget.allocate(len(pairs), summary.means.width), []
    with progress(f"Fitting {method}", len(pairs), "CAV") as bar:
        for j, (a, b) in enumerate(pairs):
            cav = fit_cav(summary.raw(sets[a]), summary.raw(sets[b]), method, seed=seed)
            vectors[np.array([j])] = cav.vector[None]
            intercepts.append(float(cav.score(summary.centre[None].double())))
            bar.update()
    products = inner(summary.centred(np.arange(len(summary.plan.images))), Rows(vectors))
    return Bank(csr_array(diags_array(np.ones(len(pairs)))), np.array(intercepts), Rows(vectors), products)
