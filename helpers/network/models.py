"""Models from timm, transformers and torchvision, each with its own preprocessing and class names."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from helpers.digests import weights_digest
from helpers.files import StrPath
from helpers.messages import check_choice, check_count, suggest
from helpers.network.erasure import HEADER
from helpers.network.weights import State, load_weights, other_head, read_weights, state_for
from helpers.network.wrappers import unwrapped
from helpers.network.zero_shot import zero_shot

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
    """Load a model with its preprocessing and class names.

    The result is the library's own module, with `.card.name`, `.card.preprocess` and `.card.class_names` added.

    model: a timm name, "hf:<id or folder>", "torchvision:<name>", or a module, which is not changed.
    weights: a safetensors or PyTorch file for that architecture. The number of classes is read from it.
    pretrained: False gives random weights.
    n_classes: gives the model a new, untrained head of this size.
    preprocess, class_names: replace the model's own. An image-text model, such as SigLIP or CLIP, becomes a zero-shot
        classifier whose prompts are the `class_names`.
    """
    if isinstance(class_names, str | Mapping | set):
        raise TypeError("class_names must be a list of names, in the order of the model's outputs.")
    if n_classes is not None:
        check_count("n_classes", n_classes)
        if weights is not None or not isinstance(model, str):
            raise ValueError("n_classes makes a new head for a named model. A module or a weights file has its own.")
    checkpoint = None if weights is None else read_weights(Path(weights).expanduser())
    if isinstance(model, str) and checkpoint and "prompts" in checkpoint:  # a zero-shot model's, with no text half
        model = load_model(model, class_names=class_names)
        checkpoint["prompts"] = model.get_buffer("prompts")
    if isinstance(model, nn.Module):
        # A shallow copy shares every layer and weight, and keeps the card off the user's object.
        network, card = copy.copy(model) if checkpoint is None else copy.deepcopy(model), card_of(model)
    else:
        library, _, name = model.partition(":")
        build = partial(_LIBRARIES[library], name) if library in _LIBRARIES else partial(_from_timm, model)
        network, own_preprocess, own_names = build(pretrained and checkpoint is None, n_classes, None)
        if checkpoint is not None:
            state = state_for(network, checkpoint, weights)
            n_classes = other_head(network, state)
            network, own_preprocess, _ = build(False, n_classes, state)
        card = Card(model, own_preprocess, own_names if checkpoint is None and not n_classes else None)
        network.eval()
    if checkpoint is not None:
        load_weights(unwrapped(network), checkpoint, weights)
    if isinstance(model, str) and hasattr(network, "get_text_features"):
        network = zero_shot(network, model.removeprefix("hf:"), class_names)
    names = card.class_names if class_names is None else [str(name) for name in class_names]
    vars(network)["card"] = Card(card.name, preprocess or card.preprocess, names)
    return network


def card_of(model: nn.Module) -> Card:
    if not isinstance(model, nn.Module):
        raise TypeError(f"The model must be a torch.nn.Module, not a {type(model).__name__}. See helpers.load_model.")
    cards = (vars(x).get("card") for x in (model, unwrapped(model)))
    return next((card for card in cards if isinstance(card, Card)), Card(type(unwrapped(model)).__name__))


def has_weights(model: nn.Module, digest: str) -> bool:
    """Files of format 1 have the digest of a wrapped model with the wrapper's names."""
    return digest == weights_digest(unwrapped(model)) or digest == weights_digest(model)


_Built = tuple[nn.Module, Preprocess, Sequence[str] | None]


def _from_timm(name: str, pretrained: bool, n_classes: int | None, state: State | None) -> _Built:
    import timm
    from torchvision.transforms import Compose, Grayscale

    known = name in timm.list_pretrained() if "." in name else timm.is_model(name)
    if not known and not name.startswith(("hf-hub:", "hf_hub:", "local-dir:")):
        hint = suggest(name, timm.list_pretrained() + timm.list_models())
        raise ValueError(f"timm has no model {name!r}.{hint} Other libraries need 'hf:' or 'torchvision:' in front.")
    network = timm.create_model(name, pretrained=pretrained, num_classes=n_classes)
    stem = next((f"{key}.weight" for key, x in network.named_modules() if isinstance(x, nn.Conv2d)), "")
    if is_grey := bool(state and stem in state and state[stem].shape[1:2] == (1,)):
        network = timm.create_model(name, num_classes=n_classes, in_chans=1)
    config: Any = network.pretrained_cfg
    names = config.get("label_names")
    if not names and (subset := timm.data.infer_imagenet_subset(network)):
        names = timm.data.ImageNetInfo(subset).label_descriptions()
    options = timm.data.resolve_model_data_config(network)
    if not is_grey:
        return network, timm.data.create_transform(**options), names
    options |= {key: (sum(options[key]) / len(options[key]),) for key in ("mean", "std")}
    return network, Compose([Grayscale(), *timm.data.create_transform(**options).transforms]), names


def _from_transformers(name: str, pretrained: bool, n_classes: int | None, state: State | None) -> _Built:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name)
    # A checkpoint without a head stays without one, rather than getting a random one.
    has_head = bool(n_classes) or any("ForImageClassification" in kind for kind in config.architectures or [])
    auto: Any = transformers.AutoModelForImageClassification if has_head else transformers.AutoModel
    if n_classes:
        config.num_labels = n_classes
    options = {"config": config, "dtype": torch.float32, "ignore_mismatched_sizes": bool(n_classes)}
    if pretrained:
        network, loading = auto.from_pretrained(name, **options, output_loading_info=True)
        if any(map(HEADER.fullmatch, loading["unexpected_keys"])):
            raise ValueError(
                f"{name} holds an erasure, which transformers would drop. "
                "Save the repaired model's state_dict() in a file, and give that as weights=."
            )
    else:
        network = auto.from_config(config)
    names = [config.id2label[i] for i in range(config.num_labels)] if has_head else None
    return network, _Processor(transformers.AutoImageProcessor.from_pretrained(name)), names


@dataclass(frozen=True, eq=False)
class _Processor:
    processor: Any

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


def _from_torchvision(name: str, pretrained: bool, n_classes: int | None, state: State | None) -> _Built:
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
