"""Many CAVs of one layer, held as weights on a shared basis, and built only if they are asked for.

A layer can have a million dimensions, and a run thousands of CAVs. But each CAV is a weighted sum of a few vectors:

- A FastCAV is one set's mean less another's. The basis is the sets' means.
- A classifier that has far more dimensions than images is a weighted sum of those images. They are the basis.
- Any other CAV is fitted by itself, and is its own row of the basis.

So whatever is linear in a CAV, such as `gradient @ CAV`, is worked out once for the basis, and then weighted.
Activations are *centred* here: `Summary.centre` has been taken off, so that their inner products keep their digits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, eye_array

from helpers.base.matrices import Budget, Rows, combine, inner
from helpers.base.messages import progress
from helpers.cavs.cav import fit_cav
from helpers.cavs.methods import METHODS, from_centred_gram
from helpers.cavs.summary import Summary, used_columns
from helpers.data.sampling import Contrast, Plan

Pair = tuple[int, int]  # the positive and the negative set, by their places in `Plan.sets`
Gram = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the inner products of means `a` with means `b`, one by one
_SPANS_AT_ONCE = 64


@dataclass(frozen=True)
class Bank:
    """CAV j is `weights[j] @ basis`, and has length 1. Each draws on few rows of the basis."""

    weights: csr_array  # (CAVs, rows of the basis)
    intercepts: np.ndarray  # (CAVs,), for centred activations
    basis: Rows
    products: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of some centred images with some rows of the basis

    def weigh(self, products: np.ndarray, cavs: slice) -> np.ndarray:
        """From some vectors' products with the basis to their products with these CAVs: (vectors, CAVs)."""
        used, weights = used_columns(self.weights[cavs])
        return products[:, used] @ weights.T

    def sums(self, spans: Sequence[slice]) -> torch.Tensor:
        """The sum of the CAVs in each span: (spans, dimension)."""
        parts = []
        for start in range(0, len(spans), _SPANS_AT_ONCE):
            summed = [self.weights[span].sum(0) for span in spans[start : start + _SPANS_AT_ONCE]]
            used, weights = used_columns(csr_array(np.stack(summed)))
            parts.append(combine(weights.toarray(), self.basis.pick(used)))
        return torch.cat(parts)

    def accuracy(self, plan: Plan, contrast: Contrast, cavs: slice) -> np.ndarray:
        """Of each of a concept's CAVs, on held-out images."""
        images = np.concatenate([contrast.held_out, contrast.held_negatives])
        used, weights = used_columns(self.weights[cavs])
        scores = self.products(images, used) @ weights.T + self.intercepts[cavs]  # (images, CAVs)
        return accuracy(plan, contrast, scores)


def accuracy(plan: Plan, contrast: Contrast, scores: np.ndarray) -> np.ndarray:
    """Each CAV's balanced accuracy. `scores` is (held-out images and then held-out negatives, the first CAVs)."""

    def share_right(images: np.ndarray, is_right: np.ndarray) -> np.ndarray:
        is_unseen = plan.unseen(images, contrast)[:, : scores.shape[1]]
        with np.errstate(invalid="ignore"):  # with no unseen image, the share is NaN
            return (is_right & is_unseen).sum(0) / is_unseen.sum(0)

    n_held_out = len(contrast.held_out)
    sensitivity = share_right(contrast.held_out, scores[:n_held_out] > 0)
    specificity = share_right(contrast.held_negatives, scores[n_held_out:] <= 0)
    return (sensitivity + specificity) / 2


def concept_pairs(plan: Plan) -> tuple[list[Pair], list[slice]]:
    """Every concept against each of its negative sets, and where each concept's pairs are in that list."""
    pairs = [(contrast.positive, negative) for contrast in plan.contrasts for negative in contrast.negatives.values()]
    n_sets = len(plan.contrasts[0].negatives)
    spans = [slice(start, start + n_sets) for start in range(0, len(pairs), n_sets)]
    return pairs, spans


