"""Measures for the claims of the FastCAV paper. Each returns None for a run that does not bear on its claim."""

import math
from pathlib import Path

import pandas as pd

from helpers.base.files import as_text
from helpers.scorecard.estimates import (
    Estimate,
    Lacking,
    around,
    greatest,
    least,
    mean_of,
    ratio_of,
    share_error,
    share_of,
)
from helpers.scorecard.runs import Run

READABLE = 0.6  # at this accuracy, a CAV at chance falls short by twice what the rules allow

# Notebooks 02 and 03: the grid of CAVs


def speed_up(run: Run, over: list[str], prefinal: bool = False) -> Estimate | None:
    grid = run.table("grid", "method", "seconds", "prefinal")
    if not set(over) <= set(grid.method):
        return None
    if prefinal:
        grid = grid[grid.prefinal]
    fast = grid.seconds[grid.method == "fastcav"]
    return least([ratio_of(grid.seconds[grid.method == name], fast, len(over)) for name in over])


def lead_in(run: Run, column: str, over: list[str]) -> Estimate | None:
    """FastCAV less the best of some methods, on the random sets that they share."""
    wide = _by_method(run, column)
    if not set(over) <= set(wide):
        return None
    return least([mean_of((wide.fastcav - wide[name]).groupby("concept").mean(), len(over)) for name in over])


def cav_accuracy(run: Run, method: str) -> Estimate:
    grid = run.table("grid", "concept", "method", "accuracy")
    return mean_of(grid[grid.method == method].groupby("concept").accuracy.mean())


def cosine_of_means(run: Run) -> Estimate | None:
    if run.setting("baseline_sets") < 10:  # a mean of fewer CAVs is mostly SGD's noise
        return None
    grid = run.table("grid", "concept", "method", "prefinal", "inter_similarity_of_means")
    return mean_of(grid[grid.prefinal & (grid.method == "svm")].groupby("concept").inter_similarity_of_means.mean())


def large_differences(run: Run) -> Estimate:
    """A concept's CAVs at one layer share its images, so the interval counts them as one."""
    wide = _by_method(run, "accuracy")
    large = (wide.fastcav - wide.svm).dropna().abs() > 0.25
    return share_of(large.mean(), large.groupby(["layer", "concept"]).ngroups)


def _by_method(run: Run, column: str) -> pd.DataFrame:
    grid = run.table("grid", "layer", "concept", "random_set", "method", column)
    return grid.pivot(index=["layer", "concept", "random_set"], columns="method", values=column)


# Notebook 01: theory


def cosine_with_fisher(run: Run, stretch: float = 1) -> Estimate:
    table = run.table("isotropy", "stretch", "Fisher with the", "cosine")
    return mean_of(table.cosine[(table.stretch == stretch) & (table["Fisher with the"] == "true covariance")])


def support_vectors(run: Run) -> Estimate:
    """The table holds only the mean over many fits. It is at least as steady as the share among one fit's points."""
    return share_of(
        run.table("summary", "concept", "random").astype(float).mean(axis=None), 2 * run.setting("set_size")
    )


def sgd_over_other_solvers(run: Run) -> Estimate:
    table = run.table("solvers", "d", "solver", "seconds")
    seconds = table[table.d == table.d.max()].groupby("solver").seconds.get_group
    return greatest([ratio_of(seconds("SGD"), seconds(name), 2) for name in ("SMO (dual)", "liblinear (primal)")])


# Notebooks 04 and 05: TCAV and ACE


def texture_scores(run: Run, every_layer: bool = False) -> pd.DataFrame:
    """A column for each method, over the classes that the network recognises."""
    rows = _scores(run, "textures", every_layer)
    rows = rows[rows.input_accuracy > 0.5]
    wide = rows.pivot(index=["target", "concept", "layer"], columns="method", values="score")
    if wide.empty:
        raise Lacking("a class that the network recognises, at a layer with more than one gradient")
    return wide


def gap_between_scores(run: Run, every_layer: bool = False) -> Estimate:
    wide = texture_scores(run, every_layer)
    return mean_of((wide.fastcav - wide.svm).abs().groupby("concept").mean())


def lead_of(run: Run, concept: str, among: str) -> Estimate | None:
    """By how much a concept's TCAV score, as a mean over layers, beats its best rival's."""
    rows = _scores(run, among).replace({"concept": {"polka-dotted": "dotted"}})
    rivals = dict(list(rows[rows.method == "fastcav"].groupby("concept")))
    own = rivals.pop(concept, None)
    if own is None or not rivals:
        return None
    if not own.accuracy.mean() > READABLE:
        raise Lacking(f"a CAV for {concept} with an accuracy above {READABLE}")
    leads = []
    for rival in rivals.values():
        error = math.hypot(_score_error(run, own), _score_error(run, rival))
        leads.append(around(own.score.mean() - rival.score.mean(), error, n_tests=len(rivals)))
    return least(leads)


