"""Images through a network in batches, for the activations or gradients of several layers in one pass."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import EllipsisType
from typing import Any, TypeVar

import torch
from torch import nn

from helpers.base.messages import check_choice, check_count, progress
from helpers.base.randomness import forked_rng
from helpers.data.images import Item
from helpers.network import trial
from helpers.network.feeding import Batch, Feeder
from helpers.network.geometry import POOLS, Clues, Geometry, batch_axis
from helpers.network.hooks import (
    Hook,
    evaluating,
    find_layers,
    first_tensor,
    hooked,
    uncompiled,
    unwrapped,
    with_first_tensor,
)
from helpers.network.models import Device, DType, Preprocess, card_of, choose_device, place
from helpers.network.outputs import Output, Squashes, Target

Layers = str | Sequence[str]
ByLayer = dict[str, torch.Tensor]
Visit = Callable[[str, torch.Tensor], torch.Tensor | None]
Capture = Callable[[Batch], ByLayer]
T = TypeVar("T")

LOGITS = ""  # stands for the output among the layers


class _DeepEnough(Exception):
    """Ends a pass at the last layer that was asked for."""


class _UnclearAxis(Exception):
    """Ends a pass at a layer whose shape does not show which axis is the batch."""


class Probe:
    """A model, some of its layers (`...` for none), and how to run it. Between batches it holds no hook."""

    def __init__(
        self,
        model: nn.Module,
        layers: Layers | EllipsisType,
        *,
        pool: str | None = None,
        device: Device = None,
        dtype: DType = None,
        batch_size: int | None = None,
        preprocess: Preprocess | None = None,
    ) -> None:
        self.card = card_of(model)
        if layers is not ... and not isinstance(layers, Iterable):
            raise TypeError(
                f"Give a layer's name or a list of them, not {layers!r}. helpers.list_layers(model) shows them."
            )
        if isinstance(layers, str):
            layers = [layers]
        self.layers = [] if layers is ... else list(dict.fromkeys(layers))
        self.captured = self.layers
        self._homes = {} if layers is ... else find_layers(model, self.layers)
        if pool is not None:
            check_choice("pool", pool, POOLS)
        self.pool = pool
        self.device = choose_device(device)
        # On a CPU, small batches stay in the cache and run faster.
        self.batch_size = (8 if self.device.type == "cpu" else 64) if batch_size is None else batch_size
        check_count("batch_size", self.batch_size)
        # A backward pass holds every layer's output, and on a CPU gains nothing from a larger batch.
        self.gradient_batch_size = 4 if self.device.type == "cpu" and batch_size is None else self.batch_size
        self.model, input_dtype, self.dtype = place(unwrapped(model), self.device, dtype)
        self.feeder = Feeder(self.model, preprocess or self.card.preprocess, self.device, input_dtype)
        self.geometry: dict[str, Geometry] = {}
        self.batch_axes: dict[str, int | None] = {}
        self._known_input: torch.Size | None = None  # the shape for which a whole pass has shown `geometry`
        self._faults: dict[str, str] | None = None  # what the trial pass found
        self._tried_in_company = False  # a trial on one image cannot show a dependence on the batch
        self._squashes = True  # whether the output may be probabilities
        self._has_rows = True  # whether the output's first axis may be the batch
        self._channels_last = self.device.type != "mps"  # there, such a batch can get wrong gradients from BatchNorm

    def with_logits(self) -> "Probe":
        """One that runs to the end, and captures the logits too."""
        other = copy.copy(self)
        other.captured = [*self.layers, LOGITS]
        return other

    def module(self, layer: str) -> nn.Module:
        return self.model.get_submodule(self._homes[layer])

    def batches(self, items: Sequence[Item], description: str, size: int | None = None) -> Iterator[tuple[int, Batch]]:
        """The position of each batch's first image, and the batch, on the device."""
        with progress(description, len(items)) as bar:
            start = 0
            for batch in self.feeder.batches(items, size or self.batch_size):
                yield start, batch
                start += len(batch)
                bar.update(len(batch))

    def each(
        self, step: Callable[[Batch], T], items: Sequence[Item], description: str, size: int | None = None
    ) -> Iterator[tuple[int, T]]:
        """Each batch's position, and what `step` makes of it."""
        for start, batch in self.batches(items, description, size):
            for offset, result in self.in_parts(step, batch):
                yield start + offset, result

    def in_parts(self, step: Callable[[Batch], T], batch: Batch) -> Iterator[tuple[int, T]]:
        """At most `batch_size` at a time, which is halved whenever an accelerator runs out of memory."""
        start = 0
        while start < len(batch):
            part = batch[start : start + self.batch_size]
            try:
                result = step(part)
            except RuntimeError as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
                self.batch_size = len(part) // 2
                warnings.warn(f"The device ran out of memory, so batch_size is now {self.batch_size}.", stacklevel=1)
                continue
            yield start, result
            start += len(part)

    def activations(self, items: Sequence[Item], capture: Capture | None = None) -> Iterator[tuple[int, ByLayer]]:
        """Each batch's position, and its activations by layer, which are the caller's to overwrite."""
        pending: list[tuple[Sequence[Item], str, torch.Tensor]] = []
        for start, by_layer in self.each(capture or self.capture, items, "Activations"):
            for entry in pending:  # checked a batch late, so that an accelerator is never waited for
                check_finite("activations", *entry)
            pending = [(items[start : start + len(x)], layer, x.flatten(1).sum(1)) for layer, x in by_layer.items()]
            yield start, by_layer
        for entry in pending:
            check_finite("activations", *entry)

    def capture(self, batch: Batch) -> ByLayer:
        self._check(batch, self.captured)
        if LOGITS not in self.captured:
            return self._attempt(partial(self.layer_values, pool=self.pool), batch)
        by_layer: ByLayer = {}
        by_layer[LOGITS] = self.output(batch, self._keeping(by_layer, self.pool)).logits.float().clone()
        return by_layer

    def layer_values(self, batch: Batch, pool: str | None = None) -> ByLayer:
        """One bare pass, as far as the last layer. `capture` adds the checks."""
        by_layer: ByLayer = {}
        self._run(batch, self._keeping(by_layer, pool), stop=True)
        return {layer: by_layer[layer] for layer in self.layers}

    def _keeping(self, by_layer: ByLayer, pool: str | None) -> Visit:
        """A visit that puts each layer's values into `by_layer`."""
        return lambda layer, values: by_layer.update({layer: self.geometry[layer].pool(values, pool)})

    def output(self, batch: Batch, edit: Visit = lambda layer, values: None) -> Output:
        """The model's output, with each layer's values replaced by what `edit` returns for them, if anything."""
        self._check(batch, [*self.layers, LOGITS])
        return self._attempt(partial(self._output, visit=edit), batch)

    def keeps_positions(self, layer: str, batch: Batch) -> bool:
        """Whether the layer's grid lies as the image does. It costs five images, so ask once for each layer."""

        def layer_output(images: Batch) -> torch.Tensor:
            parts = self.in_parts(partial(self._attempt, self.layer_values), images)
            return torch.cat([by_layer[layer] for _, by_layer in parts])

        if layer not in self.geometry:
            self.capture(batch[:1])
        return trial.keeps_positions(layer_output, self.geometry[layer], batch)

    def check_positions(self, layer: str, batch: Batch) -> None:
        if not self.keeps_positions(layer, batch):
            raise ValueError(
                f"The positions of layer {layer!r} are not in the image's order: a change in one corner of the image "
                "shows elsewhere in its grid. A map would be scrambled, so choose another layer."
            )

    def _check(self, batch: Batch, needed: list[str]) -> None:
        """Make the trial pass, once, and refuse if it found fault with one of the `needed` layers."""
        if self._faults is None or len(batch) > 1 and not self._tried_in_company:
            tolerance = 0.1 if self.dtype.itemsize == 2 else 0.01  # well above rounding, also on a GPU
            self._faults = trial.find_faults(self._values, batch, tolerance)
            self._tried_in_company = len(batch) > 1
        for layer in needed:
            if layer in self._faults:
                subject = "The model's output" if layer == LOGITS else f"The output of layer {layer!r}"
                raise ValueError(f"{subject} {self._faults[layer]}")

    def _values(self, batch: Batch) -> ByLayer:
        """Each layer's output, unpooled, and the logits if the model has any."""
        by_layer: ByLayer = {}
        output = self._attempt(partial(self._output, visit=self._keeping(by_layer, None)), batch)
        try:
            by_layer[LOGITS] = output.logits
        except ValueError:
            self._has_rows = False
        return by_layer

    def gradients(
        self, batch: Batch, value: Callable[[Output], torch.Tensor], target: Target
    ) -> tuple[Output, ByLayer, ByLayer]:
        """The output; and at each layer, unpooled, the activations and the gradient of the target's `value`."""

        def step(batch: Batch) -> tuple[Output, ByLayer, ByLayer]:
            taps = {}

            def tap(layer: str, values: torch.Tensor) -> torch.Tensor:
                torch.set_grad_enabled(True)  # no graph is kept before the first layer; `evaluating` undoes this
                taps[layer] = values if values.requires_grad else values.detach().requires_grad_()
                return taps[layer].clone()

            output = self._output(batch, tap)
            with torch.inference_mode(False), torch.enable_grad():
                total = value(output).sum()
            if not total.requires_grad:
                raise ValueError(f"Target {target.label!r} has no gradient: look for no_grad, detach or argmax.")
            found = torch.autograd.grad(total, [taps[layer] for layer in self.layers], allow_unused=True)
            gradients = dict(zip(self.layers, found, strict=True))
            for layer, gradient in gradients.items():
                if gradient is None:
                    raise ValueError(f"No gradient reaches layer {layer!r}: look for no_grad or detach after it.")
            activations = {layer: taps[layer].detach() for layer in self.layers}
            return output, activations, gradients

        self._check(batch, [*self.layers, LOGITS])
        with evaluating(self.model):
            return self._attempt(step, batch)

    def shapes(self, batch: Batch) -> dict[tuple[str, int], torch.Size]:
        """By layer and call, in the order they finish, the shapes of the outputs with their batch axis."""
        calls: Counter[str] = Counter()
        shapes = {}

        def note(layer: str, output: Any) -> None:
            calls[layer] += 1
            if (values := first_tensor(output)) is not None:
                shapes[layer, calls[layer]] = values.shape

        with self._running(batch, note):
            self.feeder.call(batch.map(torch.clone))
        return shapes

    def _run(self, batch: Batch, visit: Visit, stop: bool = False) -> Any:
        """One pass, which with `stop` ends at the last layer, once a whole one has shown each to run just once."""
        calls: Counter[str] = Counter()
        waiting = set(self.layers)
        is_new = batch.main.shape[1:] != self._known_input
        clues = Clues(self.model, tuple(batch.main.shape[1:])) if is_new and waiting else None

        def hook(layer: str, output: Any) -> Any:
            calls[layer] += 1
            if layer in waiting and layer.partition("#")[2] in ("", str(calls[layer])):
                waiting.remove(layer)
                values, axis = self._locate(layer, output, batch, clues)
                new = visit(layer, values.movedim(axis, 0) if axis else values)
                if new is not None:
                    output = with_first_tensor(output, new.movedim(0, axis) if axis else new)
            if stop and not is_new and not waiting:
                raise _DeepEnough
            return output

        watching = hooked(clues.modules, clues.note) if clues else nullcontext()
        try:
            with watching, self._running(batch, hook):
                output = self.feeder.call(batch)
        except _DeepEnough:
            return None
        for layer in self.layers:
            if layer in waiting:
                raise ValueError(f"Layer {layer!r} did not run. helpers.list_layers(model) shows those that do.")
            if (n := calls[layer]) > 1 and "#" not in layer:
                raise ValueError(f"Layer {layer!r} runs {n} times in a pass. Choose one: '{layer}#1' to '{layer}#{n}'.")
        self._known_input = batch.main.shape[1:]
        return output

    def _output(self, batch: Batch, visit: Visit) -> Output:
        squashes = Squashes()
        with squashes if self._squashes else nullcontext():
            raw = self._run(batch, visit)
        output = Output(raw, len(batch), n_names=len(self.card.class_names or ()), has_rows=self._has_rows)
        if self._squashes:
            with torch.inference_mode(False), torch.enable_grad():
                output = squashes.undo(output)
            self._squashes = output.squash is not None
        return output

    def _attempt(self, step: Callable[[Batch], T], batch: Batch) -> T:
        """On a copy of the batch, since a model may write to its input, and callers may run a batch again."""
        try:
            # Convolutions run fastest channels-last, which a model that calls `.view` may refuse.
            if self._channels_last and batch.main.ndim == 4:
                try:
                    return step(batch.map(_channels_last))
                except RuntimeError as error:
                    if is_out_of_memory(error):
                        raise
                    self._channels_last = False
            return step(batch.map(torch.clone))
        except _UnclearAxis:
            two, three = (self.shapes(batch[[0] * n]) for n in (2, 3))
            for layer in self.layers:
                call = layer, int(layer.partition("#")[2] or 1)
                self.batch_axes[layer] = batch_axis(two[call], three[call], (2, 3)) if call in two else None
            return self._attempt(step, batch)

    def _locate(self, layer: str, output: Any, batch: Batch, clues: Clues | None) -> tuple[torch.Tensor, int]:
        """The layer's main output, and its batch axis. Recurrent and attention layers often put their steps first."""
        values = first_tensor(output)
        n = len(batch)
        axis = None
        if values is not None and values.ndim > 1:
            if layer not in self.batch_axes and n in values.shape:
                is_map = values.ndim == 4 and any(isinstance(x, nn.Conv2d) for x in self.module(layer).modules())
                could_be_another = n > 1 and n in values.shape[1:] and not is_map
                if len(values) != n or could_be_another:
                    raise _UnclearAxis
                if n > 1:
                    self.batch_axes[layer] = 0
            axis = self.batch_axes.get(layer, 0)
        if values is None or axis is None or values.shape[axis] != n:
            given = "no tensor" if values is None else f"shape {tuple(values.shape)}"
            raise ValueError(f"Layer {layer!r} gives {given} for {n} images, not a row an image. Choose another.")
        shape = values.movedim(axis, 0).shape[1:]
        known = self.geometry.get(layer)
        if known and known.shape != shape and (self.pool is None or not clues):
            raise ValueError(f"Layer {layer!r} gave shape {known.shape}, then {tuple(shape)}. Resize all images alike.")
        if clues:
            self.geometry[layer] = clues.geometry(layer, values, axis)
        return values, axis

    @contextmanager
    def _running(self, batch: Batch, hook: Hook) -> Iterator[None]:
        is_half = self.dtype != self.feeder.dtype
        with (
            forked_rng(self.device),
            evaluating(self.model),
            uncompiled(),
            torch.autocast(self.device.type, self.dtype) if is_half else nullcontext(),
            hooked({layer: self.module(layer) for layer in self.layers}, hook),
        ):
            try:
                yield
            except RuntimeError as error:
                error.add_note(f"The model was given a batch of shape {tuple(batch.main.shape)}.")
                raise


def check_finite(what: str, items: Sequence[Item], layer: str, sums: torch.Tensor) -> None:
    """`sums` has one value an image, which is finite only if all that image's values are."""
    bad = (~sums.isfinite()).nonzero()
    if len(bad):
        raise ValueError(f"Layer {layer!r} has NaN or infinite {what} for {items[int(bad[0, 0])]}.")


def is_out_of_memory(error: Exception) -> bool:
    """An Apple GPU raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.channels_last if tensor.ndim == 4 else torch.preserve_format)
