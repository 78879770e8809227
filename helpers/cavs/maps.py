"""What a CAV stands for: the images that it ranks highest, and where in an image it responds."""

import math
import warnings

import numpy as np
import pandas as pd
import torch
from torch import nn

from helpers.cavs.cav import CAV
from helpers.data.images import Images, items_of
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
    layer = layer_of(cav, model)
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
    layer = layer_of(cav, model)
    probe = Probe(model, layer, device=device, dtype=dtype, batch_size=batch_size, preprocess=preprocess)
    items = items_of(images)
    views, maps = [], []
    for start, (inputs, values) in probe.each(lambda x: (x.main.cpu(), probe.capture(x)[layer].cpu()), items, "Maps"):
        check_finite("activations", items[start:], layer, values.flatten(1).sum(1))
        maps.append(_by_position(cav, probe.geometry[layer], values))
        views.append(inputs.float().movedim(1, -1))
    view = torch.cat(views)
    return ((view - view.min()) / (view.max() - view.min()).clamp(min=1e-12)).numpy(), torch.cat(maps).numpy()


def layer_of(cav: CAV, model: nn.Module) -> str:
    if not isinstance(cav, CAV):
        raise TypeError(f"Give a CAV, such as result.cavs[concept, layer] or CAV.load(file), not {type(cav).__name__}.")
    if cav.layer is None:
        raise ValueError("This CAV does not record its layer. Pass layer= to fit_cav.")
    if cav.model not in (None, card_of(model).name, type(model).__name__):
        raise ValueError(f"This CAV was fitted on {cav.model!r}, not on {card_of(model).name!r}.")
    if cav.weights and not has_weights(model, cav.weights):
        warnings.warn(
            "This CAV was fitted with other weights than this model's, so its direction may mean nothing here.",
            stacklevel=3,
        )
    return cav.layer


def _by_position(cav: CAV, geometry: Geometry, values: torch.Tensor) -> torch.Tensor:
    grid = geometry.grid()
    cav._check_dimension(geometry.pool(values[:1], cav.pool).numel())
    tokens, vector = geometry.by_position(values), cav.vector.to(values.dtype)
    n_prefix = tokens.shape[1] - math.prod(grid)
    scores = torch.full((len(values), 1), cav.intercept)
    if cav.pool is None:
        weights = geometry.by_position(vector.reshape(1, *geometry.shape))[0]
        scores = scores + (tokens[:, :n_prefix] * weights[:n_prefix]).sum((1, 2))[:, None]
        vector = weights[n_prefix:].sum(0)
    return (scores + tokens[:, n_prefix:] @ vector).reshape(-1, *grid)
