"""TEMPORARY: use helpers.runner.records.completed_runs."""

FORMAT = "conceptbook sweep"
