"""A backbone with a head: it classifies, explains, saves and loads."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from helpers.acam.backbone import Backbone
from helpers.acam.data.annotated import ConceptData, Vocabulary
from helpers.acam.heads import HEADS, AttentionHead, BottleneckHead, LinearHead, Output
from helpers.acam.limits import MAX_SIDE, check_size, check_votes
from helpers.base.files import StrPath, atomic, check_format
from helpers.base.messages import check_choice, check_count, check_file
from helpers.base.randomness import seeded
from helpers.data.images import load_images
from helpers.network.hooks import evaluating
from helpers.network.models import Card
from helpers.training.checkpoints import snapshot

FORMAT, VERSION = "conceptbook concept model", 1


@dataclass(frozen=True, eq=False)
class Explanation:
    """What `ConceptModel.explain` returns for one picture. Whatever its head does not have is empty.

    prediction, probabilities: the name of the predicted class, and the probability of each.
    concepts: each global concept's attention.
    maps: each spatial concept's attention, as (rows, columns) over the whole image.
    contributions: a row for each concept and a column for each class. A column sums to that class's logit. What
        the whole picture says of a spatial concept, apart from its map, has a row such as "beak (anywhere)".
    """

    prediction: str
    probabilities: pd.Series = field(repr=False)
    concepts: pd.Series = field(repr=False)
    maps: dict[str, np.ndarray] = field(repr=False)
    contributions: pd.DataFrame = field(repr=False)


class ConceptModel(nn.Module):
    """A backbone with an untrained head for the concepts of `data`.

    head: "linear", "cbm", "cram", "cram_mse" or "acam"; or one of our variants, "acam_single", "cram_anywhere" and
        "acam_anywhere". docs/acam.md compares them.
    psi, n_heads: the fusion's weight, and its attention heads.
    pyramid_size: shrink the images to this for the pyramid, which is most of the cost of training on frozen tokens.
    """

    def __init__(
        self,
        backbone: Backbone,
        data: ConceptData | Vocabulary,
        head: str = "acam",
        *,
        psi: float = 1.0,
        n_heads: int = 16,
        pyramid_size: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_choice("head", head, HEADS)
        check_count("n_heads", n_heads)
        check_count("seed", seed, 0)
        if pyramid_size is not None:
            check_size("pyramid_size", pyramid_size, 16, MAX_SIDE)
        if not math.isfinite(float(psi)):
            raise ValueError(f"psi must be a finite number, not {psi}.")
        self.backbone, self.vocabulary = backbone, data.vocabulary if isinstance(data, ConceptData) else data
        n_concepts = len(self.vocabulary.global_concepts) + len(self.vocabulary.spatial_concepts)
        check_votes(n_concepts, len(self.vocabulary.classes))
        self.settings: dict[str, Any] = {"head": head, "psi": float(psi), "n_heads": int(n_heads)}
        self.settings["pyramid_size"] = pyramid_size and int(pyramid_size)
        self.card = Card(f"{head} on {backbone.name}", backbone.preprocess, self.vocabulary.classes)
        with seeded(seed):
            if head in ("linear", "cbm"):
                self.head: nn.Module = (LinearHead if head == "linear" else BottleneckHead)(
                    backbone.width, self.vocabulary
                )
            else:
                self.head = AttentionHead(
                    head, backbone.width, backbone.grid, self.vocabulary, psi, n_heads, pyramid_size
                )
        self.to(next(backbone.parameters()).device).eval()

    def forward(self, images: torch.Tensor, corrections: torch.Tensor | None = None) -> Output:
        """For prepared images, the "logits" and whatever concept scores the head has. For a picture, use `explain`."""
        return self.head((self.backbone(images), images), corrections)

    def explain(self, image: Image.Image | StrPath, corrections: Mapping[str, bool] | None = None) -> Explanation:
        """Classify one picture. `corrections` says of some global concepts whether they are really present."""
        names, pictures = self.vocabulary, load_images(image)
        if len(pictures) > 1:
            raise ValueError(f"explain takes one image, not {len(pictures)}.")
        if corrections and self.settings["head"] == "linear":
            raise ValueError("A linear head has no concepts to correct.")
        for name in corrections or {}:
            check_choice("global concept", name, names.global_concepts)
        stated = torch.tensor([[float((corrections or {}).get(name, np.nan)) for name in names.global_concepts]])
        device = next(self.head.parameters()).device
        self.to(device)  # another model may have moved a shared backbone
        with evaluating(self):
            output = self(self.backbone.preprocess(pictures[0])[None].to(device), stated.to(device))
        found = {key: value[0].cpu().double() for key, value in output.items()}
        probabilities = pd.Series(found["logits"].softmax(0), names.classes)
        concepts = pd.Series(found["global"], names.global_concepts) if "global" in found else pd.Series(dtype=float)
        maps = found["spatial"].T.unflatten(1, self.backbone.grid).numpy() if "spatial" in found else []
        parts = pd.DataFrame(columns=names.classes)
        if "contributions" in found:
            third = [f"{name} (anywhere)" for name in names.spatial_concepts if "anywhere" in found]
            rows = [*names.global_concepts, *names.spatial_concepts, *third]
            parts = pd.DataFrame(found["contributions"], rows, names.classes)
        by_name = dict(zip(names.spatial_concepts, maps, strict=False))
        return Explanation(probabilities.idxmax(), probabilities, concepts, by_name, parts)

    def save(self, path: StrPath) -> None:
        """One safetensors file, with the backbone's weights, the settings and the names."""
        content = {"backbone": self.backbone.name, "size": self.backbone.size, "settings": self.settings}
        content["own_windows"] = self.backbone._own_windows
        header = {"format": FORMAT, "format_version": str(VERSION)}
        header["model"] = json.dumps(content | {"vocabulary": asdict(self.vocabulary)})
        with atomic(Path(path).expanduser()) as partial:
            save_file(snapshot(self), partial, header)

    @classmethod
    def load(cls, path: StrPath, backbone: Backbone | None = None) -> "ConceptModel":
        """Read a file that `save` wrote.

        backbone: give it only if its name does not say how to build it. Its weights are replaced.
        """
        path = Path(path).expanduser()
        check_file(path, "a saved concept model")
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error
        check_format(path, header, FORMAT, VERSION)
        content = json.loads(header["model"])
        backbone = backbone or Backbone(content["backbone"], content["size"], pretrained=False)
        if not content.get("own_windows"):
            backbone._scale_windows()
        names = Vocabulary(**{key: tuple(value) for key, value in content["vocabulary"].items()})
        model = cls(backbone, names, **content["settings"])
        model.load_state_dict(load_file(path))
        return model
