"""Images through a network in batches, for the activations or gradients of several layers in one pass."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from types import EllipsisType
from typing import Any, TypeVar

import torch
from torch import nn

from helpers.data.images import Item, read
from helpers.messages import check_choice, check_count, progress, suggest
from helpers.network.geometry import POOLS, Geometry
from helpers.network.hooks import hooked, with_first_tensor
from helpers.network.models import Preprocess, card_of
from helpers.network.targets import Target, first_tensor

Device = str | torch.device | None
DType = str | torch.dtype | None
Layers = str | Sequence[str]
Visit = Callable[[str, torch.Tensor], torch.Tensor | None]
T = TypeVar("T")

_DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "bfloat16", "float16")}


class _DeepEnough(Exception):
    """Ends a pass at the last layer that was asked for."""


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
        self.preprocess = preprocess or self.card.preprocess
        self.layers = [] if layers is ... else _checked_layers(model, layers)
        if pool is not None:
            check_choice("pool", pool, POOLS)
        self.pool = pool
        self.device = choose_device(device)
        # On a CPU, small batches stay in the cache and run faster.
        self.batch_size = (8 if self.device.type == "cpu" else 64) if batch_size is None else batch_size
        check_count("batch_size", self.batch_size)
        self.model, self.input_dtype, self.dtype = _place(model, self.device, dtype)
        self._modules = {name: self.model.get_submodule(name) for name in (x.partition("#")[0] for x in self.layers)}
        self.geometry: dict[str, Geometry] = {}
        self._checked = False  # whether a whole pass has shown each layer to run, and run once
        self._channels_last = True

    def batches(self, items: Sequence[Item], description: str) -> Iterator[tuple[int, torch.Tensor]]:
        """The position of each batch's first image, and the batch, moved to the device in one transfer."""
        with progress(description, len(items)) as bar:
            for start in range(0, len(items), self.batch_size):
                batch = self._load(items[start : start + self.batch_size])
                yield start, batch
                bar.update(len(batch))

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        """Each batch's position, and its activations by layer, which are the caller's to overwrite."""
        pending: list[tuple[Sequence[Item], str, torch.Tensor]] = []
        for start, batch in self.batches(items, "Activations"):
            # Checked a batch late, so that an accelerator works while the next images are decoded.
            while pending:
                check_finite("activations", *pending.pop(0))
            found = self.capture(batch)
            pending = [(items[start : start + len(batch)], layer, x.flatten(1).sum(1)) for layer, x in found.items()]
            yield start, found
        for entry in pending:
            check_finite("activations", *entry)

    def capture(self, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        found = {}

        def keep(layer: str, values: torch.Tensor) -> None:
            found[layer] = self.geometry[layer].pool(values, self.pool)

        self._attempt(lambda x: self._run(x, keep, stop=self._checked), batch)
        return {layer: found[layer] for layer in self.layers}

    def output(self, batch: torch.Tensor, edit: Visit = lambda layer, values: None) -> Any:
        """The model's output, with each layer's values replaced by what `edit` returns for them, if anything."""
        return self._attempt(lambda x: self._run(x, edit), batch)

    def gradients(self, batch: torch.Tensor, target: Target) -> tuple[torch.Tensor | None, dict[str, torch.Tensor]]:
        """Which inputs the model gets right, and the target's gradient at each layer, unpooled."""

        def step(x: torch.Tensor) -> tuple[torch.Tensor | None, dict[str, torch.Tensor]]:
            taps = {}

            def tap(layer: str, values: torch.Tensor) -> torch.Tensor:
                torch.set_grad_enabled(True)  # no graph is kept before the first layer; `hooked` undoes this
                taps[layer] = values if values.requires_grad else values.detach().requires_grad_()
                return taps[layer].clone()

            output = self._run(x, tap)
            with torch.inference_mode(False), torch.enable_grad():
                total = target.value(output, len(x)).sum()
            if not total.requires_grad:
                raise ValueError(f"Target {target.label!r} has no gradient: look for no_grad, detach or argmax.")
            found = torch.autograd.grad(total, [taps[layer] for layer in self.layers], allow_unused=True)
            for layer, gradient in zip(self.layers, found, strict=True):
                if gradient is None:
                    raise ValueError(f"No gradient reaches layer {layer!r}: look for no_grad or detach after it.")
            return target.correct(output), dict(zip(self.layers, found, strict=True))

        return self._attempt(step, batch)

    def _load(self, items: Sequence[Item]) -> torch.Tensor:
        tensors = []
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            state = torch.get_rng_state()
            for item, picture in zip(items, read(items), strict=True):
                if not isinstance(picture, torch.Tensor):
                    if self.preprocess is None:
                        raise ValueError(
                            f"Give preprocess=, a function from a PIL image to this model's input, for {item}."
                        )
                    picture = torch.as_tensor(self.preprocess(picture))
                tensors.append(picture)
                if picture.shape != tensors[0].shape:
                    raise ValueError(
                        f"{item} has shape {tuple(picture.shape)}, but {items[0]} has {tuple(tensors[0].shape)}. "
                        "Preprocessing must bring all images to one size."
                    )
            if not torch.equal(state, torch.get_rng_state()):
                warnings.warn(
                    "The preprocessing is random, so results will not repeat. Use evaluation transforms.", stacklevel=1
                )
            return torch.stack(tensors).to(self.device, self.input_dtype)

    def _attempt(self, step: Callable[[torch.Tensor], T], batch: torch.Tensor) -> T:
        """Convolutions run fastest channels-last, which a model that calls `.view` may refuse."""
        if self._channels_last and batch.ndim == 4:
            try:
                with torch.inference_mode(False):
                    fast = batch.clone(memory_format=torch.channels_last)
                return step(fast)
            except RuntimeError:
                self._channels_last = False
        with torch.inference_mode(False):
            plain = batch.clone()  # a model may write to its input, and callers may run a batch again
        return step(plain)

    def _run(self, batch: torch.Tensor, visit: Visit, stop: bool = False) -> Any:
        calls: Counter[str] = Counter()
        waiting = set(self.layers)

        def hook(name: str, output: Any) -> Any:
            calls[name] += 1
            for layer in waiting & {name, f"{name}#{calls[name]}"}:
                waiting.remove(layer)
                new = visit(layer, self._values(layer, output, batch))
                output = output if new is None else with_first_tensor(output, new)
            if stop and not waiting:
                raise _DeepEnough
            return output

        devices = [] if self.device.type == "cpu" else [self.device]
        fork = torch.random.fork_rng(devices, device_type=self.device.type if devices else "cuda")
        try:
            with fork, hooked(self.model, self._modules, hook), self._precision():
                output = self.model(batch)
        except _DeepEnough:
            return None
        except RuntimeError as error:
            error.add_note(f"The model was given a batch of shape {tuple(batch.shape)}.")
            raise
        for layer in self.layers:
            if layer in waiting:
                raise ValueError(f"Layer {layer!r} did not run. helpers.list_layers(model) shows those that do.")
            if (n := calls[layer]) > 1:
                raise ValueError(f"Layer {layer!r} runs {n} times in a pass. Choose one: '{layer}#1' to '{layer}#{n}'.")
        self._checked = True
        return output

    def _values(self, layer: str, output: Any, batch: torch.Tensor) -> torch.Tensor:
        values = first_tensor(output)
        if values is None or values.ndim < 2 or len(values) != len(batch):
            found = "no tensor" if values is None else f"shape {tuple(values.shape)}"
            raise ValueError(
                f"Layer {layer!r} gives {found} for {len(batch)} images, not a row an image. Choose another."
            )
        geometry = Geometry(layer, tuple(values.shape[1:]), batch.shape[-2] / batch.shape[-1] if batch.ndim > 2 else 1)
        known = self.geometry.get(layer, geometry)
        if known.shape != geometry.shape and self.pool is None:
            raise ValueError(
                f"Layer {layer!r} gave shape {known.shape}, then {geometry.shape}. Resize all images alike."
            )
        self.geometry[layer] = geometry
        return values

    def _precision(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.dtype == self.input_dtype else torch.autocast(self.device.type, self.dtype)


def check_finite(what: str, items: Sequence[Item], layer: str, sums: torch.Tensor) -> None:
    """`sums` has one value an image, which is finite only if all that image's values are."""
    if bad := (~sums.isfinite()).nonzero()[:1].tolist():
        raise ValueError(f"Layer {layer!r} has NaN or infinite {what} for {items[bad[0][0]]}.")


def _checked_layers(model: nn.Module, layers: Layers) -> list[str]:
    layers = list(dict.fromkeys([layers] if isinstance(layers, str) else layers))
    if not layers:
        raise ValueError("Give at least one layer. helpers.list_layers(model) shows them.")
    known = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
    for layer in layers:
        if not isinstance(layer, str) or layer.partition("#")[0] not in known:
            hint = suggest(str(layer), known)
            raise ValueError(f"The model has no layer {layer!r}.{hint} helpers.list_layers(model) shows them all.")
    return layers


def choose_device(device: Device) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"Device {device!r} is not available: {str(error)[:200]}") from None


def _place(model: nn.Module, device: torch.device, dtype: DType) -> tuple[nn.Module, torch.dtype, torch.dtype]:
    """The model to run (a copy, if it must move), the type of its inputs, and the type to compute in."""
    tensors = list(chain(model.parameters(), model.buffers()))
    own = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
    name = str(dtype or own).removeprefix("torch.")
    check_choice("dtype", name, _DTYPES)
    wanted = _DTYPES[name]
    # Half precision runs under autocast, on the float32 weights as they are.
    stored = own if own == torch.float32 and wanted.itemsize == 2 else wanted
    if stored != own or any(tensor.device != device for tensor in tensors):
        with torch.inference_mode(False):
            try:
                model = copy.deepcopy(model).to(device, stored)
            except RuntimeError as error:
                error.add_note(f"This came from copying the model to {device} as {stored}. Move it there yourself.")
                raise
    return model, stored, wanted
