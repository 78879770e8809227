"""ACAM: heads that classify by attending to named concepts, on any vision transformer.

Start with `modules`, which is the paper's method. Then read `heads`, `model`, `fitting` and `evaluation`.
"""

from helpers.acam.annotations import ConceptData, View
from helpers.acam.backbone import Backbone
from helpers.acam.datasets import load_dataset
from helpers.acam.evaluation import evaluate
from helpers.acam.feed import Tokens
from helpers.acam.fitting import fit, loss
from helpers.acam.model import ConceptModel, Explanation
from helpers.acam.modules import CRAM, DMSF, MSE
from helpers.base.comparison import compare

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
    "loss",
]
