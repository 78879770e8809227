"""From items to batches as the model takes them. The next batch is prepared while the network runs."""

import inspect
import random
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from helpers.base.digests import bytes_of, digest_of_facts
from helpers.base.threads import workers
from helpers.data import decoding
from helpers.data.images import LABEL_KEYS, Entry, Item, as_numbers, opened
from helpers.network.geometry import CONVOLUTIONS
from helpers.network.hooks import evaluating
from helpers.network.models import Preprocess

MAIN = ""  # the main input's name among a batch's tensors
_STANDARD_STEPS = {"Resize", "CenterCrop", "Grayscale", "ToTensor", "MaybeToTensor", "Normalize"}
_STANDARD_STEPS |= {"ImageClassification", "_Processor"}  # torchvision's presets, and transformers'
_ONE_AT_A_TIME = threading.RLock()  # for a user's own preprocessing, which may hold state


@dataclass(frozen=True)
class Batch:
    """`tensors` has the main input under MAIN, and any others under their keywords."""

    tensors: dict[str, torch.Tensor]
    digests: Sequence[str] = ()  # one an image, if the feeder is `hashing`

    def __len__(self) -> int:
        return len(self.main)

    def __getitem__(self, rows: slice | list[int]) -> "Batch":
        digests = np.array(self.digests)[rows].tolist() if self.digests else ()
        return Batch({name: x[rows] for name, x in self.tensors.items()}, digests)

    @property
    def main(self) -> torch.Tensor:
        return self.tensors[MAIN]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of one image."""
        return {name or "input": tuple(x.shape[1:]) for name, x in self.tensors.items()}

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        with torch.inference_mode(False):
            return Batch({name: function(x) for name, x in self.tensors.items()})


class Feeder:
    """How one model gets its inputs. It learns that from the first one."""

    def __init__(
        self, model: nn.Module, preprocess: Preprocess | None, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.model = model
        self.preprocess = preprocess
        self.device = device
        self.dtype = dtype
        self.hashing = False
        self._keyword: str | None = None  # of the main input
        self._dict_key: str | None = None  # its key, if the model takes one whole dict
        self._grey = False
        self._is_first = True

        # Standard steps are safe on several threads, and their settings show all that they do.
        steps = vars(preprocess)["transforms"] if type(preprocess).__name__ == "Compose" else [preprocess]
        is_standard = all(_from_library(step) and type(step).__name__ in _STANDARD_STEPS for step in steps)
        self._standard_steps = steps if is_standard else None

    def call(self, batch: Batch) -> Any:
        others = {name: x for name, x in batch.tensors.items() if name != MAIN}
        if self._dict_key:
            return self.model({self._dict_key: batch.main, **others})
        if self._keyword:
            return self.model(**{self._keyword: batch.main}, **others)
        return self.model(batch.main, **others)

    def call_as(self, other: "Feeder") -> None:
        """For batches that another feeder made, for the same kind of model."""
        self._keyword = other._keyword
        self._dict_key = other._dict_key

    def placed(self, tensor: torch.Tensor) -> torch.Tensor:
        is_pixels = tensor.dtype == torch.uint8 and tensor.ndim > 3
        if tensor.is_floating_point() or is_pixels:
            tensor = tensor.to(self.dtype)  # before the move, since an Apple GPU has no float64
        return tensor.to(self.device)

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

        with workers() as threads:
            ahead: Iterable[Batch] = []  # the chunk's images, if the threads have begun on them
            for chunk, following in zip(chunks, [*chunks[1:], []], strict=False):
                examples = list(ahead) or here(self._example, chunk)
                if is_random:
                    ahead = []
                elif all(item.shareable for item in following):
                    ahead = threads.map(self._example, following)
                else:
                    ahead = threads.map(self._example, following, here(Item.entry, following))
                yield self._join(chunk, examples)

    def name_of(self, item: Item) -> str | None:
        """A digest of a file as the model will get it, where that can be had without decoding the file."""
        if not (self._standard_steps and item.shareable and item.path):
            return None
        entry = item.entry()
        if not isinstance(entry.main, Path) or entry.key or entry.rest:
            return None
        return sha256(self._recipe.encode() + entry.main.read_bytes()).hexdigest()

    @cached_property
    def _recipe(self) -> str:
        """A digest of all that happens to a file: the standard steps' settings, and the code that runs them."""
        settings = []
        for step in self._standard_steps or ():
            settings.append([type(step), *(x.tolist() if torch.is_tensor(x) else x for x in vars(step).values())])
        versions = [
            found.version for name in ("pillow", "torchvision", "pydicom") for found in distributions(name=name)
        ]
        return digest_of_facts([settings, versions, inspect.getsource(decoding)])

    def _example(self, item: Item, entry: Entry | None = None) -> Batch:
        """A batch of one, on the CPU."""
        entry = entry or item.entry()
        if self._is_first:
            self._learn(entry, item)
        tensors = {MAIN: self._prepare(opened(entry.main), item)}
        for name in self._other_inputs(entry):
            value = entry.others[name]
            numbers = self._prepare(value, item) if isinstance(value, Image.Image) else as_numbers(value)
            if numbers is None:
                raise TypeError(f"{name!r} of {item} is a {type(value).__name__}, not numbers or a PIL image.")
            tensors[name] = numbers
        digests = [self.name_of(item) or _digest(tensors)] if self.hashing else []
        return Batch({name: x[None] for name, x in tensors.items()}, digests)

    def _learn(self, entry: Entry, item: Item) -> None:
        """Two things show only by trying: whether the model wants a whole dict, and whether it wants grey pictures."""
        self._is_first = False
        if entry.key is None:
            _check_one_input(self.model, entry)
        elif len(_arguments_of(self.model)) == 1 and self._fails(entry, item, TypeError, IndexError, AttributeError):
            self._dict_key = entry.key
        # Files are decoded to RGB, which a model of one channel may or may not convert itself.
        stem = next((x for x in self.model.modules() if isinstance(x, CONVOLUTIONS)), None)
        if getattr(stem, "in_channels", 1) == 1 and not torch.is_tensor(entry.main):
            self._grey = self._fails(entry, item, RuntimeError, ValueError, AssertionError)

    def _fails(self, entry: Entry, item: Item, *errors: type[Exception]) -> bool:
        main = self._prepare(opened(entry.main), item)
        try:
            with evaluating(self.model):
                self.model(self.placed(main[None]).clone())
        except Exception as error:  # any other is for the real pass to report
            return isinstance(error, errors)
        return False

    def _other_inputs(self, entry: Entry) -> list[str]:
        if entry.key is None:
            if entry.rest:
                _check_one_input(self.model, entry)
            return []
        if self._dict_key:
            return [name for name, value in entry.others.items() if as_numbers(value) is not None]
        self._keyword, taken = keywords(self.model, entry.key, entry.others)
        return taken

    def _prepare(self, picture: Image.Image | torch.Tensor, item: Item) -> torch.Tensor:
        if isinstance(picture, torch.Tensor):
            # A tensor is taken as the model's input, and pixels that were never normalised would run just as well.
            if picture.ndim == 3 and picture.min() >= 0 and picture.max() > 20 and self._white < 10:
                raise ValueError(
                    f"{item} looks like raw pixels, from 0 to 255, but this model expects normalised values. Pass PIL "
                    "images (Image.fromarray), or preprocess them. If it was trained on such values, give preprocess=."
                )
            return picture
        if self.preprocess is None:
            raise ValueError(
                f"Give preprocess=, a function from a PIL image to this model's input, for {item}. It must be the one "
                "that the model was trained with, which a weights file does not record. If that was the "
                "architecture's usual one, use load_model(name, weights=..., preprocess='default')."
            )
        with nullcontext() if self._standard_steps else _ONE_AT_A_TIME:
            return torch.as_tensor(self.preprocess(picture.convert("L") if self._grey else picture)).detach()

    @cached_property
    def _white(self) -> float:
        """The largest value of a preprocessed white picture, or infinity if that is unknown."""
        if self.preprocess is None:
            return 1 if _from_library(self.model) else np.inf
        with _ONE_AT_A_TIME:
            return float(torch.as_tensor(self.preprocess(Image.new("RGB", (256, 256), "white"))).max())

    def _join(self, items: Sequence[Item], examples: list[Batch]) -> Batch:
        first = examples[0]
        for item, example in zip(items, examples, strict=True):
            if example.shapes != first.shapes:
                raise ValueError(
                    f"{item} has shape {example.shapes}, but {items[0]} has {first.shapes}. "
                    "Preprocessing must bring all images to one size."
                )
        with torch.inference_mode(False):
            joined = {name: self.placed(torch.cat([x.tensors[name] for x in examples])) for name in first.tensors}
        return Batch(joined, [digest for example in examples for digest in example.digests])


