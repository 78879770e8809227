"""One training loop: on any device, or on several under `accelerate launch`."""

import hashlib
import math
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from helpers.base.digests import bytes_of, differences, sketch, weights_digest, without_addresses
from helpers.base.files import StrPath
from helpers.base.locks import locked
from helpers.base.messages import check_count, progress
from helpers.base.randomness import seeded
from helpers.data.labelled import numbered_like, source_digests
from helpers.network.hooks import evaluating, forget_caches
from helpers.network.models import Device, card_of, choose_device
from helpers.network.outputs import logits_of
from helpers.training import checkpoints
from helpers.training.batches import Batches, all_tensors, call
from helpers.training.recipe import Recipe, learning_rate, make_optimiser

Loss = Callable[[Any, Any], torch.Tensor]
Score = Callable[[torch.Tensor, Any], float]


def cross_entropy(output: Any, targets: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits_of(output), targets)


def accuracy(logits: torch.Tensor, targets: torch.Tensor) -> float:
    if logits.shape[1] == 1 or targets.ndim != 1:
        raise ValueError("Accuracy needs a logit for each class, and one class number an example. Give your own score.")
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
    after_epoch: called with each epoch's number, 0 included, in the main process and in evaluation mode.
    path: a folder for checkpoints. The same call resumes from it, and ends with the weights of an unbroken run.
    save_epochs: also keep every epoch's weights there.
    workers: processes that load data. The result does not depend on them.
    """
    # Not an Accelerator, whose precision is set once for a whole process, and may be the user's own.
    from accelerate import PartialState
    from accelerate.utils import gather_object, parse_flag_from_env

    _check_arguments(model, data, recipe, validation)
    check_count("seed", seed, 0)
    check_count("workers", workers, 0)
    if save_epochs and path is None:
        raise ValueError("save_epochs needs a path.")
    folder = None if path is None else Path(path).expanduser()
    processes = PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"))
    is_main = processes.is_main_process
    device = processes.device if processes.num_processes > 1 else choose_device(device)

    def batches_of(dataset: Any) -> Batches:
        n_processes = processes.num_processes
        if len(dataset) < n_processes or recipe.batch_size % n_processes:
            raise ValueError(f"Each of the {n_processes} processes needs examples, and an equal share of batch_size.")
        return Batches(dataset, recipe.batch_size, seed, workers, device, processes.process_index, n_processes)

    renumbered = numbered_like(data, validation)
    held_out = None if validation is None else batches_of(Subset(renumbered, _unseen_rows(validation, data)))
    trainer = Trainer(model.to(device), recipe, loss, score, batches_of(data), held_out)
    own_folder = folder if is_main else None  # every process reads the folder, and only the main one writes there

    with locked(own_folder, "training") if own_folder else nullcontext():
        if folder:
            state = checkpoints.load_state(folder)
            epochs_left = recipe.epochs + 1 - (len(state["history"]) if state else 0)
            checkpoints.check_disk(folder, model, (1 if state else 2) + save_epochs * epochs_left)
            trainer.key = _key(trainer)
            digests = [batches_of(own).digest() for own in (data, renumbered) if own is not None]
            trainer.key["data"] = gather_object(digests)  # so every process has read before any writes
            if state:
                _check_key(trainer.key, state["key"], folder)
                trainer.restore(state)
        if own_folder and not trainer.history:  # claim it, or a crash would leave files that nothing vouches for
            checkpoints.save_state(own_folder, trainer.state())

        for epoch in trainer.epochs():
            if is_main and after_epoch:  # before the checkpoint, so that a crash never skips the call
                after_epoch(epoch)
            if own_folder:
                if save_epochs:
                    checkpoints.save_weights(own_folder / f"epoch-{epoch:03}.safetensors", model)
                (own_folder / checkpoints.FINAL).unlink(missing_ok=True)  # those of a shorter run, now passed
                checkpoints.save_state(own_folder, trainer.state())

        if trainer.best_weights:
            model.load_state_dict(trainer.best_weights)
        forget_caches(model)
        if own_folder:
            checkpoints.save_history(own_folder, trainer.history)
            checkpoints.save_weights(own_folder / checkpoints.FINAL, model)
    processes.wait_for_everyone()
    model.eval().zero_grad()
    return pd.DataFrame(trainer.history)


@dataclass
class Trainer:
    """The model, with all that changes as it trains."""

    model: nn.Module
    recipe: Recipe
    loss: Loss
    score: Score
    batches: Batches
    held_out: Batches | None

    def __post_init__(self) -> None:
        self.optimiser = make_optimiser(self.recipe, self.model)
        self.scaler = torch.amp.GradScaler(self.batches.device.type, enabled=self.recipe.precision == "float16")
        self.history: list[dict[str, float]] = []
        self.best_weights: checkpoints.Weights | None = None
        self.key: dict[str, Any] = {}  # what a checkpoint depends on
        self.last_scored: tuple[torch.Size, Any] | None = None  # the validation logits' shape, and the targets

    @cached_property
    def first_score(self) -> float:
        with self.seeded(epoch=0):
            return self.validate()

    def epochs(self) -> Iterator[int]:
        """Train to the end, and pause after each epoch with its number."""
        network = self.model
        if self.batches.n_processes > 1:  # some weights may go unused, such as a ViT's mask token
            network = nn.parallel.DistributedDataParallel(self.model, find_unused_parameters=True)

        with progress("Training", self.recipe.epochs * self.batches.steps, "step") as bar:
            bar.disable = bar.disable or self.batches.rank > 0
            bar.update(max(0, len(self.history) - 1) * self.batches.steps)
            while len(self.history) <= self.recipe.epochs and not self._has_stalled():
                epoch = len(self.history)
                row = {"epoch": epoch, "learning_rate": math.nan, "loss": math.nan, "score": math.nan}
                if epoch == 0:
                    row["score"] = self.first_score
                else:
                    with self.seeded(epoch):
                        row["loss"] = self._one_epoch(network, epoch, bar)
                        row["learning_rate"] = self.optimiser.param_groups[0]["lr"]
                        row["score"] = self.validate()
                self.history.append(row)
                bar.set_postfix(epoch=epoch, loss=row["loss"], score=row["score"], refresh=False)
                if self.recipe.keep == "best" and self._best_epoch() == epoch:
                    self.best_weights = checkpoints.snapshot(self.model)
                self.model.eval()  # so that `after_epoch` cannot move batch normalisation's statistics
                yield epoch

    def _one_epoch(self, network: nn.Module, epoch: int, bar: Any) -> float:
        """One pass over the training data. Returns the mean loss."""
        batches = self.batches
        network.train()
        total = torch.zeros((), device=batches.device)
        for step, (inputs, targets) in enumerate(batches.shuffled(epoch), start=(epoch - 1) * batches.steps):
            self.optimiser.param_groups[0]["lr"] = learning_rate(self.recipe, step, batches.steps)
            self.optimiser.zero_grad()
            with self.precision():
                value = self.loss(call(network, inputs), targets)
            self.scaler.scale(value).backward()
            self.scaler.step(self.optimiser)
            self.scaler.update()
            total += value.detach()
            bar.update()

        if batches.n_processes > 1:
            torch.distributed.all_reduce(total)
            # Each process saw other images, and the main one's statistics are those that are saved.
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, 0)
        mean = float(total) / batches.steps / batches.n_processes
        if not math.isfinite(mean):
            raise ValueError(f"The loss became {mean} in epoch {epoch}. Lower the learning rate, or check the data.")
        return mean

    def validate(self) -> float:
        """The score of every process's logits together, in the data's order."""
        from accelerate.utils import concatenate, gather_object, send_to_device

        if self.held_out is None:
            return math.nan
        parts = []
        with evaluating(self.model.eval()), self.precision():
            for inputs, targets in self.held_out.in_order():
                logits = logits_of(call(self.model, inputs))
                parts.append(send_to_device((logits.float(), targets), "cpu"))
        logits, targets = concatenate(gather_object(parts))
        self.last_scored = (logits.shape, targets)
        return float(self.score(logits, targets))

    def _best_epoch(self) -> int | None:
        """The first trained epoch with the highest score."""
        scores = {int(row["epoch"]): row["score"] for row in self.history[1:] if not math.isnan(row["score"])}
        return max(scores, key=scores.__getitem__, default=None)

    def _has_stalled(self) -> bool:
        epochs_since_best = len(self.history) - 1 - (self._best_epoch() or 0)
        return self.recipe.patience is not None and epochs_since_best >= self.recipe.patience

    def seeded(self, epoch: int) -> AbstractContextManager[None]:
        return seeded(self.batches.seed, epoch, self.batches.rank, 2, device=self.batches.device)

    def precision(self) -> torch.autocast:
        is_mixed = self.recipe.precision != "float32"
        dtype = getattr(torch, self.recipe.precision) if is_mixed else None
        return torch.autocast(self.batches.device.type, dtype, enabled=is_mixed)

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "history": self.history,
            "best": self.best_weights,
            "key": self.key,
        }

    def restore(self, state: dict[str, Any]) -> None:
        last_epoch = len(state["history"]) - 1
        if last_epoch > self.recipe.epochs:
            raise ValueError(f"The run in that folder is at epoch {last_epoch}, past epochs={self.recipe.epochs}.")
        self.model.load_state_dict(state["model"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.scaler.load_state_dict(state["scaler"])
        self.history = state["history"]
        self.best_weights = state["best"]


# Before training


def _check_arguments(model: nn.Module, data: Any, recipe: Recipe, validation: Any) -> None:
    card_of(model)  # refuses what is not a model
    for name, weight in model.named_parameters():
        if weight.requires_grad and weight.dtype in (torch.float16, torch.bfloat16):
            raise ValueError(
                f"The model's {name} is {weight.dtype}, in which small steps are rounded away. Call model.float() "
                "first. For mixed precision, set the recipe's precision."
            )
    for dataset in [data] if validation is None else [data, validation]:
        if isinstance(dataset, str) or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
            raise TypeError(
                "Give train a Dataset with a length, and not a DataLoader or a path. For a folder of classes, use "
                "data.Labelled.from_classes."
            )
        if not len(dataset):
            raise ValueError("The training or the validation data is empty. To train without validation, leave it out.")
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be such as helpers.Recipe(epochs=10), not a {type(recipe).__name__}.")
    if recipe.patience and validation is None:
        raise ValueError("patience needs validation data.")


def _unseen_rows(validation: Any, data: Any) -> list[int]:
    """The validation examples that are not also trained on, unless the training data itself was asked for."""
    if validation is data:
        return list(range(len(data)))
    trained_on = set(_identities(data))
    rows = [row for row, identity in enumerate(_identities(validation)) if identity not in trained_on]
    if not rows:
        raise ValueError("Every validation image is in the training data too. The two must not overlap.")
    if n_shared := len(validation) - len(rows):
        warnings.warn(
            f"{n_shared} of the {len(validation)} validation images are in both sets, and do not count in the score.",
            stacklevel=3,
        )
    return rows


def _identities(data: Any) -> list[Any]:
    """A value for each example, which its copies share. Where images are out of reach, it is the example's place."""
    if isinstance(data, Subset):
        whole = _identities(data.dataset)
        return [whole[row] for row in data.indices]
    if isinstance(data, ConcatDataset):
        return [identity for part in data.datasets for identity in _identities(part)]
    if isinstance(data, TensorDataset):
        return [hashlib.sha256(bytes_of(image)).digest() for image in data.tensors[0]]
    return source_digests(data) or [(id(data), row) for row in range(len(data))]


