"""All that TCAV and the tracker keep of one layer's activations, as the images stream by."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array

from helpers.base.matrices import Budget, Rows, blocks, inner, row_products
from helpers.data.images import Item
from helpers.data.sampling import Plan

_WAITING_AT_ONCE = 256  # images whose products are worked out together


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
) -> dict[str, "Summary"]:
    """Stream the plan's images once, for a summary of each layer.

    keep: the images to store whole.
    onto: by layer, (directions, dimension) to project every image on.
    """
    summaries: dict[str, Summary] = {}
    for start, activations in source.activations(plan.images):
        for layer, values in activations.items():
            batch = values.flatten(1)  # (images, dimension)
            if layer not in summaries:
                summaries[layer] = Summary(plan, batch, budget, np.asarray(keep), onto[layer] if onto else None)
            summaries[layer].add(start, batch)
    return summaries


class _Tests(NamedTuple):
    """Pairs of a held-out image and a set whose CAVs it tests."""

    places: slice  # among all such pairs
    images: np.ndarray
    sets: np.ndarray


class Summary:
    """Each set's mean, and each held-out image's inner products with the means that its CAVs are made of.

    Everything is relative to `centre`, the mean of the first batch, since inner products of uncentred activations
    would lose their digits when subtracted. The images in `keep` are also stored whole, for the classifiers.
    """

    def __init__(
        self, plan: Plan, first: torch.Tensor, budget: Budget, keep: np.ndarray, onto: torch.Tensor | None
    ) -> None:
        self.plan = plan
        dimension = first.shape[1]

        # These stay on the network's device while the images pass.
        self._centre = first.mean(0)
        self._means = first.new_zeros(len(plan.sets), dimension)
        self._products = first.new_zeros(len(plan.tested.keys))
        self._onto = first.new_empty(0, dimension) if onto is None else onto.to(first)
        self.projections = first.new_empty(len(plan.images), len(self._onto))
        self.centre = self._centre.cpu().float()

        # An image that fits one CAV and tests another passes before the means are complete, so it has to wait.
        self._waiting = np.unique(self._tests_by(0, plan.n_fitting).images)
        self._kept = np.union1d(keep, self._waiting).astype(int)
        # The last row is twice the centre, so that once centred like the others it is the centre itself.
        self._store = budget.allocate(len(self._kept) + 1, dimension)
        self._store[np.array([len(self._kept)])] = 2 * self.centre[None]

    def add(self, start: int, batch: torch.Tensor) -> None:
        """Take in the (images, dimension) activations of the images from `start` on, and centre them in place."""
        stop = start + len(batch)
        rows = np.arange(*np.searchsorted(self._kept, [start, stop]))
        if len(rows):
            self._store[rows] = batch[self._kept[rows] - start].cpu().float()
        batch -= self._centre
        if len(self._onto):
            self.projections[start:stop] = row_products(batch, self._onto)
        if start < self.plan.n_fitting:
            self._add_to_means(start, batch)
        first_held_out = max(start, self.plan.n_fitting)  # the plan runs the fitting images first
        if first_held_out < stop:
            self._multiply_held_out(first_held_out, batch[first_held_out - start :])

    def _add_to_means(self, start: int, batch: torch.Tensor) -> None:
        sets, shares = used_columns(self.plan.shares[start : start + len(batch)])
        weights = torch.from_numpy(shares.toarray().T.copy()).to(batch, non_blocking=True)  # (sets, images)
        for neighbours, places in _stretches(sets):
            self._means[neighbours].addmm_(weights[places], batch)

    def _multiply_held_out(self, start: int, batch: torch.Tensor) -> None:
        tests = self._tests_by(start, start + len(batch))
        if len(tests.images) == 0:
            return
        sets, set_places = np.unique(tests.sets, return_inverse=True)
        parts = [row_products(self._means[neighbours], batch) for neighbours, _ in _stretches(sets)]
        products = torch.cat(parts)  # (sets, images)
        wanted = torch.from_numpy(set_places * len(batch) + tests.images - start)
        self._products[tests.places] = products.flatten()[wanted.to(batch.device, non_blocking=True)]

    def _tests_by(self, start: int, stop: int) -> _Tests:
        """Those of the images from `start` up to `stop`."""
        tested = self.plan.tested
        places = slice(*np.searchsorted(tested.keys, np.array([start, stop]) * tested.width))
        images, sets = np.divmod(tested.keys[places], tested.width)
        return _Tests(places, images, sets)

    @cached_property
    def means(self) -> Rows:
        return Rows(self._means.cpu().float())

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(values).all() for values in (self._squares, self._crosses, self._all_products))

    def gram(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Inner products of the means of sets `a` and `b`, which broadcast. None is kept for two concepts' sets."""
        b_is_negative = np.isin(b, self._negatives)
        negative = np.where(b_is_negative, b, a)
        other = np.where(b_is_negative, a, b)
        column = np.where(a == b, 0, np.searchsorted(self._negatives, negative))
        return np.where(a == b, self._squares[a], self._crosses[other, column])

    @cached_property
    def _negatives(self) -> np.ndarray:
        """The sets that any concept is compared with."""
        return np.unique([number for contrast in self.plan.contrasts for number in contrast.negatives.values()])

    @cached_property
    def _squares(self) -> np.ndarray:
        """(sets,): each mean with itself."""
        parts = (self.means.read(columns) for columns in blocks(self.means.width, len(self.means)))
        return np.sum([part.double().square().sum(1).numpy() for part in parts], 0)

    @cached_property
    def _crosses(self) -> np.ndarray:
        """(sets, negative sets)"""
        return inner(self.means, self.means.pick(self._negatives), double=True)

    def products(self, images: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """(images, sets), for a concept's held-out images and the sets of its CAVs."""
        if len(images) == 0:
            return np.empty((0, len(sets)))
        return self._all_products[self.plan.tested.find(images, sets)]

    @cached_property
    def _all_products(self) -> np.ndarray:
        """With those of the images that had to wait."""
        products = self._products.cpu().double().numpy()
        for start in range(0, len(self._waiting), _WAITING_AT_ONCE):
            images = self._waiting[start : start + _WAITING_AT_ONCE]
            tests = self._tests_by(images[0], images[-1] + 1)
            sets, set_places = np.unique(tests.sets, return_inverse=True)
            block = inner(self.centred(images), self.means.pick(sets))  # (images, sets)
            products[tests.places] = block[np.searchsorted(images, tests.images), set_places]
        return products

    @cached_property
    def span(self) -> "Span":
        negative_images = np.concatenate([self.plan.sets[number] for number in self._negatives])
        return Span(self, negative_images)

    def centred(self, images: np.ndarray) -> Rows:
        return Rows(self._store, np.searchsorted(self._kept, images), self.centre)

    def raw(self, images: np.ndarray) -> torch.Tensor:
        return Rows(self._store, np.searchsorted(self._kept, images)).read()


class Span:
    """The fitting images and then the centre, as a basis, and inner products among the images and the centre.

    Those with the negative sets' images serve every concept, and are kept. A concept's own are worked out when needed.
    """

    def __init__(self, summary: Summary, negative_images: np.ndarray) -> None:
        self._centred = summary.centred
        centre = len(summary.plan.images)  # as an image's index, this is the extra row that holds the centre
        self.images = np.append(np.arange(summary.plan.n_fitting), centre)
        self.basis = summary.centred(self.images)
        self._shared = np.union1d(negative_images, [centre])
        self._with_shared = inner(summary.centred(np.arange(centre + 1)), summary.centred(self._shared))
        self._latest: dict[tuple[bytes, bytes], np.ndarray] = {}

    def products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(a, b), by their indices among the images."""
        columns_a = np.searchsorted(self._shared, a)
        columns_b = np.searchsorted(self._shared, b)
        a_is_own = self._shared[columns_a] != a
        b_is_own = self._shared[columns_b] != b

        products = self._with_shared[np.ix_(a, columns_b)]  # right wherever b is shared
        products[np.ix_(~a_is_own, b_is_own)] = self._with_shared[np.ix_(b[b_is_own], columns_a[~a_is_own])].T
        if a_is_own.any() and b_is_own.any():
            products[np.ix_(a_is_own, b_is_own)] = self._among_own(a[a_is_own], b[b_is_own])
        return products

    def _among_own(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """They are asked for again with each random set, so the latest are kept."""
        key = a.tobytes(), b.tobytes()
        if key not in self._latest:
            self._latest = {key: inner(self._centred(a), self._centred(b))}
        return self._latest[key]


def used_columns(matrix: csr_array) -> tuple[np.ndarray, csr_array]:
    """The columns that hold anything, and the matrix with only those."""
    used, places = np.unique(matrix.indices, return_inverse=True)
    return used, csr_array((matrix.data, places, matrix.indptr), (matrix.shape[0], len(used)))


def _stretches(sets: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Each stretch of neighbours and its place in `sets`, so that sets are addressed as views and never gathered."""
    gaps = np.flatnonzero(np.diff(sets) > 1) + 1
    for first, past in pairwise([0, *gaps.tolist(), len(sets)]):
        yield slice(sets[first], sets[past - 1] + 1), slice(first, past)
