"""The pass that needs no gradient, run by ONNX Runtime: exactly, or in 8-bit integers.

A CAV is a mean over many images, so the rounding errors of int8 mostly cancel. The gradients never come from here.
"""

import copy
import io
import os
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from helpers.base.messages import needs_extra
from helpers.base.threads import torch_threads
from helpers.data.images import Item
from helpers.network.feeding import Batch
from helpers.network.hooks import evaluating
from helpers.network.probe import ByLayer, Capture, Probe, check_finite

Compile = bool | Literal["int8"]
Feed = dict[str, np.ndarray]  # one image's inputs, by their names in the graph

MAX_ERROR = 0.15  # of int8's activations, as a share of the differences between images
MIN_SPEED_UP = 1.1  # of int8 over float32
EXACT_SHARES = (0, 1 / 9, 1 / 3)  # of the work that stays in float32, tried in turn until the error is low enough
MIN_SAMPLES = 24  # two thirds of them calibrate int8, and the rest try it
MAX_SAMPLES = 96
MIN_SET_SIZE = 20  # in the mean of fewer images, too little of the rounding cancels
MIN_IMAGES = 100  # in a call, to repay the several passes that each sample takes

_READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_READS |= {f"__{name}__" for name in ("array", "bool", "int", "float", "index", "contains")}


def check_compile(compile: Compile) -> None:
    if compile not in (False, True, "int8"):
        raise ValueError(f"compile must be False, True or 'int8', not {compile!r}.")
    if compile:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
        with needs_extra("onnx"):
            import onnx  # noqa: F401
            import onnxruntime

        onnxruntime.disable_telemetry_events()


def for_store(compile: Compile, notices: list[str]) -> bool:
    """A store holds only exact activations. Nor may a call mix those with int8's, whose errors would not cancel."""
    if compile == "int8":
        notices.append("compile='int8' is not used, and the network runs in float32: path= keeps exact activations.")
    return bool(compile)


def for_sizes(compile: Compile, set_size: int, n_images: int, notices: list[str]) -> Compile:
    """int8 is faithful only for the means of large sets, and faster only over many images."""
    if compile != "int8" or (set_size >= MIN_SET_SIZE and n_images >= MIN_IMAGES):
        return compile
    if set_size < MIN_SET_SIZE:
        reason = f"its rounding does not cancel in a set of {set_size} images. It needs {MIN_SET_SIZE} in each."
    else:
        reason = f"{n_images} images do not repay its set-up. It needs {MIN_IMAGES}."
    notices.append(f"compile='int8' is not used, and the network runs in float32: {reason}")
    return True


class Int8Trial(NamedTuple):
    """How int8 did on images that it was not calibrated on."""

    exact_share: float
    error: float  # at the worst layer
    seconds: float  # of one core, for an image
    exact_seconds: float


