"""Concept activation vectors, fast, with statistics that hold.

The names in `__all__` are public, with those of `helpers.acam`, `helpers.data`, `helpers.medical`,
`helpers.plots`, `helpers.notebook` and `helpers.integrations`. They load on first use,
so the command starts without PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from helpers.cavs.cav import CAV
    from helpers.cavs.fitting import fit_cav
    from helpers.cavs.grid import cav_grid
    from helpers.discovery.ace import ace
    from helpers.discovery.discovering import discover
    from helpers.discovery.result import ACEResult
    from helpers.medical.labeller import label_reports
    from helpers.network.layers import activations, list_layers, predict
    from helpers.network.models import load_model
    from helpers.reliance.auditing import audit
    from helpers.reliance.report import AuditReport
    from helpers.repair.checking import check_erasure
    from helpers.repair.erasing import erase
    from helpers.scoring.ablation import ablate
    from helpers.scoring.meaning import concept_maps, rank_images
    from helpers.scoring.result import TCAVResult
    from helpers.scoring.tcav import tcav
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
    "ACEResult": "discovery.result",
    "AuditReport": "reliance.report",
    "CAV": "cavs.cav",
    "ConceptTracker": "training.tracker",
    "Recipe": "training.recipe",
    "TCAVResult": "scoring.result",
    "ablate": "scoring.ablation",
    "ace": "discovery.ace",
    "activations": "network.layers",
    "audit": "reliance.auditing",
    "cav_grid": "cavs.grid",
    "check_erasure": "repair.checking",
    "concept_maps": "scoring.meaning",
    "discover": "discovery.discovering",
    "erase": "repair.erasing",
    "fit_cav": "cavs.fitting",
    "label_reports": "medical.labeller",
    "list_layers": "network.layers",
    "load_model": "network.models",
    "predict": "network.layers",
    "rank_images": "scoring.meaning",
    "tcav": "scoring.tcav",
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
