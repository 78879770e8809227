"""Threads for decoding, preprocessing and hashing, all of which release Python's lock."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


def workers() -> ThreadPoolExecutor:
    """As many as PyTorch may use, so that a limit on its threads holds for these too."""
    return ThreadPoolExecutor(min(torch.get_num_threads(), 16), initializer=_work_alone, initargs=(_openmp(),))


@contextmanager
def torch_threads(n: int) -> Iterator[None]:
    """After any operation, PyTorch's idle threads spin for a while, which takes cores from other work."""
    before = torch.get_num_threads()
    torch.set_num_threads(n)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _work_alone(openmp: ThreadpoolController) -> None:
    """Or else each worker's tensor operations would start a team of threads, and all would fight for the cores."""
    torch.get_num_threads()  # PyTorch sets a thread's limit on first use, which would undo ours
    openmp.limit(limits=1)
