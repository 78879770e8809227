"""Measures for the claims of the ACAM paper. Each returns None for a run that does not bear on its claim."""

import math
from itertools import pairwise

import pandas as pd

from helpers.scorecard.estimates import Estimate, around, greatest, least, mean_of, share_error
from helpers.scorecard.runs import Run


def table_of_heads(run: Run) -> str:
    """The one with a row for each head and seed, which notebooks 08 and 09 save under different names."""
    return "heads" if run.notebook == "08" else "modules"


def heads(run: Run, *columns: str) -> pd.DataFrame:
    return run.table(table_of_heads(run), *columns)


def gain(run: Run, column: str, over: list[str]) -> Estimate | None:
    """ACAM less the best of some heads."""
    return _least_gain(run, column, [(name, "acam") for name in over])


def smallest_step(run: Run, column: str = "accuracy") -> Estimate | None:
    """The linear head has no maps, so any other column than the accuracy starts at CRAM."""
    steps = list(pairwise(["linear", "cram", "cram_mse", "acam"]))
    return _least_gain(run, column, steps if column == "accuracy" else steps[1:])


def parameter_share(run: Run) -> Estimate | None:
    """A count, so it is exact."""
    if run.notebook == "08":
        table = heads(run, "head", "parameter_share").assign(backbone=run.setting("backbone"))
    else:
        table = run.table("overhead", "backbone", "head", "parameter_share")
    shares = table.parameter_share[(table["head"] == "acam") & table.backbone.str.contains("vit[-_]base[-_]patch16")]
    return Estimate(shares.min(), shares.min(), shares.min()) if len(shares) else None


def lead_of_sixteen_heads(run: Run) -> Estimate | None:
    accuracy = run.table("attention_heads", "n_heads", "accuracy").set_index("n_heads").accuracy
    return _least_of_single_seeds(run, "accuracy", accuracy[16] - accuracy.drop(16))


def lead_of_moderate_psi(run: Run) -> Estimate | None:
    accuracy = run.table("psi", "psi", "accuracy").set_index("psi").accuracy.sort_index()
    if not accuracy.index[0] < 1 < accuracy.index[-1]:
        return None
    return _least_of_single_seeds(run, "accuracy", accuracy[1.0] - accuracy.iloc[[0, -1]])


def smallest_gain_over_backbones(run: Run, column: str = "accuracy") -> Estimate | None:
    wide = run.table("backbones", "backbone", "head", column).pivot_table(column, "backbone", "head")
    return _least_of_single_seeds(run, column, wide.acam - wide.cram) if len(wide) > 1 else None


def largest_fall_under_a_view(run: Run) -> Estimate:
    """An image's cells go together, so the interval counts each test image as one trial."""
    table = run.only(head="acam").table("robustness", "view", "px_tpr")
    rates, n = table.set_index("view").px_tpr, heads(run, "n_test").n_test.min()
    plain, moved = rates["as it is"], rates.drop("as it is")
    errors = [math.hypot(share_error(plain, n), share_error(rate, n)) for rate in moved]
    return greatest([around(plain - x, error, n_tests=len(moved)) for x, error in zip(moved, errors, strict=True)])


def time_share(run: Run) -> Estimate:
    """The notebook keeps one timing, so there is no interval."""
    return Estimate(run.only(head="acam").table("overhead", "time_share").time_share.iloc[0])


def _least_gain(run: Run, column: str, steps: list[tuple[str, str]]) -> Estimate | None:
    wide = heads(run, "head", "seed", column).pivot_table(column, "seed", "head")
    if not {name for step in steps for name in step} <= set(wide):
        return None
    if not run.has("by_image") or len(wide) < 2:
        return least([mean_of(wide[after] - wide[before], len(steps)) for before, after in steps])
    from helpers.base.comparison import compare

    images = run.table("by_image", *{"head", "seed", "image", "right", *run.columns("by_image")})
    gains = [compare(images, after, before, column, level=1 - 0.05 / len(steps)) for before, after in steps]
    return least([Estimate(x.gain) if x.isna().any() else Estimate(x.gain, x.low, x.high) for x in gains])


def _least_of_single_seeds(run: Run, column: str, gains: pd.Series) -> Estimate | None:
    """Each variant was trained once, so its noise is taken from the standard head's seeds."""
    seeds = heads(run.only(head="acam"), column)[column]
    estimates = [around(x, math.sqrt(2) * seeds.std(), len(seeds) - 1, len(gains)) for x in gains]
    return least(estimates) if estimates else None
