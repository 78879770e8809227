"""Which projection `erase` should use. The test split is not read.

python -m tests.benchmarks.erasure_methods

Each is fitted on 120 of Waterbirds' validation images for each background, and scored on the other 160. The rule: the
best worst-group accuracy, as the mean over three backbones and 20 draws, is `erase`'s method.
BENCHMARK_PARTS may name a folder, which keeps the backbones' features.
"""

import os
import tempfile

import pandas as pd

from helpers.reliance.erase import Features, fit_projection
from tests.benchmarks import waterbirds
from tests.benchmarks.recording import record

METHODS = {  # the covariance's shrinkage, and the share of the concept that every image keeps
    "plain projection": (1, 0.5),
    "ClArC": (1, 0),  # the same direction, with every image moved to the negatives' level
    "LEACE": (1e-3, 0.5),  # with more channels than images, it needs some shrinkage to exist
    **{f"LEACE, shrunk by {x}": (x, 0.5) for x in (0.1, 0.5, 0.9)},
}


def one_backbone(name, folder):
    frozen, table, rows = waterbirds.Frozen.of(name, folder), waterbirds.metadata(), []
    frozen.fit_head(table[table.split == waterbirds.TRAIN])
    validation = table[table.split == waterbirds.VALIDATION]
    for seed in range(20):
        sides = waterbirds.draw(validation, 120, seed)
        contrast = tuple(Features(frozen.features[x.index].double(), x.index.to_numpy()) for x in sides)
        rest = validation.drop(pd.concat(sides).index)
        rows.append({"method": "no repair"} | frozen.accuracies(rest))
        for method, (shrinkage, share) in METHODS.items():
            rows.append({"method": method} | frozen.accuracies(rest, fit_projection([contrast], share, shrinkage)))
    return pd.DataFrame(rows).groupby("method", sort=False).worst_group.mean()


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("BENCHMARK_PARTS", scratch)
        table = pd.DataFrame({name: one_backbone(name, folder) for name in waterbirds.BACKBONES})
    data = "Real photos, pasted: Waterbirds' validation split. Class-balanced heads, fitted on 1,918 training images."
    record("erasure_methods", {"worst_group": table.assign(mean=table.mean(axis=1)).reset_index()}, data)


if __name__ == "__main__":
    main()
