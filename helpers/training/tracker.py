"""CAV accuracy through a training run, measured without touching the run."""

import hashlib
import itertools
import json
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.digests import bytes_of, differences, sketch, weights_digest
from helpers.base.files import (
    StrPath,
    check_folder_is_ours,
    check_format,
    csv_bytes,
    json_bytes,
    make_folder,
    write_with_copies,
)
from helpers.base.locks import hold
from helpers.base.matrices import Budget
from helpers.base.messages import check_count, check_folder, progress
from helpers.base.randomness import seeded
from helpers.cavs.bank import concept_pairs, distinct_pairs, from_means
from helpers.cavs.summary import Summary, summarise
from helpers.data.images import Item
from helpers.data.sampling import Concepts, Groups, Random, make_plan
from helpers.network.feeding import Batch
from helpers.network.hooks import unwrapped
from helpers.network.models import Device, DType, Preprocess, card_of, independent_copy
from helpers.network.probe import Layers, Probe
from helpers.network.weights import load_weights, read_weights
from helpers.training.loop import keeping_buffers

FORMAT = "conceptbook concept history"
VERSION = 1
RECORD = "concepts.json"
TABLE = "concepts.csv"
COLUMNS = {"step": int, "layer": str, "concept": str, "accuracy": float}
WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")
SUMMED_AT_ONCE = 32  # images, since every addition touches most sets' means
_SAVING = threading.Lock()

Steps = dict[int, dict[str, Any]]  # for each step, its "rows", and the "weights" and "activations" that gave them


