"""Where a mark lies, by the earliest layer that detects it.

Late layers merge what the model uses alike, so there a date stamp can pass for a ruler. An early one still tells them
apart. A texture gets no outline: it fills its examples, and is rightly much fainter in the inputs.
"""

from collections.abc import Mapping
from contextlib import suppress

import torch
from torch.nn import functional

from helpers.network.geometry import Geometry
from helpers.reliance.detectors import Detector, Positions

# A mark covers little of its own images, and there matches so many times better than nearly any random position.
MARK_COVERAGE, MARK_CONTRAST = 1 / 3, 1.3
STRICTNESS = 0.75  # how far a position's match must rise, from standing out to the usual one of the mark's own


def outlining_layer(detectors: Mapping[str, Detector], geometry: Mapping[str, Geometry]) -> str | None:
    """The earliest that detects the concept, if it is a mark there. `geometry` is in the network's order."""
    first = next((layer for layer in geometry if layer in detectors and detectors[layer].is_sound), None)
    if first is None or not _grid(geometry[first]):
        return None
    least, usual = detectors[first].levels
    return first if detectors[first].coverage < MARK_COVERAGE and usual > MARK_CONTRAST * least > 0 else None


def outlines(
    detectors: Mapping[str, Detector],
    first: str | None,
    inputs: Mapping[str, Positions],
    geometry: Mapping[str, Geometry],
) -> dict[str, torch.Tensor]:
    """For each layer: (images, positions, 1), from 0 outside what the `first` layer finds to 1 inside."""
    inside = {layer: torch.ones_like(x.sizes) for layer, x in inputs.items()}
    if first is None:
        return inside
    grid, (least, usual) = geometry[first].grid(), detectors[first].levels
    rise = (inputs[first].match(detectors[first].filters[:1]) - least) / (usual - least)
    core = torch.sigmoid(10 * (rise - STRICTNESS)).reshape(-1, 1, *grid).cpu()
    widened = getattr(functional, f"max_pool{len(grid)}d")(core, 3, 1, 1)  # a mark's rim is fainter than its core
    for layer, ones in inside.items():
        own = _grid(geometry[layer])
        size = own if len(own) == len(grid) else 1
        ones *= getattr(functional, f"adaptive_max_pool{len(grid)}d")(widened, size).flatten(1)[..., None].to(ones)
    return inside


def _grid(geometry: Geometry) -> tuple[int, ...]:
    with suppress(ValueError):
        if len(grid := geometry.grid()) <= 3:
            return grid
    return ()
