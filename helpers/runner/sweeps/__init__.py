"""TEMPORARY: the names that scorecard/ imports."""
