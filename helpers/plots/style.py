"""What all figures share."""

import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.patches import Patch


def legend(figure: Figure, colours: Mapping[str, Any], extra: Mapping[str, Any]) -> None:
    handles = [*(Patch(color=colour) for colour in colours.values()), *extra.values()]
    figure.legend(
        handles, [*map(literal, colours), *extra], loc="outside right center", frameon=False, fontsize="small"
    )


def bare(ax: Axes) -> None:
    ax.set(xticks=[], yticks=[], frame_on=False)


def literal(name: object) -> str:
    """A user's name, which matplotlib must not read as mathematics, and may have no font for."""
    text = str(name)
    if not text.isascii():
        _check_font(text)
    return text.replace("$", r"\$")


def _check_font(text: str) -> None:
    """matplotlib's own warning gives only a code point."""
    missing = {ord(letter) for letter in text if letter.isprintable() and not letter.isspace()}
    for family in rcParams["font.family"]:
        missing = missing.difference(_letters(findfont(FontProperties(family=[family]))))
    if not missing:
        return
    # The "Last Resort" font has a box for every letter.
    fonts = (font for font in fontManager.ttflist if "lastresort" not in font.name.replace(" ", "").lower())
    able = next((font.name for font in fonts if missing <= _letters(font.fname)), None)
    install = "" if able else "install one that has them, such as Noto Sans CJK for Chinese, and then "
    warnings.warn(
        f"The figure's font lacks letters of {text!r}, which show as boxes. Before you plot, {install}set "
        f"matplotlib.rcParams['font.family'] = ['sans-serif', {able or 'its name'!r}].",
        stacklevel=1,
    )


@lru_cache(16)
def _letters(file: str) -> frozenset[int]:
    try:
        return frozenset(get_font(file).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's list may hold a font that has since been removed
        return frozenset()
