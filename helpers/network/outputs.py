"""From whatever a model returns to one row of logits an input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from helpers.base.messages import suggest
from helpers.network.hooks import first_tensor

_SQUASHES = {"sigmoid": "sigmoid", "special_expit": "sigmoid", "softmax": "softmax", "log_softmax": "log-softmax"}


@dataclass(frozen=True)
class Output:
    """What the model returned for `n` inputs. If that was probabilities, `squash` made them from `unsquashed`."""

    raw: Any
    n: int
    squash: str | None = None
    unsquashed: torch.Tensor | None = None
    n_names: int = 0  # the number of class names that the model has
    has_rows: bool = True  # False if a batch of another size showed that its first axis is not the batch

    @property
    def scores(self) -> torch.Tensor:
        """(inputs, classes), as the model gives them."""
        scores = scores_in(self.raw)
        # Features often lie beside the logits, and look just like them. Only the number of classes tells them apart.
        parts = tree_leaves(dict(self.raw) if isinstance(self.raw, Mapping) else self.raw)  # however deep they lie
        tables = [x for x in parts if torch.is_tensor(x) and x.ndim > 1 and _has_rows(x, self.n)]
        widths = [x.numel() // self.n for x in tables]
        if len(set(widths)) > 1 and _named_logits(self.raw) is None:
            if self.n_names not in widths:
                raise ValueError(
                    f"The model returns several tensors, of widths {widths}, and nothing shows which holds the logits. "
                    "Return a dict with the key 'logits'. Except in train, it is also enough to give load_model the "
                    "class_names, or target= a function, such as lambda output: output[1][:, 0]."
                )
            scores = tables[widths.index(self.n_names)]
        if scores is None or not (self.has_rows and _has_rows(scores, self.n)):
            shape = "no tensor" if scores is None else f"shape {tuple(scores.shape)}"
            raise ValueError(
                f"The model's output is not one row of class logits an image: it has {shape} for {self.n} images. "
                "Give target= a function from its output to one value an input."
            )
        return scores.reshape(self.n, -1)

    @property
    def logits(self) -> torch.Tensor:
        """(inputs, classes), before any sigmoid or softmax."""
        return self.scores if self.unsquashed is None else self.unsquashed


def logits_of(raw: Any) -> torch.Tensor:
    """(inputs, classes), from a model's output."""
    scores = scores_in(raw)
    n = len(scores) if scores is not None and scores.ndim else 1
    return Output(raw, n).scores


def scores_in(raw: Any) -> torch.Tensor | None:
    named = _named_logits(raw)
    return first_tensor(raw) if named is None else named


def _named_logits(raw: Any) -> torch.Tensor | None:
    return raw.get("logits") if isinstance(raw, Mapping) else getattr(raw, "logits", None)


def _has_rows(scores: torch.Tensor, n: int) -> bool:
    """Axes of length one do not count. `squeeze` takes the batch axis from a batch of one."""
    sizes = [size for size in scores.shape if size != 1]
    return len(sizes) <= 1 if n == 1 else sizes[:1] == [n] and len(sizes) <= 2


