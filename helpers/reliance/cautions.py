"""Signs that a concept's images carry more than the concept."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import torch
from scipy import stats

from helpers.network.outputs import Output, Target
from helpers.reliance.learning import Learned

SAME = 0.75  # the cosine from which two concepts are nearly the same


def about_classes(
    concept: Learned,
    random_logits: torch.Tensor | None,
    target: Target,
    squash: str | None,
    names: Sequence[str] | None,
) -> str | None:
    """By the model's own answers. Pairs need no such warning, since their differences hold nothing else."""
    if concept.logits is None or random_logits is None or target.function or concept.sample.items[0].twin:
        return None
    own, others = (Output(x, len(x), squash) for x in (concept.logits, random_logits))
    advice = "either it decides the answer, or its images carry that class too, and pairs or an edit would tell which"
    taken = [np.asarray(target.correct(output)) for output in (own, others)]
    if taken[0].mean() >= 0.5 and _differ(taken[0], taken[1], 0.25):
        return f"the model takes {taken[0].mean():.0%} of its images for {target.label!r}: {advice}"
    answers = [np.asarray(target.answer(output)) for output in (own, others)]
    gap = 0.25 if random_logits.shape[1] <= 100 else 0.6  # among very many classes, any texture looks like one
    for answer in np.unique(answers[0]):
        given = [x == answer for x in answers]
        if _differ(given[0], given[1], gap):
            label = (
                "another"
                if answer.dtype == bool
                else repr(names[answer] if names and answer < len(names) else int(answer))
            )
            shares = f"{given[0].mean():.0%} are called {label}, against {given[1].mean():.0%}"
            return f"its images differ from the random ones in class ({shares}): {advice}"
    return None


def near_twins(concepts: Mapping[str, Learned]) -> Iterator[tuple[str, str]]:
    for (name, first), (other, second) in combinations(concepts.items(), 2):
        both = zip(first.detectors.values(), second.detectors.values(), strict=True)
        is_known = all(any(x.is_sound for x in one.detectors.values()) for one in (first, second))
        if (
            is_known
            and np.median([float(torch.cosine_similarity(a.filters[0], b.filters[0], 0)) for a, b in both]) >= SAME
        ):
            yield name, other


def _differ(own: np.ndarray, others: np.ndarray, gap: float) -> bool:
    table = [[x.sum(), (~x).sum()] for x in (own, others)]
    return bool(own.mean() - others.mean() >= gap and stats.fisher_exact(table).pvalue < 0.01)
