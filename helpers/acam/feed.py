"""Annotated images as a model's inputs and targets, with a frozen backbone's tokens computed once."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from helpers.acam.annotations import ConceptData, View
from helpers.acam.backbone import Backbone
from helpers.acam.model import ConceptModel
from helpers.base.digests import differences, sketch, weights_digest
from helpers.base.matrices import Budget
from helpers.data.images import items_of
from helpers.network.hooks import evaluating
from helpers.network.models import Device, DType
from helpers.network.probe import Probe, check_finite

DROPOUT = 0.3  # the share of a frozen backbone's channels that each training image loses, in place of augmentation
Targets = dict[str, torch.Tensor]  # "label"; "global" (global concepts); and "spatial" (patches, spatial concepts)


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
        self.data = data
        self._made_by = self._key(backbone)
        self._was_on_cpu = next(backbone.parameters()).is_cpu
        self._shape = (1 + math.prod(backbone.grid), backbone.width)
        self._store = Budget(memory_gb).allocate(len(data), math.prod(self._shape))
        probe = Probe(backbone, ..., device=device, dtype=dtype, batch_size=batch_size, preprocess=backbone.preprocess)
        items = items_of(data.images)
        for start, batch in probe.batches(items, "Tokens"):
            rows = probe.output(batch).raw.flatten(1).cpu().float()
            check_finite("tokens", items[start:], backbone.name, rows.sum(1))
            self._store[np.arange(start, start + len(rows))] = rows

    def _key(self, backbone: Backbone) -> dict[str, Any]:
        """What the tokens depend on. A few images' own tokens show a hook or a switch, which no weight does."""
        weight = next(backbone.parameters())
        images = self.data.images
        some = torch.stack([backbone.preprocess(images[row]) for row in (0, len(images) // 2, len(images) - 1)])
        with evaluating(backbone):
            tokens = backbone(some.to(weight))
        files = [example.path.stat() for example in self.data.examples if example.path]
        return {
            "weights": weights_digest(backbone),
            "size": backbone.size,
            "image files": [(file.st_size, file.st_mtime_ns) for file in files],
            "outputs": sketch(tokens),
        }

    def _check(self, backbone: Backbone) -> None:
        # The backbone may have moved to a GPU since, which rounds otherwise.
        tolerance = 1e-4 if self._was_on_cpu and next(backbone.parameters()).is_cpu else 1e-2
        if changed := differences(self._key(backbone), self._made_by, tolerance):
            raise ValueError(
                f"These tokens came from another backbone than the model's, or from other images: they differ in the "
                f"{changed[0]}. Make them again."
            )

    def _read(self, row: int) -> torch.Tensor:
        return self._store[np.array([row]), :].reshape(self._shape)


class Feed(torch.utils.data.Dataset):
    """One split, as pairs of input and targets: for the whole model or, from `Tokens`, for its head.

    On macOS and Windows each worker is sent a copy every epoch, so it holds no weights, and no other split.
    """

    def __init__(self, model: ConceptModel, source: ConceptData | Tokens, split: str, *, augment: bool = False) -> None:
        data = source.data if isinstance(source, Tokens) else source
        if data.vocabulary != model.vocabulary:
            raise ValueError("The model was built for other classes or concepts than these data have.")
        self.tokens = source if isinstance(source, Tokens) else None
        if self.tokens:
            self.tokens._check(model.backbone)
        self.rows = data.rows(split)
        self.data = replace(data, examples=[data.examples[row] for row in self.rows])
        self.grid = model.backbone.grid
        self.preprocess = partial(model.backbone._colours.prepare, size=model.backbone.size)
        self.needs_images = not self.tokens or getattr(model.head, "pyramid", None) is not None
        self.augment = augment

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, i: int) -> tuple[Any, Targets]:
        example = self.data.examples[i]
        # Stored tokens cannot be cropped or turned.
        view = View.random(self.data.mirrors) if self.augment and not self.tokens else self.data.view
        cells = example.cells(len(self.data.vocabulary.spatial_concepts), self.grid, view)
        targets = {
            "label": torch.tensor(example.label),
            "global": torch.tensor(example.present, dtype=torch.float32),
            "spatial": torch.tensor(cells, dtype=torch.float32),
        }
        image = self.preprocess(view.picture(example.load())) if self.needs_images else torch.empty(0)
        if not self.tokens:
            return image, targets
        tokens = self.tokens._read(self.rows[i])  # (1 + patches, width)
        kept = torch.nn.functional.dropout(torch.ones(tokens.shape[1]), DROPOUT, training=self.augment)
        return (tokens * kept, image), targets
