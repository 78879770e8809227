"""See a model's layers, their activations, and its output."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch import nn

from helpers.data.images import Images, Item, items_of, load_images
from helpers.network.feeding import MAIN, Batch
from helpers.network.geometry import batch_axis
from helpers.network.hooks import is_scripted, unwrapped
from helpers.network.models import Device, DType, Preprocess, card_of
from helpers.network.outputs import TargetSpec, resolve_target, scores_in
from helpers.network.probe import Layers, Probe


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
        takes_pictures = preprocess or card_of(model).preprocess
        images = Image.new("RGB", (224, 224)) if takes_pictures else torch.zeros(1, 3, 224, 224)
    network = unwrapped(model)
    own = [name for name, module in network.named_modules() if name and not is_scripted(module)]
    names = list(dict.fromkeys(name.replace("._orig_mod", "") for name in own))
    device = device or next((weight.device for weight in model.parameters()), "cpu")
    probe = Probe(model, names, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    [(_, batch)] = probe.batches(items_of(load_images(images)[:1]), "Layers")
    try:
        return _layer_table(probe, batch)
    except RuntimeError as error:
        error.add_note("Give list_layers an example of the right input.")
        raise


def _layer_table(probe: Probe, batch: Batch) -> pd.DataFrame:
    one = probe.shapes(batch[:1])
    # Where a layer's first axis is not the batch, a second pass shows whether another is.
    two = probe.shapes(batch[[0, 0]]) if any(shape[:1] != (1,) and 1 in shape for shape in one.values()) else {}
    n_calls = Counter(name for name, _ in one)
    rows = []
    for (name, call), shape in one.items():
        axis = 0 if shape[:1] == (1,) else batch_axis(shape, two.get((name, call), shape), (1, 2))
        if axis is not None and len(shape) > 1:
            of_image = tuple(shape[:axis] + shape[axis + 1 :])
            rows.append((name if n_calls[name] == 1 else f"{name}#{call}", of_image, math.prod(of_image)))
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
        if resolved is None:
            return output.scores.detach().float()
        is_other_side = (resolved.index, resolved.n_names, output.squash) == (0, 2, "sigmoid")
        if is_other_side and output.logits.shape[1] == 1:
            return 1 - output.scores[:, 0].detach().float()
        as_given = replace(output, squash=None, unsquashed=None)
        return resolved.value(as_given).detach().float()

    return torch.cat([values for _, values in probe.each(step, items_of(images), "Predicting")]).cpu()


# Choose a few layers of any network: the ends of its last stages, or blocks from its middle.


def choose_layers(model: nn.Module, example: Sequence[Item], *, with_last: bool = False, **compute: Any) -> list[str]:
    """Up to three. A transformer's last blocks are left out, since by then the answer has left the patches.

    with_last: add the last layer that has positions, if it is not among them.
    """
    probe, sizes = _survey(model, example, compute)
    last = list(sizes)[-1:] if with_last else []
    names = probe.layers
    if not sizes:  # no layer has positions, and the last is the output
        return [name for name in names[:-1] if probe.geometry[name].shape[-1] <= 8192][-3:] or names
    stage_ends = {size: name for name, size in sizes.items()}.values()  # the last layer of each size
    if len(stage_ends) >= 3:
        return [name for name in sizes if name in stage_ends][-3:]
    [(kind, n_blocks)] = Counter(type(probe.module(name)) for name in sizes).most_common(1)
    if n_blocks < 4:
        return list(sizes)[-3:]
    blocks = [name for name in sizes if type(probe.module(name)) is kind]
    middle = [blocks[round(twelfths * n_blocks / 12) - 1] for twelfths in (5, 7, 9)]
    return list(dict.fromkeys(middle + last))


def choose_features(model: nn.Module, example: Sequence[Item], **compute: Any) -> str:
    """Of the layers that all of the answer passes: the first after the positions are pooled, or the last with them."""
    probe, sizes = _survey(model, example, compute)
    [(_, batch)] = probe.batches(example[:2], "Choosing layers", 2)
    batch = Batch(batch[[0, 0]].tensors | {MAIN: batch.main})  # only the images differ

    def answers(alike: str | None = None) -> torch.Tensor:
        raw = probe.output(batch, lambda layer, values: values[[0, 0]] if layer == alike else None).raw
        return main_output(raw).reshape(2, -1).float()

    def width(layer: str) -> int:
        return math.prod(probe.geometry[layer].shape) // sizes.get(layer, 1)

    # Leave out the last layers that are as wide as the answer, since they hold the classes' scores.
    plain = answers()  # (2, classes)
    n_classes = plain.shape[1]
    hidden = probe.layers
    for i in reversed(range(1, len(hidden))):
        if width(hidden[i]) == n_classes != width(hidden[i - 1]):
            if hidden[i] not in sizes or n_classes < width(hidden[i - 1]):
                hidden = hidden[:i]
            break

    # All of the answer passes a layer if two images that are made alike there get the same answer.
    chosen = None
    for layer in reversed(hidden):
        if answers(alike=layer).diff(dim=0).abs().max() <= 1e-3 * plain.diff(dim=0).abs().max():
            if layer in sizes or not sizes:
                return chosen or layer
            chosen = layer
    if chosen is None:
        raise ValueError("No layer carries all of the answer. Give layer=; helpers.list_layers(model) shows them.")
    return chosen


def main_output(raw: Any) -> torch.Tensor:
    """The classes' scores, or else a bare backbone's features."""
    values = scores_in(raw)
    if values is None:
        raise ValueError(f"The model gives a {type(raw).__name__}, in which no tensor was found.")
    return values


def _survey(model: nn.Module, example: Sequence[Item], compute: dict[str, Any]) -> tuple[Probe, dict[str, int]]:
    """A probe on the main parts in the order they finish, and the numbers of positions of those that have several."""
    probe = Probe(model, list(_trunk(unwrapped(model), "")), **compute)
    [(_, batch)] = probe.batches(example[:1], "Choosing layers")
    names = [name for name in _layer_table(probe, batch).name if "#" not in name]
    if not names:
        raise ValueError("No layer could be chosen. Name one yourself; helpers.list_layers(model) shows them.")
    probe = Probe(model, names, **compute)
    probe.capture(next(probe.batches(example[:1], "Choosing layers"))[1])
    sizes = {name: probe.geometry[name].n_positions for name in names if probe.geometry[name].layout}
    return probe, {name: size for name, size in sizes.items() if size > 1}


def _trunk(module: nn.Module, prefix: str) -> Iterator[str]:
    """A module's parts. One that is most of it, or is only a list, is replaced by its own parts."""
    total = len(list(module.modules()))
    for name, part in module.named_children():
        size = len(list(part.modules()))
        if is_scripted(part):
            continue
        if isinstance(part, nn.ModuleList | nn.ModuleDict) or 2 * size > total and size > 4:
            yield from _trunk(part, f"{prefix}{name}.")
        else:
            yield prefix + name
