"""How a network is trained: optimiser, schedule, precision and when to stop."""

import math
from dataclasses import dataclass

import torch

from helpers.base.messages import check_choice, check_count


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of `train`.

    batch_size: over all processes together.
    optimiser: "adamw", or "sgd" with momentum 0.9.
    schedule: "constant", "cosine", or "step", which divides the rate by ten every `step_epochs`.
    warmup_epochs: the rate rises linearly over these.
    patience: stop after this many epochs without a better validation score.
    keep: which epoch's weights the model ends with: the "best" on validation, if there is any, or the "last".
    precision: "float32", or "float16" or "bfloat16" for mixed precision.
    """

    epochs: int
    batch_size: int = 32
    optimiser: str = "adamw"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    schedule: str = "constant"
    step_epochs: int = 30
    warmup_epochs: int = 0
    patience: int | None = None
    keep: str = "best"
    precision: str = "float32"

    def __post_init__(self) -> None:
        for name, least in {"epochs": 1, "batch_size": 1, "step_epochs": 1, "warmup_epochs": 0}.items():
            check_count(name, getattr(self, name), least)
        if self.patience is not None:
            check_count("patience", self.patience)
        check_choice("optimiser", self.optimiser, ["adamw", "sgd"])
        check_choice("schedule", self.schedule, ["constant", "cosine", "step"])
        check_choice("keep", self.keep, ["best", "last"])
        check_choice("precision", self.precision, ["float32", "float16", "bfloat16"])
        for name in ("learning_rate", "weight_decay"):
            if isinstance(value := getattr(self, name), str):  # as YAML reads 1e-3
                raise TypeError(f"{name} must be a number, not the text {value!r}.")
        if not (0 < self.learning_rate < math.inf and 0 <= self.weight_decay < math.inf):
            raise ValueError("learning_rate must be above zero, and weight_decay zero or more.")


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """A function of the step alone, so that a resumed run has no scheduler to restore."""
    warmup = recipe.warmup_epochs * steps_per_epoch
    if step < warmup:
        return recipe.learning_rate * (step + 1) / warmup
    if recipe.schedule == "step":
        return recipe.learning_rate * 0.1 ** (step // steps_per_epoch // recipe.step_epochs)
    if recipe.schedule == "cosine":
        done = (step - warmup) / (recipe.epochs * steps_per_epoch - warmup)
        return recipe.learning_rate * (1 + math.cos(math.pi * done)) / 2
    return recipe.learning_rate


def make_optimiser(recipe: Recipe, model: torch.nn.Module) -> torch.optim.Optimizer:
    parameters = [weight for weight in model.parameters() if weight.requires_grad]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(parameters, recipe.learning_rate, momentum=0.9, weight_decay=recipe.weight_decay)
    return torch.optim.AdamW(parameters, recipe.learning_rate, weight_decay=recipe.weight_decay)
