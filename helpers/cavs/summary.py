"""All that is kept of one layer's activations as they stream by."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

from helpers.data.images import Item
from helpers.data.sampling import Plan
from helpers.matrices import Budget, Rows, inner, row_products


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
        self._shares = np.zeros((n_sets, n_images), np.float32)
        for i, members in enumerate(plan.sets):
            self._shares[i, members] = 1 / len(members)
        self._tested = np.zeros((n_sets, n_images), bool)
        for contrast in plan.contrasts:
            sets = [contrast.positive, *contrast.negatives.values()]
            self._tested[np.ix_(sets, np.concatenate([contrast.held_out, contrast.held_negatives]))] = True
        # An image that fits one CAV and tests another passes before the means are complete, so it has to wait.
        self._waiting = np.flatnonzero(self._tested[:, : plan.n_fitting].any(0))
        self._kept = np.union1d(keep, self._waiting).astype(int)
        self._store = budget.allocate(len(self._kept) + 1, width)

        self._centre = first.mean(0)
        self._device_shares = torch.from_numpy(self._shares).to(first)
        self._means = first.new_zeros(n_sets, width)
        self._products = first.new_zeros(n_sets, n_images)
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
        for sets in _runs(self._shares[:, start:stop].any(1)):
            self._means[sets].addmm_(self._device_shares[sets, start:stop], batch)
        late = max(start, self.plan.n_fitting)
        for sets in _runs(self._tested[:, late:stop].any(1)):
            self._products[sets, late:stop] = row_products(self._means[sets], batch[late - start :])

    @cached_property
    def means(self) -> Rows:
        return Rows(self._means.cpu().float())

    @cached_property
    def gram(self) -> np.ndarray:
        return inner(self.means, self.means, double=True)

    @cached_property
    def products(self) -> np.ndarray:
        """(images, sets), filled where a CAV is tested on the image."""
        products = self._products.T.cpu().double().numpy()
        if len(self._waiting):
            products[self._waiting] = inner(self.centred(self._waiting), self.means)
        return products

    @cached_property
    def span(self) -> tuple[Rows, np.ndarray]:
        """The fitting images and then the centre, as a basis; and its products with every image and then the centre."""
        n = len(self.plan.images)  # as an index, this is the extra row that holds the centre
        basis = self.centred(np.append(np.arange(self.plan.n_fitting), n))
        return basis, inner(self.centred(np.arange(n + 1)), basis)

    def centred(self, images: np.ndarray) -> Rows:
        return Rows(self._store, np.searchsorted(self._kept, images), self.centre)

    def raw(self, images: np.ndarray) -> torch.Tensor:
        return Rows(self._store, np.searchsorted(self._kept, images)).read()


def _runs(flags: np.ndarray) -> Iterator[slice]:
    """The stretches of True, so that sets are addressed as views and never gathered."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return map(slice, edges[::2], edges[1::2])
