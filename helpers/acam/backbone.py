"""Any timm or transformers image model as a source of tokens."""

import copy
import math
from itertools import takewhile
from typing import Any

import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

from helpers.acam.limits import MAX_SIDE, check_size
from helpers.network.geometry import Geometry
from helpers.network.models import card_of, load_model


class Backbone(nn.Module):
    """A network that turns square images of `size` pixels into tokens, one for each patch of a `grid`.

    The first token is the CLS token or, for a Swin or a CNN, the patches' mean. Distillation and register tokens are
    dropped. `model` is a name for `load_model`, or what that returned, which is then adapted to the size. A Swin keeps
    the windows that it was trained with, unless a stage's whole map is smaller.
    """

    def __init__(self, model: str | nn.Module, size: int = 224, *, pretrained: bool = True) -> None:
        super().__init__()
        check_size("size", size, 16, MAX_SIDE)
        self.network: Any = (load_model(model, pretrained=pretrained) if isinstance(model, str) else model).eval()
        card = card_of(self.network)
        if card.preprocess is None or not any(hasattr(self.network, x) for x in ("forward_features", "base_model")):
            raise ValueError("A backbone must be a timm or transformers model, by name or from helpers.load_model.")
        self.name, self.size = card.name, size
        # We choose the crop, so that annotations can follow it. Only the model's scaling of colours is kept.
        self._black, self._white = (
            card.preprocess(Image.new("RGB", (64, 64), shade)).mean((1, 2), keepdim=True)
            for shade in ("black", "white")
        )
        patch = getattr(getattr(self.network, "config", getattr(self.network, "patch_embed", None)), "patch_size", 1)
        patch = patch if isinstance(patch, int) else patch[0]
        if size < patch:
            raise ValueError(f"size={size} is smaller than one of {self.name}'s patches, which have {patch} pixels.")
        self._side = size - size % patch  # a remainder would be cut off
        self._own_windows = True
        try:
            _resize(self.network, self._side)
            with torch.no_grad():
                features = self._features(next(self.parameters()).new_zeros(1, 3, size, size))
        except (AssertionError, RuntimeError, ValueError) as error:
            raise ValueError(f"{self.name} cannot take images of size {size}: {error}") from error
        shape = tuple(features.shape[1:])  # the input is square, and so are a map's positions
        self._geometry = Geometry(self.name, shape, "first" if len(shape) == 3 and shape[1] == shape[2] else "last")
        self.grid, self.width = self._grid(), self._geometry.by_position(features).shape[-1]
        self.n_blocks = len(self._blocks())

    def preprocess(self, image: Image.Image) -> torch.Tensor:
        """The whole picture, stretched to the input size."""
        square = image.convert("RGB").resize((self.size, self.size), Image.Resampling.BICUBIC)
        return self._black + to_tensor(square) * (self._white - self._black)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """From prepared images to tokens (n, 1 + rows x columns, `width`)."""
        tokens = self._geometry.by_position(self._features(images))
        patches = tokens[:, -math.prod(self.grid) :]
        return torch.cat(
            [tokens[:, :1] if tokens.shape != patches.shape else patches.mean(1, keepdim=True), patches], 1
        )

    def _features(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[-1] != self._side:
            images = nn.functional.interpolate(images, (self._side, self._side), mode="bilinear")
        if hasattr(self.network, "forward_features"):
            return self.network.forward_features(images)
        resize = {"interpolate_pos_encoding": True} if hasattr(self.network.config, "patch_size") else {}
        return self.network.base_model(images, **resize).last_hidden_state

    def _blocks(self) -> list[str]:
        """Their names. A block is a member of a list of modules, which holds several layers and no other block."""
        members = [
            name
            for name, module in self.named_modules()
            if name.rpartition(".")[2].isdigit() and sum(weight.ndim > 1 for weight in module.parameters()) > 1
        ]
        return [name for name in members if not any(other.startswith(f"{name}.") for other in members)]

    def _before_last_blocks(self, n_blocks: int) -> list[nn.Parameter]:
        check_size("n_blocks", n_blocks, 1, self.n_blocks)
        first = f"{self._blocks()[-n_blocks]}."
        return [weight for _, weight in takewhile(lambda x: not x[0].startswith(first), self.named_parameters())]

    def _without_network(self) -> "Backbone":
        """A copy that can only preprocess, and is small enough to send to another process."""
        light = copy.copy(self)
        light._modules = {}
        return light

    def _scale_windows(self) -> None:
        """Give a Swin windows of an eighth of its first map, with which the earliest saved models were trained."""
        if _swin_stages(self.network):
            self.network.set_input_size(img_size=(self._side, self._side))
            self._own_windows = False

    def _grid(self) -> tuple[int, int]:
        if not self._geometry.is_tokens:
            rows, columns = self._geometry.grid()
            return rows, columns
        config = getattr(self.network, "config", None)
        if hasattr(config, "patch_size") and not hasattr(config, "depths"):
            side = self.size // config.patch_size  # type: ignore[union-attr]
        else:
            side = math.isqrt(self._geometry.shape[0] - getattr(self.network, "num_prefix_tokens", 0))
        return side, side


def _resize(network: Any, side: int) -> None:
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
    return [x for x in network.modules() if x is not network and hasattr(x, "set_input_size") and hasattr(x, "blocks")]
