"""Chest X-rays with their reports, and the mentions behind `helpers.label_reports`."""

from helpers.medical.classifier import auroc, fit_head
from helpers.medical.cohort import Cohort, load_cohort
from helpers.medical.labeller import find_mentions

__all__ = ["Cohort", "auroc", "find_mentions", "fit_head", "load_cohort"]
