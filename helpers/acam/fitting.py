"""Training a head, by the paper's Eq. 10 as the Concept Transformer (Rigotti et al., 2022) completes it."""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import pandas as pd
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from helpers.acam.annotations import ConceptData
from helpers.acam.backbone import Backbone
from helpers.acam.feed import Feed, Targets, Tokens
from helpers.acam.heads import HeadOutput
from helpers.acam.last_blocks import FromBlockInputs
from helpers.acam.lookalikes import warn_of_lookalikes
from helpers.acam.model import ConceptModel
from helpers.base.files import StrPath
from helpers.base.messages import check_count
from helpers.network.models import Device, independent_copy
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

    n_blocks: fine-tune only the backbone's last so many blocks. Given `Tokens` that were made with `n_blocks` too,
        the earlier blocks do not run again, and there is no augmentation.
    converge: replace the recipe's schedule by one for a linear head or a bottleneck on `Tokens`. It keeps a steady
        rate until the validation score has not risen for 20 epochs, or for at most 25 times the recipe's epochs. The
        score is then the mean logarithm of the true class's probability, since the accuracy of few images stalls early.

    The history's `.attrs["converged"]` says whether the validation score ended the training.
    """
    if not 0 <= concept_weight < math.inf:
        raise ValueError(f"concept_weight must be zero or more, and finite, not {concept_weight}.")
    if n_blocks is not None:
        check_count("n_blocks", n_blocks, 1, model.backbone.n_blocks)
    if isinstance(data, Tokens):
        if n_blocks and n_blocks > data.n_blocks:
            raise ValueError(
                f"These tokens were made with n_blocks={data.n_blocks}. To fine-tune {n_blocks}, make them with "
                f"n_blocks={n_blocks}, or give the data itself."
            )
        workers = 0  # tokens on disk are one open file, which processes cannot share

    from_blocks = n_blocks is not None
    training = Feed(model, data, "train", augment=True, from_blocks=from_blocks)
    validation = Feed(model, data, "validate", from_blocks=from_blocks)
    network = _network_to_train(model, data, n_blocks)
    is_linear = model.settings["head"] == "linear"
    if not is_linear:
        warn_of_lookalikes(training.data)

    score = _accuracy
    if converge and len(validation):
        rate = 7e-4 if is_linear else 3e-3  # both were chosen on splits of training photos
        epochs = 25 * recipe.epochs
        recipe = replace(recipe, epochs=epochs, schedule="constant", learning_rate=rate, patience=20, keep="best")
        score = _likelihood

    earlier = [] if n_blocks is None else model.backbone._before_last_blocks(n_blocks)
    frozen = nn.ParameterList(weight for weight in earlier if weight.requires_grad)
    frozen.requires_grad_(False)
    try:
        history = train(
            network,
            training,
            recipe,
            validation if len(validation) else None,
            loss=partial(loss, concept_weight=concept_weight),
            score=score,
            path=path,
            seed=seed,
            workers=workers,
            device=device,
        )
    finally:
        frozen.requires_grad_(True)
    model._gather()
    history.attrs["converged"] = bool(history.epoch.max() < recipe.epochs)
    return history


def _network_to_train(model: ConceptModel, data: ConceptData | Tokens, n_blocks: int | None) -> nn.Module:
    """The part of the model that takes what these data hold."""
    if isinstance(data, Tokens) and n_blocks is None:
        return model.head
    # Other models may share the backbone that was given.
    model.backbone = cast(Backbone, independent_copy(model.backbone))
    return FromBlockInputs(model, data.n_blocks) if isinstance(data, Tokens) else model


def loss(output: HeadOutput, targets: Targets, concept_weight: float = 1.0) -> torch.Tensor:
    """What `fit` minimises: the class's cross-entropy, the concepts' error, and the spatial attention's entropy.

    output: what a `ConceptModel` returns.
    targets: the "label" (n,), and ones and zeros for the "global" (n, concepts) and "spatial" (n, patches, concepts).
    """
    total = cross_entropy(output["logits"], targets["label"])
    if "bottleneck" in output:
        return total + _bottleneck_loss(output["bottleneck"], targets, concept_weight)
    for stream in ("global", "spatial"):
        if stream in output:
            total = total + concept_weight * attention_error(output[stream], targets[stream])
    if "anywhere" in output:
        total = total + concept_weight * attention_error(output["anywhere"], targets["spatial"].amax(1))
    if "spatial" in output:
        attention = output["spatial"].float()
        entropy = -(attention * attention.clamp(min=1e-12).log()).mean()
        total = total + SPARSITY * entropy
    return total


def attention_error(attention: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The squared distance from the true concepts, scaled to sum to 1, averaged over the rows that have any."""
    n_true = truth.sum(-1, keepdim=True)
    is_annotated = n_true > 0
    wanted = truth / n_true.clamp(min=1)
    errors = (attention - wanted).square() * is_annotated
    return errors.sum() / is_annotated.sum().clamp(min=1)


def _bottleneck_loss(scores: torch.Tensor, targets: Targets, concept_weight: float) -> torch.Tensor:
    """Binary cross-entropy over the concepts. Where an image has none of one kind, that kind is not annotated."""
    kinds = [targets["global"], targets["spatial"].amax(1)]  # each (n, concepts)
    present = torch.cat(kinds, dim=1)
    is_annotated = torch.cat([kind.any(1, keepdim=True).expand_as(kind) for kind in kinds], dim=1)
    errors = binary_cross_entropy_with_logits(scores, present, reduction="none") * is_annotated
    return concept_weight * errors.sum() / is_annotated.sum().clamp(min=1)


# A checkpoint holds the names of `loss` and of these two, so renaming one stops stored trainings from resuming.


def _accuracy(logits: torch.Tensor, targets: Targets) -> float:
    return accuracy(logits, targets["label"])


def _likelihood(logits: torch.Tensor, targets: Targets) -> float:
    """Rounded, or else it would creep up for ever once every answer is right."""
    return round(-float(cross_entropy(logits, targets["label"])), 2)
