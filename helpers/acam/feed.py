"""Annotated images as a model's inputs and targets, with a frozen backbone's tokens computed once."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from helpers.acam.annotations import ConceptData, View
from helpers.acam.backbone import Backbone
from helpers.acam.last_blocks import LastBlocks, block_inputs
from helpers.acam.model import ConceptModel
from helpers.base.digests import differences, sketch, weights_digest
from helpers.base.matrices import Budget
from helpers.base.messages import check_count
from helpers.data.images import items_of
from helpers.network.hooks import evaluating
from helpers.network.models import Device, DType
from helpers.network.probe import Probe, check_finite

DROPOUT = 0.3  # the share of a frozen backbone's channels that each training image loses, in place of augmentation
Targets = dict[str, torch.Tensor]  # "label"; "global" (global concepts); and "spatial" (patches, spatial concepts)


class Tokens:
    """A frozen backbone's tokens for all of `data`. Give it to `fit` and `evaluate` in the data's place.

    Any number of heads can share it. It goes to a temporary file past `memory_gb`.

    n_blocks: also keep what enters the backbone's last so many blocks. `fit(..., n_blocks=...)` can then tune those,
        and `evaluate` can mark the tuned model, without running the earlier blocks again.
    """

    def __init__(
        self,
        backbone: Backbone,
        data: ConceptData,
        *,
        n_blocks: int = 0,
        memory_gb: float = 1.0,
        device: Device = None,
        dtype: DType = None,
        batch_size: int | None = None,
    ) -> None:
        check_count("n_blocks", n_blocks, 0, backbone.n_blocks)
        self.data = data
        self.n_blocks = n_blocks
        self._was_on_cpu = next(backbone.parameters()).is_cpu

        budget = Budget(memory_gb)
        self._shape = (1 + math.prod(backbone.grid), backbone.width)
        self._store = budget.allocate(len(data), math.prod(self._shape))
        if n_blocks:
            self._block_shape = LastBlocks(backbone, n_blocks).input_shape
            self._block_store = budget.allocate(len(data), math.prod(self._block_shape))
        self._made_by = {n: self._key(backbone, n) for n in {0, n_blocks}}  # by the blocks that may change

        probe = Probe(backbone, ..., device=device, dtype=dtype, batch_size=batch_size, preprocess=backbone.preprocess)
        running = cast(Backbone, probe.model)  # a copy, if it had to move
        items = items_of(data.images)
        for start, batch in probe.batches(items, "Tokens"):
            rows = np.arange(start, start + len(batch))
            with block_inputs(running, n_blocks) as found:
                tokens = probe.output(batch).raw.flatten(1).cpu().float()
            check_finite("tokens", items[start:], backbone.name, tokens.sum(1))
            self._store[rows] = tokens
            if n_blocks:
                self._block_store[rows] = found[-1].flatten(1).cpu().float()  # trial passes may come before it

    def _key(self, backbone: Backbone, n_blocks: int) -> dict[str, Any]:
        """What all but the last `n_blocks` depend on. A few images show a hook or a switch, which no weight does."""
        weight = next(backbone.parameters())
        images = self.data.images
        some = torch.stack([backbone.preprocess(images[row]) for row in (0, len(images) // 2, len(images) - 1)])
        with evaluating(backbone), block_inputs(backbone, n_blocks) as found:
            tokens = backbone(some.to(weight))
        frozen = nn.ParameterList(backbone._before_last_blocks(n_blocks)) if n_blocks else backbone
        files = [example.path.stat() for example in self.data.examples if example.path]
        return {
            "weights": weights_digest(frozen),
            "size": backbone.size,
            "image files": [(file.st_size, file.st_mtime_ns) for file in files],
            "outputs": sketch(found[0] if n_blocks else tokens),
        }

    def _check(self, backbone: Backbone, n_blocks: int) -> None:
        """Refuse a backbone that differs anywhere but in its last `n_blocks`."""
        # The backbone may have moved to a GPU since, which rounds otherwise.
        tolerance = 1e-4 if self._was_on_cpu and next(backbone.parameters()).is_cpu else 1e-2
        if changed := differences(self._key(backbone, n_blocks), self._made_by[n_blocks], tolerance):
            raise ValueError(
                f"These tokens came from another backbone than the model's, or from other images: they differ in the "
                f"{changed[0]}. Make them again."
            )

    def _read(self, row: int) -> torch.Tensor:
        return self._store[np.array([row]), :].reshape(self._shape)

    def _read_block_input(self, row: int) -> torch.Tensor:
        return self._block_store[np.array([row]), :].reshape(self._block_shape)


class Feed(torch.utils.data.Dataset):
    """One split, as pairs of input and targets: for the whole model or, from `Tokens`, for its head.

    With `from_blocks`, the input is what enters the blocks that the `Tokens` were made for, with no augmentation.
    On macOS and Windows each worker is sent a copy every epoch, so it holds no weights, and no other split.
    """

    def __init__(
        self,
        model: ConceptModel,
        source: ConceptData | Tokens,
        split: str,
        *,
        augment: bool = False,
        from_blocks: bool = False,
    ) -> None:
        data = source.data if isinstance(source, Tokens) else source
        if data.vocabulary != model.vocabulary:
            raise ValueError("The model was built for other classes or concepts than these data have.")
        self.tokens = source if isinstance(source, Tokens) else None
        self.n_blocks = self.tokens.n_blocks if self.tokens and from_blocks else 0  # that have yet to run
        if self.tokens:
            self.tokens._check(model.backbone, self.n_blocks)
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
        if self.n_blocks:
            return (self.tokens._read_block_input(self.rows[i]), image), targets
        tokens = self.tokens._read(self.rows[i])  # (1 + patches, width)
        kept = torch.nn.functional.dropout(torch.ones(tokens.shape[1]), DROPOUT, training=self.augment)
        return (tokens * kept, image), targets
