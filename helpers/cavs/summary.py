"""All that is kept of one layer's activations as they stream by."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from scipy.sparse import csr_array

from helpers.base.matrices import Budget, Rows, blocks, inner, row_products
from helpers.data.images import Item
from helpers.data.sampling import Plan

_WAITING = 256  # images whose products are worked out together


class Source(Protocol):
    """A network, the store on disk, or the tracker's decoded images."""

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        """Each batch's position, and its activations by layer, which are the caller's until it asks for more."""


def summarise(
    source: Source,
    plan: Plan,
    budget: Budget,
    *,
    keep: Sequence[int] | np.ndarray = (),
    onto: Mapping[str, torch.Tensor] | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, "Summary"]:
    """Stream the plan's images once, for a summary of each layer.

    keep: the images to store whole. onto: by layer, (directions, dimension) to project every image on.
    """
    summaries: dict[str, Summary] = {}
    for start, activations in source.activations(plan.images):
        for layer, values in activations.items():
            batch = values.flatten(1)
            if layer not in summaries:
                summaries[layer] = Summary(plan, batch, budget, np.asarray(keep), onto[layer] if onto else None)
            summaries[layer].keep(start, batch)
            began = clock()
            summaries[layer].add(start, batch)
            summaries[layer].seconds += clock() - began
    return summaries