def _digest(tensors: dict[str, torch.Tensor]) -> str:
    digest = sha256(repr([(name, x.shape, x.dtype) for name, x in tensors.items()]).encode())
    for tensor in tensors.values():
        digest.update(bytes_of(tensor))
    return digest.hexdigest()


def _random_state() -> tuple[Any, ...]:
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), np.asarray(keys).tobytes(), position


# Which of an entry's values a model takes, and under which names.


def keywords(model: nn.Module, key: str, others: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    """For a dict: the main input's keyword (None if it comes first), and the other keys that the model takes."""
    arguments = _arguments_of(model)
    arrays = [name for name, value in others.items() if getattr(as_numbers(value), "ndim", 0)]
    if not arguments:  # a wrapper that hands on whatever it gets
        return None, arrays

    # The main input goes under its own key, or else to the first argument that no other array fills.
    first = next(iter(arguments))
    main = key if key in arguments else next((name for name in arguments if name not in arrays), first)
    unfilled = [name for name in arguments if name != main and name not in others]
    if missing := [name for name in unfilled if arguments[name] is inspect.Parameter.empty]:
        raise ValueError(f"The model also needs {missing}, but the dicts hold {[key, *others]}. Rename their keys.")

    taken = [name for name in others if name in arguments and name != main]
    unnamed = [name for name in arrays if name not in arguments]
    optional = [name for name in unfilled if arguments[name] is None and name not in LABEL_KEYS]
    if inspect.getfullargspec(model.forward).varkw and not _from_library(model):
        taken += unnamed
    elif unnamed and optional:
        raise ValueError(f"The model has no input {unnamed}, but may be given {optional}. Rename or drop those keys.")
    return None if main == first else main, taken


def _check_one_input(model: nn.Module, entry: Entry) -> None:
    """What follows an input in a tuple is taken for its label. Refuse where it may be a second input."""
    arguments = _arguments_of(model)
    if len(arguments) < 2:
        return
    first, second, *_ = arguments
    are_class_indices = all(x is None or not (x.ndim or x.is_floating_point()) for x in map(as_numbers, entry.rest))
    # The libraries' image models have optional masks, which nobody puts in a tuple. With token ids, people do.
    is_ids = torch.is_tensor(entry.main) and not entry.main.is_floating_point()
    may_be_given = arguments[second] is None and not are_class_indices and (is_ids or not _from_library(model))
    if second not in LABEL_KEYS and (arguments[second] is inspect.Parameter.empty or may_be_given):
        raise ValueError(
            f"The model takes a second input, {second!r}, but what follows the first in a tuple is taken for a label. "
            f"Give dicts: {{{first!r}: ..., {second!r}: ...}}. Labels go under 'label'."
        )


def _arguments_of(model: nn.Module) -> dict[str, Any]:
    """The named arguments of `forward`, with their defaults."""
    try:
        parameters = inspect.signature(model.forward).parameters.values()
    except ValueError:  # TorchScript
        return {}
    return {x.name: x.default for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}


def _from_library(thing: object) -> bool:
    return type(thing).__module__.startswith(("timm.", "torchvision.", "transformers.", "helpers."))
