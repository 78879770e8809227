"""The largest sizes that a user may set, or a saved model may claim. Each is well above real use."""

from helpers.base.messages import check_count

MAX_SIDE = 2048  # pixels
MAX_WIDTH = 8192  # channels
MAX_POINTS = 64
MAX_NAMES = 10_000  # classes, or concepts
MAX_VOTES = 10_000_000  # every image of a batch has a contribution for each concept and class


def check_size(name: str, value: int, least: int, most: int) -> None:
    check_count(name, value, least)
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value:,}.")


def check_width(width: int, n_heads: int = 1) -> None:
    check_size("width", width, 1, MAX_WIDTH)
    check_count("n_heads", n_heads)
    if width % n_heads:
        raise ValueError(f"n_heads={n_heads} must divide the backbone's width, which is {width}.")


def check_votes(n_concepts: int, n_classes: int) -> None:
    if max(n_concepts, n_classes) > MAX_NAMES or n_concepts * n_classes > MAX_VOTES:
        raise ValueError(
            f"{n_concepts:,} concepts for {n_classes:,} classes are too many. A head takes at most {MAX_NAMES:,} of "
            f"each, and {MAX_VOTES:,} pairs of them. Leave out the rare ones."
        )
