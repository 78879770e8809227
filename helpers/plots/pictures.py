"""Figures that show images."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from helpers.data.images import Images, load_images
from helpers.plots.style import bare, literal


def gallery(rows: Mapping[str, Images], n: int = 8) -> Figure:
    """The first `n` images of each set, a row a set."""
    figure, axes = plt.subplots(
        len(rows), n, figsize=(0.85 * n + 1.2, 0.85 * len(rows)), squeeze=False, layout="compressed"
    )
    for line, (name, source) in zip(axes, rows.items(), strict=True):
        images = load_images(source)
        for i, ax in enumerate(line):
            bare(ax)
            if i < len(images):
                ax.imshow(visible(images[i]))
        line[0].set_ylabel(literal(name), rotation=0, ha="right", va="center")
    return figure


def outlines(images: Images, masks: Mapping[str, Sequence[np.ndarray]], n: int = 6) -> Figure:
    """A row for each name: the `n` images that its masks cover most, outlined, and dimmed outside the mask."""
    images = load_images(images)
    figure, axes = plt.subplots(
        len(masks), n, figsize=(1.2 * n + 1.2, 1.2 * len(masks)), squeeze=False, layout="compressed"
    )
    for line, (name, own) in zip(axes, masks.items(), strict=True):
        order = [i for i in np.argsort([-mask.mean() for mask in own], kind="stable") if own[i].any()]
        for ax, i in zip(line, order, strict=False):
            ax.imshow(visible(images[i]))
            ax.imshow(np.ones(own[i].shape), cmap="gray", vmin=0, vmax=1, alpha=0.6 * ~own[i])
            ax.contour(own[i], [0.5], colors=[sns.color_palette("colorblind")[3]], linewidths=1.2)
        for ax in line:
            bare(ax)
        line[0].set_ylabel(literal(name), rotation=0, ha="right", va="center")
    return figure


def heat_maps(views: np.ndarray, maps: np.ndarray, label: str = "score along the CAV") -> Figure:
    """What `concept_maps` returns: each image above its map, on one scale that is red towards the concept."""
    figure, axes = plt.subplots(2, len(views), figsize=(1.5 * len(views) + 1, 3), squeeze=False, layout="compressed")
    limit = np.quantile(np.abs(maps), 0.99)
    colours, least = ("RdBu_r", -limit) if maps.min() < 0 else ("Reds", 0)
    for (top, bottom), view, heat in zip(axes.T, views, maps, strict=True):
        top.imshow(view, cmap="gray", extent=(0, view.shape[1], 0, view.shape[0]))
        drawn = bottom.imshow(heat, cmap=colours, vmin=least, vmax=limit, extent=(0, view.shape[1], 0, view.shape[0]))
        bare(top)
        bare(bottom)
    figure.colorbar(drawn, ax=axes, label=literal(label))
    return figure


def visible(image: Any) -> Any:
    if not hasattr(image, "permute"):
        return image
    values = image.cpu().float().permute(1, 2, 0)
    return ((values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)).numpy()
