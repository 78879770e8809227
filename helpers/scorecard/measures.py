"""From a run's tables to the figure that a claim is about. None means that the run does not bear on the claim.

Most claims need only `mean`, `lead` or `ratio`, to which data/scorecard.yaml gives a table, a filter (`where`, as in
pandas' `query`), a column, and the unit of repeat (`per`) that the interval is over.
"""

import math
from itertools import pairwise
from pathlib import Path

import pandas as pd

from helpers.base.comparison import compare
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
from helpers.scorecard.runs import RunTables

READABLE = 0.6  # at this accuracy, a CAV at chance falls short by twice what the rules allow


def mean(run: RunTables, table: str, column: str, where: str = "", per: str = "") -> Estimate | None:
    """With no `per`, each row is a repeat."""
    rows = _rows(run, table, column, where)
    if rows.empty:
        return None
    return mean_of(rows.groupby(per)[column].mean() if per else rows[column])


def lead(run: RunTables, column: str, over: list[str]) -> Estimate | None:
    """In a grid, FastCAV less the best of some methods, on the random sets that they share, over concepts."""
    by_method = _by_method(run, column)
    if not set(over) <= set(by_method):
        return None
    leads = [(by_method.fastcav - by_method[name]).groupby("concept").mean() for name in over]
    return least([mean_of(by_concept, n_tests=len(over)) for by_concept in leads])


def ratio(run: RunTables, table: str, by: str, of: list[str], to: list[str], where: str = "") -> Estimate | None:
    """The mean seconds of the fastest in `of` over those of the fastest in `to`. Both name values of column `by`."""
    seconds = {name: rows.seconds for name, rows in _rows(run, table, "seconds", where).groupby(by)}
    if not {*of, *to} <= set(seconds):
        return None
    n_tests = len(of) * len(to)
    return least([greatest([ratio_of(seconds[a], seconds[b], n_tests) for b in to]) for a in of])


def _rows(run: RunTables, table: str, column: str, where: str) -> pd.DataFrame:
    run.table(table, column)  # which names it if it is missing
    return run.table(table).query(where) if where else run.table(table)


def _by_method(run: RunTables, column: str) -> pd.DataFrame:
    grid = run.table("grid", "layer", "concept", "random_set", "method", column)
    return grid.pivot(index=["layer", "concept", "random_set"], columns="method", values=column)


# Notebooks 01 and 02: theory, and the grid of CAVs


def support_vectors(run: RunTables) -> Estimate:
    """The table holds only the mean over many fits. It is at least as steady as the share among one fit's points."""
    shares = run.table("summary", "concept", "random").astype(float)
    return share_of(shares.mean(axis=None), 2 * run.setting("set_size"))


def large_differences(run: RunTables) -> Estimate:
    """A concept's CAVs at one layer share its images, so the interval counts them as one."""
    accuracy = _by_method(run, "accuracy")
    is_large = (accuracy.fastcav - accuracy.svm).dropna().abs() > 0.25
    return share_of(is_large.mean(), is_large.groupby(["layer", "concept"]).ngroups)


# Notebooks 04 and 05: TCAV and ACE


def texture_scores(run: RunTables) -> pd.DataFrame:
    """A column for each method, over the classes that the network recognises."""
    rows = _scores(run, "textures").query("input_accuracy > 0.5")
    if rows.empty:
        raise Lacking("a class that the network recognises, at a layer with more than one gradient")
    return rows.pivot(index=["target", "concept", "layer"], columns="method", values="score")


def gap_between_scores(run: RunTables) -> Estimate | None:
    scores = texture_scores(run)
    gaps = (scores.fastcav - scores.svm).abs().groupby("concept").mean()
    return mean_of(gaps) if len(gaps) > 1 else None


def lead_of_concept(run: RunTables, concept: str, among: str) -> Estimate | None:
    """By how much a concept's TCAV score, as a mean over layers, beats its best rival's."""
    rows = _scores(run, among).query("method == 'fastcav'")
    own = next((name for name in rows.concept.unique() if name in (concept, f"polka-{concept}")), None)
    rivals = [name for name in rows.concept.unique() if name != own]
    if own is None or not rivals:
        return None
    if not rows.accuracy[rows.concept == own].mean() > READABLE:
        raise Lacking(f"a CAV for {concept} with an accuracy above {READABLE}")

    # Each concept's score as a mean over those layers: (random sets, concepts) and (inputs, concepts).
    counted = rows[["concept", "layer"]]
    scores = counted.merge(run.table("by_set", "concept", "layer", "random_set", "score"))
    by_set = scores.pivot_table("score", "random_set", "concept")
    shares = counted.merge(run.table("by_input", "concept", "layer", "share_positive"))
    shares["input"] = shares.groupby(["concept", "layer"]).cumcount()
    by_input = shares.pivot_table("share_positive", "input", "concept")

    leads = []
    for rival in rivals:
        lead_by_set = by_set[own] - by_set[rival]
        of_inputs = (by_input[own] - by_input[rival]).sem()
        # A concept's images are collected once, and their luck is taken to be as large as one random set's.
        error = math.hypot(of_inputs, lead_by_set.sem(), by_set[own].std(), by_set[rival].std())
        leads.append(around(lead_by_set.mean(), error, min(len(by_set), len(by_input)) - 1, n_tests=len(rivals)))
    return least(leads)


