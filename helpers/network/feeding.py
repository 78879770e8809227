"""From items to batches as the model takes them. The next batch is prepared while the network runs."""

import inspect
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from helpers.base.digests import bytes_of, digest_of_facts
from helpers.base.threads import workers
from helpers.data import decoding
from helpers.data import decoding as dicom
from helpers.data.images import LABEL_KEYS, Entry, Item, as_numbers, opened
from helpers.network.geometry import CONVOLUTIONS
from helpers.network.hooks import evaluating
from helpers.network.models import Preprocess

# Which of an entry's values a model takes, and under which names.

_LIBRARIES = ("timm.", "torchvision.", "transformers.", "helpers.")


def from_library(thing: object) -> bool:
    return type(thing).__module__.startswith(_LIBRARIES)


def arguments_of(model: nn.Module) -> dict[str, Any]:
    """The named arguments of `forward`, with their defaults."""
    try:
        parameters = inspect.signature(model.forward).parameters.values()
    except ValueError:  # TorchScript
        return {}
    return {x.name: x.default for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}


def keywords(model: nn.Module, key: str, others: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    """For a dict: the main input's keyword (None if it comes first), and the other keys that the model takes."""
    named = arguments_of(model)
    arrays = [name for name, value in others.items() if getattr(as_numbers(value), "ndim", 0)]
    if not named:  # a wrapper that hands on whatever it gets
        return None, arrays
    first = next(iter(named))
    needed = [name for name, default in named.items() if default is inspect.Parameter.empty and name not in others]
    optional = [name for name, default in named.items() if default is None and name not in (*others, *LABEL_KEYS)]
    main = key if key in named else [*needed, *(optional if first in arrays else []), first][0]
    taken = [name for name in others if name in named and name != main]
    if missing := [name for name in needed if name != main]:
        raise ValueError(f"The model also needs {missing}, but the dicts hold {[key, *others]}. Rename their keys.")
    takes_any = not from_library(model) and inspect.getfullargspec(model.forward).varkw is not None
    ignored, optional = [name for name in arrays if name not in named], [name for name in optional if name != main]
    if takes_any and key == "input_ids":  # what a tokenizer gives belongs together
        taken += ignored
    elif ignored and (optional or takes_any):
        warnings.warn(f"The dicts' {ignored} are not used. The model's other inputs are {optional}.", stacklevel=1)
    return None if main == first else main, taken


def check_rest(model: nn.Module, entry: Entry) -> None:
    """What follows an input in a tuple is taken for its label. Say so, or refuse, where it may be a second input."""
    first, *later = arguments_of(model).items() or [("", None)]
    if not later or later[0][0] in LABEL_KEYS:
        return
    name, default = later[0]
    is_ids = not getattr(entry.main, "is_floating_point", lambda: True)()
    rest = [x for x in map(as_numbers, entry.rest) if x is not None and (x.ndim or x.is_floating_point())]
    if default is inspect.Parameter.empty or default is None and rest and (is_ids or not from_library(model)):
        message = (
            f"The model takes a second input, {name!r}, but what follows the first in a tuple is taken for a label. "
            f"To pass both, give dicts: {{{first[0]!r}: ..., {name!r}: ...}}. Labels go under 'label'."
        )
        if default is not None or is_ids or any(x.ndim and not ((x == 0) | (x == 1)).all() for x in rest):
            raise ValueError(message)
        warnings.warn(message, stacklevel=1)


MAIN = ""  # the main input's name among a batch's tensors
_STANDARD_STEPS = {"Resize", "CenterCrop", "Grayscale", "ToTensor", "MaybeToTensor", "Normalize"}
_STANDARD_STEPS |= {"ImageClassification", "_Processor"}  # torchvision's presets, and transformers'
_Example = tuple[dict[str, torch.Tensor], str]  # one input's tensors, and their digest if it is wanted


@dataclass(frozen=True)
class Batch:
    """`tensors` has the main input under MAIN, and any others under their keywords."""

    tensors: dict[str, torch.Tensor]
    digests: Sequence[str] = field(default=(), repr=False)

    def __len__(self) -> int:
        return len(self.main)

    def __getitem__(self, rows: slice | list[int]) -> "Batch":
        digests = np.array(self.digests)[rows].tolist() if self.digests else ()
        return Batch({name: x[rows] for name, x in self.tensors.items()}, digests)

    @property
    def main(self) -> torch.Tensor:
        return self.tensors[MAIN]

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        with torch.inference_mode(False):
            return Batch({name: function(x) for name, x in self.tensors.items()})


class _Turn(threading.Semaphore):
    """A lock that can be pickled, as a new one."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Turn, ()


class Feeder:
    """How one model gets its inputs. It learns that from the first one."""

    def __init__(
        self, model: nn.Module, preprocess: Preprocess | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.model, self.preprocess, self.device, self.dtype = model, preprocess, device, dtype
        self.hashing, self._caller = False, threading.get_ident()
        self._keyword: str | None = None  # of the main input
        self._dict_key: str | None = None  # its key, if the model takes one whole dict
        self._grey: bool | None = None
        self._bound: dict[tuple[str, ...], list[str]] = {}  # for each set of keys, those that the model takes
        # A user's own function may hold state, so it runs on one thread at a time.
        steps = getattr(preprocess, "transforms", [preprocess])
        is_ours = isinstance(steps, list) and all(from_library(x) and "Lambda" not in type(x).__name__ for x in steps)
        self._turn: AbstractContextManager[Any] = nullcontext() if is_ours else _Turn()

    def call(self, batch: Batch) -> Any:
        others = {name: x for name, x in batch.tensors.items() if name != MAIN}
        if self._dict_key:
            return self.model({self._dict_key: batch.main, **others})
        return (
            self.model(**{self._keyword: batch.main}, **others) if self._keyword else self.model(batch.main, **others)
        )

    def call_as(self, other: "Feeder") -> None:
        """For batches that another feeder made, for the same kind of model."""
        self._keyword, self._dict_key = other._keyword, other._dict_key

    def batches(self, items: Sequence[Item], size: int) -> Iterator[Batch]:
        """The first is made on this thread. If that draws no random number, other threads may make the rest."""
        chunks = [items[start : start + size] for start in range(0, len(items), size)]
        is_random = False

        def here(work: Callable[[Item], Any], chunk: Sequence[Item]) -> list[Any]:
            nonlocal is_random
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                before = _random_state()
                results = list(map(work, chunk))
                if before != _random_state():
                    is_random = True
                    message = "The preprocessing is random, so results will not repeat. Use evaluation transforms."
                    warnings.warn(message, stacklevel=1)
            return results

        def begin(chunk: Sequence[Item]) -> list[Future[_Example]]:
            if all(item.shareable for item in chunk):
                return [threads.submit(self._example, item) for item in chunk]
            entries = zip(chunk, here(Item.entry, chunk), strict=True)
            return [threads.submit(self._example, item, entry) for item, entry in entries]

        with workers() as threads:
            ahead: list[Future[_Example]] = []
            for chunk, following in zip(chunks, [*chunks[1:], []], strict=False):
                examples = [future.result() for future in ahead] or here(self._example, chunk)
                ahead = [] if is_random else begin(following)
                yield self._stack(chunk, examples)

    def name_of(self, item: Item) -> str | None:
        """A digest of a file as the model will get it, where that can be had without decoding the file."""
        if not (self._recipe and item.shareable and item.path):
            return None
        entry = item.entry()
        if not isinstance(entry.main, Path) or entry.key or entry.rest:
            return None
        return sha256(self._recipe.encode() + entry.main.read_bytes()).hexdigest()

    @cached_property
    def _recipe(self) -> str | None:
        """All that the preprocessing does, if it is only standard steps. Nothing shows all that a function does."""
        steps = self.preprocess.transforms if type(self.preprocess).__name__ == "Compose" else [self.preprocess]  # type: ignore[union-attr]
        if not all(from_library(step) and type(step).__name__ in _STANDARD_STEPS for step in steps):
            return None
        settings = [[type(x), *(y.tolist() if torch.is_tensor(y) else y for y in vars(x).values())] for x in steps]
        versions = [metadata.version(name) for name in ("pillow", "torchvision", "pydicom")]
        return digest_of_facts([settings, versions, *(inspect.getsource(module) for module in (decoding, dicom))])

    def _example(self, item: Item, entry: Entry | None = None) -> _Example:
        entry = entry or item.entry()
        tensors = {MAIN: self._prepare(opened(entry.main), item)}
        if entry.key is None:
            if entry.rest or not self._bound:
                check_rest(self.model, entry)
                self._bound[()] = []
        else:
            for name in self._taken(entry, tensors[MAIN]):
                value = entry.others[name]
                numbers = self._prepare(value, item) if isinstance(value, Image.Image) else as_numbers(value)
                if numbers is None:
                    raise TypeError(f"{name!r} of {item} is a {type(value).__name__}, not numbers or a PIL image.")
                tensors[name] = numbers
        if not self.hashing:
            return tensors, ""
        if of_file := self.name_of(item):
            return tensors, of_file
        digest = sha256(repr([(name, x.shape, x.dtype) for name, x in tensors.items()]).encode())
        for tensor in tensors.values():
            digest.update(bytes_of(tensor))
        return tensors, digest.hexdigest()

    def _taken(self, entry: Entry, main: torch.Tensor) -> list[str]:
        assert entry.key
        if (keys := (entry.key, *entry.others)) not in self._bound:
            may_be_whole = not self._bound and len(arguments_of(self.model)) == 1
            if self._dict_key or may_be_whole and self._fails(main, (TypeError, IndexError, AttributeError)):
                self._dict_key = entry.key
                self._bound[keys] = [name for name, value in entry.others.items() if as_numbers(value) is not None]
            else:
                self._keyword, self._bound[keys] = keywords(self.model, entry.key, entry.others)
        return self._bound[keys]

    def _prepare(self, picture: Image.Image | torch.Tensor, item: Item) -> torch.Tensor:
        if isinstance(picture, torch.Tensor):
            self._check_range(picture)
            return picture
        if self.preprocess is None:
            raise ValueError(f"Give preprocess=, a function from a PIL image to this model's input, for {item}.")
        with self._turn:
            tensor = torch.as_tensor(self.preprocess(picture.convert("L") if self._grey else picture)).detach()
        if self._grey is None:  # files are decoded to RGB, which a model of one channel may or may not convert itself
            first = next((x for x in self.model.modules() if isinstance(x, CONVOLUTIONS)), None)
            may_be_grey = getattr(first, "in_channels", 1) == 1 and 3 in (tensor.shape[:1] + tensor.shape[-1:])
            self._grey = may_be_grey and self._fails(tensor, (RuntimeError, ValueError, AssertionError))
            return self._prepare(picture, item) if self._grey else tensor
        return tensor

    def _fails(self, main: torch.Tensor, errors: tuple[type[Exception], ...]) -> bool:
        if threading.get_ident() != self._caller:  # the model may be in the middle of a pass
            return False
        try:
            with evaluating(self.model):
                self.model(self.placed(main[None]).clone())
        except Exception as error:  # any other is for the real pass to report
            return isinstance(error, errors)
        return False

    def _check_range(self, tensor: torch.Tensor) -> None:
        """A tensor is taken as the model's input, and pixels that were never normalised run just as well."""
        if tensor.ndim != 3 or not tensor.is_floating_point() or not tensor.min() >= 0:
            return
        if tensor.max() > 20 and self._white < 10:
            warnings.warn(
                "Some inputs look like raw pixels, from 0 to 255, but this model expects normalised values. "
                "Pass PIL images (Image.fromarray), or preprocess them.",
                stacklevel=1,
            )

    @cached_property
    def _white(self) -> float:
        """The largest value of a preprocessed white picture, or infinity if that is unknown."""
        if self.preprocess is None:
            return 1 if from_library(self.model) else np.inf
        with self._turn:
            return float(torch.as_tensor(self.preprocess(Image.new("RGB", (256, 256), "white"))).max())

    def _stack(self, items: Sequence[Item], examples: list[_Example]) -> Batch:
        shapes = [{name: tuple(x.shape) for name, x in tensors.items()} for tensors, _ in examples]
        for item, own in zip(items, shapes, strict=True):
            if own != shapes[0]:
                raise ValueError(
                    f"{item} has shape {_shown(own)}, but {items[0]} has {_shown(shapes[0])}. "
                    "Preprocessing must bring all images to one size."
                )
        with torch.inference_mode(False):
            stacked = {name: self.placed(torch.stack([x[name] for x, _ in examples])) for name in shapes[0]}
        return Batch(stacked, [digest for _, digest in examples if digest])

    def placed(self, tensor: torch.Tensor) -> torch.Tensor:
        is_pixels = tensor.dtype == torch.uint8 and tensor.ndim > 3
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() or is_pixels else None)


def _random_state() -> tuple[Any, ...]:
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), np.asarray(keys).tobytes(), position


def _shown(shapes: Mapping[str, tuple[int, ...]]) -> object:
    return shapes[MAIN] if len(shapes) == 1 else {name or "input": shape for name, shape in shapes.items()}
