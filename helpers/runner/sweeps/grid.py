"""TEMPORARY: import from helpers.runner.sweep."""

from helpers.runner.sweep import read_sweep  # noqa: F401
