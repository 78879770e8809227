"""Figures of the tables that `tcav`, `ablate` and `audit` give."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from helpers.plots.style import legend, literal

_ALPHA = 0.05  # the level of the classic test
_METHODS = {"fastcav": "FastCAV", "svm": "SVM-CAV"}
_PAGE_WIDTH = 10  # inches of panels that can stand side by side and still be read
_LEAST_BAR = 0.02  # a lower score would draw nothing visible, so it gets a thick line
VERDICT_COLOURS = {"relies": "#c45000", "opposes": "#0173b2", "negligible": "#027a5a", "unclear": "#707070"}


def scores(table: pd.DataFrame) -> Figure:
    """The paper's Figure 3: TCAV scores by layer and concept, in a panel for each target and method."""
    targets = list(table.target.unique())
    methods = list(table.method.unique())
    layers = list(table.layer.unique())
    colours = _colours(table.concept)
    panel_width = max(3.6, 0.2 * len(layers) * (len(colours) + 1))
    n_columns = len(methods) if panel_width * len(methods) <= _PAGE_WIDTH else 1
    n_rows = len(targets) * len(methods) // n_columns
    figure, axes = _panels(n_rows, n_columns, (panel_width, 2.5), sharex=True, sharey=True)
    panels = axes.reshape(len(targets), len(methods))

    for (target, method), part in table.groupby(["target", "method"], sort=False):
        ax = panels[targets.index(target), methods.index(method)]
        for row, x in zip(part.itertuples(), _bar_centres(part, layers, list(colours)), strict=True):
            _score_bar(ax, row, x, width=0.8 / len(colours), colour=colours[row.concept])
        ax.axhline(0.5, color="0.3", ls=":", lw=1)
        ax.set(title=literal(f"{target}: {_METHODS.get(str(method), method)}"), ylim=(0, 1.1))
        _layer_axis(ax, layers)
        ax.label_outer()
    figure.supylabel("TCAV score (mean ± SD)", fontsize="medium")

    extra = {}
    if not (table.p_classic < _ALPHA).all():
        extra["classic test\nnot passed"] = Line2D([], [], marker="$*$", ls="", color="0.1", mew=0)
    legend(figure, _drawn(table, "score"), extra)
    return figure


def effects(table: pd.DataFrame) -> Figure:
    """Effects with their 95% intervals, by layer and concept, in a panel for each target."""
    table = table.drop_duplicates(["target", "concept", "layer"], ignore_index=True)
    figure = _intervals(table, "effect", is_filled=table.significant, label="effect (95% interval)")
    extra = {}
    if not table.significant[table.effect.notna()].all():
        extra["not significant"] = Line2D([], [], marker="o", ls="", color="0.3", mfc="w")
    legend(figure, _drawn(table, "effect"), extra)
    return figure


def ablation(table: pd.DataFrame) -> Figure:
    """What `ablate` returns: each concept's change, over the range of the random CAVs' changes."""
    table = table.reset_index(drop=True)
    figure = _intervals(table, "change", is_filled=pd.Series(True, table.index), label="change in logit (95% interval)")
    layers = list(table.layer.unique())
    for ax, (_, part) in zip(figure.axes, table.groupby("target", sort=False), strict=False):
        for row in part.drop_duplicates("layer").itertuples():
            x = layers.index(row.layer)
            ax.fill_between([x - 0.45, x + 0.45], row.random_low, row.random_high, color="0.8", zorder=0)
    extra = {"random CAVs": Patch(color="0.8")} if table.random_low.notna().any() else {}
    legend(figure, _drawn(table, "change"), extra)
    return figure


def reliance(table: pd.DataFrame) -> Figure:
    """An audit's table, in a panel for each target. For several audits, join their tables with a column `model`.

    An arrow shows where an interval has no end.
    """
    models = list(table.model.unique()) if "model" in table else [None]
    markers = dict(zip(models, cycle("oDs^v")))
    targets = list(dict.fromkeys(table.target))
    n_concepts = table.concept.nunique()
    height = 0.7 + 0.2 * (1 + len(models)) * n_concepts * (1 if n_concepts < 8 else 0.6)
    figure, axes = _panels(len(targets), 1, (5.5, max(height, 1.8)), sharex=True)
    limits = _reliance_limits(table)

    for ax, target in zip(axes.flat, targets, strict=True):
        part = table[table.target == target]
        concepts = list(part.concept.unique())
        ax.axvline(0, color="0.3", lw=1)
        for row in part.itertuples():
            model = getattr(row, "model", None)
            y = concepts.index(row.concept) + 0.7 * ((models.index(model) + 0.5) / len(models) - 0.5)
            _reliance_line(ax, row, y, markers[model], limits)
        ax.set_yticks(range(len(concepts)), map(literal, concepts))
        ax.set(title=literal(target), xlim=limits, ylim=(len(concepts) - 0.5, -0.5))
    axes[-1, 0].set_xlabel("fall in the margin without the concept, and its interval")

    drawn = table[table.reliance.notna()]
    n_open_ends = set(np.isinf(drawn[["reliance_low", "reliance_high"]]).sum(axis=1))
    extra = {}
    if 1 in n_open_ends:
        extra["may be\nfar more"] = Line2D([], [], marker=">", color="0.2")
        extra["rough guess"] = Line2D([], [], marker="o", ls="", color="0.2", mfc="w")
    if 2 in n_open_ends:
        extra["cannot be\nmeasured"] = Line2D([], [], ls=":", color="0.2")
    if len(models) > 1:
        for model in drawn.model.unique():
            extra[literal(model)] = Line2D([], [], marker=markers[model], ls="", color="0.2")
    verdicts = {verdict: colour for verdict, colour in VERDICT_COLOURS.items() if verdict in set(drawn.verdict)}
    legend(figure, verdicts, extra)
    return figure


