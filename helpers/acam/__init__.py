"""ACAM: heads that classify by attending to named concepts, on any vision transformer."""

from helpers.acam.alignment import CRAM
from helpers.acam.backbone import Backbone
from helpers.acam.comparison import compare
from helpers.acam.data.annotated import ConceptData
from helpers.acam.data.sources import load_dataset
from helpers.acam.data.views import View
from helpers.acam.evaluation import evaluate
from helpers.acam.feed import Tokens
from helpers.acam.fitting import fit
from helpers.acam.fusion import DMSF
from helpers.acam.model import ConceptModel, Explanation
from helpers.acam.pyramid import MSE

__all__ = [
    "CRAM",
    "DMSF",
    "MSE",
    "Backbone",
    "ConceptData",
    "ConceptModel",
    "Explanation",
    "Tokens",
    "View",
    "compare",
    "evaluate",
    "fit",
    "load_dataset",
]
