"""From whatever a model returns to one row of logits an input."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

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