# Whether a folder holds this training


def _key(trainer: Trainer) -> dict[str, Any]:
    """All but the data that a checkpoint depends on."""
    model = trainer.model
    settings = asdict(trainer.recipe)
    if trainer.recipe.schedule != "cosine":  # no other schedule depends on it, so it may grow
        del settings["epochs"]
    settings |= {
        "seed": trainer.batches.seed,
        "number of processes": trainer.batches.n_processes,
        "loss": _described(trainer.loss),
        "score": _described(trainer.score),
        "architecture": repr(model).partition("(")[2],
        "frozen layers": [name for name, weight in model.named_parameters() if not weight.requires_grad],
        "initial weights": weights_digest(model),
    }
    return {name: without_addresses(value) for name, value in settings.items()} | _behaviour(trainer)


def _described(function: Any) -> str:
    """A function's name, or a loss module's or a partial's settings."""
    if isinstance(function, partial):
        return f"{_described(function.func)} {function.args} {function.keywords}"
    if isinstance(function, nn.Module):
        settings = [(name, value) for name, value in vars(function).items() if not name.startswith("_")]
        return f"{function} {settings} {weights_digest(function)}"
    return getattr(function, "__name__", type(function).__name__)


def _behaviour(trainer: Trainer) -> dict[str, Any]:
    """What the model, the loss and the score do, since no name shows a hook, a switch or the body of a lambda."""
    model = trainer.model
    first_share = replace(trainer.batches, workers=0, rank=0)
    device = first_share.device
    inputs, targets = next(first_share.shuffled(epoch=1))
    with keeping_buffers(model), seeded(0, device=device):
        with evaluating(model), trainer.precision():
            outputs = [torch.atleast_1d(tensor)[:4] for tensor in all_tensors(call(model, inputs))]
        # A trial step, which changes no weight. Its gradients tell two losses apart even where their values agree.
        model.train().zero_grad()
        with trainer.precision():
            value = trainer.loss(call(model, inputs), targets)
        value.backward()
    sizes = [float(weight.grad.norm()) for weight in model.parameters() if weight.grad is not None]
    model.zero_grad()

    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type} {platform.machine()}"
    behaviour = {
        "hardware": f"{hardware}, PyTorch {torch.__version__}",
        "model's outputs": sketch(*outputs),
        "first step's loss or gradients": sketch(value, torch.tensor([sizes])),
    }
    if trainer.score is not accuracy:
        behaviour["score before training"] = sketch(torch.tensor(trainer.first_score))
        if trainer.last_scored:
            behaviour["score of random outputs"] = _score_sketch(trainer.score, *trainer.last_scored)
    return behaviour


