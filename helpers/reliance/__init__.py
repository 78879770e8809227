"""The audit: how much of a model's answer rests on a concept."""
