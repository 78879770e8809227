"""How well a model classifies, and how well its attention matches the annotations. docs/acam.md defines each figure."""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd
import torch

from helpers.acam.data.annotated import BACKGROUND, ConceptData
from helpers.acam.feed import Feed, Tokens
from helpers.acam.fitting import attention_error
from helpers.acam.model import ConceptModel
from helpers.base.messages import check_count, progress
from helpers.network.hooks import evaluating
from helpers.training.batches import Batches


def evaluate(
    model: ConceptModel, data: ConceptData | Tokens, split: str = "test", *, batch_size: int = 16
) -> pd.Series:
    """Measure a model's accuracy on one split, and how well its attention matches the annotations.

    docs/acam.md defines the figures. Those that a head or a data set lacks are NaN. `.attrs["predictions"]` holds each
    image's predicted class, and `.attrs["images"]` its counts, for `compare`. The model runs on the device where it is.
    """
    check_count("batch_size", batch_size)
    feed = Feed.of(model, data, split)
    if not len(feed):
        raise ValueError(f"The {split!r} split is empty.")
    dense = model.vocabulary.spatial_concepts[-1:] == (BACKGROUND,)
    device = next(model.head.parameters()).device
    model.to(device)  # another model may have moved a shared backbone
    sums: Any = Counter()
    images: dict[str, list[int]] = defaultdict(list)
    predictions = []
    with evaluating(model), progress("Evaluating", len(feed)) as bar:
        for inputs, targets in Batches(feed, batch_size, 0, 0, device).in_order():
            inputs = inputs if feed.tokens else (model.backbone(inputs), inputs)
            output = model.head(inputs)
            chosen = output["logits"].argmax(1)
            each, counts = {"right": chosen == targets["label"]}, {"images": len(chosen)}
            if "global" in output:
                told = model.head(inputs, targets["global"].where(targets["global"].any(1, keepdim=True), math.nan))
                now_right = told["logits"].argmax(1) == targets["label"]
                each["repaired"], counts["right if told"] = now_right & ~each["right"], now_right.sum()
                counts |= _global_counts(output["global"], targets["global"] > 0)
            if "spatial" in output:
                each |= _hits(output["spatial"], targets["spatial"] > 0, dense)
                counts |= _spatial_counts(output["spatial"], targets["spatial"] > 0, dense)
            for key, values in each.items():
                images[key] += values.int().tolist()
                counts[key] = values.sum()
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
        "pixel_accuracy": share("cells_right", sums["cells"]),
        "iou": share("both", np.where(sums["true"], sums["either"], np.nan)),  # over the concepts that occur
        "attention_error": share("squares", sums["annotated"]),
        "concept_error": share("concepts wrong", sums["concepts"]),
        "accuracy_corrected": share("right if told", sums["images"]),
        "errors_repaired": share("repaired", sums["images"] - sums["right"]),
    }
    result = pd.Series(figures)
    result.attrs = {"predictions": predictions, "images": {"image": list(range(len(feed))), **images}}
    return result


def _global_counts(scores: torch.Tensor, truth: torch.Tensor) -> dict[str, Any]:
    """Attention has no threshold, so as many concepts are called present as truly are."""
    scores, truth = scores[truth.any(1)], truth[truth.any(1)]
    called = scores.argsort(1, descending=True).argsort(1) < truth.sum(1, keepdim=True)
    return {"concepts wrong": (called != truth).sum(), "concepts": truth.numel()}


def _hits(attention: torch.Tensor, truth: torch.Tensor, dense: bool) -> dict[str, torch.Tensor]:
    """For each image, the cells that count, and those of them whose strongest concept is a true one."""
    hit, annotated = truth.gather(-1, attention.argmax(-1, keepdim=True))[..., 0], truth.any(-1)
    marked = annotated & ~truth[..., -1] if dense else annotated
    counts = {"hits": (hit & marked).sum(1), "marked": marked.sum(1)}
    return counts | ({"cells_right": hit.sum(1), "cells": annotated.sum(1)} if dense else {})


def _spatial_counts(attention: torch.Tensor, truth: torch.Tensor, dense: bool) -> dict[str, Any]:
    attention, truth = attention[truth.any(-1)], truth[truth.any(-1)]  # (annotated cells, concepts)
    counts = {"lucky hits": truth[~truth[:, -1] | (not dense)].sum() / truth.shape[1], "annotated": len(truth)}
    counts["squares"] = len(truth) * attention_error(attention, truth.float())
    if dense:
        top = torch.nn.functional.one_hot(attention.argmax(1), truth.shape[1]).bool()
        counts |= {"both": (top & truth).sum(0)[:-1], "either": (top | truth).sum(0)[:-1], "true": truth.sum(0)[:-1]}
    return counts
