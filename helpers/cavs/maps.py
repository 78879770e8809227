"""What a CAV stands for: the images that it ranks highest, and where in an image it responds."""

import math

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.cavs.cav import CAV, check_dimension
from helpers.data.images import Images, items_of
from helpers.network.feeding import Batch
from helpers.network.geometry import Geometry
from helpers.network.models import Device, DType, Preprocess, card_of, has_weights
from helpers.network.probe import Probe, check_finite


def rank_images(
    model: nn.Module,
    cav: CAV,
    images: Images,
    *,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> pd.DataFrame:
    """Order images along a CAV, to see what it stands for.

    The table has each image's name and score, the highest first. Its index is the image's position in `images`.
    """
    layer = _layer_of(cav, model)
    probe = Probe(model, layer, pool=cav.pool, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    items = items_of(images)
    scores = torch.cat([cav.score(batch[layer]) for _, batch in probe.activations(items)])
    table = pd.DataFrame({"image": [item.name for item in items], "score": scores.cpu().numpy()})
    return table.sort_values("score", ascending=False, kind="stable")


def concept_maps(
    model: nn.Module,
    cav: CAV,
    images: Images,
    *,
    device: Device = None,
    dtype: DType = None,
    batch_size: int | None = None,
    preprocess: Preprocess | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Show where in each image a CAV responds.

    Returns the images as the model saw them, (n, height, width, channels) from 0 to 1, and the maps, (n, rows,
    columns). Give both to `plots.heat_maps`. A cell holds the score that the image would get if every position looked
    like that one. Sequences have one axis of positions, and volumes three.
    """
    layer = _layer_of(cav, model)
    probe = Probe(model, layer, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    items = items_of(images)
    # Some networks reorder their tokens, which would scramble a map.
    [(_, first_image)] = probe.batches(items[:1], "Checking the layer")
    probe.check_positions(layer, first_image)

    def with_activations(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        return batch.main.cpu(), probe.capture(batch)[layer].cpu()

    pictures = []
    maps = []
    for start, (inputs, activations) in probe.each(with_activations, items, "Maps"):
        check_finite("activations", items[start:], layer, activations.flatten(1).sum(1))
        maps.append(_scores_by_position(cav, probe.geometry[layer], activations))
        pictures.append(inputs.float().movedim(1, -1))

    # The model's inputs are normalised, so stretch them to run from 0 to 1.
    views = torch.cat(pictures)
    views -= views.min()
    views /= views.max().clamp(min=1e-12)
    return views.numpy(), torch.cat(maps).numpy()


def _layer_of(cav: CAV, model: nn.Module) -> str:
    """The CAV's layer. A direction means something only in the model that it was fitted on, so others are refused."""
    if not isinstance(cav, CAV):
        raise TypeError(f"Give a CAV, such as result.cavs[concept, layer] or CAV.load(file), not {type(cav).__name__}.")
    if cav.layer is None:
        raise ValueError("This CAV does not record its layer. Pass layer= to fit_cav.")
    if cav.model not in (None, card_of(model).name, type(model).__name__):
        raise ValueError(f"This CAV was fitted on {cav.model!r}, not on {card_of(model).name!r}.")
    if cav.weights and not has_weights(model, cav.weights):
        raise ValueError(
            "This CAV was fitted with other weights than this model's, so its direction may mean nothing here. Fit it "
            "again on this model. To use it anyway, give dataclasses.replace(cav, weights=None)."
        )
    return cav.layer


def _scores_by_position(cav: CAV, geometry: Geometry, activations: torch.Tensor) -> torch.Tensor:
    """(images, *grid): the CAV's score if every position of the image looked like that one."""
    grid = geometry.grid()
    check_dimension(cav.vector, geometry.pool(activations[:1], cav.pool).numel())
    tokens = geometry.by_position(activations)  # (images, positions, channels)
    n_prefix = tokens.shape[1] - math.prod(grid)  # a CLS token and registers come first, and lie nowhere in the image
    prefix = tokens[:, :n_prefix]
    patches = tokens[:, n_prefix:]

    vector = cav.vector.to(activations.dtype)
    if cav.pool is None:
        # A flat CAV has weights for each position. If all patches look alike, their weights add up.
        [weights] = geometry.by_position(vector.reshape(1, *geometry.shape))  # (positions, channels)
        prefix_scores = (prefix * weights[:n_prefix]).sum((1, 2))  # (images,)
        scores = patches @ weights[n_prefix:].sum(0) + prefix_scores[:, None]
    else:
        scores = patches @ vector
    return (scores + cav.intercept).reshape(-1, *grid)
