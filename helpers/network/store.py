"""Activations on disk, a file an image and layer, named for the content of all that made them."""

import json
import shutil
import sys
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from helpers.base.digests import digest_of_facts, weights_digest
from helpers.base.files import StrPath, atomic, check_format, make_folder, write_json
from helpers.base.locks import locked
from helpers.base.threads import torch_threads, workers
from helpers.data.images import Item
from helpers.network.compiled import Compiled
from helpers.network.feeding import Batch
from helpers.network.probe import ByLayer, Probe
from helpers.network.reuse import N_SAMPLES, architecture

FORMAT, VERSION = "conceptbook activations", 1
SPARE_BYTES = 10**9  # left free on the disk
ANNOUNCED_BYTES = 10**9  # a store that may grow by more says so
TEMPORARY = "conceptbook-temporary-"  # how the folder of a store that lasts for one call is named


class _Shelf(NamedTuple):
    """Where one layer's files lie, and a tensor like the one in each."""

    folder: Path
    like: torch.Tensor


class Store:
    """A source that runs the network only on the images that it has not seen.

    A file is named for the input as the network gets it, so the preprocessing counts.
    Files are written whole and never changed, so processes may share a store.

    n_images: how many there will be in all, from a caller that asks several times.
    sets: the sets that the images come from, from a caller that asks for several sets at once.
    """

    def __init__(
        self,
        path: StrPath,
        probe: Probe,
        compiled: Compiled | None = None,
        n_images: int = 0,
        sets: Sequence[Sequence[Item]] = (),
    ) -> None:
        self.n_served = 0
        self._root = Path(path).expanduser() / "activations"
        self._probe = probe
        self._source = compiled or probe
        self._sets = sets
        self._n_left = n_images
        self._writing = True
        self._announced = False
        self._network = [weights_digest(probe.model), architecture(probe.model), probe.pool, probe.dtype]
        self._shelves: dict[str, _Shelf] = {}  # by layer
        self._witnessed: dict[Path, torch.Tensor] = {}  # the folders whose witness agrees with the model
        self._begun: set[Path] = set()  # those that this store made
        self._stale: set[Path] = set()  # those with a file that the model no longer gives
        self._answers: dict[str, ByLayer] = {}  # to the witnesses, by their digests, so that layers share a pass
        probe.feeder.hashing = True

        make_folder(self._root)
        index = self._root / "store.json"
        if index.exists():
            with suppress(json.JSONDecodeError, UnicodeDecodeError):
                check_format(index, json.loads(index.read_bytes()), FORMAT, VERSION)
        else:
            with suppress(OSError):  # a full disk is reported when the first activations are refused
                write_json(index, {"format": FORMAT, "format_version": VERSION})

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, ByLayer]]:
        if not items:
            return
        self._n_left = max(self._n_left, len(items))
        self._choose_shelves(items[0], self._sets or [items])
        size = self._probe.batch_size
        for is_kept, run in groupby(range(0, len(items), size), lambda start: self._has(items[start : start + size])):
            starts = list(run)
            serve = self._kept if is_kept else self._decoded
            for offset, rows in serve(items[starts[0] : starts[-1] + size]):
                yield starts[0] + offset, rows

    # Which folders hold what this model gives now. No digest shows a hook, a switch or a changed line of code, so the
    # model runs again on a few images. If it answers otherwise than a folder's files, it gets the next folder.

    def _choose_shelves(self, first_item: Item, sets: Sequence[Sequence[Item]]) -> None:
        first = self._batch_of(first_item)
        while True:
            with ExitStack() as stack:  # or else two models that answer differently could claim one new folder
                with suppress(OSError):  # a store that cannot be written to can still be read
                    stack.enter_context(locked(self._root, "store", wait=True))
                self._shelves = {layer: self._shelf(layer, first) for layer in self._probe.captured}
            stale = self._stale_folders(sets)
            if not stale:
                return
            self._stale |= stale

    def _shelf(self, layer: str, first: Batch) -> _Shelf:
        shapes = repr([(name, x.shape[1:], x.dtype) for name, x in first.tensors.items()])
        key = digest_of_facts([*self._network, shapes, layer])[:24]
        for folder in (self._root / f"{key}-{i}" for i in count()):
            if folder not in self._witnessed:
                self._witness(folder, layer, first)
            if folder in self._witnessed and folder not in self._stale:
                break
        return _Shelf(folder, self._witnessed[folder])

    def _witness(self, folder: Path, layer: str, first: Batch) -> None:
        """Each folder keeps its first input, with the answer to it. Give a new folder those, or check an old one's."""

        def answer(one: Batch) -> torch.Tensor:
            if one.digests[0] not in self._answers:
                self._answers[one.digests[0]] = self._probe.capture(one.map(self._probe.feeder.placed))
            return self._answers[one.digests[0]][layer][0].cpu()

        if not folder.exists():
            witness = {f"input {name}": x.cpu().contiguous() for name, x in first.tensors.items()}
            witness["answer"] = answer(first)
            witness["digest"] = torch.tensor([*bytes.fromhex(first.digests[0])]).byte()
            self._write(folder / "witness", safetensors.torch.save(witness))
            self._witnessed[folder] = witness["answer"]
            self._begun.add(folder)
            return
        with suppress(OSError, SafetensorError, KeyError):
            witness = safetensors.torch.load((folder / "witness").read_bytes())
            inputs = {name: witness[f"input {name}"] for name in first.tensors}
            now = answer(Batch(inputs, [witness["digest"].numpy().tobytes().hex()]))
            tolerance = 1e-4 * float(now.abs().mean())  # devices and thread counts round differently
            if witness["answer"].shape == now.shape and torch.allclose(witness["answer"], now, 1e-4, tolerance):
                self._witnessed[folder] = now

    def _stale_folders(self, sets: Sequence[Sequence[Item]]) -> set[Path]:
        """Run a few stored images of every set again, since a change to a model may show only for one concept."""
        shelves = {layer: shelf for layer, shelf in self._shelves.items() if shelf.folder not in self._begun}
        if not shelves:
            return set()

        def is_stored(item: Item) -> bool:
            name = self._probe.feeder.name_of(item) or self._batch_of(item).digests[0]
            return any((shelf.folder / name).exists() for shelf in shelves.values())

        # Batches of other sizes round differently, and more so on a GPU or in half precision.
        tolerance = 0.05 if self._probe.dtype.itemsize == 2 else 1e-3 if self._probe.device.type == "cpu" else 1e-2
        stale = set()
        for items in sets:
            step = max(1, len(items) // N_SAMPLES)
            spread = (item for start in range(step) for item in items[start::step])
            for item in islice(filter(is_stored, spread), N_SAMPLES):
                one = self._batch_of(item)
                answers = self._probe.capture(one)
                for layer, (folder, like) in shelves.items():
                    stored = torch.empty_like(like)
                    now = answers[layer][0].cpu()
                    if _read(folder / one.digests[0], stored) and not (now - stored).norm() <= tolerance * now.norm():
                        stale.add(folder)
        return stale

    def _batch_of(self, item: Item) -> Batch:
        [batch] = self._probe.feeder.batches([item], 1)
        return batch

    # Reading and writing

    def _has(self, items: Sequence[Item]) -> bool:
        names = map(self._probe.feeder.name_of, items)
        return all(name and all((x.folder / name).exists() for x in self._shelves.values()) for name in names)

    def _kept(self, items: Sequence[Item]) -> Iterator[tuple[int, ByLayer]]:
        """For files that need not even be decoded."""
        size = self._probe.batch_size
        # New memory costs as much as the reading, so three batches take turns: the caller's, and two being read.
        buffers = [self._empty(size) for _ in range(3)]

        def read(start: int) -> ByLayer | None:
            names = [str(self._probe.feeder.name_of(item)) for item in items[start : start + size]]
            rows = {layer: x[: len(names)] for layer, x in buffers[start // size % 3].items()}
            return None if self._fill(rows, names) else rows

        with workers() as threads, torch_threads(1):
            ahead = deque(threads.submit(read, start) for start in (0, size))
            for start in range(0, len(items), size):
                chunk = items[start : start + size]
                rows = ahead.popleft().result()
                ahead.append(threads.submit(read, start + 2 * size))
                if rows is None:  # a damaged file
                    yield from ((start + offset, fresh) for offset, fresh in self._decoded(chunk))
                    continue
                self._n_left -= len(chunk)
                self.n_served += len(chunk)
                yield start, {layer: x.to(self._probe.device) for layer, x in rows.items()}

    def _decoded(self, items: Sequence[Item]) -> Iterator[tuple[int, ByLayer]]:
        return self._source.activations(items, self._capture)

    def _capture(self, batch: Batch) -> ByLayer:
        """Read the activations that are stored, and compute and store the rest."""
        rows = self._empty(len(batch))
        missing = self._fill(rows, batch.digests)
        fresh = {}
        if missing:
            self._announce()
            fresh = self._source.capture(batch[missing])
        for layer, values in fresh.items():
            for i, row in zip(missing, values.cpu(), strict=True):
                if row.sum().isfinite():
                    self._write(self._shelves[layer].folder / batch.digests[i], row.numpy().data, _checksum(row))
        self._n_left -= len(batch)
        self.n_served += len(batch) - len(missing)
        if len(missing) == len(batch):
            return fresh
        rows = {layer: x.to(self._probe.device) for layer, x in rows.items()}
        for layer, values in fresh.items():
            rows[layer][missing] = values
        return rows

    def _empty(self, n: int) -> ByLayer:
        return {layer: shelf.like.new_empty(n, *shelf.like.shape) for layer, shelf in self._shelves.items()}

    def _fill(self, rows: ByLayer, names: Sequence[str]) -> list[int]:
        """Read each named image's files into its row. Return the positions of those that lack one."""
        return [
            i
            for i, name in enumerate(names)
            if not all(_read(shelf.folder / name, rows[layer][i]) for layer, shelf in self._shelves.items())
        ]

    def _announce(self) -> None:
        if self._announced or not self._writing:
            return
        self._announced = True
        needed = self._n_left * sum(shelf.like.nbytes for shelf in self._shelves.values())
        free = shutil.disk_usage(self._root).free
        sizes = f"up to {_size(needed)} for {self._n_left:,} images, and {_size(free)} is free"
        if needed + min(needed, SPARE_BYTES) > free:
            self._give_up(f"they need {sizes}")
        elif needed > ANNOUNCED_BYTES and not self._root.parent.name.startswith(TEMPORARY):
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


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 10**9 else f"{n_bytes / 1e6:.3g} MB"
