"""See a model's layers, their activations, and its output."""

import math
from collections import Counter
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import nn

from helpers.data.images import Images, items_of, load_images
from helpers.network.hooks import hooked
from helpers.network.models import Preprocess, card_of
from helpers.network.probe import Device, DType, Layers, Probe
from helpers.network.targets import TargetSpec, first_tensor, logits_of, resolve_target


def list_layers(
    model: nn.Module,
    images: Images | None = None,
    *,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> pd.DataFrame:
    """The name, shape and dimension of every layer, in the order they finish.

    Shapes are for the first of `images`, or for a blank 224 x 224 picture. A module that runs twice in a pass is
    listed as "name#1" and "name#2". One image gains nothing from a move, so the model stays on its device by default.
    """
    if images is None:
        images = (
            Image.new("RGB", (224, 224)) if preprocess or card_of(model).preprocess else torch.zeros(1, 3, 224, 224)
        )
    names = [name for name, _ in model.named_modules() if name]
    device = device or next((weight.device for weight in model.parameters()), "cpu")
    probe = Probe(model, names, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    [(_, batch)] = probe.batches(items_of(load_images(images)[:1]), "Layers")
    calls: Counter[str] = Counter()
    seen = []

    def note(name: str, output: Any) -> None:
        calls[name] += 1
        values = first_tensor(output)
        if values is not None and values.ndim > 1 and len(values) == 1:
            seen.append((name, calls[name], tuple(values.shape[1:])))

    try:
        with (
            torch.random.fork_rng(devices=[]),
            hooked(probe.model, {n: probe.model.get_submodule(n) for n in names}, note),
        ):
            probe.model(batch)
    except RuntimeError as error:
        error.add_note(f"The input had shape {tuple(batch.shape)}. Give list_layers an example of the right one.")
        raise
    rows = [(name if calls[name] == 1 else f"{name}#{call}", shape, math.prod(shape)) for name, call, shape in seen]
    return pd.DataFrame(rows, columns=["name", "shape", "dimension"])


def activations(
    model: nn.Module,
    layers: Layers,
    images: Images,
    *,
    pool: str | None = None,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> dict[str, torch.Tensor]:
    """For each layer, an (images, dimension) tensor on the CPU: flat, or pooled by "mean", "max" or "cls"."""
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    items = items_of(images)
    found: dict[str, torch.Tensor] = {}
    for start, batch in probe.activations(items):
        for layer, values in batch.items():
            if layer not in found:
                found[layer] = torch.empty(len(items), values[0].numel(), dtype=values.dtype)
            found[layer][start : start + len(values)] = values.flatten(1)
    return found


def predict(
    model: nn.Module,
    images: Images,
    target: TargetSpec | None = None,
    *,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> torch.Tensor:
    """The logits (images, classes) on the CPU, or with a `target`, its value for each image."""
    probe = Probe(model, ..., device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    found = None if target is None else resolve_target(target, probe.card.class_names)
    parts = []
    for _, batch in probe.batches(items_of(images), "Predicting"):
        output = probe.output(batch)
        parts.append((found.value(output, len(batch)) if found else logits_of(output)).detach().float())
    return torch.cat(parts).cpu()
