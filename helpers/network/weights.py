"""A model's weights out of a checkpoint, as training frameworks save one. No code in the file is ever run."""

import pickle
import re
import warnings
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from helpers.base.messages import searched
from helpers.network.erasure import restore
from helpers.network.hooks import SCRIPTED, forget_caches

State = dict[str, torch.Tensor]

# Settings and scores that are saved beside weights. They are read as empty stand-ins, and never imported.
_SETTINGS = re.compile(
    r"(argparse|pathlib|datetime|typing|numpy|omegaconf|easydict|yacs|lightning|pytorch_lightning|lightning_fabric)\."
    r"|types\.SimpleNamespace$|(builtins|__builtin__)\.(dict|list|int|long|float|str|bool|tuple|range|slice)$"
)
_BYSTANDERS = re.compile(r"criterion|loss|metric|n_averaged|total_ops|total_params|position_ids$", re.IGNORECASE)
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])", re.IGNORECASE)
_USUAL = re.compile(r"((state_dict|model_state_dict|model)/)*(module\.|model\.)*")


def read_weights(path: Path) -> State:
    """Every tensor in the file. One in nested dicts is named for the way to it, as in "state_dict/fc.weight"."""
    if not path.is_file():
        raise FileNotFoundError(f"The weights file {path} does not exist{searched(path)}.")
    try:
        content = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickle(path)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is damaged, or holds Python objects, which are unsafe to load. "
            "Save the weights alone: torch.save(model.state_dict(), path)."
        ) from error
    if not (tensors := dict(_tensors_in(content, ""))):
        raise ValueError(f"{path} is not a state dict: a mapping of names to tensors.")
    return tensors


def state_for(network: nn.Module, checkpoint: State, path: object) -> State:
    """The part of a checkpoint that has most of the network's names, whatever stands in front of them."""
    return _under(_prefixes(network, checkpoint, path)[0], checkpoint)


def other_head(network: nn.Module, state: State) -> int | None:
    """The file's number of classes, if its last layer has another size than the architecture's default."""
    own = network.state_dict()
    if "classifier.weight" in state and "classifier.weight" not in own:  # a head added to a bare backbone
        return len(state["classifier.weight"])
    last = next((key for key in reversed(own) if key in state and own[key].ndim), None)
    return len(state[last]) if last and own[last].shape != state[last].shape else None


def load_weights(network: nn.Module, checkpoint: State, path: object) -> None:
    """Every tensor of the network must be in the file, and nothing of the file's model may be left over."""
    prefix, *rivals = _prefixes(network, checkpoint, path)
    stored = _under(prefix, checkpoint)
    restore(network, stored)

    # Start from the network's own dict, which carries the versions of its layers. Old files lack BatchNorm's counters.
    state = network.state_dict()
    own_names = {_plain(name): name for name in state}
    for name in own_names.values():
        if not name.endswith("num_batches_tracked"):
            del state[name]
    for name, tensor in stored.items():
        if name in own_names or not _BYSTANDERS.search(name):
            state[own_names.get(name, name)] = tensor
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        hint = " For a folder from save_pretrained, use 'hf:<folder>' alone." if hasattr(network, "config") else ""
        raise ValueError(f"The weights in {path} do not fit this architecture.{hint} {str(error)[:500]}") from None
    forget_caches(network)

    parent = prefix[: prefix.rfind("/") + 1]  # the dict that the weights lie in
    beside = [name for name in _under(parent, checkpoint) if not (parent + name).startswith((prefix, *rivals))]
    if left_over := [name for name in beside if not _BYSTANDERS.search(name)]:
        raise ValueError(
            f"Only {prefix!r} in {path} fits this architecture, and the trained model also had {left_over[:3]}. "
            f"Pass the whole model as a module or, if those play no part in its answer, save {prefix!r} alone."
        )
    if rivals:
        warnings.warn(f"{path} holds several sets of weights. {prefix!r} is loaded, and not {rivals}.", stacklevel=1)


def _prefixes(network: nn.Module, checkpoint: State, path: object) -> list[str]:
    """Those under which the most of the network's names are found. The first is the one to load."""
    own = {_plain(name) for name in network.state_dict()}
    counts: Counter[str] = Counter()
    for name in checkpoint:
        starts = [0, *(match.end() for match in re.finditer("[./]", name))]
        counts.update(name[:start] for start in starts if name[start:] in own)
    most = max(counts.values(), default=0)
    best = [prefix for prefix, n in counts.items() if n == most] or [""]
    trained = [prefix for prefix in best if not _AVERAGED.search(prefix)] or best
    chosen = [prefix for prefix in trained if _USUAL.fullmatch(prefix)] or trained
    if len(chosen) > 1 and 2 * most > len(own):
        raise ValueError(f"{path} holds several models that fit: {chosen}. Save the one you mean in a file of its own.")
    return [chosen[0], *(prefix for prefix in best if prefix != chosen[0])]


def _under(prefix: str, checkpoint: State) -> State:
    names = {name: name.removeprefix(prefix) for name in checkpoint if name.startswith(prefix)}
    return {short: checkpoint[name] for name, short in names.items() if "/" not in short}


def _plain(name: str) -> str:
    """Less what torch.compile and DataParallel add when they wrap a part of a model."""
    return name.replace("_orig_mod.", "").replace(".module.", ".")


def _tensors_in(content: Any, way: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(content, Mapping) and way.count("/") < 4:
        for key, value in content.items():
            if torch.is_tensor(value):
                yield _plain(f"{way}{key}"), value
            else:
                yield from _tensors_in(value, f"{way}{key}/")


def _unpickle(path: Path) -> Any:
    names = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise ValueError(f"{path} {SCRIPTED} torch.jit.load opens it, if you trust its source.")
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins = [
        (type("StandIn", (_Dict if re.search("(?i)dict$|CfgNode$", name) else _Object,), {}), name)
        for name in names
        if _SETTINGS.match(name) or name == "collections.defaultdict"
    ]
    with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
        return torch.load(path, map_location="cpu", weights_only=True)


class _Object:
    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Dict:
    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()  # the only kind of mapping that the safe reader fills
