"""Many CAVs of one layer, held as weights on a shared basis and never built unless they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array

from helpers.base.matrices import Budget, Rows, combine, inner
from helpers.base.messages import progress
from helpers.cavs.cav import fit_cav
from helpers.cavs.methods import METHODS, in_span
from helpers.cavs.summary import Summary, used_columns
from helpers.data.sampling import Contrast, Plan

Pair = tuple[int, int]  # the positive and the negative set
_TOGETHER = 64  # concepts whose vectors come from one product


@dataclass(frozen=True)
class Bank:
    """CAV j is `weights[j] @ basis`, of unit length. Each draws on few rows of the basis."""

    weights: csr_array
    intercepts: np.ndarray  # for centred activations
    basis: Rows
    products: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of some centred images with some rows of the basis

    def project(self, rows: Rows, cavs: slice = slice(None)) -> np.ndarray:
        """(rows, CAVs)."""
        used, weights = used_columns(self.weights[cavs])
        return inner(rows, self.basis.pick(used)) @ weights.T

    def weigh(self, products: np.ndarray, cavs: slice) -> np.ndarray:
        """The same, from the rows' products with the whole basis."""
        used, weights = used_columns(self.weights[cavs])
        return products[:, used] @ weights.T

    def sums(self, spans: Sequence[slice]) -> torch.Tensor:
        """The sum of the CAVs in each of these spans, which are neighbours."""
        parts = []
        for start in range(0, len(spans), _TOGETHER):
            own = spans[start : start + _TOGETHER]
            used, weights = used_columns(self.weights[own[0].start : own[-1].stop])
            edges = np.array([own[0].start, *(span.stop for span in own)]) - own[0].start
            adding = csr_array((np.ones(edges[-1]), np.arange(edges[-1]), edges))
            parts.append(combine((adding @ weights).toarray(), self.basis.pick(used)))
        return torch.cat(parts)

    def accuracy(self, plan: Plan, contrast: Contrast, cavs: slice) -> np.ndarray:
        images = np.concatenate([contrast.held_out, contrast.held_negatives])
        used, weights = used_columns(self.weights[cavs])
        return accuracy(plan, contrast, self.products(images, used) @ weights.T + self.intercepts[cavs])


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
    total = summary.gram(a, a) + summary.gram(b, b)
    apart = total - 2 * summary.gram(a, b) > 1e-10 * total
    stuck = set(a[~apart].tolist())
    for contrast in summary.plan.contrasts:
        if contrast.positive in stuck:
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
    aa, ab, bb = summary.gram(a, a), summary.gram(a, b), summary.gram(b, b)
    sizes, lengths = np.array([len(members) for members in summary.plan.sets]), np.sqrt(aa + bb - 2 * ab)
    middle = (sizes[a] * (aa - ab) + sizes[b] * (ab - bb)) / (sizes[a] + sizes[b])
    identity = csr_array(diags_array(np.ones(len(sizes))))
    weights = csr_array(diags_array(1 / lengths) @ (identity[a] - identity[b]))
    return Bank(weights, -middle / lengths, summary.means, summary.products)


def _in_span(method: str, summary: Summary, pairs: Sequence[Pair], seed: int) -> Bank:
    """Each classifier as a weighted sum of its images, from their inner products alone."""
    sets, span = summary.plan.sets, summary.span
    classifier, centred = METHODS[method].classifier, METHODS[method].centred
    assert classifier
    values, columns, intercepts = [], [], []
    with progress(f"Fitting {method}", len(pairs), "CAV") as bar:
        for a, b in pairs:
            images = np.concatenate([sets[a], sets[b]])
            used = np.append(images, len(span.basis) - 1)
            gram = span.products(span.images[used], span.images[used])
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
    matrix = csr_array((np.concatenate(values), np.concatenate(columns), starts), (len(pairs), len(span.basis)))
    return Bank(matrix, np.array(intercepts), span.basis, lambda own, rows: span.products(own, span.images[rows]))


def _one_by_one(method: str, summary: Summary, pairs: Sequence[Pair], seed: int, budget: Budget) -> Bank:
    sets = summary.plan.sets
    vectors, intercepts = budget.allocate(len(pairs), summary.means.width), []
    with progress(f"Fitting {method}", len(pairs), "CAV") as bar:
        for j, (a, b) in enumerate(pairs):
            cav = fit_cav(summary.raw(sets[a]), summary.raw(sets[b]), method, seed=seed)
            vectors[np.array([j])] = cav.vector[None]
            intercepts.append(float(cav.score(summary.centre[None].double())))
            bar.update()

    def products(images: np.ndarray, cavs: np.ndarray) -> np.ndarray:
        return inner(summary.centred(images), Rows(vectors, cavs))

    return Bank(csr_array(diags_array(np.ones(len(pairs)))), np.array(intercepts), Rows(vectors), products)
