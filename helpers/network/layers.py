"""See a model's layers, their activations, and its output."""

import math
from collections import Counter
from dataclasses import replace

import pandas as pd
import torch
from PIL import Image
from torch import nn

from helpers.data.images import Images, items_of, load_images
from helpers.network.axes import batch_axis
from helpers.network.feeding import Batch
from helpers.network.models import Preprocess, card_of
from helpers.network.placing import Device, DType
from helpers.network.probe import Layers, Probe
from helpers.network.targets import TargetSpec, resolve_target
from helpers.network.wrappers import is_scripted, unwrapped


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
    network = unwrapped(model)
    own = [name for name, module in network.named_modules() if name and not is_scripted(module)]
    names = list(dict.fromkeys(name.replace("._orig_mod", "") for name in own))
    device = device or next((weight.device for weight in model.parameters()), "cpu")
    probe = Probe(model, names, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    [(_, batch)] = probe.batches(items_of(load_images(images)[:1]), "Layers")
    try:
        return layer_table(probe, batch)
    except RuntimeError as error:
        error.add_note("Give list_layers an example of the right input.")
        raise


def layer_table(probe: Probe, batch: Batch) -> pd.DataFrame:
    one = probe.shapes(batch[:1])
    # Where a layer's first axis is not the batch, a second pass shows whether another is.
    two = probe.shapes(batch[[0, 0]]) if any(shape[:1] != (1,) and 1 in shape for shape in one.values()) else {}
    calls, seen = Counter(name for name, _ in one), []
    for key, shape in one.items():
        axis = 0 if shape[:1] == (1,) else batch_axis(shape, two.get(key, shape), (1, 2))
        if axis is not None and len(shape) > 1:
            seen.append((*key, tuple(shape[:axis] + shape[axis + 1 :])))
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
    """Run images through a model, and return each layer's output as an (images, dimension) tensor on the CPU.

    layers: one name or several, from `list_layers`.
    pool: None flattens the output. "mean" and "max" pool each channel over the positions, and "cls" takes the first
        token.
    """
    probe = Probe(model, layers, pool=pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    items = items_of(images)
    by_layer: dict[str, torch.Tensor] = {}
    for start, batch in probe.activations(items):
        for layer, values in batch.items():
            if layer not in by_layer:
                by_layer[layer] = torch.empty(len(items), values[0].numel(), dtype=values.dtype)
            by_layer[layer][start : start + len(values)] = values.flatten(1)
    return by_layer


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
    """The logits (images, classes) on the CPU, or with a `target`, its value for each image.

    If the model gives probabilities, so does this.
    """
    probe = Probe(model, ..., device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    resolved = None if target is None else resolve_target(target, probe.card.class_names)

    def step(batch: Batch) -> torch.Tensor:
        output = probe.output(batch)
        as_given = replace(output, squash=None, unsquashed=None)
        if resolved is None:
            return as_given.logits.detach().float()
        is_other_side = (resolved.index, resolved.n_names, output.squash) == (0, 2, "sigmoid")
        if is_other_side and output.logits.shape[1] == 1:
            return 1 - as_given.logits[:, 0].detach().float()
        return resolved.value(as_given).detach().float()

    return torch.cat([values for _, values in probe.each(step, items_of(images), "Predicting")]).cpu()
