"""One training loop, on Accelerate: on any device, or on several under `accelerate launch`."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn
from torch.utils.data import Dataset

from helpers.base.digests import weights_digest, without_addresses
from helpers.base.files import StrPath
from helpers.base.locks import locked
from helpers.base.messages import check_count, progress
from helpers.base.randomness import seeded
from helpers.data.labelled import numbered_like
from helpers.network.models import Device, card_of, choose_device
from helpers.network.outputs import logits_of
from helpers.training import checkpoints
from helpers.training.batches import Batches, call, to_device
from helpers.training.recipe import Recipe, learning_rate, make_optimiser

Loss = Callable[[Any, Any], torch.Tensor]
Score = Callable[[torch.Tensor, Any], float]


def cross_entropy(output: Any, targets: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits_of(output), targets)


def accuracy(logits: torch.Tensor, targets: torch.Tensor) -> float:
    return float((logits.argmax(1) == targets).double().mean())


def train(
    model: nn.Module,
    data: Dataset,
    recipe: Recipe,
    validation: Dataset | None = None,
    *,
    loss: Loss = cross_entropy,
    score: Score = accuracy,
    after_epoch: Callable[[int], object] | None = None,
    path: StrPath | None = None,
    save_epochs: bool = False,
    seed: int = 0,
    workers: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Train `model` in place on (input, target) pairs, or dicts with a label. It ends on `device`, in evaluation mode.

    Returns a row an epoch: `epoch`, `learning_rate`, `loss` and validation `score`. Epoch 0 is the model as given.

    loss: from the model's output and the targets to one number.
    score: from all the validation logits and targets to one number; higher is better.
    after_epoch: called with each epoch's number, 0 included, in the main process.
    path: a folder for checkpoints. The same call resumes from it, and ends with the weights of an unbroken run.
    save_epochs: also keep every epoch's weights there.
    workers: processes that load data. The result does not depend on them.
    """
    from accelerate import Accelerator, DistributedDataParallelKwargs
    from accelerate.utils import gather_object

    card_of(model)
    if not all(hasattr(x, "__getitem__") and hasattr(x, "__len__") for x in (data, validation or data)):
        raise TypeError("Give train a Dataset with a length, and not a DataLoader: it makes its own batches.")
    if any(isinstance(x, str | Path) for x in (data, validation)):
        raise TypeError(
            "Give train a Dataset, and not a path. For a folder of classes, use data.Labelled.from_classes."
        )
    if any(x is not None and not len(x) for x in (data, validation)):  # type: ignore[arg-type]
        raise ValueError("The training or the validation data is empty. To train without validation, leave it out.")
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be such as helpers.Recipe(epochs=10), not a {type(recipe).__name__}.")
    check_count("seed", seed, 0)
    check_count("workers", workers, 0)
    validation = numbered_like(data, validation)
    if recipe.patience and validation is None or save_epochs and path is None:
        raise ValueError("patience needs validation data, and save_epochs needs a path.")
    # Accelerate fixes its precision once a process, so autocast is ours: a notebook may change it between calls.
    sharing = DistributedDataParallelKwargs(find_unused_parameters=True)  # such as a ViT's mask token
    accelerator = Accelerator(device_placement=False, mixed_precision="no", kwargs_handlers=[sharing])
    rank, world, is_main = accelerator.process_index, accelerator.num_processes, accelerator.is_main_process
    device = accelerator.device if world > 1 else choose_device(device)
    batches, held = (
        None if x is None else Batches(x, recipe.batch_size, seed, workers, device, rank, world)
        for x in (data, validation)
    )
    if batches is None or any(x and len(x.data) < world for x in (batches, held)) or recipe.batch_size % world:
        raise ValueError(f"Each of the {world} processes needs examples, and an equal share of batch_size.")

    folder, key, state = None if path is None else Path(path).expanduser(), {}, None
    with locked(folder, "training") if folder and is_main else nullcontext():
        if folder:
            key = _key(model, recipe, seed, world, loss, score)
            key["data"] = gather_object([x.digest() for x in (batches, held) if x])
            state = checkpoints.load_state(folder, key)
            epochs_left = recipe.epochs + 1 - (len(state["history"]) if state else 0)
            checkpoints.check_disk(folder, model, (1 if state else 2) + save_epochs * epochs_left)
            accelerator.wait_for_everyone()
        run = _Run(model.to(device), recipe, loss, device, accelerator)
        history, best = run.restore(state) if state else ([], None)

        with progress("Training", recipe.epochs * batches.steps, "step") as bar:
            bar.disable = bar.disable or not is_main
            bar.update(max(0, len(history) - 1) * batches.steps)
            while len(history) <= recipe.epochs and not _has_stalled(history, recipe.patience):
                epoch = len(history)
                with seeded(seed, epoch, rank, 2, device=device):
                    rate, mean = run.epoch(batches, epoch, bar) if epoch else (math.nan, math.nan)
                    result = float(score(*run.predict(held))) if held else math.nan
                history.append({"epoch": epoch, "learning_rate": rate, "loss": mean, "score": result})
                bar.set_postfix(epoch=epoch, loss=mean, score=result, refresh=False)
                if recipe.keep == "best" and _best_epoch(history) == epoch:
                    best = checkpoints.snapshot(model)
                if is_main and after_epoch:  # before the checkpoint, so that a crash never skips the call
                    after_epoch(epoch)
                if is_main and folder:
                    if not epoch:  # claim the folder first, or a crash would leave weights that nothing vouches for
                        checkpoints.save_state(folder, run.state() | {"key": key, "history": [], "best": None})
                    if save_epochs:
                        checkpoints.save_weights(folder / f"epoch-{epoch:03}.safetensors", checkpoints.snapshot(model))
                    checkpoints.save_state(folder, run.state() | {"key": key, "history": history, "best": best})
        if best:
            model.load_state_dict(best)
        if is_main and folder:
            checkpoints.save_weights(folder / checkpoints.FINAL, checkpoints.snapshot(model))
    accelerator.wait_for_everyone()
    model.eval().zero_grad()
    return pd.DataFrame(history)


