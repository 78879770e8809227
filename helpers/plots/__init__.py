"""Figures of the methods' results. Each function returns a matplotlib Figure, which saves as PDF or SVG.

They take plain tables and images, and import none of the methods.
"""

from helpers.plots.diagrams import diagram
from helpers.plots.pictures import concept_grids, explanation, gallery, heat_maps, outlines
from helpers.plots.style import method_colours
from helpers.plots.tables import ablation, effects, reliance, scores

__all__ = [
    "ablation",
    "concept_grids",
    "diagram",
    "effects",
    "explanation",
    "gallery",
    "heat_maps",
    "method_colours",
    "outlines",
    "reliance",
    "scores",
]
