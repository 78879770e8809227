"""Concept activation vectors, fast, with statistics that hold.

The names in `__all__` are public, with those of `helpers.data`, `helpers.plots`, `helpers.notebook` and
`helpers.integrations`. They load on first use, so that the command starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from helpers.cavs.cav import CAV
    from helpers.cavs.fitting import fit_cav
    from helpers.cavs.grid import cav_grid
    from helpers.network.layers import activations, list_layers
    from helpers.network.models import load_model
    from helpers.scoring.ablation import ablate
    from helpers.scoring.meaning import concept_maps, rank_images
    from helpers.scoring.result import TCAVResult
    from helpers.scoring.tcav import tcav

__all__ = [
    "CAV",
    "TCAVResult",
    "ablate",
    "activations",
    "cav_grid",
    "concept_maps",
    "fit_cav",
    "list_layers",
    "load_model",
    "rank_images",
    "tcav",
]

_HOMES = {
    "CAV": "cavs.cav",
    "TCAVResult": "scoring.result",
    "ablate": "scoring.ablation",
    "activations": "network.layers",
    "cav_grid": "cavs.grid",
    "concept_maps": "scoring.meaning",
    "fit_cav": "cavs.fitting",
    "list_layers": "network.layers",
    "load_model": "network.models",
    "rank_images": "scoring.meaning",
    "tcav": "scoring.tcav",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"helpers.{_HOMES[name]}"), name)
    if name in ("data", "plots", "notebook", "integrations"):
        return import_module(f"helpers.{name}")
    raise AttributeError(f"module 'helpers' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
