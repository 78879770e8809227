"""Watch or edit layers during one pass, and leave the model as it was found."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

Hook = Callable[[str, Any], Any]  # from a module's name and output to its new output, or None


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradients, until the block ends or fails."""
    with ExitStack() as stack, torch.inference_mode(False), torch.no_grad():
        for module in [module for module in model.modules() if module.training]:
            stack.callback(setattr, module, "training", True)
            module.training = False
        yield


@contextmanager
def hooked(modules: Mapping[str, nn.Module], hook: Hook) -> Iterator[None]:
    def call(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        return hook(name, output)

    with ExitStack() as stack:
        for name, module in modules.items():
            stack.callback(module.register_forward_hook(partial(call, name)).remove)
        yield


def first_tensor(output: Any) -> torch.Tensor | None:
    """A module's main output, which may lead a tuple or a model-output object."""
    return next(iter(tensors_in(output)), None)


def tensors_in(output: Any) -> list[torch.Tensor]:
    parts = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else [output]
    return [part for part in parts if isinstance(part, torch.Tensor)]


def with_first_tensor(output: Any, new: torch.Tensor) -> Any:
    """`output` with its main tensor replaced."""
    old = first_tensor(output)
    if output is old:
        return new
    if isinstance(output, Mapping):
        changed: Any = copy.copy(output)
        changed[next(key for key, part in output.items() if part is old)] = new
        return changed
    parts = [new if part is old else part for part in output]
    return output._make(parts) if hasattr(output, "_make") else type(output)(parts)
