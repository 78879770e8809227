"""Figures of a concept head's explanations."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from helpers.data.images import Images, load_images
from helpers.plots.style import bare, legend, literal

if TYPE_CHECKING:
    from helpers.acam.model import Explanation

Maps = Mapping[str, np.ndarray]


def concept_grids(images: Images, rows: Mapping[str, Sequence[Maps]], titles: Sequence[str] = ()) -> Figure:
    """The images, and under them for each name one set of spatial concepts' maps an image, as `explain` gives them.

    A patch has the colour of its strongest concept. The commonest are named, and the background is left clear.
    """
    images = load_images(images)
    size = (1.35 * len(images) + 3, 1.35 * (len(rows) + 1) + 0.3)
    figure, axes = plt.subplots(len(rows) + 1, len(images), figsize=size, squeeze=False, layout="compressed")
    all_maps = [maps for own in rows.values() for maps in own]
    colours = _leading_colours(all_maps)
    for i, (top, *below) in enumerate(axes.T):
        _paint(top, images[i], {}, colours)
        top.set_title(literal(_wrapped(titles[i])) if titles else "", fontsize="small")
        for ax, own in zip(below, rows.values(), strict=True):
            _paint(ax, images[i], own[i], colours)
    for ax, name in zip(axes[1:, 0], rows, strict=True):
        ax.set_ylabel(literal(name), rotation=0, ha="right", va="center")
    _name_what_is_painted(figure, all_maps, colours)
    return figure


def explanation(image: Any, found: "Explanation", n: int = 8) -> Figure:
    """What `explain` returns: the maps, and the `n` concepts that most set the predicted class apart."""
    if found.contributions.empty:
        raise ValueError("A linear head has no concepts to show.")
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), width_ratios=(1, 1.3), layout="constrained")
    parts = found.contributions[found.prediction] - found.contributions.mean(axis=1)
    parts = parts[parts.abs().nlargest(n).index].sort_values()
    colours = _leading_colours([found.maps], [name for name in parts.index if name in found.maps])
    _paint(left, load_images(image)[0], found.maps, colours)
    left.set_title(literal(f"{found.prediction} ({found.probabilities.max():.0%})"))
    right.barh(list(map(literal, parts.index)), parts, color=[colours.get(name, "0.35") for name in parts.index])
    right.set_xlabel("contribution (dark grey: not on the map)")
    _name_what_is_painted(figure, [found.maps], colours)
    return figure


def _wrapped(title: str) -> str:
    return "\n".join(textwrap.fill(line, 19) for line in title.splitlines())


def _name_what_is_painted(figure: Figure, all_maps: Sequence[Maps], colours: Mapping[str, Any]) -> None:
    if painted := set(_wins(all_maps)) - {"background"}:
        others = {"any other": Patch(facecolor="white", edgecolor="0.6")} if painted - set(colours) else {}
        legend(figure, {name: colour for name, colour in colours.items() if name in painted}, others)


def _leading_colours(all_maps: Sequence[Maps], wanted: Sequence[str] | None = None) -> dict[str, Any]:
    palette = [colour for i, colour in enumerate(sns.color_palette("colorblind")) if i != 7]  # without its grey
    every = list(dict.fromkeys(name for maps in all_maps for name in maps))
    if len(every) <= len(palette):  # then a concept has one colour in every figure
        wanted = every
    elif wanted is None:
        wanted = [name for name, _ in _wins(all_maps).most_common()]
    return dict(zip([name for name in wanted if name != "background"], palette, strict=False))


def _wins(all_maps: Sequence[Maps]) -> Counter[str]:
    """In how many patches each concept is the strongest."""
    found = [_strongest(maps) for maps in all_maps if maps]
    return Counter(name for names, strength in found for name in names[strength > 0])


def _strongest(maps: Maps) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's concept, and its value. A tie goes to the smaller region, which would otherwise be hidden."""
    names = sorted(maps, key=lambda name: np.sum(maps[name]))
    values = np.array([maps[name] for name in names], float)
    return np.array(names)[values.argmax(0)], values.max(0)


def _paint(ax: Axes, image: Any, maps: Maps, colours: Mapping[str, Any]) -> None:
    ax.imshow(image.convert("L").convert("RGB") if maps else image, extent=(0, 1, 1, 0))
    if maps:
        names, strength = _strongest(maps)
        layer = np.array(
            [[(*colours.get(name, (1, 1, 1)), name != "background") for name in row] for row in names], float
        )
        layer[..., 3] *= 0.8 * strength / max(strength.max(), 1e-9)
        ax.imshow(layer, extent=(0, 1, 1, 0), interpolation="nearest")
    bare(ax)
