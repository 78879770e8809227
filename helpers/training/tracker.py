"""CAV accuracy through a training run, measured without touching the run."""

import copy
import hashlib
import json
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.base.digests import bytes_of, differences, weights_digest
from helpers.base.files import StrPath, check_format, csv_bytes, json_bytes, make_folder, write_with_copies
from helpers.base.locks import hold
from helpers.base.matrices import Budget, Rows
from helpers.base.messages import check_count, progress
from helpers.base.randomness import seeded
from helpers.cavs.bank import concept_pairs, distinct_pairs, from_means
from helpers.cavs.summary import Summary, summarise
from helpers.data.images import Item
from helpers.data.sampling import Concepts, Groups, Random, make_plan
from helpers.network.feeding import Batch
from helpers.network.hooks import unwrapped
from helpers.network.models import Device, DType, Preprocess, card_of
from helpers.network.probe import Layers, Probe
from helpers.network.weights import load_weights, read_weights
from helpers.training.checkpoints import numbered

FORMAT, VERSION = "conceptbook concept history", 1
_COLUMNS = {"step": int, "layer": str, "concept": str, "accuracy": float}
_BATCH = 32  # activations are summed this many at a time, since every addition touches most sets' means
_SAVING = threading.Lock()

Steps = dict[int, dict[str, Any]]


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
        preprocess = preprocess or card_of(model).preprocess
        self._model, self._device, self._memory_gb = unwrapped(model), device, memory_gb
        self._options: dict[str, Any] = {"layers": layers, "pool": pool, "dtype": dtype, "batch_size": batch_size}
        self._folder = None if path is None else Path(path).expanduser()
        self._steps: Steps = {}
        self._saved, self._holds = b"", False  # the file as this tracker last saw it, and whether it has the lock
        if self._folder:
            make_folder(self._folder)
        budget, notices = Budget(memory_gb), []  # type: ignore[var-annotated]
        with _undisturbed(self._model):
            probe = self._probe(self._model, preprocess)
            self._plan = make_plan(
                concepts, random, notices, n_sets=n_sets, set_size=set_size, seed=seed, groups=groups
            )
            if not any(len(c.held_out) for c in self._plan.contrasts):
                raise ValueError(f"set_size={set_size} leaves no concept image to measure accuracy on. Lower it.")
            self._images = _Decoded(probe, self._plan.images, budget)
        self._options["layers"] = probe.layers
        self._key = {"layers": probe.layers, "pool": pool, "images": self._images.digest, "sampling": self._plan.digest}
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        if self._folder:
            self._resume(self._folder / "concepts.json")

    @property
    def history(self) -> pd.DataFrame:
        """`step`, `layer`, `concept`, and the held-out `accuracy` of its FastCAVs, averaged over the random sets."""
        return _table(self._steps)

    def record(self, step: int) -> pd.DataFrame:
        """Measure the model as it is now, and return that step's rows."""
        return self._record(self._model, step)

    def record_checkpoints(self, checkpoints: StrPath | Mapping[int, StrPath]) -> pd.DataFrame:
        """Measure a copy of the model with each file's weights, and return the whole history.

        Give a folder of files whose names end in their step, such as epoch-3.pt, or a mapping of step to file.
        """
        files, model = numbered(checkpoints), copy.deepcopy(self._model)
        with progress("Checkpoints", len(files), "file") as bar:
            for step, path in files.items():
                load_weights(model, read_weights(path), path)
                self._record(model, step)
                bar.update()
        return self.history

    def _record(self, model: nn.Module, step: int) -> pd.DataFrame:
        check_count("step", step, 0)
        weights, known = weights_digest(model), self._steps.get(step)
        if not known or known["weights"] != weights:
            with _undisturbed(model):
                source = self._images.through(self._probe(model))
                summaries = summarise(source, self._plan, Budget(self._memory_gb))
                rows = [row for layer, summary in summaries.items() for row in self._accuracies(layer, summary, step)]
            if known:
                later = ", but the later steps may be another run's" * (max(self._steps) > step)
                warnings.warn(
                    f"Step {step} was recorded before, with other weights. It is replaced{later}.", stacklevel=3
                )
            steps = self._steps | {int(step): {"weights": weights, "rows": rows}}
            if self._folder:
                self._save(self._folder, steps)
            self._steps = steps
        start = sum(len(entry["rows"]) for other, entry in self._steps.items() if other < step)
        table = _table({step: self._steps[step]})
        return table.set_axis(table.index + start)

    def _save(self, folder: Path, steps: Steps) -> None:
        """The first to write keeps other processes out. Within one, a tracker that has been overtaken is refused."""
        if not self._holds:
            hold(folder, "tracker", self)
            self._holds = True
        path = folder / "concepts.json"
        content = json_bytes({"format": FORMAT, "format_version": VERSION, "key": self._key, "steps": steps})
        with _SAVING:
            if path.exists() and path.read_bytes() != self._saved:
                raise FileExistsError(
                    f"Another tracker has written to {folder} since this one read it. Give each its own path, or "
                    "build a new tracker there to carry on."
                )
            write_with_copies(path, content, {folder / "concepts.csv": csv_bytes(_table(steps))})
            self._saved = content

    def _probe(self, model: nn.Module, preprocess: Preprocess | None = None) -> Probe:
        device = self._device or next((weight.device for weight in model.parameters()), "cpu")
        return Probe(model, device=device, preprocess=preprocess, **self._options)

    def _accuracies(self, layer: str, summary: Summary, step: int) -> list[tuple[str, str, float]]:
        """A diverged or dead layer is no reason to stop someone's training, so it gives NaN and a warning."""
        pairs, spans = concept_pairs(self._plan)
        try:
            if not summary.is_finite:
                raise ValueError(f"Layer {layer!r} has NaN or infinite activations.")
            bank = from_means(summary, distinct_pairs(summary, layer, pairs))
        except ValueError as error:
            warnings.warn(f"Accuracy is NaN at step {step}. {error}", stacklevel=4)
            return [(layer, contrast.concept, np.nan) for contrast in self._plan.contrasts]
        return [
            (layer, contrast.concept, float(pd.Series(bank.accuracy(self._plan, contrast, span)).mean()))
            for contrast, span in zip(self._plan.contrasts, spans, strict=True)
        ]

    def _resume(self, path: Path) -> None:
        if not path.exists():
            return
        self._saved = path.read_bytes()
        try:
            content = json.loads(self._saved)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        check_format(path, content, FORMAT, VERSION)
        if changed := differences(self._key, content["key"]):
            raise ValueError(f"{path} was recorded with other {' and '.join(changed)}. Choose another path.")
        self._steps = {int(step): entry for step, entry in content["steps"].items()}


