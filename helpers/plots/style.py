"""What all figures share."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch


def legend(figure: Figure, colours: Mapping[str, Any], extra: Mapping[str, Any]) -> None:
    handles = [*(Patch(color=colour) for colour in colours.values()), *extra.values()]
    figure.legend(
        handles, [*map(literal, colours), *extra], loc="outside right center", frameon=False, fontsize="small"
    )


def bare(ax: Axes) -> None:
    ax.set(xticks=[], yticks=[], frame_on=False)


def literal(name: object) -> str:
    """A user's name, which matplotlib must not read as mathematics."""
    return str(name).replace("$", r"\$")
