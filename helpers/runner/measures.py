"""The functions that the expressions in data/scorecard.yaml may call."""

from collections.abc import Iterable

import pandas as pd


def by(table: pd.DataFrame, key: str, column: str) -> pd.Series:
    return table.groupby(key)[column].mean()


def gap(table: pd.DataFrame, key: str, column: str, first: str, second: str) -> float:
    means = by(table, key, column)
    return means[first] - means[second]


def paired(table: pd.DataFrame, column: str, first: str, second: str) -> pd.Series:
    wide = table.pivot(index="seed", columns="head", values=column)
    return wide[first] - wide[second]


def lead(table: pd.DataFrame, target: str, concept: str, rivals: Iterable[str]) -> float:
    """By how much a concept's mean TCAV score beats its best rival's, where a score can be other than 0 or 1."""
    usable = ~table.note.fillna("").astype(str).str.contains("one gradient") & table.concept.isin(list(rivals))
    own = table[usable & (table.target == target) & (table.method == "fastcav")]
    means = by(own.replace("polka-dotted", "dotted"), "concept", "score")
    return means[concept] - means.drop(concept).max()
