"""A backbone with a head: it classifies, explains, saves and loads."""

import json
import math
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn

from helpers.acam.annotations import ConceptData, Vocabulary
from helpers.acam.backbone import Backbone, Colours
from helpers.acam.heads import HEADS, AttentionHead, BottleneckHead, Head, HeadOutput, LinearHead
from helpers.acam.modules import MAX_SIDE, check_votes
from helpers.base.files import StrPath, check_format
from helpers.base.messages import check_choice, check_count, check_file
from helpers.base.randomness import seeded
from helpers.data.images import load_images
from helpers.network.hooks import evaluating
from helpers.network.models import Card
from helpers.network.weights import load_weights
from helpers.training.checkpoints import save_weights

FORMAT = "conceptbook concept model"
VERSION = 1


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
        names = data.vocabulary if isinstance(data, ConceptData) else data
        check_choice("head", head, HEADS)
        check_count("n_heads", n_heads)
        check_count("seed", seed, 0)
        check_votes(len(names.global_concepts) + len(names.spatial_concepts), len(names.classes))
        if pyramid_size is not None:
            check_count("pyramid_size", pyramid_size, 16, MAX_SIDE)
        if not math.isfinite(float(psi)):
            raise ValueError(f"psi must be a finite number, not {psi}.")

        self.backbone = backbone
        self.vocabulary = names
        self.card = Card(f"{head} on {backbone.name}", backbone.preprocess, names.classes)
        self.settings: dict[str, Any] = {
            "head": head,
            "psi": float(psi),
            "n_heads": int(n_heads),
            "pyramid_size": pyramid_size and int(pyramid_size),
        }
        with seeded(seed):
            if head == "linear":
                self.head: Head = LinearHead(backbone.width, names)
            elif head == "cbm":
                self.head = BottleneckHead(backbone.width, names)
            else:
                self.head = AttentionHead(head, backbone.width, backbone.grid, names, psi, n_heads, pyramid_size)
        self.to(next(backbone.parameters()).device).eval()

    def forward(self, images: torch.Tensor, corrections: torch.Tensor | None = None) -> HeadOutput:
        """For prepared images, the "logits" and whatever concept scores the head has. For a picture, use `explain`."""
        return self.head((self.backbone(images), images), corrections)

    def explain(self, image: Image.Image | StrPath, corrections: Mapping[str, bool] | None = None) -> Explanation:
        """Classify one picture. `corrections` says of some global concepts whether they are really present."""
        names = self.vocabulary
        corrections = corrections or {}
        pictures = load_images(image)
        if len(pictures) > 1:
            raise ValueError(f"explain takes one image, not {len(pictures)}.")
        if corrections and self.settings["head"] == "linear":
            raise ValueError("A linear head has no concepts to correct.")
        for name in corrections:
            check_choice("global concept", name, names.global_concepts)
        absent = [name for name, is_present in corrections.items() if not is_present]
        if absent and len(absent) == len(names.global_concepts) and isinstance(self.head, AttentionHead):
            warnings.warn(
                "Attention must rest on some concept, so the global concepts cannot all be absent. "
                "This is the model's own answer, without your corrections.",
                stacklevel=2,
            )

        device = self._gather()
        prepared = self.backbone.preprocess(pictures[0]).to(device)
        stated = torch.tensor([float(corrections.get(name, math.nan)) for name in names.global_concepts], device=device)
        with evaluating(self):
            batch = self(prepared[None], stated[None])
        output = {key: value[0].cpu().double() for key, value in batch.items()}

        # Give every number its name.
        probabilities = pd.Series(output["logits"].softmax(0), index=names.classes)
        concepts = pd.Series(dtype=float)
        if "global" in output:
            concepts = pd.Series(output["global"], index=names.global_concepts)
        maps = {}
        if "spatial" in output:
            grids = output["spatial"].T.unflatten(1, self.backbone.grid)  # (concepts, rows, columns)
            maps = dict(zip(names.spatial_concepts, grids.numpy(), strict=True))
        contributions = pd.DataFrame(columns=names.classes)
        if "contributions" in output:
            rows = [*names.global_concepts, *names.spatial_concepts]
            if "anywhere" in output:
                rows += [f"{name} (anywhere)" for name in names.spatial_concepts]
            contributions = pd.DataFrame(output["contributions"], index=rows, columns=names.classes)
        return Explanation(probabilities.idxmax(), probabilities, concepts, maps, contributions)

    def _gather(self) -> torch.device:
        """Bring the backbone to the head's device, since another model may have moved a shared one."""
        device = next(self.head.parameters()).device
        self.to(device)
        return device

    def save(self, path: StrPath) -> None:
        """One safetensors file, with the backbone's weights, the settings and the names. It replaces no other kind."""
        content = {
            "backbone": self.backbone.name,
            "size": self.backbone.size,
            "colours": self.backbone._colours,
            "settings": self.settings,
            "own_windows": self.backbone._own_windows,
            "vocabulary": asdict(self.vocabulary),
        }
        header = {"format": FORMAT, "format_version": str(VERSION), "model": json.dumps(content)}
        save_weights(Path(path).expanduser(), self, header)

    @classmethod
    def load(cls, path: StrPath, backbone: Backbone | None = None) -> "ConceptModel":
        """Read a file that `save` wrote.

        backbone: give it only if its name does not say how to build it. Its weights and preprocessing are replaced.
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
        backbone.float()  # or else tuned weights would be rounded as they are copied in
        if "colours" in content:
            backbone._colours = Colours(*content["colours"])
        if not content.get("own_windows"):
            backbone._scale_windows()
        names = Vocabulary(**{key: tuple(value) for key, value in content["vocabulary"].items()})
        model = cls(backbone, names, **content["settings"])
        load_weights(model, load_file(path), path)
        return model
