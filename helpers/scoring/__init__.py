"""TCAV: how a target responds to a concept, and whether that is more than chance."""
