"""Concept activation vectors, fast, with statistics that hold.

The names in `__all__` are public, with those of `helpers.acam`, `helpers.data`, `helpers.medical`,
`helpers.plots`, `helpers.notebook` and `helpers.integrations`. They load on first use,
so the command starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from helpers.cavs.ablation import ablate
    from helpers.cavs.ace import ACEResult, ace
    from helpers.cavs.cav import CAV, fit_cav
    from helpers.cavs.grid import cav_grid
    from helpers.cavs.maps import concept_maps, rank_images
    from helpers.cavs.result import TCAVResult
    from helpers.cavs.tcav import tcav
    from helpers.medical.labeller import label_reports
    from helpers.network.layers import activations, list_layers, predict
    from helpers.network.models import load_model
    from helpers.reliance.audit import audit
    from helpers.reliance.check_erasure import check_erasure
    from helpers.reliance.discover import discover
    from helpers.reliance.erase import erase
    from helpers.reliance.report import AuditReport
    from helpers.training.loop import train
    from helpers.training.recipe import Recipe
    from helpers.training.tracker import ConceptTracker

__all__ = [
    "ACEResult",
    "AuditReport",
    "CAV",
    "ConceptTracker",
    "Recipe",
    "TCAVResult",
    "ablate",
    "ace",
    "activations",
    "audit",
    "cav_grid",
    "check_erasure",
    "concept_maps",
    "discover",
    "erase",
    "fit_cav",
    "label_reports",
    "list_layers",
    "load_model",
    "predict",
    "rank_images",
    "tcav",
    "train",
]

_HOMES = {
    "ACEResult": "cavs.ace",
    "AuditReport": "reliance.report",
    "CAV": "cavs.cav",
    "ConceptTracker": "training.tracker",
    "Recipe": "training.recipe",
    "TCAVResult": "cavs.result",
    "ablate": "cavs.ablation",
    "ace": "cavs.ace",
    "activations": "network.layers",
    "audit": "reliance.audit",
    "cav_grid": "cavs.grid",
    "check_erasure": "reliance.check_erasure",
    "concept_maps": "cavs.maps",
    "discover": "reliance.discover",
    "erase": "reliance.erase",
    "fit_cav": "cavs.cav",
    "label_reports": "medical.labeller",
    "list_layers": "network.layers",
    "load_model": "network.models",
    "predict": "network.layers",
    "rank_images": "cavs.maps",
    "tcav": "cavs.tcav",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"helpers.{_HOMES[name]}"), name)
    if name in ("acam", "data", "medical", "plots", "notebook", "integrations"):
        return import_module(f"helpers.{name}")
    raise AttributeError(f"module 'helpers' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
