"""Classes that their concepts cannot tell apart."""

import textwrap
import warnings
from collections import Counter, defaultdict
from functools import cache

import numpy as np

from helpers.acam.annotations import BACKGROUND, ConceptData, Example, View

OVERLAP = 0.5  # at this, the true global concepts leave a quarter of two classes' images wrong, at best
GAP = 0.5  # a spatial concept separates two classes if its shares of their images differ by this much
MAX_LISTED = 1000  # characters of names in the warning
NO_CONCEPT = b""  # the pattern of a class that has no global concept


def warn_of_lookalikes(data: ConceptData) -> None:
    if groups := lookalikes(data):
        named = textwrap.shorten("; ".join(" and ".join(map(repr, group)) for group in groups), MAX_LISTED)
        warnings.warn(
            f"The concepts do not tell these classes apart: {named}. The head will confuse them, or separate "
            "them by something that its concepts do not name. Add a concept in which they differ, or merge them.",
            stacklevel=3,
        )


def lookalikes(data: ConceptData) -> list[list[str]]:
    """Groups of a class and those that neither its global nor its spatial concepts separate from it."""
    names = data.vocabulary
    by_class: list[list[Example]] = [[] for _ in names.classes]
    for example in data.examples:
        by_class[example.label].append(example)

    # A pattern is a set of global concepts. Find each class's patterns, and each pattern's classes.
    patterns = [_pattern_shares(examples) for examples in by_class]
    classes_with: dict[bytes, dict[int, float]] = defaultdict(dict)
    for label, shares in enumerate(patterns):
        for pattern, share in shares.items():
            classes_with[pattern][label] = share

    @cache  # and only on demand, since it reads every mask
    def rates(label: int) -> np.ndarray | None:
        return _spatial_rates(by_class[label], names.spatial_concepts)

    def alike_in_space(label: int, other: int) -> bool:
        first, second = rates(label), rates(other)
        if first is None or second is None:  # the global concepts decide, unless only one class has any concept
            return first is second or NO_CONCEPT not in patterns[label]
        return bool(np.abs(first - second).max() < GAP)

    groups = []
    ungrouped = np.array([bool(examples) for examples in by_class])
    for label, shares in enumerate(patterns):
        if not ungrouped[label]:
            continue
        ungrouped[label] = False
        # The share of this class's images that can be paired with each other class's, pattern for pattern.
        overlap = np.zeros(len(by_class))
        for pattern, share in shares.items():
            theirs = classes_with[pattern]
            overlap[list(theirs)] += np.minimum(share, list(theirs.values()))
        alike_globally: list[int] = np.flatnonzero(ungrouped & (overlap >= OVERLAP)).tolist()
        if others := [other for other in alike_globally if alike_in_space(label, other)]:
            ungrouped[others] = False
            groups.append([names.classes[member] for member in (label, *others)])
    return groups


def _pattern_shares(examples: list[Example]) -> dict[bytes, float]:
    """The share of the annotated images that has each set of global concepts."""
    counts = Counter(example.present.tobytes() for example in examples if example.present.any())
    total = counts.total()
    return {pattern: n / total for pattern, n in counts.items()} or {NO_CONCEPT: 1}


def _spatial_rates(examples: list[Example], concepts: tuple[str, ...]) -> np.ndarray | None:
    """The share of the annotated images in which each spatial concept is anywhere."""
    anywhere = [example.cells(len(concepts), (1, 1), View())[0] for example in examples]
    annotated = [present for present in anywhere if present.any()]
    if not annotated:
        return None
    return np.mean(annotated, axis=0)[[name != BACKGROUND for name in concepts]]
