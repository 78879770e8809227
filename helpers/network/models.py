"""Models from timm, transformers and torchvision, each with its own preprocessing and class names."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from PIL import Image
from torch import nn

from helpers.base.digests import weights_digest
from helpers.base.files import StrPath
from helpers.base.messages import check_choice, check_count, needs_extra, suggest
from helpers.network.erasure import HEADER
from helpers.network.hooks import forget_caches, unwrapped
from helpers.network.weights import State, load_weights, other_head, read_weights, state_for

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
    preprocess: Preprocess | Literal["default"] | None = None,
    class_names: Sequence[str] | None = None,
) -> nn.Module:
    """Load a model with its preprocessing and class names.

    The result is the library's own module, with `.card.name`, `.card.preprocess` and `.card.class_names` added.

    model: a timm name, "hf:<id or folder>", "torchvision:<name>", or a module, which is not changed.
    weights: a safetensors or PyTorch file for that architecture. The number of classes is read from it.
    pretrained: False gives random weights.
    n_classes: gives the model a new, untrained head of this size.
    preprocess: replaces the model's own. A weights file does not say how its images were prepared, so with a name and
        `weights`, give the function that training used, or "default" for the architecture's usual one.
    class_names: replace the model's own. An image-text model, such as SigLIP or CLIP, becomes a zero-shot classifier
        whose prompts they are.
    """
    if isinstance(class_names, str | Mapping | set):
        raise TypeError("class_names must be a list of names, in the order of the model's outputs.")
    if n_classes is not None:
        check_count("n_classes", n_classes)
        if weights is not None or not isinstance(model, str):
            raise ValueError("n_classes makes a new head for a named model. A module or a weights file has its own.")
    if isinstance(preprocess, str) and preprocess != "default":
        raise ValueError(f"preprocess must be a function or 'default', not {preprocess!r}.")

    checkpoint = None if weights is None else read_weights(Path(weights).expanduser())
    if not isinstance(model, str):
        card = card_of(model)
        # A shallow copy shares every layer and weight, and keeps the card off the user's object.
        network = copy.copy(model) if checkpoint is None else independent_copy(model)
    elif checkpoint is None:
        network, usual, names = _build(model, pretrained, n_classes)
        card = Card(model, usual, None if n_classes else names)
    else:
        network, usual, _ = _build_for(checkpoint, model, class_names, weights)
        card = Card(model, usual if preprocess == "default" else None)

    if checkpoint is not None:
        load_weights(unwrapped(network), checkpoint, weights)
    if isinstance(model, str) and hasattr(network, "get_text_features"):
        network = _zero_shot(network, model.removeprefix("hf:"), class_names)
    if callable(preprocess):
        card = replace(card, preprocess=preprocess)
    if class_names is not None:
        card = replace(card, class_names=[str(name) for name in class_names])
    vars(network)["card"] = card
    return network


def card_of(model: nn.Module) -> Card:
    if not isinstance(model, nn.Module):
        raise TypeError(f"The model must be a torch.nn.Module, not a {type(model).__name__}. See helpers.load_model.")
    cards = (vars(x).get("card") for x in (model, unwrapped(model)))
    return next((card for card in cards if isinstance(card, Card)), Card(type(unwrapped(model)).__name__))


def independent_copy(model: nn.Module) -> nn.Module:
    """A deep copy, which is refused if it would still run a part of the original."""
    # `deepcopy` refuses a tensor that was computed from weights, such as the one that `weight_norm` keeps.
    attributes = [value for module in model.modules() for value in vars(module).values()]
    computed = {id(x): x.detach().clone() for x in attributes if torch.is_tensor(x) and not x.is_leaf}
    with torch.inference_mode(False):
        copied = copy.deepcopy(model, computed)

    # A function is not copied, so one that was wrapped around a module's `forward` still holds the original.
    originals = {id(module) for module in model.modules()}
    for name, module in copied.named_modules():
        if any(id(held) in originals for value in vars(module).values() for held in _held_by(value)):
            raise ValueError(
                f"This needs a copy of the model, but the copy of {name or 'its top module'!r} would still call the "
                "original, through a function that was set on it, such as a wrapped forward. Remove that wrapper."
            )
    return copied


def _held_by(value: object, depth: int = 4) -> list[object]:
    """The objects that a function holds on to, also through other functions."""
    if inspect.ismethod(value):
        return [value.__self__, *_held_by(value.__func__, depth)]
    if isinstance(value, partial):
        held = [value.func, *value.args, *value.keywords.values()]
    elif inspect.isfunction(value):
        held = [*inspect.getclosurevars(value).nonlocals.values(), *(value.__defaults__ or ())]
    else:
        return []
    return held + [inner for outer in held if depth for inner in _held_by(outer, depth - 1)]


def has_weights(model: nn.Module, digest: str) -> bool:
    """Files of format 1 have the digest of a wrapped model with the wrapper's names."""
    return digest == weights_digest(unwrapped(model)) or digest == weights_digest(model)