def shared_leaders(run: Run) -> Estimate | None:
    table = run.table("agreement", "concepts", "shared of the top 3")
    shared = table["shared of the top 3"][table.concepts >= 6]  # of fewer concepts, any two top threes overlap
    return share_of(shared.mean() / 3, 3 * len(shared)) if len(shared) else None


def best_score(run: Run) -> Estimate | None:
    table = run.table("ace", "method", "score", "score_std", "n_inputs")
    best = table[table.method == "fastcav"].nlargest(1, "score")
    return around(best.score.item(), _score_error(run, best)) if len(best) else None


def _scores(run: Run, among: str, every_layer: bool = False) -> pd.DataFrame:
    """By default without the layers where all inputs share one gradient, whose scores can only be 0 or 1."""
    figures = ("score", "score_std", "accuracy", "n_inputs", "input_accuracy")
    table = run.table("tcav", "target", "concept", "layer", "method", "note", *figures)
    if not every_layer:
        table = table[~table.note.fillna("").str.contains("one gradient")]
    return table[table.concept.isin(list(map(as_text, run.setting(among))))]


def _score_error(run: Run, rows: pd.DataFrame) -> float:
    """Of the rows' mean score, from the inputs, the random sets and the concept's images. Layers share all three.

    The concept's images are collected once, so more sets do not average out their luck. It is taken to be as large as
    one random set's, which is about how far the scores of fake concepts scatter.
    """
    inputs, one_set = share_error(rows.score.mean(), rows.n_inputs.min()), rows.score_std.mean()
    return math.hypot(inputs, one_set / math.sqrt(run.setting("n_sets")), one_set)


# Notebook 06: sensitivity


def accuracy_by_size(run: Run) -> pd.DataFrame:
    """(concepts, set sizes)"""
    table = run.table("sizes", "concept", "set_size", "accuracy")
    return table[table.concept != "fake"].pivot_table("accuracy", "concept", "set_size")


def gain_past_sixty(run: Run) -> Estimate | None:
    wide = accuracy_by_size(run)
    larger = [size for size in wide if size > 60]
    if 60 not in wide or not larger:
        return None
    return greatest([mean_of(wide[size] - wide[60], len(larger)) for size in larger])


# Notebook 07: training


def history(run: Run) -> pd.DataFrame:
    """(layers and concepts, steps), with the layers in the network's order."""
    table = run.table("history", "step", "layer", "concept", "accuracy")
    return table.pivot_table("accuracy", ["layer", "concept"], "step", sort=False).sort_index(axis=1)


def epochs_after_a_fall(run: Run) -> list[int]:
    """The first epoch at each lower learning rate."""
    log = run.table("training", "epoch", "learning_rate")
    return list(log.epoch[log.learning_rate.diff() < 0])


def gain_in_training(run: Run) -> Estimate:
    wide = history(run)
    return mean_of((wide.iloc[:, -1] - wide.iloc[:, 0]).groupby("concept").mean())


def jump_after_a_fall(run: Run) -> Estimate | None:
    change = (
        history(run).groupby("concept").mean().diff(axis=1).iloc[:, 2:]
    )  # the first epoch's is in a class of its own
    after = change.columns.isin(epochs_after_a_fall(run))
    if after.all() or not after.any():
        return None
    return mean_of(change.loc[:, after].mean(axis=1) - change.loc[:, ~after].mean(axis=1))


def lead_of_earlier_blocks(run: Run) -> Estimate | None:
    """Where a run tracks DTD's textures beside other concepts, only they count."""
    final, folders = by_block(history(run).iloc[:, -1]), run.setting("concepts")
    if isinstance(folders, dict) and (own := [as_text(x) for x, path in folders.items() if "dtd" in Path(path).parts]):
        final = final.loc[own]
    return mean_of(final.iloc[:, :-1].mean(axis=1) - final.iloc[:, -1]) if final.shape[1] > 2 else None


def ranking_across_blocks(run: Run) -> Estimate | None:
    """Spearman's correlation, with Fieller's interval."""
    auc = by_block(run.table("auc", "layer", "concept", "AUC").set_index(["layer", "concept"]).AUC)
    if auc.shape[1] <= 2:
        return None
    correlation = auc.iloc[:, 0].corr(auc.iloc[:, -1], method="spearman")
    if len(auc) <= 3 or abs(correlation) > 1 - 1e-9:
        return Estimate(correlation)
    z = around(math.atanh(correlation), math.sqrt(1.06 / (len(auc) - 3)))
    return Estimate(correlation, math.tanh(z.low), math.tanh(z.high))


def growth_in_learned_share(run: Run) -> Estimate:
    learned = (history(run) >= run.setting("learned_at")).groupby("concept").mean()
    return mean_of(learned.iloc[:, -1] - learned.iloc[:, 0])


def by_block(values: pd.Series) -> pd.DataFrame:
    """(concepts, layers), with the layers in the order that they came."""
    return values.unstack("layer")[values.index.unique("layer")]
