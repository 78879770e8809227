"""Boxes and arrows, to show how a method's steps fit together."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from helpers.plots.pictures import visible

_STEP = np.array([1.9, 1.3])  # from one box's centre to the next, in inches
_BOX = (1.45, 0.72)
_PICTURE = (0.72, 0.72)


def diagram(
    boxes: Mapping[str, tuple[float, float, str]],
    arrows: Sequence[tuple[str, ...]],
    *,
    pictures: Mapping[str, Any] | None = None,
    stressed: Collection[str] = (),
) -> Figure:
    """Each box is a (column, row, label), with row 0 on top. An arrow is (from, to) or (from, to, label).

    A box that is named in `pictures` shows that image above its label, and one in `stressed` is coloured.
    Labels may hold mathematics between dollar signs. A box has room for three lines of about 20 letters.
    """
    pictures = pictures or {}
    centres = {name: _STEP * (column, -row) for name, (column, row, _) in boxes.items()}
    low = np.min([*centres.values()], 0) - (0.85, 0.75)
    high = np.max([*centres.values()], 0) + (0.85, 0.5)
    figure, ax = plt.subplots(figsize=tuple(high - low), layout="constrained")

    patches = {}
    for name, (_, _, label) in boxes.items():
        x, y = centres[name]
        width, height = _PICTURE if name in pictures else _BOX
        left = x - width / 2
        bottom = y - height / 2
        face, edge = ("#fdebd0", "#c45000") if name in stressed else ("#eef3f8", "0.55")
        patches[name] = ax.add_patch(
            FancyBboxPatch((left, bottom), width, height, boxstyle="round,pad=0.03", fc=face, ec=edge, zorder=2)
        )
        if name in pictures:
            extent = (left, left + width, bottom, bottom + height)
            ax.imshow(visible(pictures[name]), cmap="gray", extent=extent, zorder=3)
            ax.text(x, bottom - 0.07, label, ha="center", va="top", size=10)
        else:
            ax.text(x, y, label, ha="center", va="center", size=10, zorder=3)

    for start, end, *words in arrows:
        ends: dict[str, Any] = {"patchA": patches[start], "patchB": patches[end]}
        line = tuple(centres[start]), tuple(centres[end])
        ax.add_patch(FancyArrowPatch(*line, arrowstyle="-|>", mutation_scale=13, color="0.3", **ends))
        if words:
            x, y = (centres[start] + centres[end]) / 2
            style: dict[str, Any] = {"va": "center", "size": 9, "color": "0.25", "zorder": 4}
            if centres[start][1] == centres[end][1]:  # above a level arrow, and beside any other
                ax.text(x, y + 0.13, words[0], ha="center", **style)
            else:
                ax.text(x + 0.08, y, words[0], ha="left", **style)

    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    return figure