# Building a named model


class _Built(NamedTuple):
    network: nn.Module
    preprocess: Preprocess | None
    class_names: Sequence[str] | None


def _build(model: str, pretrained: bool, n_classes: int | None = None, state: State | None = None) -> _Built:
    """`state` is the weights that will be loaded, which may call for another form of the architecture."""
    library, _, name = model.partition(":")
    if library == "hf":
        built = _from_transformers(name, pretrained, n_classes, state)
    elif library == "torchvision":
        built = _from_torchvision(name, pretrained, n_classes, state)
    else:
        built = _from_timm(model.removeprefix("timm:"), pretrained, n_classes, state)
    built.network.eval()
    return built


def _build_for(checkpoint: State, model: str, class_names: Sequence[str] | None, path: object) -> _Built:
    """The architecture, with the checkpoint's number of classes."""
    if "prompts" in checkpoint:  # a zero-shot model's, which has no text half to read new prompts with
        pair, preprocess, _ = _build(model, pretrained=True)
        classifier = _zero_shot(pair, model.removeprefix("hf:"), class_names)
        checkpoint["prompts"] = classifier.prompts
        return _Built(classifier, preprocess, None)
    plain = _build(model, pretrained=False).network
    state = state_for(plain, checkpoint, path)
    return _build(model, False, other_head(plain, state), state)


def _from_timm(name: str, pretrained: bool, n_classes: int | None, state: State | None) -> _Built:
    import timm
    from torchvision.transforms import Compose, Grayscale

    known = name in timm.list_pretrained() if "." in name else timm.is_model(name)
    if not known and not name.startswith(("hf-hub:", "hf_hub:", "local-dir:")):
        hint = suggest(name, timm.list_pretrained() + timm.list_models())
        raise ValueError(f"timm has no model {name!r}.{hint} Other libraries need 'hf:' or 'torchvision:' in front.")
    network: Any = timm.create_model(name, pretrained=pretrained, num_classes=n_classes)
    if pretrained and n_classes and n_classes == network.pretrained_cfg.get("num_classes"):
        network.reset_classifier(n_classes)  # timm keeps a trained head that has the right size

    names = network.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(i), str(i)) for i in range(network.num_classes)]
    if not names and (subset := timm.data.infer_imagenet_subset(network)):
        names = timm.data.ImageNetInfo(subset).label_descriptions()

    options = timm.data.resolve_model_data_config(network)
    stem = next((f"{key}.weight" for key, x in network.named_modules() if isinstance(x, nn.Conv2d)), "")
    if state and stem in state and state[stem].shape[1:2] == (1,):  # trained on one channel
        network = timm.create_model(name, num_classes=n_classes, in_chans=1)
        options |= {key: (sum(options[key]) / len(options[key]),) for key in ("mean", "std")}
        return _Built(network, Compose([Grayscale(), *timm.data.create_transform(**options).transforms]), names)
    return _Built(network, timm.data.create_transform(**options), names)


