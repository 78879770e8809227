"""Watch or edit layers during one pass, and leave the model as it was found."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn

from helpers.base.messages import suggest

Hook = Callable[[str, Any], Any]  # from a module's name and output to its new output, or None


@contextmanager
def evaluating(model: nn.Module, *, gradients: bool = False) -> Iterator[None]:
    """Evaluation mode until the block ends or fails. Then each module is in the mode that it had.

    Modes change through the model's own `train`, in which some models fill or empty a cache. Keep any backward pass
    inside the block, since gradient checkpointing runs parts of the model again.
    """
    modes = {module: module.training for module in model.modules()}
    try:
        if any(modes.values()):
            model.train(False)
            for module in modes:  # a model's own `train` may pass some over
                module.training = False
        with torch.inference_mode(False), torch.set_grad_enabled(gradients):
            yield
    finally:
        _restore_modes(modes)


def _restore_modes(modes: Mapping[nn.Module, bool]) -> None:
    """`train` also sets a module's parts, so `modes` must list parents first, as `model.modules()` does."""
    for module, was_training in modes.items():
        if module.training != was_training:
            module.train(was_training)
    for module, was_training in modes.items():
        if module.training != was_training:  # a part that two parents share, or whose `train` does nothing
            module.training = was_training


def forget_caches(model: nn.Module) -> None:
    """After weights have changed. Some models keep values made from their weights until `train(True)` is called."""
    modes = {module: module.training for module in model.modules()}
    model.train(True)
    _restore_modes(modes)


@contextmanager
def hooked(modules: Mapping[str, nn.Module], hook: Hook) -> Iterator[None]:
    def call(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        return hook(name, output)

    with ExitStack() as stack:
        for name, module in modules.items():
            stack.enter_context(module.register_forward_hook(partial(call, name)))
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


# The network inside DataParallel, DistributedDataParallel or torch.compile, and the names of its layers.

SCRIPTED = (
    "is TorchScript (from torch.jit.script or trace), whose layers cannot be watched. "
    "Build the Python model, and give it the weights: model.load_state_dict(scripted.state_dict())."
)


def unwrapped(model: nn.Module) -> nn.Module:
    """A parallel wrapper would scatter a batch, or wait for other processes."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = dict(model.named_children()).get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def find_layers(model: nn.Module, layers: list[str]) -> dict[str, str]:
    """Each layer's module, by its name in `unwrapped(model)`. Users may give names with or without wrappers' parts."""
    network = unwrapped(model)
    if is_scripted(network):
        raise ValueError(f"The model {SCRIPTED}")
    if not layers:
        raise ValueError("Give at least one layer. helpers.list_layers(model) shows them.")
    prefix = next(name for name, module in model.named_modules() if module is network)
    own = [name for name, _ in network.named_modules(remove_duplicate=False) if name]
    known = {f"{prefix}.{name}": name for name in own if prefix}
    known |= {name.replace("._orig_mod", ""): name for name in own}
    known |= {name: name for name in own}

    names = {}
    for layer in layers:
        if not isinstance(layer, str) or layer.partition("#")[0] not in known:
            hint = suggest(str(layer), known)
            raise ValueError(f"The model has no layer {layer!r}.{hint} helpers.list_layers(model) shows them all.")
        names[layer] = known[layer.partition("#")[0]]
        if is_scripted(network.get_submodule(names[layer])):
            raise ValueError(f"Layer {layer!r} {SCRIPTED}")
    return names


def is_scripted(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def uncompiled() -> AbstractContextManager[Any]:
    """Compiled parts run as plain Python in this block, since their graphs pass over hooks that were added later."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