class Summary:
    """Each set's mean, and each held-out image's inner products with the means that its CAVs are made of.

    Everything is relative to `centre`, the mean of the first batch, since inner products of uncentred activations
    would lose their digits when subtracted. The images in `keep` are also stored whole, for the baselines.
    """

    def __init__(
        self, plan: Plan, first: torch.Tensor, budget: Budget, keep: np.ndarray, onto: torch.Tensor | None = None
    ) -> None:
        self.plan = plan
        self.seconds = 0.0  # that went into the means and products
        n_images, n_sets, width = len(plan.images), len(plan.sets), first.shape[1]
        self._shares, self._tested = plan.shares, plan.tested
        # An image that fits one CAV and tests another passes before the means are complete, so it has to wait.
        self._waiting = np.unique(self._tested_among(0, plan.n_fitting)[1])
        self._kept = np.union1d(keep, self._waiting).astype(int)
        self._store = budget.allocate(len(self._kept) + 1, width)

        self._centre = first.mean(0)
        self._means = first.new_zeros(n_sets, width)
        self._products = first.new_zeros(len(self._tested.keys))
        self._onto = first[:0].clone() if onto is None else onto.to(first)
        self.projections = first.new_empty(n_images, len(self._onto))
        self.centre = self._centre.cpu().float()
        self._store[np.array([len(self._kept)])] = 2 * self.centre[None]

    def keep(self, start: int, batch: torch.Tensor) -> None:
        """Store those that are wanted whole of the (n, dimension) activations of the images from `start` on."""
        slots = np.arange(*np.searchsorted(self._kept, [start, start + len(batch)]))
        if len(slots):
            self._store[slots] = batch[self._kept[slots] - start].cpu().float()

    def add(self, start: int, batch: torch.Tensor) -> None:
        """Take in a batch that `keep` has seen, and centre it in place."""
        stop = start + len(batch)
        batch -= self._centre
        if len(self._onto):
            self.projections[start:stop] = row_products(batch, self._onto)
        if start < self.plan.n_fitting:
            sets, shares = used_columns(self._shares[start:stop])
            weights = torch.from_numpy(shares.toarray().T.copy()).to(batch, non_blocking=True)
            for run, rows in _runs(sets):
                self._means[run].addmm_(weights[rows], batch)
        late = max(start, self.plan.n_fitting)
        cells, images, of_cells = self._tested_among(late, stop)
        if len(images):
            sets, places = np.unique(of_cells, return_inverse=True)
            block = torch.cat([row_products(self._means[run], batch[late - start :]) for run, _ in _runs(sets)])
            picks = torch.from_numpy(places * (stop - late) + images - late).to(batch.device, non_blocking=True)
            self._products[cells] = block.flatten()[picks]

    def _tested_among(self, start: int, stop: int) -> tuple[slice, np.ndarray, np.ndarray]:
        """Where these images' products are kept, and the image and the set of each."""
        cells = slice(*np.searchsorted(self._tested.keys, np.array([start, stop]) * self._tested.width))
        return cells, *np.divmod(self._tested.keys[cells], self._tested.width)

    @cached_property
    def means(self) -> Rows:
        return Rows(self._means.cpu().float())

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(x).all() for x in (*self._gram, self._all_products))

    def gram(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Inner products of the means of sets `a` and `b`, which broadcast. None is kept for two concepts' sets."""
        (squares, crosses), first = self._gram, min(self.plan.contrasts[0].negatives.values())
        is_negative = (first <= b) & (b < first + crosses.shape[1])
        other, negative = np.where(is_negative, a, b), np.where(is_negative, b, a) - first
        return np.where(a == b, squares[a], crosses[other, np.where(a == b, 0, negative)])

    @cached_property
    def _gram(self) -> tuple[np.ndarray, np.ndarray]:
        """Each mean with itself, and with those of the negative sets, which are neighbours."""
        negatives = np.unique([j for contrast in self.plan.contrasts for j in contrast.negatives.values()])
        parts = (self.means.read(columns) for columns in blocks(self.means.width, len(self.means)))
        squares = np.sum([part.double().square().sum(1).numpy() for part in parts], 0)
        return squares, inner(self.means, self.means.pick(negatives), double=True)

    def products(self, images: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """(images, sets), for a concept's held-out images and the sets of its CAVs."""
        return self._all_products[self._tested.find(images, sets)] if len(images) else np.empty((0, len(sets)))

    @cached_property
    def _all_products(self) -> np.ndarray:
        products = self._products.cpu().double().numpy()
        for start in range(0, len(self._waiting), _WAITING):
            own = self._waiting[start : start + _WAITING]
            cells, images, of_cells = self._tested_among(own[0], own[-1] + 1)
            sets, places = np.unique(of_cells, return_inverse=True)
            products[cells] = inner(self.centred(own), self.means.pick(sets))[np.searchsorted(own, images), places]
        return products

    @cached_property
    def span(self) -> "Span":
        return Span(self)

    def centred(self, images: np.ndarray) -> Rows:
        return Rows(self._store, np.searchsorted(self._kept, images), self.centre)

    def raw(self, images: np.ndarray) -> torch.Tensor:
        return Rows(self._store, np.searchsorted(self._kept, images)).read()


class Span:
    """The fitting images and then the centre, as a basis, and inner products among the images and the centre.

    Those with the negative sets' images serve every concept, and are kept. A concept's own are worked out when needed.
    """

    def __init__(self, summary: Summary) -> None:
        plan, self._centred = summary.plan, summary.centred
        self.centre = len(plan.images)  # as an index, this is the extra row that holds the centre
        self.images = np.append(np.arange(plan.n_fitting), self.centre)
        self.basis = summary.centred(self.images)
        negatives = {j for contrast in plan.contrasts for j in contrast.negatives.values()}
        self._shared = np.unique(np.concatenate([[self.centre], *(plan.sets[j] for j in negatives)]))
        self._kept = inner(summary.centred(np.arange(self.centre + 1)), summary.centred(self._shared))
        self._own: dict[tuple[bytes, bytes], np.ndarray] = {}

    def products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(a, b), by their indices among the images."""
        at_a, at_b = (np.searchsorted(self._shared, x) for x in (a, b))
        own_a, own_b = self._shared[at_a] != a, self._shared[at_b] != b
        products = self._kept[np.ix_(a, at_b)]
        products[np.ix_(~own_a, own_b)] = self._kept[np.ix_(b[own_b], at_a[~own_a])].T
        if own_a.any() and own_b.any():
            if (key := (a[own_a].tobytes(), b[own_b].tobytes())) not in self._own:  # the same for each random set
                self._own = {key: inner(self._centred(a[own_a]), self._centred(b[own_b]))}
            products[np.ix_(own_a, own_b)] = self._own[key]
        return products


def used_columns(matrix: csr_array) -> tuple[np.ndarray, csr_array]:
    """The columns that hold anything, and the matrix with only those."""
    used, places = np.unique(matrix.indices, return_inverse=True)
    return used, csr_array((matrix.data, places, matrix.indptr), (matrix.shape[0], len(used)))


def _runs(sets: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Each stretch of neighbours and its place in `sets`, so that sets are addressed as views and never gathered."""
    edges = [0, *(np.flatnonzero(np.diff(sets) > 1) + 1).tolist(), len(sets)]
    return ((slice(sets[i], sets[j - 1] + 1), slice(i, j)) for i, j in pairwise(edges))
