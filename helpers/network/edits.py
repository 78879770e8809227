"""Change one layer's output, and see what the model answers. Only the rest of the network runs again."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from helpers.data.images import Item
from helpers.network.feeding import Batch
from helpers.network.geometry import Geometry
from helpers.network.hooks import hooked, is_scripted, tensors_in
from helpers.network.outputs import Output, Target
from helpers.network.probe import Probe, check_finite, is_out_of_memory

Edit = Callable[[torch.Tensor, Geometry], torch.Tensor]  # from a layer's output to a new tensor of that shape


def target_values(probe: Probe, layer: str, target: Target, items: Sequence[Item], edits: Sequence[Edit]) -> np.ndarray:
    """(1 + edits, inputs): the target as it is, and after each edit."""
    editor = _Editor(probe, layer)

    def step(batch: Batch) -> torch.Tensor:
        plain = editor.record(batch)
        outputs = chain([plain], (editor.output(batch, edit) for edit in edits))
        return torch.stack([target.value(output).detach() for output in outputs]).cpu().double()

    values = torch.cat([part for _, part in probe.each(step, items, f"Editing {layer}")], 1)
    check_finite("outputs", items, layer, values.sum(0))
    return values.numpy()


class _Editor:
    """Modules that finish before a layer cannot depend on it, so they hand back what they gave the first time."""

    def __init__(self, probe: Probe, layer: str) -> None:
        self._probe = probe
        self._layer = layer
        self._has_begun = False
        self._earlier: dict[str, nn.Module] = {}
        self._replays: dict[str, _Replay] = {}

    def record(self, batch: Batch) -> Output:
        """The output with no edit."""
        if not self._has_begun:
            self._earlier = self._finishing_earlier(batch[:2])
        self._replays = {}
        with hooked(self._earlier, lambda name, output: self._replays.update({name: _Replay(output)})):
            plain = self._probe.output(batch)
        if not self._has_begun and not self._repeats(batch, plain):
            self._earlier = {}  # a module has some effect besides its output
        self._has_begun = True
        return plain

    def output(self, batch: Batch, edit: Edit) -> Output:
        """The output after an edit, for the batch that was recorded last."""

        def visit(name: str, values: torch.Tensor) -> torch.Tensor | None:
            return edit(values, self._probe.geometry[name]).to(values.dtype) if name == self._layer else None

        with ExitStack() as stack:
            for name, module in self._earlier.items():
                stack.enter_context(patch.object(module, "forward", self._replays[name]))
            return self._probe.output(batch, visit)

    def _finishing_earlier(self, batch: Batch) -> dict[str, nn.Module]:
        """The outermost modules that run once, finish no later than the layer, and hide no watched layer."""
        probe = self._probe
        order: list[str] = []  # the modules, as they finish
        ends: dict[str, int] = {}  # for each layer, how many have finished by then
        modules = {name: x for name, x in probe.model.named_modules() if name and not is_scripted(x)}
        probe.output(batch)  # so that the pass below is not begun twice
        with hooked(modules, lambda name, output: order.append(name)):
            probe.output(batch, lambda layer, values: ends.update({layer: len(order)}))
        calls = Counter(order)
        watched = [probe.module(layer) for layer in probe.layers]
        hiding = {name for name, x in modules.items() if any(y in watched for y in x.modules() if y is not x)}
        earlier: dict[str, nn.Module] = {}
        for name in reversed(order[: ends[self._layer]]):
            is_inside_another = name.startswith(tuple(f"{outer}." for outer in earlier))
            if calls[name] == 1 and name not in hiding and not is_inside_another:
                earlier[name] = modules[name]
        return earlier

    def _repeats(self, batch: Batch, plain: Output) -> bool:
        try:
            again = self.output(batch, lambda values, geometry: values)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        pairs = list(zip(tensors_in(plain.raw), tensors_in(again.raw), strict=False))
        return bool(pairs) and all(a.shape == b.shape and torch.allclose(a, b, 1e-4, 1e-4) for a, b in pairs)


class _Replay:
    """A module's output. Later code may write to it in place, and only then is it copied anew."""

    def __init__(self, output: Any) -> None:
        self._original = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), output)
        self._copy: Any = None
        self._versions: list[int] | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._versions != _versions(self._copy):
            self._copy = tree_map_only(torch.Tensor, torch.clone, self._original)
            self._versions = _versions(self._copy)
        return tree_map_only(torch.Tensor, lambda tensor: tensor, self._copy)  # in new lists, which code may append to


def _versions(output: Any) -> list[int]:
    return [x._version for x in tree_leaves(output) if isinstance(x, torch.Tensor)]
