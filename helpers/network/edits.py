"""Change one layer's output, and see what the model answers. Only the rest of the network runs again."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
    editor = Editor(probe)

    def step(batch: Batch) -> torch.Tensor:
        with editor.recording(batch):
            plain = probe.output(batch)
        outputs = chain([plain], editor.outputs(batch, plain, layer, edits))
        return torch.stack([target.value(output).detach() for output in outputs]).cpu().double()

    values = torch.cat([part for _, part in probe.each(step, items, f"Editing {layer}")], 1)
    check_finite("outputs", items, layer, values.sum(0))
    return values.numpy()


class Editor:
    """Modules that finish before a layer cannot depend on it, so they hand back what they gave the first time."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._earlier: dict[str, dict[str, nn.Module]] = {}  # by layer
        self._checked: set[str] = set()
        self._replays: dict[str, _Replay] = {}

    @contextmanager
    def recording(self, batch: Batch) -> Iterator[None]:
        """Within the block, make one pass of `batch` with no edit."""
        self._earlier = self._earlier or self._finishing_earlier(batch[:2])
        self._replays = {}
        modules = {name: module for own in self._earlier.values() for name, module in own.items()}
        with hooked(modules, lambda name, output: self._replays.update({name: _Replay(output)})):
            yield

    def outputs(self, batch: Batch, plain: Output, layer: str, edits: Iterable[Edit]) -> Iterator[Output]:
        """The output after each edit, for the batch that was recorded last and gave `plain`."""
        if layer not in self._checked and not self._repeats(batch, plain, layer):
            self._earlier[layer] = {}  # a module has some effect besides its output
        self._checked.add(layer)
        for edit in edits:
            yield self._edited(batch, layer, edit)

    def _edited(self, batch: Batch, layer: str, edit: Edit) -> Output:
        def visit(name: str, values: torch.Tensor) -> torch.Tensor | None:
            return edit(values, self._probe.geometry[layer]).to(values.dtype) if name == layer else None

        with ExitStack() as stack:
            for name, module in self._earlier[layer].items():
                stack.enter_context(patch.object(module, "forward", self._replays[name]))
            return self._probe.output(batch, visit)

    def _finishing_earlier(self, batch: Batch) -> dict[str, dict[str, nn.Module]]:
        """The outermost modules that run once, finish no later than each layer, and hide no watched layer."""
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
        earlier: dict[str, dict[str, nn.Module]] = {layer: {} for layer in probe.layers}
        for layer, own in earlier.items():
            for name in reversed(order[: ends[layer]]):
                is_inside_another = name.startswith(tuple(f"{outer}." for outer in own))
                if calls[name] == 1 and name not in hiding and not is_inside_another:
                    own[name] = modules[name]
        return earlier

    def _repeats(self, batch: Batch, plain: Output, layer: str) -> bool:
        try:
            again = self._edited(batch, layer, lambda values, geometry: values)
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
