"""Figures that show images, and maps of concepts on them."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from helpers.data.images import Images, load_images
from helpers.plots.style import legend, literal

Maps = Mapping[str, np.ndarray]  # for one image, each concept's strength in each patch
_NO_AXES: dict[str, Any] = {"xticks": [], "yticks": [], "frame_on": False}


def gallery(rows: Mapping[str, Images], n: int = 8) -> Figure:
    """The first `n` images of each set, a row a set."""
    figure, axes = _picture_grid(len(rows), n, size=(0.85 * n + 1.2, 0.85 * len(rows)))
    for line, (name, source) in zip(axes, rows.items(), strict=True):
        images = load_images(source)
        for i in range(min(n, len(images))):
            line[i].imshow(visible(images[i]))
        _name_row(line[0], name)
    return figure


def outlines(images: Images, masks: Mapping[str, Sequence[np.ndarray]], n: int = 6) -> Figure:
    """A row for each name: the `n` images that its masks cover most, outlined, and dimmed outside the mask."""
    images = load_images(images)
    figure, axes = _picture_grid(len(masks), n, size=(1.2 * n + 1.2, 1.2 * len(masks)))
    for line, (name, row_masks) in zip(axes, masks.items(), strict=True):
        most_covered = np.argsort([-mask.mean() for mask in row_masks], kind="stable")
        for ax, i in zip(line, most_covered, strict=False):
            mask = row_masks[i]
            if mask.any():
                ax.imshow(visible(images[i]))
                ax.imshow(np.ones(mask.shape), cmap="gray", vmin=0, vmax=1, alpha=0.6 * ~mask)
                ax.contour(mask, [0.5], colors=[sns.color_palette("colorblind")[3]], linewidths=1.2)
        _name_row(line[0], name)
    return figure


def heat_maps(views: np.ndarray, maps: np.ndarray, label: str = "score along the CAV") -> Figure:
    """What `concept_maps` returns: each image above its map, on one scale that is red towards the concept."""
    figure, axes = _picture_grid(2, len(views), size=(1.5 * len(views) + 1, 3))
    limit = np.quantile(np.abs(maps), 0.99)
    colours, least = ("RdBu_r", -limit) if maps.min() < 0 else ("Reds", 0)
    for (top, bottom), view, heat in zip(axes.T, views, maps, strict=True):
        extent = (0, view.shape[1], 0, view.shape[0])
        top.imshow(view, cmap="gray", extent=extent)
        drawn = bottom.imshow(heat, cmap=colours, vmin=least, vmax=limit, extent=extent)
    figure.colorbar(drawn, ax=axes, label=literal(label))
    return figure


def concept_grids(images: Images, rows: Mapping[str, Sequence[Maps]], titles: Sequence[str] = ()) -> Figure:
    """The images, and under them for each name one set of spatial concepts' maps an image, as `explain` gives them.

    A patch has the colour of its strongest concept. The commonest are named, and the background is left clear.
    """
    images = load_images(images)
    n_rows = 1 + len(rows)
    figure, axes = _picture_grid(n_rows, len(images), size=(1.35 * len(images) + 3, 1.35 * n_rows + 0.3))
    all_maps = [maps for row in rows.values() for maps in row]
    colours = _concept_colours(all_maps)
    for i, (top, *below) in enumerate(axes.T):
        title = "\n".join(textwrap.fill(line, 19) for line in titles[i].splitlines()) if titles else ""
        top.set_title(literal(title), fontsize="small")
        _paint(top, images[i], {}, colours)
        for ax, row in zip(below, rows.values(), strict=True):
            _paint(ax, images[i], row[i], colours)
    for ax, name in zip(axes[1:, 0], rows, strict=True):
        _name_row(ax, name)
    _concept_legend(figure, all_maps, colours)
    return figure


def explanation(image: Any, found: Any, n: int = 8) -> Figure:
    """The `Explanation` that `explain` returns: the maps, and the `n` concepts that most set its class apart."""
    contributions = found.contributions  # a row a concept, and a column a class
    if contributions.empty:
        raise ValueError("A linear head has no concepts to show.")
    leads = contributions[found.prediction] - contributions.mean(axis=1)
    leads = leads[leads.abs().nlargest(n).index].sort_values()
    colours = _concept_colours([found.maps], wanted=[name for name in leads.index if name in found.maps])

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), width_ratios=(1, 1.3), layout="constrained")
    _paint(left, load_images(image)[0], found.maps, colours)
    left.set(title=literal(f"{found.prediction} ({found.probabilities.max():.0%})"), **_NO_AXES)
    right.barh(list(map(literal, leads.index)), leads, color=[colours.get(name, "0.35") for name in leads.index])
    right.set_xlabel("contribution (dark grey: not on the map)")
    _concept_legend(figure, [found.maps], colours)
    return figure


def visible(image: Any) -> Any:
    """What `imshow` can draw. A tensor is a model's input, and is stretched from black to white."""
    if not isinstance(image, torch.Tensor):
        return image
    values = image.cpu().float().permute(1, 2, 0)
    return ((values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)).numpy()