class ConceptTracker:
    """Follow how well a network's layers separate concepts from random images as it trains.

    Call `record(step)` from any training loop, and read `history`.

    The images are decoded once, here, and go to a temporary file past `memory_gb`. With a folder as `path`, the
    history is saved at every step, and a new tracker with the same images and settings carries on from it. The
    network runs where it lives unless `device` is given. The other arguments are those of `tcav`.
    """

    def __init__(
        self,
        model: nn.Module,
        layers: Layers,
        concepts: Concepts,
        random: Random,
        n_sets: int = 100,
        set_size: int = 60,
        path: StrPath | None = None,
        *,
        seed: int = 0,
        pool: str | None = None,
        groups: Groups | None = None,
        memory_gb: float = 1.0,
        device: Device = None,
        dtype: DType = None,
        batch_size: int | None = None,
        preprocess: Preprocess | None = None,
    ) -> None:
        self._model = unwrapped(model)
        self._device = device
        self._memory_gb = memory_gb
        self._options: dict[str, Any] = {"layers": layers, "pool": pool, "dtype": dtype, "batch_size": batch_size}
        self._steps: Steps = {}
        self._folder = None if path is None else Path(path).expanduser()
        self._last_seen = b""  # the record, as this tracker last read or wrote it
        if self._folder:
            make_folder(self._folder)
            check_folder_is_ours(self._folder / RECORD, FORMAT, [self._folder / TABLE])

        # Draw the sets once, so that the steps can be compared.
        budget = Budget(memory_gb)
        notices: list[str] = []
        with _undisturbed(self._model):
            probe = self._probe(self._model, preprocess or card_of(model).preprocess)
            plan = make_plan(concepts, random, notices, n_sets=n_sets, set_size=set_size, seed=seed, groups=groups)
            if not any(len(contrast.held_out) for contrast in plan.contrasts):
                raise ValueError(f"set_size={set_size} leaves no concept image to measure accuracy on. Lower it.")
            self._images = _DecodedImages(probe, plan.images, budget)
        for notice in notices:
            warnings.warn(notice, stacklevel=2)

        self._plan = plan
        self._options["layers"] = probe.layers  # as a list, which can be read again
        self._key = {"layers": probe.layers, "pool": pool, "images": self._images.digest, "sampling": plan.digest}
        if self._folder and (self._folder / RECORD).exists():
            self._load(self._folder / RECORD)

    @property
    def history(self) -> pd.DataFrame:
        """`step`, `layer`, `concept`, and the held-out `accuracy` of its FastCAVs, averaged over the random sets."""
        return _table(self._steps)

    def record(self, step: int) -> pd.DataFrame:
        """Measure the model as it is now, and return that step's rows."""
        self._record(self._model, step)
        rows = _table({step: self._steps[step]})
        rows.index += sum(len(entry["rows"]) for other, entry in self._steps.items() if other < step)  # as in `history`
        return rows

    def record_checkpoints(self, checkpoints: StrPath | Mapping[int, StrPath]) -> pd.DataFrame:
        """Measure a copy of the model with each file's weights, and return the whole history.

        Give a folder of files whose names end in their step, such as epoch-3.pt, or a mapping of step to file.
        """
        files = files_by_step(checkpoints)
        model = independent_copy(self._model)
        with progress("Checkpoints", len(files), "file") as bar:
            for step, path in files.items():
                load_weights(model, read_weights(path), path)
                self._record(model, step)
                bar.update()
        return self.history

    def _record(self, model: nn.Module, step: int) -> None:
        check_count("step", step, 0)
        made_by: dict[str, Any] = {"weights": weights_digest(model)}
        with _undisturbed(model):
            self._images.run_through(self._probe(model))
            made_by["activations"] = self._sketch()
            known = self._steps.get(step)
            changed = differences(made_by, known) if known else []
            if known and "activations" in known and not changed:
                return
            steps = self._steps_before(step, changed[0]) if changed else self._steps
            rows = []
            for layer, summary in summarise(self._images, self._plan, Budget(self._memory_gb)).items():
                rows += self._accuracies(layer, summary, step)

        steps = steps | {int(step): made_by | {"rows": rows}}
        if self._folder:
            self._save(self._folder, steps, keep_old=bool(changed))
        self._steps = steps

    def _steps_before(self, step: int, changed: str) -> Steps:
        """A training that went back to a checkpoint has left the later steps behind. Another training has no claim."""
        earlier = {other: entry for other, entry in self._steps.items() if other < step}
        found = f"Step {step} was recorded before, with other {changed}"
        if not earlier and len(self._steps) > 1:
            raise ValueError(f"{found}, so the history is another run's. Build a new tracker, with a path of its own.")
        kept = f" The old history is kept in {_unused_subfolder(self._folder)}." if self._folder else ""
        warnings.warn(f"{found}. It is replaced, and any later steps are dropped.{kept}", stacklevel=4)
        return earlier

    def _probe(self, model: nn.Module, preprocess: Preprocess | None = None) -> Probe:
        return Probe(model, device=self._device or _device_of(model), preprocess=preprocess, **self._options)

    def _sketch(self) -> dict[str, Any]:
        """What the layers make of two images of each concept, and two random ones. It shows a hook or a switch."""
        sets = [0, *(contrast.positive for contrast in self._plan.contrasts)]
        rows = np.concatenate([self._plan.sets[i][:2] for i in sets])
        totals: dict[str, torch.Tensor] = {}
        for _, by_layer in self._images.activations_of(rows):
            for layer, values in by_layer.items():
                totals[layer] = totals.get(layer, 0) + values.sum(0, keepdim=True)
        return sketch(*totals.values())

    def _accuracies(self, layer: str, summary: Summary, step: int) -> list[tuple[str, str, float]]:
        """A diverged or dead layer is no reason to stop someone's training, so it gives NaN and a warning."""
        plan = self._plan
        pairs, spans = concept_pairs(plan)
        try:
            if not summary.is_finite:
                raise ValueError(f"Layer {layer!r} has NaN or infinite activations.")
            bank = from_means(summary, distinct_pairs(summary, layer, pairs))
        except ValueError as error:
            warnings.warn(f"Accuracy is NaN at step {step}. {error}", stacklevel=4)
            return [(layer, contrast.concept, np.nan) for contrast in plan.contrasts]
        rows = []
        for contrast, span in zip(plan.contrasts, spans, strict=True):
            by_random_set = pd.Series(bank.accuracy(plan, contrast, span))
            rows.append((layer, contrast.concept, float(by_random_set.mean())))
        return rows

    def _save(self, folder: Path, steps: Steps, keep_old: bool) -> None:
        """The first to write keeps other processes out. Within one, a tracker that has been overtaken is refused."""
        hold(folder, "tracker", self)
        path = folder / RECORD
        content = json_bytes({"format": FORMAT, "format_version": VERSION, "key": self._key, "steps": steps})
        with _SAVING:
            if path.exists() and path.read_bytes() != self._last_seen:
                raise FileExistsError(
                    f"Another tracker has written to {folder} since this one read it. Give each its own path, or "
                    "build a new tracker there to carry on."
                )
            if keep_old:  # a resumed training cannot be told from a second one with the same start
                aside = _unused_subfolder(folder)
                make_folder(aside)
                write_with_copies(aside / RECORD, self._last_seen, {aside / TABLE: csv_bytes(self.history)}, FORMAT)
            write_with_copies(path, content, {folder / TABLE: csv_bytes(_table(steps))}, FORMAT)
            self._last_seen = content

    def _load(self, path: Path) -> None:
        self._last_seen = path.read_bytes()
        try:
            content = json.loads(self._last_seen)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        check_format(path, content, FORMAT, VERSION)
        if changed := differences(self._key, content["key"]):
            raise ValueError(f"{path} was recorded with other {' and '.join(changed)}. Choose another path.")
        self._steps = {int(step): entry for step, entry in content["steps"].items()}


