"""How well a model classifies, and how well its attention matches the annotations. docs/acam.md defines each figure."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import torch

from helpers.acam.data.annotated import BACKGROUND, ConceptData
from helpers.acam.feed import Feed, Tokens
from helpers.acam.fitting import attention_error
from helpers.acam.model import ConceptModel
from helpers.messages import check_count, progress
from helpers.network.hooks import evaluating
from helpers.training.batches import Batches


def evaluate(
    model: ConceptModel, data: ConceptData | Tokens, split: str = "test", *, batch_size: int = 16
) -> pd.Series:
    """Measure a model's accuracy on one split, and how well its attention matches the annotations.

    docs/acam.md defines the figures. Those that a head or a data set lacks are NaN. `.attrs["predictions"]` holds each
    image's predicted class. The model runs on the device where it is.
    """
    check_count("batch_size", batch_size)
    feed = Feed.of(model, data, split)
    if not len(feed):
        raise ValueError(f"The {split!r} split is empty.")
    dense = model.vocabulary.spatial_concepts[-1:] == (BACKGROUND,)
    device = next(model.head.parameters()).device
    model.to(device)  # another model may have moved a shared backbone
    sums: Any = Counter()
    predictions = []
    with evaluating(model), progress("Evaluating", len(feed)) as bar:
        for inputs, targets in Batches(feed, batch_size, 0, 0, device).in_order():
            inputs = inputs if feed.tokens else (model.backbone(inputs), inputs)
            output = model.head(inputs)
            chosen = output["logits"].argmax(1)
            counts = {"images": len(chosen), "right": (chosen == targets["label"]).sum()}
            if "global" in output:
                told = model.head(inputs, targets["global"].where(targets["global"].any(1, keepdim=True), math.nan))
                now_right = told["logits"].argmax(1) == targets["label"]
                counts |= {
                    "right if told": now_right.sum(),
                    "repaired": (now_right & (chosen != targets["label"])).sum(),
                }
                counts |= _global_counts(output["global"], targets["global"] > 0)
            if "spatial" in output:
                counts |= _spatial_counts(output["spatial"], targets["spatial"] > 0, dense)
            sums.update({key: torch.as_tensor(value).cpu().double().numpy() for key, value in counts.items()})
            predictions += chosen.tolist()
            bar.update(len(chosen))

    def share(part: str, whole: Any) -> float:
        with np.errstate(invalid="ignore"):
            return float(pd.Series(np.ravel(np.divide(sums[part], whole))).mean()) if part in sums else math.nan

    figures = {
        "accuracy": share("right", sums["images"]),
        "px_tpr": share("hits", sums["marked"]),
        "px_tpr_chance": share("lucky hits", sums["marked"]),
        "pixel_accuracy": share("cells right", sums["cells"]),
        "iou": share("both", np.where(sums["true"], sums["either"], np.nan)),  # over the concepts that occur
        "attention_error": share("squares", sums["cells"]),
        "concept_error": share("concepts wrong", sums["concepts"]),
        "accuracy_corrected": share("right if told", sums["images"]),
        "errors_repaired": share("repaired", sums["images"] - sums["right"]),
    }
    result = pd.Series(figures)
    result.attrs["predictions"] = predictions
    return result


def _global_counts(scores: torch.Tensor, truth: torch.Tensor) -> dict[str, Any]:
    """Attention has no threshold, so as many concepts are called present as truly are."""
    scores, truth = scores[truth.any(1)], truth[truth.any(1)]
    called = scores.argsort(1, descending=True).argsort(1) < truth.sum(1, keepdim=True)
    return {"concepts wrong": (called != truth).sum(), "concepts": truth.numel()}


def _spatial_counts(attention: torch.Tensor, truth: torch.Tensor, dense: bool) -> dict[str, Any]:
    attention, truth = attention[truth.any(-1)], truth[truth.any(-1)]  # (annotated cells, concepts)
    top = torch.nn.functional.one_hot(attention.argmax(1), truth.shape[1]).bool()
    hit, marked = (top & truth).any(1), ~truth[:, -1] | (not dense)
    counts = {"hits": hit[marked].sum(), "marked": marked.sum(), "lucky hits": truth[marked].sum() / truth.shape[1]}
    counts |= {"cells": torch.tensor(len(truth)), "squares": len(truth) * attention_error(attention, truth.float())}
    if dense:
        counts |= {"cells right": hit.sum(), "both": (top & truth).sum(0)[:-1], "either": (top | truth).sum(0)[:-1]}
        counts["true"] = truth.sum(0)[:-1]
    return counts
