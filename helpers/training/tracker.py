"""CAV accuracy through a training run, measured without touching the run."""

import copy
import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.cavs.bank import concept_pairs, distinct_pairs, from_means
from helpers.cavs.summary import Summary, summarise
from helpers.data.images import Item
from helpers.data.sampling import Concepts, Groups, Random, make_plan
from helpers.digests import bytes_of, differences, weights_digest
from helpers.files import StrPath, check_format, write_csv, write_json
from helpers.matrices import Budget, Rows, Store
from helpers.messages import check_count, progress
from helpers.network.models import Preprocess, card_of, load_weights
from helpers.network.probe import Device, DType, Layers, Probe
from helpers.randomness import seeded
from helpers.training.checkpoints import numbered

FORMAT, VERSION = "conceptbook concept history", 1
_COLUMNS = {"step": int, "layer": str, "concept": str, "accuracy": float}
_BATCH = 32  # activations are summed this many at a time, since every addition touches most sets' means


class ConceptTracker:
    """Call `record(step)` from any training loop, and read `history`.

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
        self._model, self._device, self._memory_gb = _unwrapped(model), device, memory_gb
        self._options: dict[str, Any] = {"layers": layers, "pool": pool, "dtype": dtype, "batch_size": batch_size}
        self._folder = None if path is None else Path(path).expanduser()
        self._steps: dict[int, dict[str, Any]] = {}
        budget, notices = Budget(memory_gb), []  # type: ignore[var-annotated]
        with _undisturbed(self._model):
            probe = self._probe(self._model, preprocess)
            self._plan = make_plan(
                concepts, random, notices, n_sets=n_sets, set_size=set_size, seed=seed, groups=groups
            )
            if not any(len(c.held_out) for c in self._plan.contrasts):
                raise ValueError(f"set_size={set_size} leaves no concept image to measure accuracy on. Lower it.")
            digest = hashlib.sha256()
            for start, batch in probe.batches(self._plan.images, "Decoding"):
                if not start:
                    probe.capture(batch)  # so that a bad layer shows now, and not after the first epoch
                    self._shape, store = batch.shape[1:], budget.allocate(len(self._plan.images), batch[0].numel())
                if batch.shape[1:] != self._shape:
                    raise ValueError(f"{self._plan.images[start]} has another size than the images before it.")
                store[np.arange(start, start + len(batch))] = rows = batch.flatten(1).cpu().float().contiguous()
                digest.update(bytes_of(rows))
        self._store, self._options["layers"] = store, probe.layers
        self._key = {"layers": probe.layers, "pool": pool, "images": digest.hexdigest(), "sampling": self._plan.digest}
        for notice in notices:
            warnings.warn(notice, stacklevel=2)
        if self._folder:
            self._resume(self._folder / "concepts.json")

    @property
    def history(self) -> pd.DataFrame:
        """`step`, `layer`, `concept`, and the held-out `accuracy` of its FastCAVs, averaged over the random sets."""
        rows = [(step, *row) for step, entry in sorted(self._steps.items()) for row in entry["rows"]]
        return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)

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
                load_weights(model, path)
                self._record(model, step)
                bar.update()
        return self.history

    def _record(self, model: nn.Module, step: int) -> pd.DataFrame:
        check_count("step", step, 0)
        weights, known = weights_digest(model), self._steps.get(step)
        if not known or known["weights"] != weights:
            with _undisturbed(model):
                source = _Decoded(self._probe(model), self._store, self._shape)
                summaries = summarise(source, self._plan, Budget(self._memory_gb))
                rows = [row for layer, summary in summaries.items() for row in self._accuracies(layer, summary, step)]
            if known:
                later = ", but the later steps may be another run's" * (max(self._steps) > step)
                warnings.warn(
                    f"Step {step} was recorded before, with other weights. It is replaced{later}.", stacklevel=3
                )
            self._steps[int(step)] = {"weights": weights, "rows": rows}
            if self._folder:
                header = {"format": FORMAT, "format_version": VERSION, "key": self._key}
                write_json(self._folder / "concepts.json", header | {"steps": self._steps}, None)
                write_csv(self._folder / "concepts.csv", self.history)
        return self.history.query("step == @step")

    def _probe(self, model: nn.Module, preprocess: Preprocess | None = None) -> Probe:
        device = self._device or next((weight.device for weight in model.parameters()), "cpu")
        return Probe(model, device=device, preprocess=preprocess, **self._options)

    def _accuracies(self, layer: str, summary: Summary, step: int) -> list[tuple[str, str, float]]:
        """A diverged or dead layer is no reason to stop someone's training, so it gives NaN and a warning."""
        pairs, spans = concept_pairs(self._plan)
        try:
            if not (np.isfinite(summary.gram).all() and np.isfinite(summary.products).all()):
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
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            return
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from error
        check_format(path, content, FORMAT, VERSION)
        if changed := differences(self._key, content["key"]):
            raise ValueError(f"{path} was recorded with other {' and '.join(changed)}. Choose another path.")
        self._steps = {int(step): entry for step, entry in content["steps"].items()}


@dataclass(frozen=True)
class _Decoded:
    """The activations of images that were decoded before. Unlike a probe's own, they may hold NaN."""

    probe: Probe
    store: Store
    shape: torch.Size

    def activations(self, items: Sequence[Item]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        probe, n = self.probe, len(items)
        size = probe.batch_size * max(1, _BATCH // probe.batch_size)
        with progress("Tracking", n) as bar:
            for start in range(0, n, size):
                images = Rows(self.store, np.arange(start, min(n, start + size))).read().unflatten(1, self.shape)
                parts = [probe.capture(x) for x in images.to(probe.device, probe.input_dtype).split(probe.batch_size)]
                yield start, {layer: torch.cat([part.pop(layer) for part in parts]) for layer in probe.layers}
                bar.update(len(images))


def _unwrapped(model: nn.Module) -> nn.Module:
    """The network inside torch.compile or a parallel wrapper, whose forward pass would wait for other processes."""
    card_of(model)
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model  # type: ignore[arg-type]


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
