"""Batches whose order and augmentation follow from the seed and the epoch, however many processes share them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from helpers.base.digests import bytes_of
from helpers.base.messages import progress
from helpers.base.randomness import seeded
from helpers.data.images import LABEL_KEYS, as_numbers, main_key
from helpers.network.feeding import keywords
from helpers.network.hooks import unwrapped


@dataclass(frozen=True)
class Batches:
    """The share of process `rank`, of `world`, in a Dataset of (input, target) pairs."""

    data: Any
    batch_size: int
    seed: int
    workers: int
    device: torch.device
    rank: int = 0
    world: int = 1

    @property
    def steps(self) -> int:
        return max(1, len(self.data) // self.batch_size)

    def shuffled(self, epoch: int) -> Iterator[tuple[Any, Any]]:
        """Whole batches only, since a last batch of one or two images upsets batch normalisation."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.data))
        size = min(self.batch_size, len(order)) // self.world
        shares = order[: self.steps * self.world * size].reshape(self.steps, self.world, size)[:, self.rank]
        return (to_device(batch, self.device) for batch in self._load(shares.tolist(), epoch))

    def in_order(self) -> Iterator[tuple[Any, Any]]:
        """Every example once: this process takes one unbroken stretch of them."""
        return (to_device(batch, self.device) for batch in self._stretch())

    def digest(self) -> str:
        """Of this process's examples as the model would see them, so the transforms count too."""
        digest = hashlib.sha256()
        with progress("Identifying the data", len(self.data) // self.world) as bar:
            for batch in self._stretch():
                tensors = list(_tensors(batch))
                for tensor in tensors:
                    digest.update(bytes_of(tensor))
                bar.update(len(tensors[0]))
        return digest.hexdigest()

    def _stretch(self) -> DataLoader:
        own = np.array_split(np.arange(len(self.data)), self.world)[self.rank].tolist()
        size = self.batch_size // self.world
        return self._load([own[start : start + size] for start in range(0, len(own), size)], 0)

    def _load(self, batches: list[list[int]], epoch: int) -> DataLoader:
        return DataLoader(
            _Seeded(self.data, self.seed, epoch),
            batch_sampler=batches,
            num_workers=self.workers,
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # or else the loader draws from the global one
        )


@dataclass(frozen=True)
class _Seeded(torch.utils.data.Dataset):
    data: Any
    seed: int
    epoch: int

    def __getitem__(self, i: int) -> Any:
        with seeded(self.seed, self.epoch, i, 1):
            example = self.data[i]
        if isinstance(example, Mapping) and (labels := [key for key in LABEL_KEYS if key in example]):
            inputs = {key: value for key, value in example.items() if key not in LABEL_KEYS}
            return Named({key: x for key, value in inputs.items() if (x := as_numbers(value)) is not None}), example[
                labels[0]
            ]
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise TypeError(
                f"Each example must be a pair of input and target, or a dict with a 'label', but example {i} is not."
            )
        return example


class Named(dict[str, Any]):
    """The inputs of a dict that also held the label. They reach the model as they do in `predict`."""


def call(model: Callable[..., Any], network: torch.nn.Module, inputs: Any) -> Any:
    """`model` is `network`, or a wrapper of it."""
    if not isinstance(inputs, Named):
        return model(inputs)
    key = main_key(inputs, "A training example")
    others = {name: value for name, value in inputs.items() if name != key}
    keyword, taken = keywords(unwrapped(network), key, {name: value[0] for name, value in others.items()})
    named = {name: others[name].float() if others[name].dtype == torch.float64 else others[name] for name in taken}
    return model(**{keyword: inputs[key]}, **named) if keyword else model(inputs[key], **named)


def to_device(value: Any, device: torch.device | str) -> Any:
    from accelerate.utils import send_to_device

    return send_to_device(value, device, non_blocking=torch.device(device).type == "cuda")


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(part)