def shared_leaders(run: RunTables) -> Estimate | None:
    table = run.table("agreement", "concepts", "shared of the top 3")
    shared = table["shared of the top 3"][table.concepts >= 6]  # of fewer concepts, any two top threes overlap
    return share_of(shared.mean() / 3, 3 * len(shared)) if len(shared) else None


def best_score(run: RunTables) -> Estimate | None:
    table = run.table("ace", "method", "score", "score_std", "n_inputs")
    best = table[table.method == "fastcav"].nlargest(1, "score")
    if best.empty:
        return None
    of_inputs = share_error(best.score.item(), best.n_inputs.item())
    of_one_set = best.score_std.item()  # which also stands for the luck of the concept's own images
    error = math.hypot(of_inputs, of_one_set / math.sqrt(run.setting("n_sets")), of_one_set)
    score = around(best.score.item(), error)
    return Estimate(score.value, max(score.low, 0), min(score.high, 1))


def _scores(run: RunTables, among: str) -> pd.DataFrame:
    """Without the layers where all inputs share one gradient, whose scores can only be 0 or 1."""
    table = run.table("tcav", "target", "concept", "layer", "method", "note", "score", "accuracy", "input_accuracy")
    table = table[~table.note.fillna("").str.contains("one gradient")]
    return table[table.concept.isin([as_text(name) for name in run.setting(among)])]


# Notebook 06: sensitivity


def accuracy_by_size(run: RunTables) -> pd.DataFrame:
    """(concepts, set sizes)"""
    table = run.table("sizes", "concept", "set_size", "accuracy")
    return table[table.concept != "fake"].pivot_table("accuracy", "concept", "set_size")


def gain_past_sixty(run: RunTables) -> Estimate | None:
    accuracy = accuracy_by_size(run)
    larger = [size for size in accuracy if size > 60]
    if 60 not in accuracy or not larger:
        return None
    return greatest([mean_of(accuracy[size] - accuracy[60], len(larger)) for size in larger])


# Notebook 07: training


def history(run: RunTables) -> pd.DataFrame:
    """(layers and concepts, steps), with the layers in the network's order."""
    table = run.table("history", "step", "layer", "concept", "accuracy")
    return table.pivot_table("accuracy", ["layer", "concept"], "step", sort=False).sort_index(axis=1)


def by_block(values: pd.Series) -> pd.DataFrame:
    """(concepts, layers), with the layers in the order that they came."""
    return values.unstack("layer")[values.index.unique("layer")]


def epochs_after_a_fall(run: RunTables) -> list[int]:
    """The first epoch at each lower learning rate."""
    log = run.table("training", "epoch", "learning_rate")
    return list(log.epoch[log.learning_rate.diff() < 0])


def gain_in_training(run: RunTables, learned: bool = False) -> Estimate:
    """From the first step to the last: in accuracy, or in whether a concept is `learned`."""
    values = history(run)
    if learned:
        values = (values >= run.setting("learned_at")).astype(float)
    return mean_of((values.iloc[:, -1] - values.iloc[:, 0]).groupby("concept").mean())


def jump_after_a_fall(run: RunTables) -> Estimate | None:
    change = history(run).groupby("concept").mean().diff(axis=1)
    change = change.iloc[:, 2:]  # the first epoch's is unlike any other
    is_after = change.columns.isin(epochs_after_a_fall(run))
    if is_after.all() or not is_after.any():
        return None
    return mean_of(change.loc[:, is_after].mean(axis=1) - change.loc[:, ~is_after].mean(axis=1))


def lead_of_earlier_blocks(run: RunTables) -> Estimate | None:
    """Where a run tracks DTD's textures beside other concepts, only they count."""
    final = by_block(history(run).iloc[:, -1])
    if final.shape[1] <= 2:
        return None
    folders = run.setting("concepts")
    if isinstance(folders, dict):
        textures = [as_text(name) for name, path in folders.items() if _is_in_dtd(path)]
        final = final.loc[textures or final.index]
    return mean_of(final.iloc[:, :-1].mean(axis=1) - final.iloc[:, -1])


def _is_in_dtd(path: str) -> bool:
    return any(folder.lower().startswith("dtd") for folder in Path(path).parts)