def _reliance_limits(table: pd.DataFrame) -> tuple[float, float]:
    """The ends of the axis, which holds zero and all that is known, and has room for the arrows."""
    is_measured = np.isfinite(table.reliance_low) | np.isfinite(table.reliance_high)
    values = table.loc[is_measured, ["reliance", "reliance_low", "reliance_high"]].to_numpy(float)
    known = np.append(values[np.isfinite(values)], 0)
    span = np.ptp(known) or 1.0
    room_left = 0.25 if np.isinf(table.reliance_low).any() else 0.05
    room_right = 0.25 if np.isinf(table.reliance_high).any() else 0.05
    return known.min() - room_left * span, known.max() + room_right * span


def _reliance_line(ax: Axes, row: Any, y: float, marker: str, limits: tuple[float, float]) -> None:
    """One row's interval. Its estimate is hollow if one end is open, and is left out if both are."""
    colour = VERDICT_COLOURS[row.verdict]
    ends = [row.reliance_low, row.reliance_high]
    is_open = np.isinf(ends)
    left, right = np.clip(ends, *limits)
    ax.hlines(y, left, right, colour, linestyles="dotted" if is_open.all() else "solid")
    if is_open[0]:
        ax.plot(left, y, "<", color=colour, clip_on=False, zorder=3)
    if is_open[1]:
        ax.plot(right, y, ">", color=colour, clip_on=False, zorder=3)
    if not is_open.all():
        ax.plot(row.reliance, y, marker, color=colour, mfc="w" if is_open.any() else colour)


def _score_bar(ax: Axes, row: Any, x: float, width: float, colour: Any) -> None:
    spread = np.nan_to_num(row.score_std)
    below = min(spread, row.score)
    above = min(spread, 1 - row.score)
    ax.bar(x, row.score, width, yerr=[[below], [above]], color=colour, error_kw={"lw": 1})
    if row.score < _LEAST_BAR:
        ax.hlines(row.score, x - 0.45 * width, x + 0.45 * width, [colour], lw=4, zorder=3, clip_on=False)
    if not row.p_classic < _ALPHA:
        ax.text(x, min(1, row.score + spread), "*", ha="center", va="baseline")


def _intervals(table: pd.DataFrame, column: str, is_filled: pd.Series, label: str) -> Figure:
    """A dot for `column`, on a line from its low end to its high one, in a panel for each target."""
    layers = list(table.layer.unique())
    colours = _colours(table.concept)
    n_panels = table.target.nunique()
    n_columns = 2 if n_panels == 4 else min(n_panels, 3)
    panel_width = max(3.6, 0.16 * len(layers) * (len(colours) + 1))
    figure, axes = _panels(math.ceil(n_panels / n_columns), n_columns, (panel_width, 3.2), sharey=True)
    for ax in axes.flat[n_panels:]:
        ax.remove()

    for ax, (target, part) in zip(axes.flat, table.groupby("target", sort=False), strict=False):
        x = _bar_centres(part, layers, list(colours))
        edges = [colours[concept] for concept in part.concept]
        faces = [edge if filled else "white" for edge, filled in zip(edges, is_filled[part.index], strict=True)]
        ax.axhline(0, color="0.3", lw=1)
        ax.vlines(x, part[f"{column}_low"], part[f"{column}_high"], edges)
        ax.scatter(x, part[column], facecolors=faces, edgecolors=edges, zorder=3)
        ax.set_title(literal(target))
        _layer_axis(ax, layers)
    figure.supylabel(label, fontsize="medium")
    return figure


def _panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, np.ndarray]:
    figsize = (size[0] * columns + 2, size[1] * rows + 0.3)
    return plt.subplots(rows, columns, figsize=figsize, squeeze=False, layout="constrained", **options)


def _colours(concepts: pd.Series) -> dict[str, Any]:
    """A colour-blind palette, in which a concept that is a colour gets that colour.

    The others take those four last, so that they look the same in figures with and without the colour concepts.
    """
    names = list(concepts.unique())
    palette = sns.color_palette("colorblind")
    if len(names) > len(palette):
        return dict(zip(names, sns.color_palette("cividis", len(names)), strict=True))
    places = {"blue": 0, "green": 2, "red": 3, "yellow": 8}
    fixed = {name: palette[place] for name, place in places.items() if name in names}
    free = (palette[place] for place in (1, 4, 9, 5, 6, 7, *places.values()) if palette[place] not in fixed.values())
    return {name: fixed.get(name) or next(free) for name in names}


def _drawn(table: pd.DataFrame, column: str) -> dict[str, Any]:
    """The colours of the concepts that have a value to draw, since a legend should name no others."""
    present = set(table.concept[table[column].notna()])
    return {name: colour for name, colour in _colours(table.concept).items() if name in present}


def _bar_centres(part: pd.DataFrame, layers: Sequence[str], concepts: Sequence[str]) -> list[float]:
    """Each row's x. The concepts stand side by side around their layer's tick."""
    step = 0.8 / len(concepts)
    return [layers.index(row.layer) - 0.4 + step * (concepts.index(row.concept) + 0.5) for row in part.itertuples()]


def _layer_axis(ax: Axes, layers: Sequence[str]) -> None:
    is_crowded = sum(map(len, layers)) > 30
    slant: dict[str, Any] = {"rotation": 25, "ha": "right"} if is_crowded else {}
    ax.set_xticks(range(len(layers)), map(literal, layers), **slant)
    ax.set(xlabel="layer", xlim=(-0.5, len(layers) - 0.5))
    ax.grid(False, axis="x")
