"""Our own random streams, and the global generators that users' models and transforms draw from."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum

import numpy as np
import torch

CPU = torch.device("cpu")


class Stream(IntEnum):
    """`default_rng([seed, stream])` keeps the uses of one seed apart. Stored results depend on these values."""

    CONCEPT_ORDER = 0
    RANDOM_ORDER = 1
    OVERLAPPING_SETS = 2
    RANDOM_SAMPLE = 3
    BOOTSTRAP = 4
    PERMUTATIONS = 5
    SHORTCUT = 6
    DISCOVERY = 7
    RANDOM_SEGMENTS = 8
    PATIENTS = 9
    AUROC = 10
    PHANTOMS = 11
    CONCEPT_DATA_SPLIT = 12
    SCENES = 13
    CONCEPT_DATA_SAMPLE = 14
    GROUP_WEIGHTS = 15
    PLACEBOS = 16
    FACTORS = 17
    PLACES = 18


def forked_rng(device: torch.device) -> AbstractContextManager[None]:
    """After the block, PyTorch's generators for the CPU and for `device` are as they were before."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


@contextmanager
def seeded(*keys: int, device: torch.device = CPU) -> Iterator[None]:
    """Within the block, every generator follows from `keys` alone. After it, each is as it was before."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    with forked_rng(device):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002
