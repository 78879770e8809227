"""Any timm or transformers image model as a source of tokens."""

import inspect
import math
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

from helpers.acam.modules import MAX_SIDE, Grid
from helpers.base.messages import check_count
from helpers.network.models import Preprocess, card_of, load_model


class Colours(NamedTuple):
    """How a network takes colours, with a number for each of its channels."""

    black: list[float]
    white: list[float]
    order: list[int]  # some networks take blue first

    @classmethod
    def of(cls, preprocess: Preprocess) -> "Colours":
        """Found from what plain pictures become."""
        pictures = [Image.new("RGB", (64, 64), name) for name in ("black", "white", "red", "lime", "blue")]
        black, white, *primaries = (preprocess(picture).mean((1, 2)) for picture in pictures)
        order = (torch.stack(primaries) - black).abs().argmax(0)
        return cls(black.tolist(), white.tolist(), order.tolist())

    def prepare(self, image: Image.Image, size: int) -> torch.Tensor:
        square = image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
        black, white = torch.tensor([self.black, self.white])[..., None, None]  # each (channels, 1, 1)
        return black + to_tensor(square)[self.order] * (white - black)


class Backbone(nn.Module):
    """A network that turns square images of `size` pixels into tokens, one for each patch of a `grid`.

    The first token is the CLS token or, for a Swin or a CNN, the patches' mean. Distillation and register tokens are
    dropped. `model` is a name for `load_model`, or what that returned, which is then adapted to the size. A Swin keeps
    the windows that it was trained with, unless a stage's whole map is smaller.
    """

    def __init__(self, model: str | nn.Module, size: int = 224, *, pretrained: bool = True) -> None:
        super().__init__()
        check_count("size", size, 16, MAX_SIDE)
        network = load_model(model, pretrained=pretrained) if isinstance(model, str) else model
        card = card_of(network)
        if card.preprocess is None or not (hasattr(network, "forward_features") or hasattr(network, "base_model")):
            raise ValueError("A backbone must be a timm or transformers model, by name or from helpers.load_model.")
        self.network: Any = network.eval()
        self.name = card.name
        self.size = size
        self.n_blocks = len(self._blocks())
        self._own_windows = True
        # We choose the crop, so that annotations can follow it. Only the model's treatment of colours is kept.
        self._colours = Colours.of(card.preprocess)

        patch = _patch_size(network)
        if size < patch:
            raise ValueError(f"size={size} is smaller than one of {self.name}'s patches, which have {patch} pixels.")
        self._side = size - size % patch  # images are shrunk to this, since a remainder would be cut off

        # A trial pass shows how the network lays out its features.
        try:
            _resize(network, self._side)
            with torch.no_grad():
                features = self._features(next(self.parameters()).new_zeros(1, 3, size, size))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise ValueError(f"{self.name} cannot take images of size {size}: {error}") from error
        # The image is square, and so are a map's positions.
        self._channels_first = features.ndim == 4 and features.shape[2] == features.shape[3]
        self.width = features.shape[1 if self._channels_first else -1]
        self.grid = self._grid(features)

    def preprocess(self, image: Image.Image) -> torch.Tensor:
        """The whole picture, stretched to the input size."""
        return self._colours.prepare(image, self.size)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """From prepared images to tokens (n, 1 + rows x columns, `width`)."""
        features = self._features(images)
        if self._channels_first:
            features = features.movedim(1, -1)
        tokens = features.flatten(1, -2)  # (n, any tokens that stand for no place + patches, width)
        patches = tokens[:, -math.prod(self.grid) :]
        has_cls_token = tokens.shape[1] > patches.shape[1]
        picture = tokens[:, :1] if has_cls_token else patches.mean(1, keepdim=True)
        return torch.cat([picture, patches], dim=1)

    def _features(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[-1] != self._side:
            images = nn.functional.interpolate(images, (self._side, self._side), mode="bilinear")
        if hasattr(self.network, "forward_features"):  # timm
            return self.network.forward_features(images)
        resize = {"interpolate_pos_encoding": True} if hasattr(self.network.config, "patch_size") else {}
        # Under a classifier lies the bare model. A bare model's own `base_model` may be only its encoder.
        body = self.network.base_model
        takes_pixels = "pixel_values" in inspect.signature(body.forward).parameters
        return (body if takes_pixels else self.network)(images, **resize).last_hidden_state

    def _grid(self, features: torch.Tensor) -> Grid:
        config: Any = getattr(self.network, "config", None)
        if features.ndim == 4:  # a map, with its channels first or last
            side = features.shape[2]
        elif hasattr(config, "patch_size") and not hasattr(config, "depths"):  # a ViT from transformers
            side = self.size // config.patch_size
        else:
            side = math.isqrt(features.shape[1] - getattr(self.network, "num_prefix_tokens", 0))
        return side, side

    def _blocks(self) -> list[str]:
        """Their names. A block is a member of a list of modules, which holds several layers and no other block."""
        members = []
        for name, module in self.named_modules():
            is_in_a_list = name.rpartition(".")[2].isdigit()
            if is_in_a_list and sum(weight.ndim > 1 for weight in module.parameters()) > 1:
                members.append(name)
        return [name for name in members if not any(other.startswith(f"{name}.") for other in members)]

    def _first_of_last_blocks(self, n_blocks: int) -> str:
        check_count("n_blocks", n_blocks, 1, self.n_blocks)
        return self._blocks()[-n_blocks]

    def _before_last_blocks(self, n_blocks: int) -> list[nn.Parameter]:
        """The weights that stay frozen when only the last so many blocks are tuned."""
        first_tuned = self._first_of_last_blocks(n_blocks)
        earlier = []
        for name, weight in self.named_parameters():
            if name.startswith(f"{first_tuned}."):
                break
            earlier.append(weight)
        return earlier

    def _scale_windows(self) -> None:
        """Give a Swin windows of an eighth of its first map, as in a saved model that lacks `own_windows`."""
        if _swin_stages(self.network):
            self.network.set_input_size(img_size=(self._side, self._side))
            self._own_windows = False


def _patch_size(network: Any) -> int:
    """In pixels: transformers has it in the config, and timm in the patch embedding. A CNN's counts as 1."""
    holder = getattr(network, "config", getattr(network, "patch_embed", None))
    patch: Any = getattr(holder, "patch_size", 1)
    return patch if isinstance(patch, int) else patch[0]


def _resize(network: Any, side: int) -> None:
    """Adapt a timm transformer to images of `side` pixels. Other networks need no change."""
    if stages := _swin_stages(network):
        # The network's own set_input_size would give every block a new window, even at the size that it has.
        network.patch_embed.set_input_size(img_size=(side, side))
        for depth, stage in enumerate(stages):
            cells = math.ceil(network.patch_embed.grid_size[0] / 2**depth)
            for block in stage.blocks:
                block.set_input_size(feat_size=(cells, cells), window_size=block.window_size)
    elif hasattr(network, "set_input_size"):
        network.set_input_size(img_size=(side, side))


def _swin_stages(network: nn.Module) -> list[Any]:
    """Those of any of timm's Swins. Other networks have none."""
    parts = [module for module in network.modules() if module is not network]
    return [part for part in parts if hasattr(part, "set_input_size") and hasattr(part, "blocks")]
