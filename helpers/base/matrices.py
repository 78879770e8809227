"""Matrices too wide to handle whole: kept within a memory budget, and multiplied a block of columns at a time."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch


class OnDisk:
    """A float32 matrix in a nameless temporary file, which the system removes even if the process is killed."""

    def __init__(self, n: int, width: int) -> None:
        self.shape = (n, width)
        self.unwritten = 4 * n * width  # bytes
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __setitem__(self, rows: np.ndarray, block: torch.Tensor) -> None:
        for row, values in zip(rows, block.contiguous().numpy(), strict=True):
            self._file.seek(4 * int(row) * self.shape[1])
            self.unwritten = max(0, self.unwritten - self._file.write(values.data))

    def __getitem__(self, where: tuple[np.ndarray, slice]) -> torch.Tensor:
        rows, columns = where
        start, stop, _ = columns.indices(self.shape[1])
        block = torch.empty(len(rows), stop - start, dtype=torch.float32)
        for row, values in zip(rows.tolist(), block.numpy(), strict=True):
            self._file.seek(4 * (row * self.shape[1] + start))
            self._file.readinto(values.data)
        return block


Matrix = torch.Tensor | OnDisk


class Budget:
    """Hands out memory until `gigabytes` are spent, and disk after that."""

    def __init__(self, gigabytes: float) -> None:
        if not (isinstance(gigabytes, Real) and float(gigabytes) >= 0):
            raise ValueError(f"memory_gb must be zero or more, not {gigabytes!r}.")
        self.left: float = gigabytes * 1e9
        self._files: weakref.WeakSet[OnDisk] = weakref.WeakSet()

    def allocate(self, n: int, width: int) -> Matrix:
        n_bytes = 4 * n * width
        if n_bytes <= self.left:
            self.left -= n_bytes
            return torch.empty(n, width, dtype=torch.float32)
        file = OnDisk(n, width)
        self._files.add(file)

        # A file takes no room until it is written, so without this check a long job would fail near its end.
        folder = tempfile.gettempdir()
        needed = sum(each.unwritten for each in self._files)
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise OSError(
                f"This needs at least {needed / 1e9:.1f} GB of temporary files, but {folder} has {free / 1e9:.1f} GB "
                "free. Use fewer images or smaller layers, raise memory_gb, or set TMPDIR to a folder on a larger disk."
            )
        return file


@dataclass(frozen=True)
class Rows:
    """Some rows of a matrix (by default all), less a `centre`."""

    store: Matrix
    indices: np.ndarray | None = None
    centre: torch.Tensor | None = None

    def __len__(self) -> int:
        return self.store.shape[0] if self.indices is None else len(self.indices)

    @property
    def width(self) -> int:
        return self.store.shape[1]

    def pick(self, rows: np.ndarray) -> "Rows":
        """Those at these rising positions."""
        if len(rows) == len(self):
            return self
        return Rows(self.store, rows if self.indices is None else self.indices[rows], self.centre)

    def read(self, columns: slice = slice(None)) -> torch.Tensor:
        if self.indices is None and isinstance(self.store, torch.Tensor):
            block = self.store[:, columns]
        else:
            block = self.store[np.arange(len(self)) if self.indices is None else self.indices, columns]
        return block if self.centre is None else block - self.centre[columns]


def blocks(width: int, n_rows: int) -> Iterator[slice]:
    """Blocks of columns that fit the cache when there are few rows, and about 32 MB when there are many."""
    step = min(8192, max(1024, 2**23 // max(n_rows, 1)))
    return (slice(start, start + step) for start in range(0, width, step))


def row_products(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """a @ b.T. BLAS shares a few long rows badly between threads, so the columns are cut into a batch of products."""
    # Up to 128 parts, and fewer as the result grows, since each part has a result of its own.
    most = 2 ** max(0, min(7, 18 - (len(a) * len(b)).bit_length()))
    n_parts = math.gcd(a.shape[1], most)
    left = a.unflatten(1, (n_parts, -1)).transpose(0, 1)  # (parts, rows of a, columns)
    right = b.unflatten(1, (n_parts, -1)).permute(1, 2, 0)  # (parts, columns, rows of b)
    return (left @ right).sum(0)


def inner(a: Rows, b: Rows, *, double: bool = False) -> np.ndarray:
    """a @ b.T. Blocks are added up in float64, and with `double` are multiplied in it too."""
    total = torch.zeros(len(a), len(b), dtype=torch.float64)
    for columns in blocks(a.width, max(len(a), len(b))):
        left = a.read(columns).double() if double else a.read(columns)
        total += row_products(left, left if b is a else b.read(columns).to(left.dtype))
    return total.numpy()


def combine(weights: np.ndarray, rows: Rows) -> torch.Tensor:
    """weights @ rows."""
    factors = torch.from_numpy(weights)
    parts = (rows.read(columns) for columns in blocks(rows.width, len(rows)))
    return torch.cat([factors.to(part.dtype) @ part for part in parts], 1)