def distinct_pairs(summary: Summary, layer: str, pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs that have a direction between them. It is an error for a concept's not to."""
    positives, negatives = np.transpose(pairs)
    is_apart = are_apart(summary.gram, positives, negatives)
    without_direction = set(positives[~is_apart].tolist())
    for contrast in summary.plan.contrasts:
        if contrast.positive in without_direction:
            raise identical_means(layer, contrast.concept)
    return [pair for pair, keep in zip(pairs, is_apart, strict=True) if keep]


def are_apart(gram: Gram, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether two means differ by more than rounding. Their squared distance is a.a + b.b - 2 a.b."""
    squares = gram(a, a) + gram(b, b)
    return squares - 2 * gram(a, b) > 1e-10 * squares


def identical_means(layer: str, concept: str) -> ValueError:
    return ValueError(
        f"At layer {layer!r}, concept {concept!r} and a set it is compared with have identical means. "
        "They may be the same images, or the layer may be constant."
    )


def fit_bank(method: str, summary: Summary, pairs: Sequence[Pair], seed: int, budget: Budget) -> Bank:
    """A CAV for each pair of sets, by the quickest way that the method allows."""
    if METHODS[method].from_means:
        return from_means(summary, pairs)
    dimension = summary.means.width
    most_images = 2 * max(len(images) for images in summary.plan.sets)  # in one fit
    if METHODS[method].classifier and dimension > most_images:
        return _from_products(method, summary, pairs, seed)
    return _one_by_one(method, summary, pairs, seed, budget)


def from_means(summary: Summary, pairs: Sequence[Pair]) -> Bank:
    """FastCAV for every pair, from the inner products of the sets' means."""
    positives, negatives = np.transpose(pairs)
    sizes = np.array([len(images) for images in summary.plan.sets])
    weights, intercepts = fastcav_weights(summary.gram, sizes, positives, negatives)
    return Bank(weights, intercepts, summary.means, summary.products)


def fastcav_weights(gram: Gram, sizes: np.ndarray, c: np.ndarray, r: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Eq. 3 and 4 for each pair of a concept's mean `c` and a random one `r`. `sizes` has each mean's number of images.

    The CAV is (c - r) over their distance, so it is returned as a row of weights on the means. Its intercept puts the
    boundary through the mean of both sets' images.
    """
    crosses = gram(c, r)
    concept_side = gram(c, c) - crosses  # c @ (c - r)
    random_side = crosses - gram(r, r)  # r @ (c - r)
    distances = np.sqrt(concept_side - random_side)
    middle = (sizes[c] * concept_side + sizes[r] * random_side) / (sizes[c] + sizes[r])
    one_hot = eye_array(len(sizes), format="csr")
    weights = diags_array(1 / distances) @ (one_hot[c] - one_hot[r])  # (pairs, means)
    return csr_array(weights), -middle / distances


def _from_products(method: str, summary: Summary, pairs: Sequence[Pair], seed: int) -> Bank:
    """Each classifier as a weighted sum of its images and the centre, from their inner products alone."""
    sets = summary.plan.sets
    span = summary.span
    centre_row = len(span.basis) - 1
    all_weights, all_rows, intercepts = [], [], []
    with progress(f"Fitting {method}", len(pairs), "CAV") as bar:
        for positive, negative in pairs:
            rows = np.concatenate([sets[positive], sets[negative], [centre_row]])
            gram = span.products(span.images[rows], span.images[rows])
            weights, intercept = from_centred_gram(method, gram, len(sets[positive]), seed)
            all_weights.append(weights)
            all_rows.append(rows)
            intercepts.append(intercept)
            bar.update()
    # A sparse (pairs, basis) matrix, in which each pair has weights on its own rows alone.
    starts = np.cumsum([0, *map(len, all_rows)])
    matrix = csr_array((np.concatenate(all_weights), np.concatenate(all_rows), starts), (len(pairs), len(span.basis)))

    def products(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return span.products(images, span.images[rows])

    return Bank(matrix, np.array(intercepts), span.basis, products)


def _one_by_one(method: str, summary: Summary, pairs: Sequence[Pair], seed: int, budget: Budget) -> Bank:
    """Each CAV is fitted to the activations, and is its own row of the basis."""
    sets = summary.plan.sets
    vectors = budget.allocate(len(pairs), summary.means.width)
    intercepts = []
    with progress(f"Fitting {method}", len(pairs), "CAV") as bar:
        for j, (positive, negative) in enumerate(pairs):
            cav = fit_cav(summary.raw(sets[positive]), summary.raw(sets[negative]), method, seed=seed)
            vectors[np.array([j])] = cav.vector[None]
            intercepts.append(float(cav.score(summary.centre[None].double())))
            bar.update()

    def products(images: np.ndarray, cavs: np.ndarray) -> np.ndarray:
        return inner(summary.centred(images), Rows(vectors, cavs))

    return Bank(eye_array(len(pairs), format="csr"), np.array(intercepts), Rows(vectors), products)
