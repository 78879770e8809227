"""Models from timm, transformers and torchvision, each with its own preprocessing and class names."""

import copy
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from helpers.files import StrPath
from helpers.messages import check_choice, check_count, suggest

Preprocess = Callable[[Image.Image], torch.Tensor]


@dataclass(frozen=True)
class Card:
    """What a bare module does not say about itself."""

    name: str
    preprocess: Preprocess | None = None
    class_names: Sequence[str] | None = None


def load_model(
    model: str | nn.Module,
    *,
    weights: StrPath | None = None,
    pretrained: bool = True,
    n_classes: int | None = None,
    preprocess: Preprocess | None = None,
    class_names: Sequence[str] | None = None,
) -> nn.Module:
    """The library's own module, with `.card.name`, `.card.preprocess` and `.card.class_names` added.

    `model` is a timm name, "hf:<id or folder>", "torchvision:<name>", or a module, which is not changed.
    `weights` is a safetensors or PyTorch file for that architecture; its number of classes is read from it.
    `pretrained=False` gives random weights, and `n_classes` a new, untrained head of that size.
    `preprocess` and `class_names` replace the model's own.
    """
    if isinstance(class_names, str | Mapping | set):
        raise TypeError("class_names must be a list of names, in the order of the model's outputs.")
    if n_classes is not None:
        check_count("n_classes", n_classes)
        if weights is not None or not isinstance(model, str):
            raise ValueError("n_classes makes a new head for a named model. A module or a weights file has its own.")
    state = None if weights is None else _read_weights(Path(weights).expanduser())
    if isinstance(model, nn.Module):
        # A shallow copy shares every layer and weight, and keeps the card off the user's object.
        network, card = copy.copy(model) if state is None else copy.deepcopy(model), card_of(model)
    else:
        library, _, name = model.partition(":")
        build = partial(_LIBRARIES[library], name) if library in _LIBRARIES else partial(_from_timm, model)
        network, own_preprocess, own_names = build(pretrained and state is None, n_classes, state)
        if state is not None and (n_classes := _other_head(network, state)):
            network, _, _ = build(False, n_classes, state)
        card = Card(model, own_preprocess, own_names if state is None and not n_classes else None)
        network.eval()
    if state is not None:
        _load_weights(network, state, weights)
    names = card.class_names if class_names is None else [str(name) for name in class_names]
    vars(network)["card"] = Card(card.name, preprocess or card.preprocess, names)
    return network


def card_of(model: nn.Module) -> Card:
    if not isinstance(model, nn.Module):
        raise TypeError(f"The model must be a torch.nn.Module, not a {type(model).__name__}. See helpers.load_model.")
    card = vars(model).get("card")
    return card if isinstance(card, Card) else Card(type(model).__name__)


def load_weights(model: nn.Module, path: Path) -> None:
    _load_weights(model, _read_weights(path), path)


_State = dict[str, torch.Tensor]
_Built = tuple[nn.Module, Preprocess, Sequence[str] | None]


def _from_timm(name: str, pretrained: bool, n_classes: int | None, state: _State | None) -> _Built:
    import timm

    known = name in timm.list_pretrained() if "." in name else timm.is_model(name)
    if not known and not name.startswith(("hf-hub:", "hf_hub:", "local-dir:")):
        hint = suggest(name, timm.list_pretrained() + timm.list_models())
        raise ValueError(f"timm has no model {name!r}.{hint} Other libraries need 'hf:' or 'torchvision:' in front.")
    network = timm.create_model(name, pretrained=pretrained, num_classes=n_classes)
    config: Any = network.pretrained_cfg
    names = config.get("label_names")
    if not names and (subset := timm.data.infer_imagenet_subset(network)):
        names = timm.data.ImageNetInfo(subset).label_descriptions()
    return network, timm.data.create_transform(**timm.data.resolve_model_data_config(network)), names


