"""From whatever a model returns to one row of logits an input."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from helpers.base.messages import suggest
from helpers.network.hooks import first_tensor, tensors_in

_SQUASHES = {"sigmoid": "sigmoid", "special_expit": "sigmoid", "softmax": "softmax", "log_softmax": "log-softmax"}


@dataclass(frozen=True)
class Output:
    """What the model returned for `n` inputs. If that was probabilities, `squash` made them from `unsquashed`."""

    raw: Any
    n: int
    squash: str | None = None
    unsquashed: torch.Tensor | None = None
    has_rows: bool = True  # False if its first axis is known not to be the batch

    @property
    def logits(self) -> torch.Tensor:
        if not self.has_rows:
            raise _not_logits(self.raw, self.n)
        return logits_of(self.raw if self.unsquashed is None else self.unsquashed, self.n)


class Squashes(TorchFunctionMode):
    """Notes the sigmoids and softmaxes of a pass. A probability that has rounded to 1 no longer gives its logit."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = _SQUASHES.get(getattr(func, "__name__", "").rstrip("_"))
        if not (name and args and args[0].squeeze().ndim <= 2):
            return func(*args, **kwargs or {})
        before, result = args[0].clone(), func(*args, **kwargs or {})
        self._calls.append((name, before, result))
        return result

    def explain(self, raw: Any, n: int) -> Output:
        scores = scores_in(raw)
        if scores is None or not _has_rows(scores, n) or not scores.is_floating_point():
            return Output(raw, n)
        rows = scores.reshape(n, -1)
        for name, before, after in reversed(self._calls):
            if after.numel() == rows.numel() and torch.allclose(after.reshape(n, -1).float(), rows.float(), atol=1e-3):
                return Output(raw, n, name, before.reshape(n, -1))
            if name == "softmax" and rows.shape[1] == 1 and after.shape == (n, 2):  # one side of a binary choice
                for side in (side for side in (0, 1) if torch.equal(after[:, side], rows[:, 0])):
                    with torch.set_grad_enabled(scores.requires_grad):
                        return Output(raw, n, "sigmoid", (before[:, side] - before[:, 1 - side])[:, None])
        if rows.shape[1] > 1 and rows.min() >= 0 and (rows.sum(1) - 1).abs().max() < 1e-4:  # written out by hand
            with torch.set_grad_enabled(scores.requires_grad):
                return Output(raw, n, "softmax", scores.reshape(n, -1).clamp(min=torch.finfo(rows.dtype).tiny).log())
        return Output(raw, n)


def logits_of(output: Any, n: int | None = None) -> torch.Tensor:
    """(inputs, classes), from a model's output for `n` inputs."""
    scores = scores_in(output)
    n = n or (len(scores) if scores is not None and scores.ndim else 1)
    if scores is None or not _has_rows(scores, n):
        raise _not_logits(output, n)
    return scores.reshape(n, -1)


def _not_logits(output: Any, n: int) -> ValueError:
    shape = "no tensor" if (scores := scores_in(output)) is None else f"shape {tuple(scores.shape)}"
    return ValueError(
        f"The model's output is not one row of class logits an image: it has {shape} for {n} images. "
        "Give target= a function from its output to one value an input."
    )


def warn_of_rivals(output: Output) -> None:
    """Features often come before the logits in a tuple, and look just like them."""
    widths = [x.numel() // output.n for x in tensors_in(output.raw) if x.ndim > 1 and _has_rows(x, output.n)]
    if len(set(widths)) > 1 and not (isinstance(output.raw, Mapping) and "logits" in output.raw):
        warnings.warn(
            f"The model returns several tensors, of widths {widths}, and the first is taken for the logits. "
            "If it is not, give target= a function of the output, such as lambda output: output[1][:, 0].",
            stacklevel=1,
        )


def scores_in(output: Any) -> torch.Tensor | None:
    return output["logits"] if isinstance(output, Mapping) and "logits" in output else first_tensor(output)


def _has_rows(scores: torch.Tensor, n: int) -> bool:
    """Axes of length one do not count. `squeeze` takes the batch axis from a batch of one."""
    sizes = [size for size in scores.shape if size != 1]
    return len(sizes) <= 1 if n == 1 else sizes[:1] == [n] and len(sizes) <= 2


# What is being explained: a class's logit, or any function of the model's output.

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
