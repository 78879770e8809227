"""Erase a concept from a model, and check the repair."""