class Compiled:
    """A source like the probe's own. With a warning, int8 falls back to float32, and that to the probe.

    sets: the sets that the images come from. int8 is calibrated and tried on some of each.
    """

    def __init__(self, probe: Probe, compile: Compile, sets: Sequence[Sequence[Item]]) -> None:
        check_compile(compile)
        self.in_use: Compile = False
        self.trial: Int8Trial | None = None
        self.notices: list[str] = []
        self._probe = probe
        self._asked = compile
        self._sets = sets
        self._n_threads = torch.get_num_threads()
        self._session: Any = None
        self._shapes: dict[str, tuple[int, ...]] = {}  # those that it was traced with
        self._row_shapes: dict[str, torch.Size] = {}  # by layer, of one image's activations

    def activations(self, items: Sequence[Item], capture: Capture | None = None) -> Iterator[tuple[int, ByLayer]]:
        batches = self._probe.activations(items, capture) if capture else self._one_ahead(items)
        with ExitStack() as stack:
            for i, batch in enumerate(batches):
                if self.in_use and not i:  # the runtime has threads of its own
                    stack.enter_context(torch_threads(1))
                yield batch

    def capture(self, batch: Batch) -> ByLayer:
        with ThreadPoolExecutor(self._n_threads) as threads:
            return self._start(batch, threads)()

    def _one_ahead(self, items: Sequence[Item]) -> Iterator[tuple[int, ByLayer]]:
        """The runtime works on the next batch while the caller has this one."""
        started: deque[tuple[int, Callable[[], ByLayer]]] = deque()

        def finish_oldest() -> tuple[int, ByLayer]:
            start, wait = started.popleft()
            by_layer = wait()
            for layer, values in by_layer.items():
                check_finite("activations", items[start : start + len(values)], layer, values.flatten(1).sum(1))
            return start, by_layer

        with ThreadPoolExecutor(self._n_threads) as threads:
            for job in self._probe.each(lambda batch: self._start(batch, threads), items, "Activations"):
                started.append(job)
                if len(started) > 1:
                    yield finish_oldest()
            if started:
                yield finish_oldest()

    def _start(self, batch: Batch, threads: Executor) -> Callable[[], ByLayer]:
        """Begin on a batch, and return a function that waits for its activations."""
        if not self._shapes:
            self._set_up(batch, threads)
        # Rounding to integers would hide a NaN.
        hides_nan = self.in_use == "int8" and not all(x.sum().isfinite() for x in batch.tensors.values())
        if not self.in_use or batch.shapes != self._shapes or hides_nan:
            by_layer = self._probe.capture(batch)
            return lambda: by_layer

        # An image to a thread: each then stays in one core's cache, and no thread waits for another.
        rows = {layer: torch.empty(len(batch), *x, dtype=torch.float32) for layer, x in self._row_shapes.items()}

        def run(i: int, feed: Feed) -> None:
            for values, output in zip(rows.values(), self._session.run(None, feed), strict=True):
                values.numpy()[i] = output[0]

        running = [threads.submit(run, i, feed) for i, feed in enumerate(_feeds(self._session, batch))]

        def wait() -> ByLayer:
            for image in running:
                image.result()
            return rows

        return wait

    def _set_up(self, batch: Batch, threads: Executor) -> None:
        """Trace the network on one image. On two others, it must then agree with PyTorch."""
        probe = self._probe
        expected = probe.capture(batch[-2:])
        self._shapes = batch.shapes
        self._row_shapes = {layer: values.shape[1:] for layer, values in expected.items()}
        try:  # exporters and runtimes fail in many ways
            if probe.device.type != "cpu" or probe.dtype != torch.float32:
                raise ValueError("it serves only float32 on a CPU")
            with _RefusingBranches():
                probe.capture(batch[:1])
            graph = _export(probe, batch[:1])
            self._session = _session(graph)
            found, _ = _timed(self._session, _feeds(self._session, batch[-2:]), threads)
            for (layer, own), values in zip(expected.items(), found, strict=True):
                if not (values - own).norm() <= 1e-3 * own.norm():
                    raise ValueError(f"its activations at {layer!r} differ from PyTorch's")
        except Exception as error:
            self._fall_back("PyTorch runs the network", error)
            return
        self.in_use = True

        if self._asked == "int8":
            samples = list(probe.feeder.batches(_samples(self._sets), 1))
            try:
                self._session = self._int8_session(graph, samples, threads)
                self.in_use = "int8"
            except Exception as error:
                self._fall_back("the network runs in float32", error)

    def _int8_session(self, graph: bytes, samples: list[Batch], threads: Executor) -> Any:
        if any(sample.shapes != self._shapes for sample in samples):
            raise ValueError("the images differ in size")
        feeds = [feed for sample in samples for feed in _feeds(self._session, sample)]
        n_calibrating = min(2 * len(feeds) // 3, len(feeds) - 2)
        quantiser = _Quantiser(graph, feeds[:n_calibrating], threads)
        unseen = feeds[n_calibrating:]
        exact, exact_seconds = _timed(self._session, unseen, threads)

        for exact_share in EXACT_SHARES:
            session = _session(quantiser.quantised(exact_share))
            rounded, seconds = _timed(session, unseen, threads)
            errors = torch.stack([_relative_error(*pair) for pair in zip(rounded, exact, strict=True)])
            self.trial = Int8Trial(exact_share, float(errors.max()), seconds, exact_seconds)
            if MIN_SPEED_UP * seconds > exact_seconds:
                raise ValueError("it is not faster for this model on this processor, at a low enough error")
            if errors.max() <= MAX_ERROR:
                return session
        raise ValueError(
            f"its error at {self._probe.layers[int(errors.argmax())]!r} is {errors.max():.0%} of the differences "
            f"between images, and the limit is {MAX_ERROR:.0%}"
        )

    def _fall_back(self, instead: str, error: Exception) -> None:
        reason = str(error).strip().partition("\n")[0][:200]
        self.notices.append(f"compile={self._asked!r} is not used, and {instead}: {reason}")
        warnings.warn(self.notices[-1], stacklevel=1)


def _samples(sets: Sequence[Sequence[Item]]) -> list[Item]:
    """One image of each set in turn, since a concept's activations may lie beyond the range of the others'."""
    n_samples = min(max(3 * len(sets), MIN_SAMPLES), MAX_SAMPLES)
    rng = np.random.default_rng(0)
    drawn = [[items[i] for i in rng.permutation(len(items))[:n_samples]] for items in sets]
    in_turns = dict.fromkeys(chain(*zip_longest(*drawn)))
    return [item for item in in_turns if item is not None][:n_samples]


def _relative_error(rounded: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """Of (images, ...) activations: the typical error over the typical difference from the images' mean."""
    squared_error = (rounded - exact).square().sum() / len(exact)
    variance = (exact - exact.mean(0)).square().sum() / (len(exact) - 1)
    return (squared_error / variance).sqrt()


# From PyTorch to ONNX Runtime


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


def _export(probe: Probe, like: Batch) -> bytes:
    graph = io.BytesIO()
    names = [f"input{i}" for i in range(len(like.tensors))]
    with warnings.catch_warnings(), evaluating(probe.model):
        warnings.simplefilter("ignore")  # of shapes that the trace fixes, as we do, and of a newer, slower exporter
        layers = _Layers(probe, list(like.tensors)).eval()
        torch.onnx.export(layers, tuple(like.map(torch.clone).tensors.values()), graph, input_names=names, dynamo=False)  # type: ignore[arg-type]
    return graph.getvalue()


def _session(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _feeds(session: Any, batch: Batch) -> list[Feed]:
    used = {x.name for x in session.get_inputs()}
    arrays = {f"input{i}": x.contiguous().numpy() for i, x in enumerate(batch.tensors.values())}
    return [{name: x[i : i + 1] for name, x in arrays.items() if name in used} for i in range(len(batch))]


def _timed(session: Any, feeds: list[Feed], threads: Executor) -> tuple[list[torch.Tensor], float]:
    """Each layer's activations, and the median seconds for an image."""

    def run(feed: Feed) -> tuple[list[np.ndarray], float]:
        start = time.thread_time()  # which stands still while other work has the core
        outputs = session.run(None, feed)
        return outputs, time.thread_time() - start

    by_image, seconds = zip(*threads.map(run, feeds), strict=True)
    by_layer = [torch.from_numpy(np.concatenate(rows)) for rows in zip(*by_image, strict=True)]
    return by_layer, float(np.median(seconds))


# From float32 to int8. ONNX Runtime's own quantiser takes seconds, and makes none of the corrections here.


@dataclass(frozen=True)
class _Seen:
    """The values that a tensor took in calibration, with an entry for each channel."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray
    n_positions: int

    @classmethod
    def of(cls, values: np.ndarray, channel_axis: int) -> "_Seen":
        rows = np.moveaxis(values, channel_axis, 0).reshape(values.shape[channel_axis], -1)  # (channels, positions)
        return cls(rows.min(1), rows.max(1), rows.sum(1), rows.shape[1])

    def __add__(self, other: "_Seen") -> "_Seen":
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return _Seen(low, high, self.total + other.total, self.n_positions + other.n_positions)

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.n_positions


class _Quantiser:
    """Rewrites a graph so that its convolutions and linear layers run in 8-bit integers.

    A convolution's inputs and output are each rounded to integers and at once scaled back. The runtime knows that
    pattern, and stays in integers from one such operation to the next.
    """

    def __init__(self, graph: bytes, feeds: list[Feed], threads: Executor) -> None:
        import onnx

        self._onnx = onnx
        self._model = onnx.load_from_string(graph)
        self._graph = self._model.graph
        self._constants = {x.name: onnx.numpy_helper.to_array(x) for x in self._graph.initializer}
        self._readers: dict[str, list[Any]] = defaultdict(list)  # by tensor, the nodes that take it
        self._nodes: list[Any] = []  # of the new graph
        self._steps: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # by rounded tensor, its step and its zero
        for node in self._graph.node:
            if node.op_type == "Identity" and node.input[0] in self._constants:  # the exporter shares equal weights
                self._constants[node.output[0]] = self._constants[node.input[0]]
            for name in node.input:
                self._readers[name].append(node)
        self._products = [node for node in self._graph.node if self._is_product(node)]
        if len(self._products) < 2:
            raise ValueError("too few convolutions or linear layers lead up to these layers")
        self._seen = self._calibrate(feeds, threads)

    def quantised(self, exact_share: float) -> bytes:
        """The first product, and the next up to this share of the work, stay exact. Later ones magnify their errors."""
        self._nodes.clear()
        self._steps.clear()
        work = np.cumsum([self._work(node) for node in self._products])
        n_exact = max(1, int((work <= exact_share * work[-1]).sum()))
        chosen = {node.output[0]: node for node in self._products[n_exact:]}
        for node in chosen.values():
            if node.op_type == "Conv":
                self._choose_step(node.input[0])
                self._choose_step(self._result(node))

        for node in map(copy.deepcopy, self._graph.node):
            if node.op_type == "MaxPool" and node.input[0] in self._steps:  # it then picks among the integers
                self._steps[node.output[0]] = self._steps[node.input[0]]
            if node.output[0] not in chosen:
                self._nodes.append(node)
            elif node.op_type == "Conv":
                self._convolution(node)
            else:
                self._linear(node)
            if node.output[0] in self._steps:
                self._round_output(self._nodes[-1])

        used = {name for node in self._nodes for name in node.input} - {node.output[0] for node in self._nodes}
        constants = [self._onnx.numpy_helper.from_array(x, name) for name, x in self._constants.items() if name in used]
        graph = self._onnx.helper.make_graph(self._nodes, "int8", self._graph.input, self._graph.output, constants)
        versions = [*self._model.opset_import, self._onnx.helper.make_opsetid("com.microsoft", 1)]
        model = self._onnx.helper.make_model(graph, opset_imports=versions, ir_version=self._model.ir_version)
        return model.SerializeToString()

    def _is_product(self, node: Any) -> bool:
        """Whether it multiplies by weights. A grouped convolution does too little for int8 to pay."""
        if node.op_type not in ("Conv", "MatMul") or any(name not in self._constants for name in node.input[1:]):
            return False
        is_grouped = any(x.name == "group" and x.i > 1 for x in node.attribute)
        return not is_grouped and self._constants[node.input[1]].ndim > 1

    def _only_reader(self, name: str, op_type: str) -> Any:
        readers = self._readers[name]
        return readers[0] if len(readers) == 1 and readers[0].op_type == op_type else None

    def _result(self, convolution: Any) -> str:
        """Its output, or that of the ReLU after it, which rounding then does for free."""
        relu = self._only_reader(convolution.output[0], "Relu")
        return (relu or convolution).output[0]

    def _work(self, node: Any) -> int:
        """Its number of multiplications."""
        tensor = self._result(node) if node.op_type == "Conv" else node.input[0]
        return self._constants[node.input[1]].size * self._seen[tensor].n_positions

    def _calibrate(self, feeds: list[Feed], threads: Executor) -> dict[str, _Seen]:
        """Run the images in float32, and note the values around each product."""
        axes = {node.input[0]: 1 if node.op_type == "Conv" else -1 for node in self._products}  # of the channels
        axes |= {self._result(node): 1 for node in self._products if node.op_type == "Conv"}
        n_outputs = len(self._graph.output)
        self._graph.output.extend(self._onnx.ValueInfoProto(name=name) for name in axes)
        session = _session(self._model.SerializeToString())
        del self._graph.output[n_outputs:]

        def look(feed: Feed) -> list[_Seen]:
            return list(map(_Seen.of, session.run(list(axes), feed), axes.values()))

        by_tensor = zip(*threads.map(look, feeds), strict=True)
        return {name: reduce(_Seen.__add__, parts) for name, parts in zip(axes, by_tensor, strict=True)}

    def _choose_step(self, name: str) -> None:
        """256 levels span the values that were seen, and one of them is zero."""
        low = min(float(self._seen[name].low.min()), 0)
        high = max(float(self._seen[name].high.max()), 1e-12)
        # In a residual block's relu(x + y), every x below -max(y) gives zero, and needs no level.
        total = self._only_reader(name, "Add")
        if total and self._only_reader(total.output[0], "Relu"):
            for other in set(total.input) & self._seen.keys() - {name}:
                low = max(low, -max(float(self._seen[other].high.max()), 0))
        step = (high - low) / 255
        self._steps[name] = np.array(step, np.float32), np.array(round(-low / step), np.uint8)

    def _round_output(self, node: Any) -> None:
        name = node.output[0]
        node.output[0] = f"{name} unrounded"
        integers = self._add("QuantizeLinear", [node.output[0], *self._steps[name]])
        self._add("DequantizeLinear", [integers, *self._steps[name]], name)

    def _convolution(self, node: Any) -> None:
        weights = self._constants[node.input[1]]  # (outputs, inputs, *kernel)
        rows = weights.reshape(len(weights), -1)
        bias = self._constants[node.input[2]] if len(node.input) > 2 else np.zeros(len(rows), np.float32)
        means = self._seen[node.input[0]].mean.repeat(weights[0, 0].size)
        input_step, _ = self._steps[node.input[0]]
        # The bias is counted in steps of a product, and must fit 32 bits even where the weights are all but zero.
        integers, steps, drift = _rounded(rows, means, least_step=np.abs(bias) / input_step / 2**30)
        bias_steps = input_step * steps
        bias_integers = np.rint((bias - drift) / bias_steps).astype(np.int32)
        zeros = np.zeros(len(rows), np.int8)
        del node.input[1:]
        node.input.append(self._add("DequantizeLinear", [integers.reshape(weights.shape), steps, zeros], axis=0))
        node.input.append(self._add("DequantizeLinear", [bias_integers, bias_steps], axis=0))
        self._nodes.append(node)

    def _linear(self, node: Any) -> None:
        """The runtime picks each image's step. A few channels can be far larger than the rest, as in a transformer, so
        each is first scaled down, and its weights up, until the two are as large (SmoothQuant: Xiao et al., 2023)."""
        rows = self._constants[node.input[1]].T  # (outputs, inputs)
        seen = self._seen[node.input[0]]
        largest = np.maximum(seen.high, -seen.low)
        largest = largest.clip(min=np.median(largest) + 1e-12)  # a quiet channel may be loud in other images
        scales = np.sqrt(largest / np.abs(rows).max(0).clip(min=1e-12))
        integers, steps, drift = _rounded(rows * scales, seen.mean / scales)
        scaled = self._add("Mul", [node.input[0], 1 / scales])
        zeros = np.zeros(len(rows), np.int8)
        inputs = [scaled, integers.T, steps, zeros, -drift]
        self._add("DynamicQuantizeMatMul", inputs, node.output[0], domain="com.microsoft")

    def _add(self, op_type: str, inputs: list[Any], output: str = "", **options: Any) -> str:
        """A new node, whose inputs are tensors' names or arrays. Return its output's name."""
        label = f"int8 node {len(self._nodes)}"
        names = [x if isinstance(x, str) else f"{label} input {i}" for i, x in enumerate(inputs)]
        self._constants |= {name: x for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        self._nodes.append(self._onnx.helper.make_node(op_type, names, [output or label], **options))
        return output or label


class _Rounded(NamedTuple):
    integers: np.ndarray  # (outputs, inputs)
    steps: np.ndarray  # (outputs,)
    drift: np.ndarray  # (outputs,): what rounding adds to the mean output, which a bias can take off again


def _rounded(weights: np.ndarray, mean_input: np.ndarray, least_step: np.ndarray | float = 0) -> _Rounded:
    """Weights (outputs, inputs) as integers, with a step of its own for each output."""
    steps = np.maximum(np.abs(weights).max(1) / _largest_weight(), least_step).clip(min=1e-20)
    in_steps = weights / steps[:, None]
    integers = np.rint(in_steps)
    drift = steps * np.einsum("oi,i", integers - in_steps, mean_input)
    return _Rounded(integers.astype(np.int8), steps, drift)


@cache
def _largest_weight() -> int:
    """An x86 processor without VNNI adds pairs of products in 16 bits, which only weights of 7 bits never overflow."""
    import onnx.parser

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> '
        "product (uint8[16, 64] x, int8[64, 16] w) => (int32[16, 16] y) { y = MatMulInteger(x, w) }"
    )
    largest = {"x": np.full((16, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)}
    [sums] = _session(model.SerializeToString()).run(None, largest)
    return 127 if (sums == 64 * 255 * 127).all() else 63
