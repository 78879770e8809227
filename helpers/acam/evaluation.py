"""How well a model classifies, and how well its attention matches the annotations. docs/acam.md defines each figure."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.functional import one_hot

from helpers.acam.annotations import BACKGROUND, ConceptData
from helpers.acam.feed import Feed, Tokens
from helpers.acam.last_blocks import LastBlocks
from helpers.acam.model import ConceptModel
from helpers.base.messages import check_count, progress
from helpers.network.hooks import evaluating
from helpers.training.batches import Batches

Counts = dict[str, torch.Tensor]  # each has a row for each image
REPORTED = ("right", "repaired", "hits", "marked", "cells_right", "cells")  # the counts that `compare` reads


def evaluate(
    model: ConceptModel, data: ConceptData | Tokens, split: str = "test", *, batch_size: int = 16
) -> pd.Series:
    """Measure a model's accuracy on one split, and how well its attention matches the annotations.

    docs/acam.md defines the figures. Those that a head or a data set lacks are NaN. `.attrs["predictions"]` holds each
    image's predicted class, and `.attrs["images"]` its counts, for `compare`. The model runs on the device where it is.
    Given `Tokens` that were made with `n_blocks`, only those blocks of its backbone run, and they may have been tuned.
    """
    check_count("batch_size", batch_size)
    feed = Feed(model, data, split, from_blocks=True)
    if not len(feed):
        raise ValueError(f"The {split!r} split is empty.")
    counts = _count(model, feed, batch_size)

    def share(part: str, whole: str) -> float:
        if part not in counts or not counts[whole].any():
            return math.nan
        return float(counts[part].sum() / counts[whole].sum())

    iou = math.nan
    if "intersection" in counts and counts["occurs"].any():
        occurs = counts["occurs"].any(0)  # (concepts,)
        iou = np.mean(counts["intersection"].sum(0)[occurs] / counts["union"].sum(0)[occurs])

    figures = pd.Series(
        {
            "accuracy": share("right", "images"),
            "px_tpr": share("hits", "marked"),
            "px_tpr_chance": share("hits_by_chance", "marked"),
            "pixel_accuracy": share("cells_right", "cells"),
            "iou": iou,
            "attention_error": share("squared_error", "annotated"),
            "concept_error": share("concepts_wrong", "concepts"),
            "accuracy_corrected": share("right_if_corrected", "images"),
            "errors_repaired": share("repaired", "wrong"),
        }
    )
    by_image = {name: counts[name].astype(int).tolist() for name in REPORTED if name in counts}
    figures.attrs["predictions"] = counts["prediction"].astype(int).tolist()
    figures.attrs["images"] = {"image": list(range(len(feed)))} | by_image
    return figures


def _count(model: ConceptModel, feed: Feed, batch_size: int) -> dict[str, np.ndarray]:
    """Run the model on every image, and count what it gets right in each."""
    has_masks = model.vocabulary.spatial_concepts[-1:] == (BACKGROUND,)
    batches = Batches(feed, batch_size, seed=0, workers=0, device=model._gather())
    to_tokens: Callable[[torch.Tensor], torch.Tensor] = nn.Identity()
    if not feed.tokens:
        to_tokens = model.backbone
    elif feed.n_blocks:
        to_tokens = LastBlocks(model.backbone, feed.n_blocks)

    parts = defaultdict(list)
    with evaluating(model), progress("Evaluating", len(feed)) as bar:
        for inputs, targets in batches.in_order():
            given, images = inputs if feed.tokens else (inputs, inputs)
            tokens = model.head.fuse(to_tokens(given), images)
            output = model.head.classify(tokens)
            prediction = output["logits"].argmax(1)
            right = prediction == targets["label"]
            counts = {"prediction": prediction, "images": torch.ones_like(right), "right": right, "wrong": ~right}

            if "global" in output:
                # Classify again with the true global concepts, where an image has any.
                truth = targets["global"]
                corrections = torch.where(truth.any(1, keepdim=True), truth, math.nan)
                corrected = model.head.classify(tokens, corrections)["logits"].argmax(1)
                counts["right_if_corrected"] = corrected == targets["label"]
                counts["repaired"] = counts["right_if_corrected"] & ~right
                counts |= _global_counts(output["global"], truth > 0)
            if "spatial" in output:
                counts |= _spatial_counts(output["spatial"], targets["spatial"] > 0, has_masks)

            for name, values in counts.items():
                parts[name].append(values.cpu().double().numpy())
            bar.update(len(prediction))
    return {name: np.concatenate(values) for name, values in parts.items()}


def _global_counts(scores: torch.Tensor, truth: torch.Tensor) -> Counts:
    """Both are (n, concepts). Attention has no threshold, so as many concepts are called present as truly are."""
    ranks = scores.argsort(1, descending=True).argsort(1)
    called = ranks < truth.sum(1, keepdim=True)
    return {"concepts_wrong": (called != truth).sum(1), "concepts": truth.any(1) * truth.shape[1]}


def _spatial_counts(attention: torch.Tensor, truth: torch.Tensor, has_masks: bool) -> Counts:
    """Both are (n, cells, concepts). With masks, the last concept is the background."""
    n_concepts = truth.shape[-1]
    n_true = truth.sum(-1)  # (n, cells)
    annotated = n_true > 0
    marked = annotated & ~truth[..., -1] if has_masks else annotated
    strongest = one_hot(attention.argmax(-1), n_concepts).bool() & annotated[..., None]
    hit = (strongest & truth).any(-1)
    errors = (attention - truth / n_true.clamp(min=1)[..., None]).square().sum(-1)
    counts = {
        "annotated": annotated.sum(1),
        "marked": marked.sum(1),
        "hits": (hit & marked).sum(1),
        "hits_by_chance": (n_true * marked).sum(1) / n_concepts,
        "squared_error": (errors * annotated).sum(1),
    }
    if has_masks:
        counts["cells"] = annotated.sum(1)
        counts["cells_right"] = hit.sum(1)
        # These three are (n, concepts), without the background.
        counts["intersection"] = (strongest & truth).sum(1)[:, :-1]
        counts["union"] = (strongest | truth).sum(1)[:, :-1]
        counts["occurs"] = truth.any(1)[:, :-1]
    return counts