def _from_transformers(name: str, pretrained: bool, n_classes: int | None, state: _State | None) -> _Built:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name)
    # A checkpoint without a head stays without one, rather than getting a random one.
    has_head = bool(n_classes) or any("ForImageClassification" in kind for kind in config.architectures or [])
    auto: Any = transformers.AutoModelForImageClassification if has_head else transformers.AutoModel
    if n_classes:
        config.num_labels = n_classes
    options = {"config": config, "dtype": torch.float32, "ignore_mismatched_sizes": bool(n_classes)}
    network = auto.from_pretrained(name, **options) if pretrained else auto.from_config(config)
    names = [config.id2label[i] for i in range(config.num_labels)] if has_head else None
    return network, partial(_process, transformers.AutoImageProcessor.from_pretrained(name)), names


def _process(processor: Any, image: Image.Image) -> torch.Tensor:
    return processor(image, return_tensors="pt")["pixel_values"][0]


def _from_torchvision(name: str, pretrained: bool, n_classes: int | None, state: _State | None) -> _Built:
    from torchvision import models

    check_choice("torchvision model", name, models.list_models(models))
    weights = models.get_model_weights(name).DEFAULT
    options: dict[str, Any] = {"num_classes": n_classes} if n_classes and not pretrained else {}
    if name in ("googlenet", "inception_v3"):
        options["init_weights"] = False  # their own initialisation is slow, and warns if it is not chosen
        if state is not None:  # as the pretrained network, from which such weights are nearly always tuned
            options |= {"transform_input": True, "aux_logits": any("aux" in key.lower() for key in state)}
    network = models.get_model(name, weights=weights if pretrained else None, **options)
    if n_classes and pretrained:  # torchvision refuses to load its weights beside another head
        head, old = [(key, x) for key, x in network.named_modules() if isinstance(x, nn.Linear)][-1]
        network.set_submodule(head, nn.Linear(old.in_features, n_classes))
    return network, weights.transforms(), weights.meta["categories"]


_LIBRARIES = {"hf": _from_transformers, "torchvision": _from_torchvision, "timm": _from_timm}


def _read_weights(path: Path) -> _State:
    if not path.is_file():
        raise FileNotFoundError(f"The weights file {path} does not exist.")
    try:
        safe = path.suffix.lower() == ".safetensors"
        state: Any = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise ValueError(
            f"{path} is damaged, or holds Python objects, which are unsafe to load. "
            "Save the weights alone: torch.save(model.state_dict(), path)."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):  # as training scripts nest them
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not state or not all(torch.is_tensor(value) for value in state.values()):
        raise ValueError(f"{path} is not a state dict: a mapping of names to tensors.")
    return dict(state)


def _unwrap(network: nn.Module, state: _State) -> _State:
    """Drop the prefixes that DataParallel, torch.compile and Lightning put on every name."""
    own = network.state_dict().keys()
    while not own & state.keys() and len({key.partition(".")[0] for key in state}) == 1 and "." in next(iter(state)):
        state = {key.partition(".")[2]: value for key, value in state.items()}
    return state


def _other_head(network: nn.Module, state: _State) -> int | None:
    """The file's number of classes, if its last layer has another size than the architecture's default."""
    state, own = _unwrap(network, state), network.state_dict()
    if "classifier.weight" in state and "classifier.weight" not in own:  # a head added to a bare backbone
        return len(state["classifier.weight"])
    last = next((key for key in reversed(own) if key in state and own[key].ndim), None)
    return len(state[last]) if last and own[last].shape != state[last].shape else None


def _load_weights(network: nn.Module, state: _State, path: object) -> None:
    try:
        network.load_state_dict(_unwrap(network, state))
    except RuntimeError as error:
        hint = " For a folder from save_pretrained, use 'hf:<folder>' alone." if hasattr(network, "config") else ""
        raise ValueError(f"The weights in {path} do not fit this architecture.{hint} {str(error)[:500]}") from None