def _table(steps: Steps) -> pd.DataFrame:
    rows = [(step, *row) for step, entry in sorted(steps.items()) for row in entry["rows"]]
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


class _Decoded:
    """A source whose images are decoded once. Unlike a probe's own, its activations may hold NaN."""

    def __init__(self, probe: Probe, items: Sequence[Item], budget: Budget) -> None:
        self.probe, digest = probe, hashlib.sha256()
        self._feeder = probe.feeder
        for start, batch in probe.batches(items, "Decoding"):
            if not start:
                probe.capture(batch[:2])  # so that a bad layer shows now, and not after the first epoch
                self._like = batch[:1].map(lambda x: x.cpu().clone()).tensors
                self._stores = {name: budget.allocate(len(items), x.numel()) for name, x in self._like.items()}
            for name, like in self._like.items():
                if name not in batch.tensors or batch.tensors[name].shape[1:] != like.shape[1:]:
                    raise ValueError(f"{items[start]} has another size than the images before it.")
                rows = batch.tensors[name].reshape(len(batch), -1).cpu().float().contiguous()
                self._stores[name][np.arange(start, start + len(batch))] = rows
                digest.update(bytes_of(rows))
        self.digest = digest.hexdigest()

    def through(self, probe: Probe) -> Self:
        probe.feeder.call_as(self._feeder)
        self.probe = probe
        return self

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        probe, n = self.probe, len(items)
        size = probe.batch_size * max(1, _BATCH // probe.batch_size)
        with progress("Tracking", n) as bar:
            for start in range(0, n, size):
                rows = np.arange(start, min(n, start + size))
                batch = Batch({name: self._read(name, rows) for name in self._like}).map(probe.feeder.placed)
                parts = [part for _, part in probe.in_parts(probe.capture, batch)]
                yield start, {layer: torch.cat([part.pop(layer) for part in parts]) for layer in probe.layers}
                bar.update(len(rows))

    def _read(self, name: str, rows: np.ndarray) -> torch.Tensor:
        like = self._like[name]
        values = Rows(self._stores[name], rows).read().reshape(len(rows), *like.shape[1:])
        return values if like.is_floating_point() else values.to(like.dtype)


@contextmanager
def _undisturbed(model: nn.Module) -> Iterator[None]:
    """A probe restores modes and PyTorch's generators. This covers what else a training loop could notice."""
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError("The model has lazy layers, which the tracker would initialise. Run a batch through it first.")
    buffers = [(x, name, old, old.clone()) for x in model.modules() for name, old in x.named_buffers(recurse=False)]
    kind = next((weight.device.type for weight in model.parameters()), "cpu")
    try:
        with seeded(0), torch.autocast(kind, enabled=False):
            yield
    finally:
        torch.clear_autocast_cache()  # weights cast without a gradient would be used again by the caller's autocast
        for module, name, buffer, values in buffers:  # some modules, such as quantisers, learn in evaluation too
            setattr(module, name, buffer)
            if not torch.equal(buffer, values):
                buffer.data = values
