"""Concept activation vectors: one at a time, or a whole grid of concepts and random sets at once."""
