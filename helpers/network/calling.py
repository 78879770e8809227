"""Which of an entry's values a model takes, and under which names."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from torch import nn

from helpers.data.entries import LABEL_KEYS, Entry, as_numbers

_LIBRARIES = ("timm.", "torchvision.", "transformers.", "helpers.")


def from_library(thing: object) -> bool:
    return type(thing).__module__.startswith(_LIBRARIES)


def arguments_of(model: nn.Module) -> dict[str, Any]:
    """The named arguments of `forward`, with their defaults."""
    try:
        parameters = inspect.signature(model.forward).parameters.values()
    except ValueError:  # TorchScript
        return {}
    return {x.name: x.default for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}


def keywords(model: nn.Module, key: str, others: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    """For a dict: the main input's keyword (None if it comes first), and the other keys that the model takes."""
    named = arguments_of(model)
    arrays = [name for name, value in others.items() if getattr(as_numbers(value), "ndim", 0)]
    if not named:  # a wrapper that hands on whatever it gets
        return None, arrays
    first = next(iter(named))
    needed = [name for name, default in named.items() if default is inspect.Parameter.empty and name not in others]
    optional = [name for name, default in named.items() if default is None and name not in (*others, *LABEL_KEYS)]
    main = key if key in named else [*needed, *(optional if first in arrays else []), first][0]
    taken = [name for name in others if name in named and name != main]
    if missing := [name for name in needed if name != main]:
        raise ValueError(f"The model also needs {missing}, but the dicts hold {[key, *others]}. Rename their keys.")
    takes_any = not from_library(model) and inspect.getfullargspec(model.forward).varkw is not None
    ignored, optional = [name for name in arrays if name not in named], [name for name in optional if name != main]
    if takes_any and key == "input_ids":  # what a tokenizer gives belongs together
        taken += ignored
    elif ignored and (optional or takes_any):
        warnings.warn(f"The dicts' {ignored} are not used. The model's other inputs are {optional}.", stacklevel=1)
    return None if main == first else main, taken


def check_rest(model: nn.Module, entry: Entry) -> None:
    """What follows an input in a tuple is taken for its label. Say so, or refuse, where it may be a second input."""
    first, *later = arguments_of(model).items() or [("", None)]
    if not later or later[0][0] in LABEL_KEYS:
        return
    name, default = later[0]
    is_ids = not getattr(entry.main, "is_floating_point", lambda: True)()
    rest = [x for x in map(as_numbers, entry.rest) if x is not None and (x.ndim or x.is_floating_point())]
    if default is inspect.Parameter.empty or default is None and rest and (is_ids or not from_library(model)):
        message = (
            f"The model takes a second input, {name!r}, but what follows the first in a tuple is taken for a label. "
            f"To pass both, give dicts: {{{first[0]!r}: ..., {name!r}: ...}}. Labels go under 'label'."
        )
        if default is not None or is_ids or any(x.ndim and not ((x == 0) | (x == 1)).all() for x in rest):
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)