class _Run:
    """The model, with all that changes as it trains."""

    def __init__(self, model: nn.Module, recipe: Recipe, loss: Loss, device: torch.device, accelerator: Any) -> None:
        self.model, self.recipe, self.loss, self.device, self.accelerator = model, recipe, loss, device, accelerator
        self.optimiser = make_optimiser(recipe, [weight for weight in model.parameters() if weight.requires_grad])
        self.scaler = torch.amp.GradScaler(device.type, enabled=recipe.precision == "float16")
        self.shared = accelerator.prepare_model(model) if accelerator.num_processes > 1 else model

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("model", "optimiser", "scaler")}

    def restore(self, state: dict[str, Any]) -> tuple[list[dict[str, float]], checkpoints.Weights | None]:
        if (done := len(state["history"]) - 1) > self.recipe.epochs:
            raise ValueError(f"The run in that folder is at epoch {done}, past epochs={self.recipe.epochs}.")
        for name in ("model", "optimiser", "scaler"):
            getattr(self, name).load_state_dict(state[name])
        return state["history"], state["best"]

    def epoch(self, batches: Batches, epoch: int, bar: Any) -> tuple[float, float]:
        """The last learning rate, and the mean loss."""
        self.shared.train()
        total = torch.zeros((), device=self.device)
        for step, (inputs, targets) in enumerate(batches.shuffled(epoch), (epoch - 1) * batches.steps):
            rate = self.optimiser.param_groups[0]["lr"] = learning_rate(self.recipe, step, batches.steps)
            self.optimiser.zero_grad()
            with self._precision():
                value = self.loss(call(self.shared, self.model, inputs), targets)
            self.scaler.scale(value).backward()
            self.scaler.step(self.optimiser)
            self.scaler.update()
            total += value.detach()
            bar.update()
        mean = float(self.accelerator.reduce(total, "sum")) / batches.steps / batches.world
        if not math.isfinite(mean):
            raise ValueError(f"The loss became {mean} in epoch {epoch}. Lower the learning rate, or check the data.")
        if batches.world > 1:  # each process saw other images, and the main one's statistics are those that are saved
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, 0)
        return rate, mean

    @torch.no_grad()
    def predict(self, batches: Batches) -> tuple[torch.Tensor, Any]:
        """Every process's logits and targets, in the data's order."""
        from accelerate.utils import concatenate, gather_object

        self.model.eval()
        with self._precision():
            outputs = ((call(self.model, self.model, x), y) for x, y in batches.in_order())
            parts = [to_device((logits_of(output).float(), y), "cpu") for output, y in outputs]
        return concatenate(gather_object(parts))

    def _precision(self) -> torch.autocast:
        mixed = self.recipe.precision != "float32"
        return torch.autocast(self.device.type, getattr(torch, self.recipe.precision) if mixed else None, mixed)


def _key(model: nn.Module, recipe: Recipe, seed: int, world: int, loss: Loss, score: Score) -> dict[str, Any]:
    """All but the data that a checkpoint depends on. Unless the schedule depends on it, `epochs` may grow."""
    settings = asdict(recipe) | {"seed": seed, "number of processes": world}
    if recipe.schedule != "cosine":
        del settings["epochs"]
    settings |= {"loss": _identity(loss), "score": _identity(score), "architecture": repr(model).partition("(")[2]}
    settings["frozen layers"] = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    settings["initial weights"] = weights_digest(model)
    return {name: without_addresses(value) for name, value in settings.items()}


def _identity(function: Any) -> str:
    """A function's name, or a loss module's or a partial's settings."""
    if isinstance(function, partial):
        return f"{_identity(function.func)} {function.args} {function.keywords}"
    if isinstance(function, nn.Module):
        return f"{function} {[x for x in vars(function).items() if x[0][0] != '_']} {weights_digest(function)}"
    return getattr(function, "__name__", type(function).__name__)


def _best_epoch(history: list[dict[str, float]]) -> int | None:
    """The first trained epoch with the highest score."""
    scores = {int(row["epoch"]): row["score"] for row in history[1:] if not math.isnan(row["score"])}
    return max(scores, key=scores.__getitem__, default=None)


def _has_stalled(history: list[dict[str, float]], patience: int | None) -> bool:
    return patience is not None and len(history) - 1 - (_best_epoch(history) or 0) >= patience
