"""What is being explained: a class's logit, or any function of the model's output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from helpers.messages import suggest

TargetSpec = str | int | Callable[[Any], torch.Tensor]


@dataclass(frozen=True)
class Target:
    label: str | int
    index: int | None = None
    function: Callable[[Any], torch.Tensor] | None = None
    n_names: int = 0  # the number of class names that the index was looked up in

    def value(self, output: Any, n: int) -> torch.Tensor:
        """One number for each of the `n` inputs."""
        if self.function is None:
            return self._logits(output)[:, self.index]
        value = self.function(output)
        if not torch.is_tensor(value) or value.shape not in ((n,), (n, 1)):
            found = tuple(value.shape) if torch.is_tensor(value) else type(value).__name__
            raise ValueError(f"The target function must give a tensor of one value an input: ({n},), not {found}.")
        return value.reshape(n)

    def correct(self, output: Any) -> torch.Tensor | None:
        """Whether the model chose this class. A lone logit chooses it by being positive."""
        if self.index is None:
            return None
        logits = self._logits(output)
        return logits.argmax(1).eq(self.index) if logits.shape[1] > 1 else logits[:, 0] > 0

    def _logits(self, output: Any) -> torch.Tensor:
        logits = logits_of(output)
        if self.n_names and self.n_names != logits.shape[1]:
            raise ValueError(f"There are {self.n_names} class names, but the model has {logits.shape[1]} outputs.")
        if self.index is not None and self.index >= logits.shape[1]:
            raise ValueError(
                f"Target {self.label!r} is class {self.index}, but the model has {logits.shape[1]} outputs."
            )
        return logits


def logits_of(output: Any) -> torch.Tensor:
    """(inputs, classes)."""
    logits = output["logits"] if isinstance(output, Mapping) and "logits" in output else first_tensor(output)
    if logits is None or not 1 <= logits.ndim <= 2 and any(size != 1 for size in logits.shape[2:]):
        raise ValueError(
            "The model's output is not one row of class logits an image. "
            "Give target= a function from its output to one value an input."
        )
    return logits.reshape(len(logits), -1)


def first_tensor(output: Any) -> torch.Tensor | None:
    """A module's main output, which may lead a tuple or a model-output object."""
    if isinstance(output, torch.Tensor):
        return output
    parts = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else ()
    return next((part for part in parts if isinstance(part, torch.Tensor)), None)


def resolve_target(target: TargetSpec, class_names: Sequence[str] | None) -> Target:
    if callable(target):
        return Target(getattr(target, "__name__", "function").strip("<>"), function=target)
    if isinstance(target, str):
        return Target(target, _find_class(target, class_names or []), n_names=len(class_names or []))
    if isinstance(target, bool) or not isinstance(target, Integral) or target < 0:
        raise ValueError(f"target must be a class name, a class index or a function of the output, not {target!r}.")
    return Target(int(target), int(target))


def _find_class(name: str, class_names: Sequence[str]) -> int:
    def plain(text: str) -> str:
        return text.replace("_", " ").strip().casefold()

    synonyms = [{plain(full), *map(plain, full.split(","))} for full in class_names]
    matches = [i for i, words in enumerate(synonyms) if plain(name) in words]
    if len(matches) == 1:
        return matches[0]
    if matches:
        options = "; ".join(f"{i} is {class_names[i]!r}" for i in matches)
        raise ValueError(f"The class name {name!r} is ambiguous: {options}. Give the index.")
    if name.isdecimal():
        return int(name)
    if not class_names:
        raise ValueError(
            f"This model has no class names, so give {name!r} as an index, or see load_model(class_names=)."
        )
    raise ValueError(f"The model has no class {name!r}.{suggest(name, sorted(set().union(*synonyms)))}")
