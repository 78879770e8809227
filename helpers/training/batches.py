"""Batches whose order and augmentation follow from the seed and the epoch, however many processes share them."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from helpers.base.digests import bytes_of
from helpers.base.messages import progress
from helpers.base.randomness import seeded
from helpers.data.images import LABEL_KEYS, as_numbers, main_key
from helpers.network.feeding import keywords
from helpers.network.hooks import unwrapped


@dataclass(frozen=True)
class Batches:
    """One process's share of a Dataset, as batches of (inputs, targets) on the device."""

    data: Any
    batch_size: int  # over all processes together
    seed: int
    workers: int
    device: torch.device
    rank: int = 0
    n_processes: int = 1

    @property
    def steps(self) -> int:
        return max(1, len(self.data) // self.batch_size)

    def shuffled(self, epoch: int) -> Iterator[tuple[Any, Any]]:
        """Whole batches only, since a last batch of one or two images upsets batch normalisation."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.data))
        size = min(self.batch_size, len(order)) // self.n_processes
        shares = order[: self.steps * self.n_processes * size].reshape(self.steps, self.n_processes, size)
        return self._load(shares[:, self.rank].tolist(), epoch)

    def in_order(self) -> Iterator[tuple[Any, Any]]:
        """Every example once: this process takes one unbroken stretch of them."""
        rows = np.array_split(np.arange(len(self.data)), self.n_processes)[self.rank].tolist()
        size = self.batch_size // self.n_processes
        return self._load([rows[start : start + size] for start in range(0, len(rows), size)], epoch=0)

    def digest(self) -> str:
        """Of this process's examples as the model would see them, so the transforms count too."""
        digest = hashlib.sha256()
        with progress("Identifying the data", len(self.data) // self.n_processes) as bar:
            for batch in self.in_order():
                tensors = all_tensors(batch)
                for tensor in tensors:
                    digest.update(bytes_of(tensor))
                bar.update(len(tensors[0]))
        return digest.hexdigest()

    def _load(self, batches: list[list[int]], epoch: int) -> Iterator[tuple[Any, Any]]:
        from accelerate.utils import send_to_device

        is_cuda = self.device.type == "cuda"
        loader = DataLoader(
            _Seeded(self.data, self.seed, epoch),
            batch_sampler=batches,
            num_workers=self.workers,
            pin_memory=is_cuda,
            generator=torch.Generator(),  # or else the loader draws from the global one
        )
        for batch in loader:
            yield send_to_device(batch, self.device, non_blocking=is_cuda)


@dataclass(frozen=True)
class _Seeded(Dataset):
    """Each example as a pair, loaded under a seed of its own."""

    data: Any
    seed: int
    epoch: int

    def __getitem__(self, i: int) -> Any:
        with seeded(self.seed, self.epoch, i, 1):
            example = self.data[i]
        if isinstance(example, tuple | list) and len(example) == 2:
            return example
        labels = [key for key in LABEL_KEYS if key in example] if isinstance(example, Mapping) else []
        if not labels:
            raise TypeError(
                f"Each example must be a pair of input and target, or a dict with a 'label', but example {i} is not."
            )
        numbers = {key: as_numbers(value) for key, value in example.items() if key not in LABEL_KEYS}
        inputs = NamedInputs({key: value for key, value in numbers.items() if value is not None})
        return inputs, example[labels[0]]


class NamedInputs(dict[str, Any]):
    """The inputs of a dict that also held the label. They reach the model as they do in `predict`."""


def call(model: torch.nn.Module, inputs: Any) -> Any:
    if not isinstance(inputs, NamedInputs):
        return model(inputs)
    image_key = main_key(inputs, "A training example")
    others = {name: value[0] for name, value in inputs.items() if name != image_key}
    image_keyword, accepted = keywords(unwrapped(model), image_key, others)
    named = {name: inputs[name].float() if inputs[name].dtype == torch.float64 else inputs[name] for name in accepted}
    if image_keyword:
        return model(**{image_keyword: inputs[image_key]}, **named)
    return model(inputs[image_key], **named)


def all_tensors(value: Any) -> list[torch.Tensor]:
    """Those in any nest of dicts, tuples and lists."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    return [tensor for part in value for tensor in all_tensors(part)] if isinstance(value, tuple | list) else []