def _score_sketch(score: Score, shape: torch.Size, targets: Any) -> dict[str, Any]:
    """An untrained model may get the same value from two scores, such as 0.5 for both accuracy and AUC."""
    draws = torch.from_numpy(np.random.RandomState(0).randn(3, *shape)).float()
    with seeded(0):
        try:
            values = [float(score(logits, targets)) for logits in draws]
        except (ValueError, RuntimeError):  # it may take only probabilities
            values = [math.nan]
    return sketch(torch.tensor(values))


def _check_key(key: dict[str, Any], stored: dict[str, Any], folder: Path) -> None:
    is_exact = key["hardware"].startswith("cpu") and key["precision"] == "float32"
    if key["hardware"] != stored.get("hardware"):
        # Another device draws other dropout masks, and rounds otherwise, so only the outputs can be compared.
        skipped = ("hardware", "first step's loss or gradients", "score before training")
        key = {name: value for name, value in key.items() if name not in skipped}
        is_exact = False
    changed = differences(key, stored, tolerance=1e-3 if is_exact else 5e-2)
    # Other settings, weights or data change the behaviour too, and are then the cause to name.
    changed = [name for name in changed if not isinstance(key[name], dict)] or changed
    if changed:
        advice = "Choose another folder."
        if changed == ["initial weights"]:
            advice = "To resume it, build the model anew, with the seed that it had. Or choose another folder."
        raise ValueError(f"{folder} holds a run that differs in its {', '.join(changed)}. {advice}")


@contextmanager
def keeping_buffers(model: nn.Module) -> Iterator[None]:
    """Afterwards, the model's buffers are as they were, such as batch normalisation's statistics."""
    kept = []
    for module in model.modules():
        kept += [(module, name, buffer, buffer.clone()) for name, buffer in module.named_buffers(recurse=False)]
    try:
        yield
    finally:
        for module, name, buffer, values in kept:
            setattr(module, name, buffer)
            if not torch.equal(buffer, values):
                buffer.data = values
