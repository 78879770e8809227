"""One writer at a time for a folder. The system holds the lock, so it ends with its process, however that ends.

Each kind of writer has its own hidden lock file, since a training and its tracker may share a folder. The file stays
behind, and means nothing by itself: removing it would let two writers lock two different files.
"""

import errno
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from helpers.base.files import make_folder


@contextmanager
def locked(folder: Path, writer: str, *, wait: bool = False) -> Iterator[None]:
    """Refuse, or `wait`, while another thread or process has `folder` as this kind of `writer`."""
    lock = _acquire(folder, writer, wait)
    try:
        yield
    finally:
        lock.release()


def hold(folder: Path, writer: str, owner: object) -> None:
    """Keep other processes out while `owner` lives. This one may hold it again, as when a cell is run twice."""
    lock = _acquire(folder, writer, wait=False, thread_local=False, is_singleton=True)
    weakref.finalize(owner, lock.release)


def _acquire(folder: Path, writer: str, wait: bool, **options: Any) -> BaseFileLock:
    make_folder(folder)
    lock = FileLock(folder.resolve() / f".{writer.replace(' ', '-')}.lock", **options)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise BlockingIOError(
            f"{folder} is in use by another {writer}. Wait for that to end, stop it, or choose another folder."
        ) from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOTSUP):
            raise
        warnings.warn(f"The disk of {folder} has no locks. Let only one {writer} use it at a time.", stacklevel=1)
    return lock
