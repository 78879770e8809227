"""Chest X-rays with their reports, and the mentions behind `helpers.label_reports`."""

from helpers.medical.cohort import Cohort
from helpers.medical.datasets import load_cohort
from helpers.medical.labeller import find_mentions
from helpers.medical.metrics import auroc

__all__ = ["Cohort", "auroc", "find_mentions", "load_cohort"]
