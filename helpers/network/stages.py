"""Choose a few layers of any network: the ends of its last stages, or blocks from its middle."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from helpers.data.images import Item
from helpers.network.feeding import MAIN, Batch
from helpers.network.hooks import first_tensor
from helpers.network.layers import layer_table
from helpers.network.outputs import scores_in
from helpers.network.probe import Probe
from helpers.network.wrappers import is_scripted, unwrapped


def choose_layers(model: nn.Module, example: Sequence[Item], **compute: Any) -> list[str]:
    """Up to three. A transformer's last blocks are left out, since by then the answer has left the patches."""
    probe, sizes = _survey(model, example, compute)
    names = probe.layers
    if not sizes:  # the last of them is the output
        return [name for name in names[:-1] if probe.geometry[name].shape[-1] <= 8192][-3:] or names
    ends = set({size: name for name, size in sizes.items()}.values())
    if len(ends) >= 3:
        return [name for name in sizes if name in ends][-3:]
    kind, n = Counter(type(probe.module(name)) for name in sizes).most_common(1)[0]
    blocks = [name for name in sizes if n < 4 or type(probe.module(name)) is kind]
    if n < 4:
        return blocks[-3:]
    return list(dict.fromkeys(blocks[round(twelfths * n / 12) - 1] for twelfths in (5, 7, 9)))


def choose_features(model: nn.Module, example: Sequence[Item], **compute: Any) -> str:
    """Of the layers that all of the answer passes: the first after the positions are pooled, or the last with them."""
    probe, sizes = _survey(model, example, compute)
    [(_, batch)] = probe.batches(example[:2], "Choosing layers", 2)
    batch = Batch(batch[[0, 0]].tensors | {MAIN: batch.main})  # only the images differ

    def answers(alike: str | None = None) -> torch.Tensor:
        raw = probe.output(batch, lambda layer, values: values[[0, 0]] if layer == alike else None).raw
        return main_output(raw).reshape(2, -1).float()

    def width(layer: str) -> int:
        return math.prod(probe.geometry[layer].shape) // sizes.get(layer, 1)

    plain, hidden = answers(), probe.layers[:]
    scores = [i for i, x in enumerate(hidden) if i and width(x) == plain.shape[1] != width(hidden[i - 1])]
    if scores and (hidden[scores[-1]] not in sizes or plain.shape[1] < width(hidden[scores[-1] - 1])):
        del hidden[scores[-1] :]  # from there on, the layers hold the classes' scores
    chosen = None
    for layer in reversed(hidden):
        if answers(layer).diff(dim=0).abs().max() <= 1e-3 * plain.diff(dim=0).abs().max():
            if layer in sizes or not sizes:
                return chosen or layer
            chosen = layer
    if chosen is None:
        raise ValueError("No layer carries all of the answer. Give layer=; helpers.list_layers(model) shows them.")
    return chosen


def main_output(raw: Any) -> torch.Tensor:
    """The classes' scores, or else a bare backbone's features."""
    for values in (scores_in(raw), first_tensor(raw)):
        if isinstance(values, torch.Tensor):
            return values
    raise ValueError(f"The model gives a {type(raw).__name__}, in which no tensor was found.")


def _survey(model: nn.Module, example: Sequence[Item], compute: dict[str, Any]) -> tuple[Probe, dict[str, int]]:
    """A probe on the main parts in the order they finish, and the numbers of positions of those that have several."""
    probe = Probe(model, list(_trunk(unwrapped(model), "")), **compute)
    [(_, batch)] = probe.batches(example[:1], "Choosing layers")
    names = [name for name in layer_table(probe, batch).name if "#" not in name]
    if not names:
        raise ValueError("No layer could be chosen. Name one yourself; helpers.list_layers(model) shows them.")
    probe = Probe(model, names, **compute)
    probe.capture(next(probe.batches(example[:1], "Choosing layers"))[1])
    return probe, {name: x.n_positions for name in names if (x := probe.geometry[name]).layout and x.n_positions > 1}


def _trunk(module: nn.Module, prefix: str) -> Iterator[str]:
    """A module's parts. One that is most of it, or is only a list, is replaced by its own parts."""
    total = len(list(module.modules()))
    for name, part in module.named_children():
        size = len(list(part.modules()))
        if is_scripted(part):
            continue
        if isinstance(part, nn.ModuleList | nn.ModuleDict) or 2 * size > total and size > 4:
            yield from _trunk(part, f"{prefix}{name}.")
        else:
            yield prefix + name