class Squashes(TorchFunctionMode):
    """Notes the sigmoids and softmaxes of a pass. A probability that has rounded to 1 no longer gives its logit."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []  # each one's name, input and result

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = _SQUASHES.get(getattr(func, "__name__", "").rstrip("_"))
        if not (name and args and args[0].squeeze().ndim <= 2):
            return func(*args, **kwargs or {})
        before = args[0].clone()  # the function may work in place
        after = func(*args, **kwargs or {})
        self._calls.append((name, before, after))
        return after

    def undo(self, output: Output) -> Output:
        """The output with its logits, if its scores are probabilities."""
        try:
            scores = output.scores  # (inputs, classes)
        except ValueError:
            return output
        if not scores.is_floating_point():
            return output
        n, n_classes = scores.shape
        for name, before, after in reversed(self._calls):
            if after.numel() == scores.numel() and after.reshape(n, -1).float().allclose(scores.float(), atol=1e-3):
                return replace(output, squash=name, unsquashed=before.reshape(n, -1))
            if name == "softmax" and n_classes == 1 and after.shape == (n, 2):
                for side in (0, 1):  # one side of a softmax of two is the sigmoid of their difference
                    if torch.equal(after[:, side], scores[:, 0]):
                        difference = before[:, side] - before[:, 1 - side]
                        return replace(output, squash="sigmoid", unsquashed=difference[:, None])
        if n_classes > 1 and scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-4:  # written out by hand
            return replace(output, squash="softmax", unsquashed=scores.clamp(min=torch.finfo(scores.dtype).tiny).log())
        return output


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
            return self._logit(output)
        value = self.function(output.raw)
        n = output.n
        if not torch.is_tensor(value) or value.shape not in ((n,), (n, 1)):
            given = tuple(value.shape) if torch.is_tensor(value) else type(value).__name__
            raise ValueError(f"The target function must give a tensor of one value an input: ({n},), not {given}.")
        return value.reshape(n)

    def margin(self, output: Output) -> torch.Tensor:
        """The logit less the mean of the others: adding one number to all the logits changes no answer."""
        if self.function or stands_alone(output):
            return self.value(output)
        logit = self._logit(output)
        mean_of_others = (output.logits.sum(1) - logit) / (output.logits.shape[1] - 1)
        return logit - mean_of_others

    def lead(self, output: Output) -> torch.Tensor | None:
        """The logit less its best rival's, or the logit itself where it stands alone. The class is chosen above 0."""
        if self.index is None:
            return None
        if stands_alone(output):
            return self._logit(output)
        rivals = [i for i in range(output.logits.shape[1]) if i != self.index]
        return self._logit(output) - output.logits[:, rivals].amax(1)

    def answer(self, output: Output) -> torch.Tensor | None:
        """The class that the model chose or, where this one stands alone, whether it did."""
        return self.correct(output) if self.function or stands_alone(output) else output.logits.argmax(1)

    def correct(self, output: Output) -> torch.Tensor | None:
        """Whether the model chose this class. A lone logit, or one of several sigmoids, does by being positive."""
        if self.index is None:
            return None
        logit = self._logit(output)
        return logit > 0 if stands_alone(output) else output.logits.argmax(1) == self.index

    def _logit(self, output: Output) -> torch.Tensor:
        assert self.index is not None
        logits = output.logits
        n_outputs = logits.shape[1]
        if (n_outputs, self.n_names) == (1, 2) and self.index < 2:  # the lone logit speaks for the second class
            return logits[:, 0] if self.index else -logits[:, 0]
        if self.n_names not in (0, n_outputs) and isinstance(self.label, str):
            raise ValueError(f"There are {self.n_names} class names, but the model has {n_outputs} outputs.")
        if self.index >= n_outputs:
            hint = " To explain either side of a lone logit, give load_model two class_names." if n_outputs == 1 else ""
            raise ValueError(
                f"Target {self.label!r} is class {self.index}, but the model has {n_outputs} outputs.{hint}"
            )
        return logits[:, self.index]


def stands_alone(output: Output) -> bool:
    return output.logits.shape[1] == 1 or output.squash == "sigmoid"


def resolve_target(target: TargetSpec, class_names: Sequence[str] | None) -> Target:
    if callable(target):
        return Target(getattr(target, "__name__", "function").strip("<>"), function=target)
    names = class_names or []
    if isinstance(target, str):
        return Target(target, _find_class(target, names), n_names=len(names))
    if isinstance(target, bool) or not isinstance(target, Integral) or target < 0:
        raise ValueError(f"target must be a class name, a class index or a function of the output, not {target!r}.")
    return Target(int(target), int(target), n_names=len(names))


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
