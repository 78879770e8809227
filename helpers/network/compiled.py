"""The pass that needs no gradient, run by ONNX Runtime."""

import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from helpers.base.messages import needs_extra
from helpers.base.threads import torch_threads
from helpers.data.images import Item
from helpers.network.feeding import Batch
from helpers.network.hooks import evaluating
from helpers.network.probe import ByLayer, Capture, Probe

_READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_READS |= {f"__{name}__" for name in ("array", "bool", "int", "float", "index", "contains")}


class Compiled:
    """A source like the probe's own. Whatever it cannot take goes to the probe, with a warning."""

    def __init__(self, probe: Probe) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
        with needs_extra("onnx"):
            import onnx  # noqa: F401
            import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._probe = probe
        self._threads = torch.get_num_threads()
        self._session: Any = None
        self._shapes: dict[str, tuple[int, ...]] = {}  # those that it was traced with

    @property
    def in_use(self) -> bool:
        return self._session is not None

    def activations(self, items: Sequence[Item], capture: Capture | None = None) -> Iterator[tuple[int, ByLayer]]:
        with ExitStack() as stack:
            for i, batch in enumerate(self._probe.activations(items, capture or self.capture)):
                if self.in_use and not i:  # the runtime has threads of its own
                    stack.enter_context(torch_threads(1))
                yield batch

    def capture(self, batch: Batch) -> ByLayer:
        if not self._shapes:
            return self._begin(batch)
        if not self.in_use or batch.shapes != self._shapes:
            return self._probe.capture(batch)
        return self._run(batch)

    def _begin(self, batch: Batch) -> ByLayer:
        """PyTorch answers the first batch, and the compiled network must agree with it."""
        probe = self._probe
        expected = probe.capture(batch)
        self._shapes = batch.shapes
        try:
            if probe.device.type != "cpu" or probe.dtype != torch.float32:
                raise ValueError("it serves only float32 on a CPU")
            with _RefusingBranches():
                probe.capture(batch[:1])
            self._session = _session(probe, batch[:1])
            for layer, values in self._run(batch[-2:]).items():
                own = expected[layer][-len(values) :]
                if not (values - own).norm() <= 1e-3 * own.norm():
                    raise ValueError(f"its activations at {layer!r} differ from PyTorch's")
        except Exception as error:  # exporters and runtimes fail in many ways
            self._session = None
            reason = str(error).strip().partition("\n")[0][:200]
            warnings.warn(f"compile=True is not used, and PyTorch runs the network: {reason}", stacklevel=1)
        return expected

    def _run(self, batch: Batch) -> ByLayer:
        """An image to a thread: each then stays in one core's cache, and no thread waits for another."""
        used = {x.name for x in self._session.get_inputs()}
        arrays = {f"input{i}": x.contiguous().numpy() for i, x in enumerate(batch.tensors.values())}
        feeds = [{name: x[i : i + 1] for name, x in arrays.items() if name in used} for i in range(len(batch))]
        with ThreadPoolExecutor(self._threads) as threads:
            by_image = list(threads.map(partial(self._session.run, None), feeds))
        by_layer = zip(self._probe.layers, zip(*by_image, strict=True), strict=True)
        return {layer: torch.from_numpy(np.concatenate(rows)) for layer, rows in by_layer}


class _Layers(nn.Module):
    """The model up to the deepest layer, with the pooled layers as its outputs."""

    def __init__(self, probe: Probe, names: list[str]) -> None:
        super().__init__()
        self.model = probe.model
        self._probe = probe
        self._names = names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        batch = Batch(dict(zip(self._names, tensors, strict=True)))
        return tuple(self._probe.layer_values(batch, self._probe.pool).values())


class _RefusingBranches(TorchFunctionMode):
    """A trace follows one path, and would silently keep it for the images that take another."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _READS:
            raise ValueError("the model's Python code reads the values of a tensor")
        return func(*args, **kwargs or {})


def _session(probe: Probe, like: Batch) -> Any:
    import onnxruntime

    graph = io.BytesIO()
    names = [f"input{i}" for i in range(len(like.tensors))]
    with warnings.catch_warnings(), evaluating(probe.model):
        warnings.simplefilter("ignore")  # of shapes that the trace fixes, as we do, and of a newer, slower exporter
        layers = _Layers(probe, list(like.tensors)).eval()
        torch.onnx.export(layers, tuple(like.map(torch.clone).tensors.values()), graph, input_names=names, dynamo=False)  # type: ignore[arg-type]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])
