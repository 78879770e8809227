"""What made a stored thing, so that it is reused only for the same job.

A *key* is a dict from a name that a user would know, such as "weights" or "images", to a value that JSON can hold.
Most values are digests or settings, and must be equal. But no digest shows a hook, a switch or a changed line of code,
so a key also holds what the model does: a `sketch` of its outputs, which must be equal but for rounding.

Stored trainings and trackers resume only while `weights_digest` and `digest_of_facts` stay as they are.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from helpers.base.files import PROJECT

if TYPE_CHECKING:  # the command starts without PyTorch
    import torch

Key = Mapping[str, Any]


def differences(key: Key, stored: Key, tolerance: float = 1e-4) -> list[str]:
    """The names of the entries that differ. A sketch counts only if the stored key has one too."""
    changed = []
    for name, value in key.items():
        if not _is_sketch(value):
            is_same = stored.get(name) == value
        else:
            is_same = name not in stored or _agree(value["sketch"], stored[name]["sketch"], tolerance)
        if not is_same:
            changed.append(name)
    return changed


def key_digest(key: Key) -> str:
    """A name for what is stored under a key. Sketches are left out, so store the key too, and check `differences`."""
    return digest_of_facts(sorted((name, value) for name, value in key.items() if not _is_sketch(value)))


def sketch(*outputs: "torch.Tensor") -> dict[str, list[list[float]]]:
    """Five numbers for each row of each tensor: its length, and its products with four fixed random directions.

    A change to a row moves those products by about the length of the change, wherever in the row it lies.
    """
    import numpy as np

    numbers = []
    for output in outputs:
        values = np.atleast_1d(output.detach().cpu().double().numpy())
        rows = values.reshape(len(values), -1)
        # NumPy never changes the numbers that a RandomState draws.
        directions = np.random.RandomState(0).uniform(-1, 1, (rows.shape[1], 4))
        numbers += np.column_stack([np.linalg.norm(rows, axis=1), rows @ directions]).tolist()
    return {"sketch": numbers}


def _is_sketch(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"sketch"}


def _agree(rows: list[list[float]], stored_rows: list[list[float]], tolerance: float) -> bool:
    """Each number may be off by a share of its row's length, since devices and thread counts round differently."""
    import numpy as np

    if np.shape(rows) != np.shape(stored_rows):
        return False
    lengths = np.nan_to_num(np.reshape(rows, (-1, 5))[:, :1], posinf=0)
    return np.allclose(rows, stored_rows, rtol=0, atol=tolerance * lengths, equal_nan=True)


# Digests


def digest_of_facts(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def code_digest() -> str:
    """Of all of `helpers`, and of the labeller's phrases."""
    package = Path(__file__).parents[1]
    paths = [*package.rglob("*.py"), *package.rglob("*.yaml"), *PROJECT.glob("data/lexicons/*")]
    return digest_of_facts(file_digest(path) for path in sorted(paths))


def weights_digest(model: "torch.nn.Module") -> str:
    digest = hashlib.sha256()
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name not in getattr(model, "not_weights", ()):
            digest.update(name.encode())
            digest.update(bytes_of(tensor))
    return digest.hexdigest()


def bytes_of(tensor: "torch.Tensor") -> memoryview:
    import torch

    flat = tensor.detach().cpu().reshape(-1).contiguous()
    return flat.view(torch.uint8).numpy().data


def without_addresses(thing: object) -> str:
    """As text, less the memory addresses that differ from one process to the next."""
    return re.sub("0x[0-9a-fA-F]+", "", str(thing))