def _from_torchvision(name: str, pretrained: bool, n_classes: int | None, state: State | None) -> _Built:
    from timm.data import ImageNetInfo
    from torchvision import models

    check_choice("torchvision model", name, models.list_models(models))
    weights = models.get_model_weights(name).DEFAULT
    options: dict[str, Any] = {"num_classes": n_classes} if n_classes and not pretrained else {}
    if name in ("googlenet", "inception_v3"):
        # Always as the pretrained networks, since no weights show this switch. Their own initialisation is slow.
        options |= {"transform_input": True, "init_weights": False}
        if state:
            options["aux_logits"] = any("aux" in key.lower() for key in state)
    network = models.get_model(name, weights=weights if pretrained else None, **options)
    if n_classes and pretrained:  # torchvision refuses to load its weights beside another head
        _new_head(network, n_classes)
    for key, part in network.named_children():
        if state and "aux" in key.lower():  # fine-tuning often leaves an auxiliary head at its old size
            n_auxiliary = other_head(part, state_for(part, {k: x for k, x in state.items() if k.startswith(key)}, key))
            if n_auxiliary:
                _new_head(part, n_auxiliary)

    # torchvision lists one name for each of ImageNet's classes, and timm all the synonyms.
    pairs = zip(weights.meta["categories"], ImageNetInfo().label_descriptions(), strict=True)
    names = [synonyms if own in synonyms.split(", ") else f"{own}, {synonyms}" for own, synonyms in pairs]
    return _Built(network, weights.transforms(), names)


def _from_transformers(name: str, pretrained: bool, n_classes: int | None, state: State | None) -> _Built:
    with needs_extra("transformers"):
        import transformers

    config = transformers.AutoConfig.from_pretrained(name)
    # A checkpoint without a head stays without one, rather than getting a random one.
    if config.model_type == "timm_wrapper":
        had_head = config.num_labels > 0
    else:
        had_head = any("ForImageClassification" in kind for kind in config.architectures or [])
    keeps_head = had_head and n_classes == config.num_labels
    if n_classes:
        config.num_labels = n_classes
    auto: Any = transformers.AutoModelForImageClassification if had_head or n_classes else transformers.AutoModel

    if pretrained:
        network, loading = auto.from_pretrained(
            name, config=config, dtype=torch.float32, ignore_mismatched_sizes=bool(n_classes), output_loading_info=True
        )
        missing = sorted(loading["missing_keys"])
        _check_loaded(name, missing, loading["unexpected_keys"], is_head_new=bool(n_classes))
        if n_classes and keeps_head:
            _new_head(network, n_classes)
    else:
        network = auto.from_config(config, dtype=torch.float32)
        missing = [key for key in network.state_dict() if state and key not in state]
    if any(key.startswith("pooler.") for key in missing):  # a backbone's optional last layer, which would be random
        network.pooler = None

    try:
        preprocess = _Processor(transformers.AutoImageProcessor.from_pretrained(name))
    except OSError:  # a model's `save_pretrained` writes none
        preprocess = None
    names = [config.id2label[i] for i in range(config.num_labels)] if had_head else None
    return _Built(network, preprocess, names)


def _check_loaded(name: str, missing: list[str], unexpected: list[str], is_head_new: bool) -> None:
    """transformers leaves a missing tensor random, and drops one that it does not know."""
    if any(map(HEADER.fullmatch, unexpected)):
        raise ValueError(
            f"{name} holds an erasure, which transformers would drop. "
            "Save the repaired model's state_dict() in a file, and give that as weights=."
        )
    optional = "classifier|pooler" if is_head_new else r"^pooler\."
    if lacking := [key for key in missing if not re.search(optional, key)]:
        raise ValueError(
            f"{len(lacking)} of the model's tensors are missing from {name}, such as {lacking[0]!r}, and would be "
            "random. If its names have a prefix, as torch.compile adds, give its weights file as weights=."
        )


@dataclass(frozen=True, eq=False)
class _Processor:
    processor: Any

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


