"""What all figures share."""

import re
import warnings
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import seaborn as sns
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.patches import Patch

# Places in seaborn's colour-blind palette. CAV methods and concept heads never share a figure.
_CAV_METHODS = {"fastcav": 0, "svm": 1, "exact_svm": 3, "lda": 2, "logistic": 4, "sparse_logistic": 6, "ridge": 5}
_HEADS = {"linear": 7, "cbm": 8, "cram": 2, "cram_mse": 9, "acam": 3}
_HEADS |= {"acam_single": 5, "cram_anywhere": 0, "acam_anywhere": 4}


def method_colours(names: Iterable[str]) -> dict[str, Any]:
    """The colour of each CAV method or concept head, which is the same in every figure. Give it as seaborn's `palette`.

    A name may go on after a space or a comma, as in "svm, by its Gram matrix". Any other name is black.
    """
    palette = sns.color_palette("colorblind")
    places = _CAV_METHODS | _HEADS
    starts = {name: re.split("[ ,]", name.lower())[0] for name in names}
    return {name: palette[places[start]] if start in places else (0.15, 0.15, 0.15) for name, start in starts.items()}


def legend(figure: Figure, colours: Mapping[str, Any], extra: Mapping[str, Any]) -> None:
    """A swatch for each of the user's names in `colours`, and then the `extra` handles by their labels."""
    handles = [*(Patch(color=colour) for colour in colours.values()), *extra.values()]
    labels = [*map(literal, colours), *extra]
    figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize="small")


def literal(name: object) -> str:
    """A user's name, which matplotlib must not read as mathematics, and may have no font for."""
    text = printable(str(name))
    if not text.isascii():
        _check_font(text)
    return text.replace("$", r"\$")


def printable(text: str) -> str:
    """Text that can be drawn and encoded, whatever system or archive its names came from."""
    text = re.sub(r"\r\n?", "\n", text)
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)  # control characters, such as tabs
    return re.sub(r"[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)  # a file name's bytes that are not UTF-8


def _check_font(text: str) -> None:
    """matplotlib's own warning gives only a code point."""
    missing = {ord(letter) for letter in text if letter.isprintable() and not letter.isspace()}
    for family in rcParams["font.family"]:
        missing = missing.difference(_letters(findfont(FontProperties(family=[family]))))
    if not missing:
        return
    # The "Last Resort" font has a box for every letter.
    fonts = (font for font in fontManager.ttflist if "lastresort" not in font.name.replace(" ", "").lower())
    suitable = next((font.name for font in fonts if missing <= _letters(font.fname)), None)
    install = "" if suitable else "install one that has them, such as Noto Sans CJK for Chinese, and then "
    warnings.warn(
        f"The figure's font lacks letters of {text!r}, which show as boxes. Before you plot, {install}set "
        f"matplotlib.rcParams['font.family'] = ['sans-serif', {suitable or 'its name'!r}].",
        stacklevel=1,
    )


@lru_cache(16)
def _letters(file: str) -> frozenset[int]:
    try:
        return frozenset(get_font(file).get_charmap())
    except (OSError, RuntimeError):  # matplotlib's list may hold a font that has since been removed
        return frozenset()
