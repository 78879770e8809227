"""Activations on disk, a file an image and layer, named for the content of all that made them."""

import json
import shutil
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count, groupby
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from helpers.base.digests import digest_of_facts, weights_digest, without_addresses
from helpers.base.files import StrPath, atomic, check_format, make_folder, write_json
from helpers.base.locks import locked
from helpers.base.threads import torch_threads, workers
from helpers.data.images import Item
from helpers.network.compiled import Compiled
from helpers.network.feeding import Batch
from helpers.network.probe import Probe

FORMAT, VERSION = "conceptbook activations", 1
SPARE_BYTES = 10**9  # left free on the disk
TEMPORARY = "conceptbook-temporary-"  # how the folder of a store that lasts for one call is named


class Store:
    """A source that runs the network only on the images that it has not seen.

    A file is named for the input as the network gets it, so the preprocessing counts.
    Files are written whole and never changed, so processes may share a store.
    """

    def __init__(self, path: StrPath, probe: Probe, compiled: Compiled | None = None, n_images: int = 0) -> None:
        self._root, self._probe, self._compiled = Path(path).expanduser() / "activations", probe, compiled
        self._writing = True
        make_folder(self._root)
        if (index := self._root / "store.json").exists():
            with suppress(json.JSONDecodeError):
                check_format(index, json.loads(index.read_bytes()), FORMAT, VERSION)
        else:
            with suppress(OSError):  # a full disk is reported when the first activations are refused
                write_json(index, {"format": FORMAT, "format_version": VERSION})
        self._shelves: dict[str, dict[str, tuple[Path, torch.Tensor]]] = {}  # by input shape and layer
        self._network = [weights_digest(probe.model), _settings(probe.model), probe.pool, probe.dtype]
        self._n_left, self._announced = n_images, False  # `n_images` is for a caller that asks several times
        self.n_served = 0
        probe.feeder.hashing = True

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        self._n_left, size = max(self._n_left, len(items)), self._probe.batch_size
        yield from self._decoded(items, 0, size)  # the first batch shows which folders to look in
        for is_kept, run in groupby(range(size, len(items), size), lambda i: self._has(items[i : i + size])):
            starts = list(run)
            yield from (self._kept if is_kept else self._decoded)(items, starts[0], starts[-1] + size)

    def _decoded(self, items: Sequence[Item], start: int, stop: int) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        for offset, rows in (self._compiled or self._probe).activations(items[start:stop], self.capture):
            yield start + offset, rows

    def _has(self, items: Sequence[Item]) -> bool:
        folders = [folder for folder, _ in next(iter(self._shelves.values())).values()]
        names = map(self._probe.feeder.name_of, items)
        return all(name and all((folder / name).exists() for folder in folders) for name in names)

    def _kept(self, items: Sequence[Item], start: int, stop: int) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        """Files that need not even be decoded."""
        shelves, size = next(iter(self._shelves.values())), self._probe.batch_size
        stop = min(stop, len(items))
        # New memory costs as much as the reading, so three batches take turns: the caller's, and two being read.
        turns = [{x: like.new_empty(size, *like.shape) for x, (_, like) in shelves.items()} for _ in range(3)]

        def read(first: int) -> dict[str, torch.Tensor] | None:
            names = list(map(self._probe.feeder.name_of, items[first : min(first + size, stop)]))
            rows = {layer: x[: len(names)] for layer, x in turns[first // size % 3].items()}
            files = ((shelves[x][0] / str(name), rows[x][i]) for x in rows for i, name in enumerate(names))
            return rows if all(_read(*file) for file in files) else None

        with workers() as threads, torch_threads(1):
            ahead = deque(threads.submit(read, first) for first in (start, start + size))
            for first in range(start, stop, size):
                rows = ahead.popleft().result()
                ahead.append(threads.submit(read, first + 2 * size))
                if rows is None:  # a damaged file
                    yield from self._decoded(items, first, min(first + size, stop))
                    continue
                n = len(next(iter(rows.values())))
                self._n_left, self.n_served = self._n_left - n, self.n_served + n
                yield first, {layer: x.to(self._probe.device) for layer, x in rows.items()}

    def capture(self, batch: Batch) -> dict[str, torch.Tensor]:
        shelves = self._shelves_for(batch)
        rows = {layer: like.new_empty(len(batch), *like.shape) for layer, (_, like) in shelves.items()}
        missing = [
            i
            for i, digest in enumerate(batch.digests)
            if not all(_read(folder / digest, rows[layer][i]) for layer, (folder, _) in shelves.items())
        ]
        rows = {layer: x.to(self._probe.device) for layer, x in rows.items()} if len(missing) < len(batch) else {}
        if missing:
            self._announce(sum(like.nbytes for _, like in shelves.values()))
            fresh = (self._compiled or self._probe).capture(batch[missing])
            for layer, values in fresh.items():
                for i, row in zip(missing, values.cpu(), strict=True):
                    if row.sum().isfinite():
                        self._write(shelves[layer][0] / batch.digests[i], row.numpy().data, _checksum(row))
                if layer in rows:
                    rows[layer][missing] = values
            rows = rows or fresh
        self._n_left -= len(batch)
        self.n_served += len(batch) - len(missing)
        return rows

    def _shelves_for(self, batch: Batch) -> dict[str, tuple[Path, torch.Tensor]]:
        """By layer: its folder, and a tensor like one image's activations.

        Weights and settings do not show a change in a model's code. So each folder keeps its first input with the
        answer to it, and a model that now answers otherwise gets the next folder.
        """
        shapes = repr([(name, x.shape[1:], x.dtype) for name, x in batch.tensors.items()])
        if shapes not in self._shelves:
            answers: dict[str, dict[str, torch.Tensor]] = {}  # by the input's digest, so that layers share a pass

            def answer(one: Batch, layer: str) -> torch.Tensor:
                if one.digests[0] not in answers:
                    answers[one.digests[0]] = self._probe.capture(one.map(self._probe.feeder.placed))
                return answers[one.digests[0]][layer][0].cpu()

            with ExitStack() as stack:  # or else two models that answer differently could claim one new folder
                with suppress(OSError):  # a store that cannot be written to can still be read
                    stack.enter_context(locked(self._root, "store", wait=True))
                self._shelves[shapes] = {
                    layer: self._shelf(
                        digest_of_facts([*self._network, shapes, layer]), batch[:1], partial(answer, layer=layer)
                    )
                    for layer in self._probe.captured
                }
        return self._shelves[shapes]

    def _shelf(self, key: str, first: Batch, answer: Callable[[Batch], torch.Tensor]) -> tuple[Path, torch.Tensor]:
        folders = (self._root / f"{key[:24]}-{i}" for i in count())
        while (folder := next(folders)).exists():
            with suppress(OSError, SafetensorError, KeyError):
                tensors = safetensors.torch.load((folder / "witness").read_bytes())
                stored, digest = tensors.pop("answer"), tensors.pop("digest").numpy().tobytes().hex()
                now = answer(Batch({name: tensors[f"input {name}"] for name in first.tensors}, [digest]))
                tolerance = 1e-4 * float(now.abs().mean())  # devices and thread counts round differently
                if stored.shape == now.shape and torch.allclose(stored, now, 1e-4, tolerance):
                    return folder, now
        witness = {f"input {name}": x.cpu().contiguous() for name, x in first.tensors.items()}
        witness |= {"answer": answer(first), "digest": torch.tensor([*bytes.fromhex(first.digests[0])]).byte()}
        self._write(folder / "witness", safetensors.torch.save(witness))
        return folder, witness["answer"]

    def _announce(self, bytes_an_image: int) -> None:
        if self._announced or not self._writing:
            return
        self._announced = True
        needed, free = self._n_left * bytes_an_image, shutil.disk_usage(self._root).free
        sizes = f"up to {_size(needed)} for {self._n_left:,} images, and {_size(free)} is free"
        if needed + min(needed, SPARE_BYTES) > free:
            self._give_up(f"they need {sizes}")
        elif not self._root.parent.name.startswith(TEMPORARY):
            print(f"Keeping activations on disk: {sizes}.", file=sys.stderr)

    def _write(self, path: Path, *parts: bytes | memoryview) -> None:
        try:
            if self._writing:
                with atomic(path) as unfinished, unfinished.open("wb") as file:
                    file.writelines(parts)
        except OSError as error:
            self._give_up(error.strerror or str(error))

    def _give_up(self, reason: str) -> None:
        self._writing = False
        warnings.warn(f"No more activations are kept in {self._root}: {reason}. Results are the same.", stacklevel=1)


def _read(path: Path, row: torch.Tensor) -> bool:
    """Fill `row`, and say whether the file was there and whole."""
    try:
        with path.open("rb") as file:
            return file.readinto(row.numpy().data) == row.nbytes and file.read() == _checksum(row)
    except OSError:
        return False


def _checksum(row: torch.Tensor) -> bytes:
    """A plain sum, which runs at the speed of memory. It is inverted, so that a file of zeros does not pass."""
    return (~row.numpy().view(np.uint32).sum(dtype=np.uint32)).tobytes()


def _settings(model: torch.nn.Module) -> list[object]:
    """Plain attributes, such as a threshold. Whole numbers are left to the witness, since they may count calls."""
    attributes = (pair for module in model.modules() for pair in vars(module).items())
    plain = [(name, x) for name, x in attributes if isinstance(x, float | bool | str | tuple) and name != "training"]
    return [without_addresses(x) for x in (model, plain)]


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 10**9 else f"{n_bytes / 1e6:.3g} MB"
