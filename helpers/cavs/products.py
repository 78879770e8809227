"""The inner products behind a grid of CAVs, each computed once.

With more dimensions than images, a linear classifier is a weighted sum of its training images. So its fit, its
accuracy and its cosines with other CAVs all follow from inner products. Those among the random images serve every
concept. A concept's own are computed as it passes, and the next concept then takes over its memory.
"""

from dataclasses import dataclass

import numpy as np
import torch

from helpers.base.matrices import Budget, Rows, blocks, inner
from helpers.data.sampling import Contrast, Plan


class Layout:
    """Where each image's activations are kept. It is the same for all layers.

    The `basis` has a row for each random set's mean, one for the centre, and one for each image of the first
    `n_kept_sets` random sets. The `examples` have a row for the present concept's mean, then rows for the `lasting`
    images, which several concepts need, and then rows that each concept uses in turn.
    """

    def __init__(self, plan: Plan, n_kept_sets: int) -> None:
        self.plan = plan
        self.centre_row = plan.n_sets
        self.random_images = np.unique(np.concatenate(plan.sets[: plan.n_sets]))
        self.held_negatives = np.unique(np.concatenate([c.held_negatives for c in plan.contrasts]))

        kept = np.unique(np.concatenate(plan.sets[:n_kept_sets]))
        self.n_basis_rows = self.centre_row + 1 + len(kept)
        self.basis_row = np.full(len(plan.images), -1)  # by image; -1 for one that is not there
        self.basis_row[kept] = np.arange(self.centre_row + 1, self.n_basis_rows)

        members = np.concatenate([contrast.members for contrast in plan.contrasts])
        uses = np.bincount(np.append(self.random_images, members))  # by image
        self.lasting = np.union1d(self.held_negatives, members[uses[members] > 1])
        self.shared_images = np.union1d(self.random_images, self.lasting)  # these run before any concept
        self.example_row = np.full(len(plan.images), -1)
        self.example_row[self.lasting] = 1 + np.arange(len(self.lasting))
        for contrast in plan.contrasts:
            own = self.own_images(contrast)
            self.example_row[own] = 1 + len(self.lasting) + np.arange(len(own))

    def own_images(self, contrast: Contrast) -> np.ndarray:
        """Those that only this concept needs."""
        return np.setdiff1d(contrast.members, self.lasting)


@dataclass(frozen=True)
class Products:
    """One concept's inner products at one layer. A CAV is a row of weights on the *terms*.

    The terms are the concept's mean, its fitting images, and then the rows of the basis. Where no classifier is fitted
    from the products, the images are left out.
    """

    gram: np.ndarray  # (terms, terms)
    held: np.ndarray  # (held-out images and then held-out negatives, terms)
    n_own: int  # the terms before those of the basis
    means: np.ndarray  # the terms of the concept's mean, and then of each random set's


class LayerActivations:
    """One layer's activations, less a `centre`, without which differences of their products would lose digits."""

    def __init__(self, layout: Layout, first_batch: torch.Tensor, budget: Budget, classifiers: bool) -> None:
        self.layout = layout
        self.dimension = first_batch.shape[1]
        self.centre = first_batch.mean(0).float()
        # With fewer dimensions than images, the products would be larger than the activations themselves.
        self.has_image_products = classifiers and self.dimension > layout.n_basis_rows
        self._examples = budget.allocate(layout.example_row.max() + 1, self.dimension)
        self._basis = budget.allocate(layout.n_basis_rows, self.dimension)
        self._random_means = torch.zeros(layout.plan.n_sets, self.dimension, dtype=torch.float32)

    def add(self, images: np.ndarray, batch: torch.Tensor) -> None:
        """Take in the (images, dimension) activations of these images of the plan."""
        batch = batch.float() - self.centre
        for store, rows in (self._basis, self.layout.basis_row), (self._examples, self.layout.example_row):
            is_kept = rows[images] >= 0
            store[rows[images][is_kept]] = batch[is_kept]
        shares = self.layout.plan.shares[images][:, : self.layout.plan.n_sets].tocoo()  # (images, random sets)
        for image, random_set, share in zip(shares.row, shares.col, shares.data, strict=True):
            self._random_means[random_set].add_(batch[image], alpha=float(share))

    def multiply_shared(self) -> None:
        """Once the shared images are in: the products that all concepts use."""
        centre_row = self.layout.centre_row
        self._basis[np.arange(centre_row)] = self._random_means
        self._basis[np.array([centre_row])] = self.centre[None]
        self._terms = Rows(self._basis) if self.has_image_products else Rows(self._basis, np.arange(centre_row + 1))
        self._among_terms = gram_matrix(self._terms)
        self._with_negatives = inner(self._rows(self.layout.held_negatives), self._terms)

    def multiply(self, contrast: Contrast) -> Products:
        """Once a concept's own images are in: its products."""
        fitting = self.layout.plan.sets[contrast.positive]
        self._examples[np.array([0])] = self._rows(fitting).read().mean(0, keepdim=True)
        own = np.append(0, self.layout.example_row[fitting]) if self.has_image_products else np.array([0])
        held_out = self.layout.example_row[contrast.held_out]
        negatives = self.layout.example_row[contrast.held_negatives]

        with_own = inner(Rows(self._examples, np.concatenate([own, held_out, negatives])), Rows(self._examples, own))
        with_basis = inner(Rows(self._examples, np.concatenate([own, held_out])), self._terms)
        places = np.searchsorted(self.layout.held_negatives, contrast.held_negatives)
        with_basis = np.vstack([with_basis, self._with_negatives[places]])

        n = len(own)
        gram = np.block([[with_own[:n], with_basis[:n]], [with_basis[:n].T, self._among_terms]])
        means = np.append(0, n + np.arange(self.layout.plan.n_sets))
        return Products(gram=gram, held=np.hstack([with_own[n:], with_basis[n:]]), n_own=n, means=means)

    def project_held(self, contrast: Contrast, vectors: Rows) -> np.ndarray:
        """(held-out images and then held-out negatives, vectors)"""
        return inner(self._rows(np.concatenate([contrast.held_out, contrast.held_negatives])), vectors)

    def project_means(self, vectors: Rows) -> np.ndarray:
        """(the present concept's mean and then each random set's, vectors)"""
        concept_mean = Rows(self._examples, np.array([0]))
        return np.vstack([inner(concept_mean, vectors), inner(Rows(self._random_means), vectors)])

    def concept_set(self, contrast: Contrast) -> torch.Tensor:
        """(images, dimension), as the network gave them."""
        return self._rows(self.layout.plan.sets[contrast.positive]).read().add_(self.centre)

    def random_set(self, number: int) -> torch.Tensor:
        """(images, dimension), as the network gave them."""
        rows = self.layout.basis_row[self.layout.plan.sets[number]]
        return Rows(self._basis, rows).read().add_(self.centre)

    def _rows(self, images: np.ndarray) -> Rows:
        return Rows(self._examples, self.layout.example_row[images])


def gram_matrix(rows: Rows, band: int = 256) -> np.ndarray:
    """rows @ rows.T. It is symmetric, so only the upper half is computed, a `band` of rows at a time."""
    upper = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    for columns in blocks(rows.width, len(rows)):
        block = rows.read(columns)
        for start in range(0, len(rows), band):
            upper[start : start + band, start:] += block[start : start + band] @ block[start:].T
    return (upper.triu() + upper.triu(1).T).numpy()
