"""What a list or a Dataset holds at one index: an input, alone or in a tuple or a dict with other things."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from helpers.data import decoding

Picture = Image.Image | torch.Tensor

LABEL_KEYS = ("label", "labels", "target", "targets", "y")
_INPUT_KEYS = ("image", "pixel_values", "input_ids")


@dataclass(frozen=True)
class Entry:
    """The `main` input. From a dict, also its `key` and the `others` but the label. From a tuple, the `rest`."""

    main: Path | Picture
    key: str | None = None
    others: dict[str, Any] = field(default_factory=dict)
    rest: tuple[Any, ...] = ()


def to_entry(content: Any, name: object) -> Entry:
    rest: tuple[Any, ...] = ()
    if isinstance(content, tuple | list):
        content, rest = content[0], tuple(content[1:])
    if not isinstance(content, Mapping):
        return Entry(_main(content, name), rest=rest)
    key = main_key(content, name)
    others = {other: value for other, value in content.items() if other != key and other not in LABEL_KEYS}
    value = content[key]
    if isinstance(value, tuple | list):  # token ids, or an image with its label
        value = value[0] if as_numbers(value) is None else as_numbers(value)
    return Entry(_main(value, name), key, others)


def main_key(content: Mapping[str, Any], name: object) -> str:
    """A usual name for an input, or else that of the value with the most axes."""

    def axes(key: str) -> float:
        value = content[key]
        if isinstance(value, Image.Image):
            return 3
        if isinstance(value, str | os.PathLike):
            return 2.5 if Path(value).suffix.lower() in decoding.SUFFIXES else 0
        return 0 if (numbers := as_numbers(value)) is None else numbers.ndim

    if usual := [key for key in _INPUT_KEYS if key in content]:
        return usual[0]
    if keys := [key for key in content if key not in LABEL_KEYS and axes(key)]:
        return max(keys, key=axes)
    raise TypeError(f"{name} is a dict with no image, tensor or array. Its keys are {list(content)}.")


def as_numbers(value: Any) -> torch.Tensor | None:
    """A tensor, array, number or list of numbers as a tensor, and anything else as None."""
    if isinstance(value, torch.Tensor):
        return value.detach()
    try:
        return torch.from_numpy(np.array(value)) if np.isscalar(value) or isinstance(value, np.ndarray | list) else None
    except (TypeError, ValueError):
        return None


def _main(value: Any, name: object) -> Path | Picture:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if isinstance(value, Image.Image):
        with decoding.naming(name):
            return decoding.to_rgb(value)
    if not isinstance(value, np.ndarray | torch.Tensor) or (tensor := as_numbers(value)) is None:
        raise TypeError(f"{name} is a {type(value).__name__}, not a path, a PIL image, a tensor or an array.")
    is_ids = tensor.dtype in (torch.int32, torch.int64) and tensor.ndim < 3
    if not (tensor.is_floating_point() or is_ids):
        raise TypeError(
            f"{name} holds {tensor.dtype} values, but a tensor or array must already be the model's input: floats, "
            "or token ids. For raw pixels, pass PIL images (Image.fromarray)."
        )
    return tensor
