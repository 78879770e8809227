"""The training objective: the paper's Eq. 10, as the Concept Transformer (Rigotti et al., 2022) completes it."""

import copy
import math
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from helpers.acam.data.annotated import ConceptData
from helpers.acam.feed import Feed, Tokens
from helpers.acam.heads import Output
from helpers.acam.lookalikes import warn_of_lookalikes
from helpers.acam.model import ConceptModel
from helpers.base.files import StrPath
from helpers.network.models import Device
from helpers.training.loop import accuracy, train
from helpers.training.recipe import Recipe

SPARSITY = 0.5  # the weight of the spatial attention's entropy


def fit(
    model: ConceptModel,
    data: ConceptData | Tokens,
    recipe: Recipe,
    *,
    concept_weight: float = 1.0,
    n_blocks: int | None = None,
    converge: bool = False,
    path: StrPath | None = None,
    seed: int = 0,
    workers: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Train on the "train" split, and return `helpers.train`'s history, scored by accuracy on the "validate" split.

    Given `Tokens`, only the head is trained, with channels dropped at random. Given the data, the model's own copy of
    the backbone is fine-tuned too, with random crops, flips and rotations. `concept_weight` is the paper's lambda.
    Before training, a warning names any classes that the concepts cannot tell apart.

    n_blocks: fine-tune only the backbone's last so many blocks.
    converge: replace the recipe's schedule by one for a linear head or a bottleneck on `Tokens`. It keeps a steady
        rate until the validation score has not risen for 20 epochs, or for at most 25 times the recipe's epochs. The
        score is then the mean logarithm of the true class's probability, since the accuracy of few images stalls early.

    The history's `.attrs["converged"]` says whether the validation score ended the training.
    """
    if not 0 <= concept_weight < math.inf:
        raise ValueError(f"concept_weight must be zero or more, and finite, not {concept_weight}.")
    if isinstance(data, Tokens):
        if n_blocks is not None:
            raise ValueError("Tokens come from a frozen backbone. To fine-tune n_blocks, give the data itself.")
        network, workers = model.head, 0  # tokens on disk are one open file, which processes cannot share
    else:
        network, model.backbone = model, copy.deepcopy(model.backbone)
    training, held = Feed.of(model, data, "train", augment=True), Feed.of(model, data, "validate")
    if model.settings["head"] != "linear":
        warn_of_lookalikes(training.data)
    objective, score = partial(loss, concept_weight=concept_weight), _accuracy
    if converge and len(held):
        rate = 7e-4 if model.settings["head"] == "linear" else 3e-3  # both were chosen on splits of training photos
        patient = {"schedule": "constant", "learning_rate": rate, "patience": 20, "keep": "best"}
        recipe, score = replace(recipe, epochs=25 * recipe.epochs, **patient), _likelihood  # type: ignore[arg-type]
    options = {"path": path, "seed": seed, "workers": workers, "device": device}
    frozen = [] if n_blocks is None else [x for x in model.backbone._before_last_blocks(n_blocks) if x.requires_grad]
    try:
        nn.ParameterList(frozen).requires_grad_(False)
        history = train(network, training, recipe, held or None, loss=objective, score=score, **options)  # type: ignore[arg-type]
    finally:
        nn.ParameterList(frozen).requires_grad_(True)
    model.to(next(model.head.parameters()).device)
    history.attrs["converged"] = bool(history.epoch.max() < recipe.epochs)
    return history


def loss(output: Output, targets: dict[str, torch.Tensor], concept_weight: float = 1.0) -> torch.Tensor:
    total = functional.cross_entropy(output["logits"], targets["label"])
    if "bottleneck" in output:
        present = torch.cat([targets["global"], targets["spatial"].amax(1)], 1)
        parts = (targets["global"], targets["spatial"].flatten(1))
        sizes = (targets["global"].shape[1], targets["spatial"].shape[2])
        known = torch.cat([x.any(1, keepdim=True).expand(-1, n) for x, n in zip(parts, sizes, strict=True)], 1)
        errors = functional.binary_cross_entropy_with_logits(output["bottleneck"], present, reduction="none")
        return total + concept_weight * (errors * known).sum() / known.sum().clamp(min=1)
    for stream in filter(output.__contains__, ("global", "spatial")):
        total = total + concept_weight * attention_error(output[stream], targets[stream])
    if "anywhere" in output:
        total = total + concept_weight * attention_error(output["anywhere"], targets["spatial"].amax(1))
    if "spatial" in output:
        attention = output["spatial"].float()
        total = total - SPARSITY * (attention * attention.clamp(min=1e-12).log()).mean()
    return total


def attention_error(attention: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The squared distance from the true concepts, scaled to sum to 1, averaged over the rows that have any."""
    counts = truth.sum(-1, keepdim=True)
    errors = (attention - truth / counts.clamp(min=1)).square() * (counts > 0)
    return errors.sum() / (counts > 0).sum().clamp(min=1)


def _accuracy(logits: torch.Tensor, targets: dict[str, torch.Tensor]) -> float:
    return accuracy(logits, targets["label"])


def _likelihood(logits: torch.Tensor, targets: dict[str, torch.Tensor]) -> float:
    """Rounded, or else it would creep up for ever once every answer is right."""
    return round(-float(functional.cross_entropy(logits, targets["label"])), 2)
