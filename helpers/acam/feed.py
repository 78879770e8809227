"""Annotated images as a model's inputs and targets, with a frozen backbone's tokens computed once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from helpers.acam.backbone import Backbone
from helpers.acam.data.annotated import ConceptData
from helpers.acam.data.views import View
from helpers.acam.model import ConceptModel
from helpers.base.digests import weights_digest
from helpers.base.matrices import Budget, Rows
from helpers.data.images import items_of
from helpers.network.models import Device, DType
from helpers.network.probe import Probe, check_finite

DROPOUT = 0.3  # the share of a frozen backbone's channels that each training image loses, in place of augmentation


class Tokens:
    """A frozen backbone's tokens for all of `data`. Give it to `fit` and `evaluate` in the data's place.

    Any number of heads can share it. It goes to a temporary file past `memory_gb`.
    """

    def __init__(
        self,
        backbone: Backbone,
        data: ConceptData,
        *,
        memory_gb: float = 1.0,
        device: Device = None,
        dtype: DType = None,
        batch_size: int | None = None,
    ) -> None:
        self.data, self._made_by = data, (weights_digest(backbone), backbone.size)
        self._shape = (1 + backbone.grid[0] * backbone.grid[1], backbone.width)
        self._store = Budget(memory_gb).allocate(len(data), self._shape[0] * self._shape[1])
        probe = Probe(backbone, ..., device=device, dtype=dtype, batch_size=batch_size, preprocess=backbone.preprocess)
        items = items_of(data.images)
        for start, batch in probe.batches(items, "Tokens"):
            rows = probe.output(batch).raw.flatten(1).cpu().float()
            check_finite("tokens", items[start:], backbone.name, rows.sum(1))
            self._store[np.arange(start, start + len(rows))] = rows


@dataclass(frozen=True)
class Feed(torch.utils.data.Dataset):
    """One split, as pairs of input and targets: for the whole model, or with `tokens`, for its head.

    On macOS and Windows each worker is sent a copy every epoch, so it holds no weights, and no other split.
    """

    data: ConceptData
    rows: np.ndarray  # where its examples are in `tokens`
    backbone: Backbone
    tokens: Tokens | None
    needs_images: bool
    augment: bool

    @classmethod
    def of(cls, model: ConceptModel, source: ConceptData | Tokens, split: str, augment: bool = False) -> "Feed":
        tokens, data = (source, source.data) if isinstance(source, Tokens) else (None, source)
        if data.vocabulary != model.vocabulary:
            raise ValueError("The model was built for other classes or concepts than these data have.")
        if tokens and tokens._made_by != (weights_digest(model.backbone), model.backbone.size):
            raise ValueError("These tokens came from another backbone than the model's, or at another size.")
        needs_images = not tokens or getattr(model.head, "pyramid", None) is not None
        rows = data.rows(split)
        own = replace(data, examples=[data.examples[row] for row in rows])
        return cls(own, rows, model.backbone._without_network(), tokens, needs_images, augment)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, i: int) -> tuple[Any, dict[str, torch.Tensor]]:
        example = self.data.examples[i]
        view = View.random(self.data.mirrors) if self.augment and not self.tokens else self.data.view
        targets = {"label": torch.tensor(example.label), "global": torch.tensor(example.present, dtype=torch.float32)}
        cells = example.cells(len(self.data.vocabulary.spatial_concepts), self.backbone.grid, view)
        targets["spatial"] = torch.tensor(cells, dtype=torch.float32)
        image = self.backbone.preprocess(view.picture(example.load())) if self.needs_images else torch.empty(0)
        if not self.tokens:
            return image, targets
        tokens = Rows(self.tokens._store, self.rows[i : i + 1]).read().reshape(self.tokens._shape)
        kept = torch.nn.functional.dropout(torch.ones(tokens.shape[1]), DROPOUT, self.augment)
        return (tokens * kept, image), targets
