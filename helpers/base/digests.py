"""Digests of what a stored thing was made from. Old training and tracker folders resume only if these stay the same."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import helpers
from helpers.base.files import PROJECT

if TYPE_CHECKING:
    import torch


def bytes_of(tensor: "torch.Tensor") -> memoryview:
    import torch

    return tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data


def weights_digest(model: "torch.nn.Module") -> str:
    digest = hashlib.sha256()
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name not in getattr(model, "not_weights", ()):
            digest.update(name.encode())
            digest.update(bytes_of(tensor))
    return digest.hexdigest()


def code_digest() -> str:
    """Of all of `helpers`, wherever a file lies in it, and of the labeller's phrases."""
    package = Path(helpers.__file__).parent
    groups = package.rglob("*.py"), package.rglob("cues.yaml"), PROJECT.glob("data/lexicons/*")
    return digest_of_facts([path.read_bytes() for paths in groups for path in sorted(paths)])


def digest_of_facts(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()


def without_addresses(thing: object) -> str:
    """As text, less the memory addresses that differ from one process to the next."""
    return re.sub("0x[0-9a-fA-F]+", "", str(thing))


def differences(key: Mapping[str, Any], stored: Mapping[str, Any]) -> list[str]:
    return [name for name, value in key.items() if stored.get(name) != value]