def _picture_grid(n_rows: int, n_columns: int, size: tuple[float, float]) -> tuple[Figure, np.ndarray]:
    return plt.subplots(n_rows, n_columns, figsize=size, squeeze=False, layout="compressed", subplot_kw=_NO_AXES)


def _name_row(ax: Axes, name: str) -> None:
    ax.set_ylabel(literal(name), rotation=0, ha="right", va="center")


def _paint(ax: Axes, image: Any, maps: Maps, colours: Mapping[str, Any]) -> None:
    """The image, or with maps a grey copy on which each patch has its strongest concept's colour."""
    extent = (0, 1, 1, 0)
    if not maps:
        ax.imshow(image, extent=extent)
        return
    names, strengths = _strongest(maps)
    rgb = np.array([[colours.get(name, (1, 1, 1)) for name in row] for row in names], float)
    opacity = (names != "background") * (0.8 * strengths / max(strengths.max(), 1e-9))
    ax.imshow(image.convert("L").convert("RGB"), extent=extent)
    ax.imshow(np.dstack([rgb, opacity]), extent=extent, interpolation="nearest")


def _strongest(maps: Maps) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's concept, and its value. A tie goes to the smaller region, which would otherwise be hidden."""
    names = sorted(maps, key=lambda name: np.sum(maps[name]))
    values = np.array([maps[name] for name in names], float)
    return np.array(names)[values.argmax(0)], values.max(0)


def _patch_counts(all_maps: Sequence[Maps]) -> Counter[str]:
    """In how many patches each concept is the strongest."""
    found = [_strongest(maps) for maps in all_maps if maps]
    return Counter(name for names, strengths in found for name in names[strengths > 0])


def _concept_colours(all_maps: Sequence[Maps], wanted: Sequence[str] | None = None) -> dict[str, Any]:
    """For all the concepts if the palette allows, or else for those `wanted`, which by default are the commonest."""
    palette = [colour for i, colour in enumerate(sns.color_palette("colorblind")) if i != 7]  # without its grey
    names = list(dict.fromkeys(name for maps in all_maps for name in maps))
    if len(names) <= len(palette):  # then a concept has one colour in every figure
        wanted = names
    elif wanted is None:
        wanted = [name for name, _ in _patch_counts(all_maps).most_common()]
    return dict(zip([name for name in wanted if name != "background"], palette, strict=False))


def _concept_legend(figure: Figure, all_maps: Sequence[Maps], colours: Mapping[str, Any]) -> None:
    painted = set(_patch_counts(all_maps)) - {"background"}
    if painted:
        others = {"any other": Patch(facecolor="white", edgecolor="0.6")} if painted - set(colours) else {}
        legend(figure, {name: colour for name, colour in colours.items() if name in painted}, others)
