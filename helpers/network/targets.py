"""What is being explained: a class's logit, or any function of the model's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from helpers.messages import suggest
from helpers.network.outputs import Output, warn_of_rivals

TargetSpec = str | int | Callable[[Any], torch.Tensor]


@dataclass(frozen=True)
class Target:
    label: str | int
    index: int | None = None
    function: Callable[[Any], torch.Tensor] | None = None
    n_names: int = 0  # the number of class names that the model has

    def value(self, output: Output) -> torch.Tensor:
        """One number for each input."""
        if self.function is None:
            logits, column = self._logits(output)
            return logits[:, column]
        value, n = self.function(output.raw), output.n
        if not torch.is_tensor(value) or value.shape not in ((n,), (n, 1)):
            given = tuple(value.shape) if torch.is_tensor(value) else type(value).__name__
            raise ValueError(f"The target function must give a tensor of one value an input: ({n},), not {given}.")
        return value.reshape(n)

    def margin(self, output: Output) -> torch.Tensor:
        """The logit less the mean of the others: adding one number to all the logits changes no answer."""
        if self.function:
            return self.value(output)
        logits, column = self._logits(output)
        if _stands_alone(output):
            return logits[:, column]
        return logits[:, column] - (logits.sum(1) - logits[:, column]) / (logits.shape[1] - 1)

    def answer(self, output: Output) -> torch.Tensor | None:
        """The class that the model chose or, where this one stands alone, whether it did."""
        return self.correct(output) if self.function or _stands_alone(output) else output.logits.argmax(1)

    def correct(self, output: Output) -> torch.Tensor | None:
        """Whether the model chose this class. A lone logit, or one of several sigmoids, does by being positive."""
        if self.index is None:
            return None
        logits, column = self._logits(output)
        return logits[:, column] > 0 if _stands_alone(output) else logits.argmax(1) == column

    def _logits(self, output: Output) -> tuple[torch.Tensor, int]:
        """The logits, and this target's column."""
        assert self.index is not None
        logits, n_outputs = output.logits, output.logits.shape[1]
        warn_of_rivals(output)
        if (n_outputs, self.n_names) == (1, 2) and self.index < 2:  # the lone logit speaks for the second class
            return (logits if self.index else -logits), 0
        if self.n_names not in (0, n_outputs) and isinstance(self.label, str):
            raise ValueError(f"There are {self.n_names} class names, but the model has {n_outputs} outputs.")
        if self.index >= n_outputs:
            hint = " To explain either side of a lone logit, give load_model two class_names." if n_outputs == 1 else ""
            raise ValueError(
                f"Target {self.label!r} is class {self.index}, but the model has {n_outputs} outputs.{hint}"
            )
        return logits, self.index


def _stands_alone(output: Output) -> bool:
    return output.logits.shape[1] == 1 or output.squash == "sigmoid"


def resolve_target(target: TargetSpec, class_names: Sequence[str] | None) -> Target:
    if callable(target):
        return Target(getattr(target, "__name__", "function").strip("<>"), function=target)
    if isinstance(target, str):
        return Target(target, _find_class(target, class_names or []), n_names=len(class_names or []))
    if isinstance(target, bool) or not isinstance(target, Integral) or target < 0:
        raise ValueError(f"target must be a class name, a class index or a function of the output, not {target!r}.")
    return Target(int(target), int(target), n_names=len(class_names or []))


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