def ranking_across_blocks(run: RunTables) -> Estimate | None:
    """Spearman's correlation, with Fieller's interval."""
    auc = by_block(run.table("auc", "layer", "concept", "AUC").set_index(["layer", "concept"]).AUC)
    if auc.shape[1] <= 2:
        return None
    correlation = auc.iloc[:, 0].corr(auc.iloc[:, -1], method="spearman")
    if len(auc) <= 3 or abs(correlation) > 1 - 1e-9:
        return Estimate(correlation)
    z = around(math.atanh(correlation), math.sqrt(1.06 / (len(auc) - 3)))
    return Estimate(correlation, math.tanh(z.low), math.tanh(z.high))


# Notebooks 08 and 09: ACAM


def gain(run: RunTables, column: str, over: list[str]) -> Estimate | None:
    """ACAM less the best of some heads."""
    return _least_gain(run, column, [(name, "acam") for name in over])


def smallest_step(run: RunTables, column: str, heads: list[str]) -> Estimate | None:
    """From each of these heads to the next."""
    return _least_gain(run, column, list(pairwise(heads)))


def _least_gain(run: RunTables, column: str, steps: list[tuple[str, str]]) -> Estimate | None:
    by_seed = run.heads("head", "seed", column).pivot_table(column, "seed", "head")
    if not {name for step in steps for name in step} <= set(by_seed):
        return None
    if not run.has("by_image") or len(by_seed) < 2:
        return least([mean_of(by_seed[after] - by_seed[before], len(steps)) for before, after in steps])
    return least([_paired_gain(run.table("by_image"), after, before, column, len(steps)) for before, after in steps])


def _paired_gain(images: pd.DataFrame, head: str, baseline: str, column: str, n_tests: int) -> Estimate:
    found = compare(images, head, baseline, column, level=1 - 0.05 / n_tests)
    return Estimate(found.gain) if found.isna().any() else Estimate(found.gain, found.low, found.high)


def parameter_share(run: RunTables) -> Estimate | None:
    """A count, so it is exact."""
    if run.notebook == "08":
        table = run.heads("head", "parameter_share").assign(backbone=run.setting("backbone"))
    else:
        table = run.table("overhead", "backbone", "head", "parameter_share")
    shares = table.parameter_share[(table["head"] == "acam") & table.backbone.str.contains("vit[-_]base[-_]patch16")]
    return Estimate(shares.min(), shares.min(), shares.min()) if len(shares) else None


def first_backbones_timings(run: RunTables) -> pd.DataFrame:
    timings = run.only(head="acam").table("timings", "backbone", "head_seconds", "backbone_seconds")
    return timings[timings.backbone == timings.backbone.iloc[0]]


def time_share(run: RunTables) -> Estimate:
    timings = first_backbones_timings(run)
    return mean_of(timings.head_seconds / timings.backbone_seconds)


def lead_of_sixteen_heads(run: RunTables) -> Estimate | None:
    accuracy = run.table("attention_heads", "n_heads", "accuracy").set_index("n_heads").accuracy
    return _least_of_single_seeds(run, "accuracy", accuracy[16] - accuracy.drop(16))


def lead_of_moderate_psi(run: RunTables) -> Estimate | None:
    accuracy = run.table("psi", "psi", "accuracy").set_index("psi").accuracy.sort_index()
    if not accuracy.index[0] < 1 < accuracy.index[-1]:
        return None
    return _least_of_single_seeds(run, "accuracy", accuracy[1.0] - accuracy.iloc[[0, -1]])


def smallest_gain_over_backbones(run: RunTables, column: str) -> Estimate | None:
    by_backbone = run.table("backbones", "backbone", "head", column).pivot_table(column, "backbone", "head")
    if len(by_backbone) < 2:
        return None
    return _least_of_single_seeds(run, column, by_backbone.acam - by_backbone.cram)


def _least_of_single_seeds(run: RunTables, column: str, gains: pd.Series) -> Estimate | None:
    """Each variant was trained once, so its noise is taken from the standard head's seeds."""
    seeds = run.only(head="acam").heads(column)[column]
    error = math.sqrt(2) * seeds.std()
    estimates = [around(value, error, degrees=len(seeds) - 1, n_tests=len(gains)) for value in gains]
    return least(estimates) if estimates else None


def largest_fall_under_a_view(run: RunTables) -> Estimate:
    """Every view shows the same test images, so each is paired with the untouched one, as two heads are."""
    images = run.only(head="acam").table("robustness_by_image", "view", "seed", "image", "right", "hits", "marked")
    views = [view for view in images.view.unique() if view != "as it is"]
    by_view = images.rename(columns={"view": "head"})
    return greatest([_paired_gain(by_view, "as it is", view, "px_tpr", len(views)) for view in views])