def _new_head(network: nn.Module, n_classes: int) -> None:
    """In place of the last linear layer or convolution."""
    name, old = [(key, x) for key, x in network.named_modules() if isinstance(x, nn.Linear | nn.Conv2d)][-1]
    if isinstance(old, nn.Linear):
        network.set_submodule(name, nn.Linear(old.in_features, n_classes))
    else:
        network.set_submodule(name, nn.Conv2d(old.in_channels, n_classes, 1))


# An image-text model as a classifier: a class's logit says how well its name describes the image.


class ZeroShot(nn.Module):
    """The image half of SigLIP or CLIP, under the library's names, with the prompts' embeddings as its head."""

    prompts: torch.Tensor
    bias: torch.Tensor
    not_weights = ("prompts",)  # so that CAVs and stored activations serve for other prompts too

    def __init__(self, pair: Any, embeddings: torch.Tensor) -> None:
        super().__init__()
        self.vision_model = pair.vision_model
        self.visual_projection = getattr(pair, "visual_projection", nn.Identity())
        self.register_buffer("prompts", nn.functional.normalize(embeddings) * pair.logit_scale.detach().exp())
        self.register_buffer("bias", getattr(pair, "logit_bias", torch.zeros(1)).detach())

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        embeddings = self.visual_projection(self.vision_model(pixel_values).pooler_output)
        return nn.functional.normalize(embeddings) @ self.prompts.T + self.bias


def _zero_shot(pair: Any, name: str, class_names: Sequence[str] | None) -> ZeroShot:
    import transformers

    if (kind := pair.config.model_type) not in ("siglip", "clip"):
        raise ValueError(f"{name} is an image-text model of type {kind!r}. Only SigLIP and CLIP can be zero-shot here.")
    if class_names is None or not len(class_names):
        raise ValueError(
            f"{name} is an image-text model, with no classes of its own. For a zero-shot classifier, give its prompts, "
            "as in class_names=['a zebra', 'a horse']. For a new head to train, give n_classes."
        )
    length = pair.config.text_config.max_position_embeddings  # SigLIP was trained on texts padded to the full length
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(list(map(str, class_names)), padding="max_length", max_length=length)["input_ids"]
    if max(map(len, tokens)) > length:
        raise ValueError(f"A prompt is longer than the {length} tokens that {name} reads. Shorten it.")
    project = getattr(pair, "text_projection", nn.Identity())
    with torch.no_grad():
        parts = [project(pair.text_model(ids).pooler_output) for ids in torch.tensor(tokens).split(64)]
    return ZeroShot(pair, torch.cat(parts)).eval()


# Where a network runs, and in which precision.

Device = str | torch.device | None
DType = str | torch.dtype | None

_DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "bfloat16", "float16")}


def choose_device(device: Device) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, ImportError, TypeError) as error:
        usable = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
        usable += ["mps"] if torch.backends.mps.is_available() else []
        # A known kind of device has a reason worth reading, such as a missing driver.
        reason = f" ({str(error).splitlines()[0][:200]})" if str(device).startswith(("cuda", "mps", "xpu")) else ""
        raise ValueError(
            f"Device {device!r} is not available{reason}. This machine has {', '.join(map(repr, usable))}, and None "
            "picks the best. An NVIDIA GPU is called 'cuda', and Apple's 'mps'."
        ) from None


def place(model: nn.Module, device: torch.device, dtype: DType) -> tuple[nn.Module, torch.dtype, torch.dtype]:
    """The model to run (a copy, if it must move), the type of its inputs, and the type to compute in."""
    tensors = list(chain(model.parameters(), model.buffers()))
    own = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
    name = str(dtype or own).removeprefix("torch.")
    check_choice("dtype", name, _DTYPES)
    wanted = _DTYPES[name]
    # Half precision runs under autocast, on the float32 weights as they are.
    stored = own if own == torch.float32 and wanted.itemsize == 2 else wanted
    if device.type == "mps" and stored == torch.float64:
        raise ValueError("An Apple GPU has no float64. Give dtype='float32', or device='cpu'.")
    if stored != own or any(tensor.device != device for tensor in tensors):
        with torch.inference_mode(False):
            model = independent_copy(model).to(stored).to(device)
        forget_caches(model)
    return model, stored, wanted
