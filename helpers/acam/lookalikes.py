"""Classes that their concepts cannot tell apart."""

import warnings
from collections import Counter, defaultdict
from functools import cache

import numpy as np

from helpers.acam.data.annotated import BACKGROUND, ConceptData, Example
from helpers.acam.data.views import View

OVERLAP = 0.5  # at this, the true global concepts leave a quarter of two classes' images wrong, at best
GAP = 0.5  # a spatial concept separates two classes if its shares of their images differ by this much
N_NAMED = 10
NONE = b""  # the pattern of a class that has no global concept


def warn_of_lookalikes(data: ConceptData) -> None:
    if groups := lookalikes(data):
        named = "; ".join(_listed(group) for group in groups[:N_NAMED])
        more = f"; and {len(groups) - N_NAMED} more such groups" if len(groups) > N_NAMED else ""
        warnings.warn(
            f"The concepts do not tell these classes apart: {named}{more}. The head will confuse them, or separate "
            "them by something that its concepts do not name. Add a concept in which they differ, or merge them.",
            stacklevel=3,
        )


def lookalikes(data: ConceptData) -> list[list[str]]:
    """Groups of a class and those that neither its global nor its spatial concepts separate from it."""
    names = data.vocabulary
    by_class: list[list[Example]] = [[] for _ in names.classes]
    for example in data.examples:
        by_class[example.label].append(example)
    patterns = [_pattern_shares(examples) for examples in by_class]
    holders: dict[bytes, dict[int, float]] = defaultdict(dict)
    for label, shares in enumerate(patterns):
        for pattern, share in shares.items():
            holders[pattern][label] = share

    @cache  # and only on demand, since it reads every mask
    def rates(label: int) -> np.ndarray | None:
        return _spatial_rates(by_class[label], names.spatial_concepts)

    def alike_in_space(a: int, b: int) -> bool:
        first, second = rates(a), rates(b)
        if first is None or second is None:  # the global concepts decide, unless only the other class has concepts
            return first is second or NONE not in patterns[a]
        return bool(np.abs(first - second).max() < GAP)

    groups, left = [], np.array([bool(examples) for examples in by_class])
    for label, shares in enumerate(patterns):
        if not left[label]:
            continue
        left[label], overlap = False, np.zeros(len(left))
        for pattern, share in shares.items():
            overlap[list(holders[pattern])] += np.minimum(share, list(holders[pattern].values()))
        alike_globally: list[int] = np.flatnonzero(left & (overlap >= OVERLAP)).tolist()
        if others := [x for x in alike_globally if alike_in_space(label, x)]:
            left[others] = False
            groups.append([names.classes[x] for x in (label, *others)])
    return groups


def _pattern_shares(examples: list[Example]) -> dict[bytes, float]:
    """The share of the annotated images that has each set of global concepts."""
    flags = [np.asarray(x.present, bool) for x in examples]
    counts = Counter(own.tobytes() for own in flags if own.any())
    return {pattern: n / counts.total() for pattern, n in counts.items()} or {NONE: 1}


def _spatial_rates(examples: list[Example], concepts: tuple[str, ...]) -> np.ndarray | None:
    """The share of the annotated images in which each spatial concept is anywhere."""
    present = [x.cells(len(concepts), (1, 1), View())[0] for x in examples] if concepts else []
    annotated = [own for own in present if own.any()]
    return np.mean(annotated, 0)[[name != BACKGROUND for name in concepts]] if annotated else None


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - N_NAMED} more" if len(names) > N_NAMED else ""
    return " and ".join(map(repr, names[:N_NAMED])) + more