def _unused_subfolder(folder: Path) -> Path:
    candidates = (folder / f"concepts-earlier-{n}" for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _table(steps: Steps) -> pd.DataFrame:
    rows = [(step, *row) for step in sorted(steps) for row in steps[step]["rows"]]
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


class _DecodedImages:
    """Images that are decoded once, and run through a model many times. Their activations may hold NaN."""

    def __init__(self, probe: Probe, items: Sequence[Item], budget: Budget) -> None:
        digest = hashlib.sha256()
        for start, batch in probe.batches(items, "Decoding"):
            if start == 0:
                probe.capture(batch[:2])  # so that a bad layer shows now, and not after the first epoch
                # An input may be several named tensors. The first image gives each one's shape and type.
                self._first = batch[:1].map(lambda tensor: tensor.cpu().clone()).tensors
                self._stores = {name: budget.allocate(len(items), one.numel()) for name, one in self._first.items()}
            for name, first in self._first.items():
                if name not in batch.tensors or batch.tensors[name].shape[1:] != first.shape[1:]:
                    raise ValueError(f"{items[start]} has another size than the images before it.")
                rows = batch.tensors[name].reshape(len(batch), -1).cpu().float().contiguous()
                self._stores[name][np.arange(start, start + len(batch))] = rows
                digest.update(bytes_of(rows))
        self.digest = digest.hexdigest()
        self._feeder = probe.feeder  # which has learned how the model takes its inputs

    def run_through(self, probe: Probe) -> None:
        probe.feeder.call_as(self._feeder)
        self._probe = probe

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        """As `Probe.activations`, for all the images."""
        return self.activations_of(np.arange(len(items)))

    def activations_of(self, rows: np.ndarray) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        probe = self._probe
        size = probe.batch_size * max(1, SUMMED_AT_ONCE // probe.batch_size)
        with progress("Tracking", len(rows)) as bar:
            for start in range(0, len(rows), size):
                batch = Batch({name: self._read(name, rows[start : start + size]) for name in self._first})
                parts = [part for _, part in probe.in_parts(probe.capture, batch.map(probe.feeder.placed))]
                yield start, {layer: torch.cat([part.pop(layer) for part in parts]) for layer in probe.layers}
                bar.update(len(batch))

    def _read(self, name: str, rows: np.ndarray) -> torch.Tensor:
        first = self._first[name]
        values = self._stores[name][rows, :].reshape(len(rows), *first.shape[1:])
        return values if first.is_floating_point() else values.to(first.dtype)


@contextmanager
def _undisturbed(model: nn.Module) -> Iterator[None]:
    """A probe restores modes and PyTorch's generators. This covers what else a training loop could notice."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError("The model has lazy layers, which the tracker would initialise. Run a batch through it first.")
    try:
        # Some modules, such as quantisers, change their buffers in evaluation mode too.
        with keeping_buffers(model), seeded(0), torch.autocast(_device_of(model).type, enabled=False):
            yield
    finally:
        torch.clear_autocast_cache()  # weights cast without a gradient would be used again by the caller's autocast


def _device_of(model: nn.Module) -> torch.device:
    return next((weight.device for weight in model.parameters()), torch.device("cpu"))


def files_by_step(source: StrPath | Mapping[int, StrPath]) -> dict[int, Path]:
    """Weight files in the order of their steps. In a folder, a file's step is the number that ends its name."""
    if isinstance(source, Mapping):
        return {step: Path(source[step]).expanduser() for step in sorted(source)}

    folder = Path(source).expanduser()
    check_folder(folder, "checkpoints, or a mapping of step to file")
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in WEIGHT_SUFFIXES]
    files = [path for path in files if path.stem[-1].isdecimal() and not path.name.startswith(".")]
    by_step = {int(re.findall(r"\d+", path.stem)[-1]): path for path in files}
    # `loss=0.35.ckpt` ends in a number too, but not in a step.
    patterns = {re.sub(r"\d+", "", path.name) for path in files if not re.search(r"\d\.\d+$", path.stem)}
    if len(patterns) != 1 or len(by_step) < len(files):
        names = ", ".join(path.name for path in files[:4])
        problem = f"the steps of {names} are unclear" if files else "there are none"
        raise ValueError(
            f"Checkpoints in {source} need names that end in their step and are otherwise alike, such as epoch-3.pt, "
            f"but {problem}. Or give a mapping of step to file."
        )
    return dict(sorted(by_step.items()))
