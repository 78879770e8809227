"""Each head's accuracy on CUB's first 20 classes, as concepts are taken away. Notebook 08 shows the result.

python -m tests.benchmarks.thinned_concepts

Each seed shuffles the concepts, and keeps a shrinking share of each kind, down to two. Classes collide when they are
left with the same ones. A head that used only what its concepts name could not pass `ceiling`.
"""

import numpy as np
import pandas as pd

from helpers import acam
from helpers.acam.lookalikes import lookalikes
from tests.benchmarks.birds import BACKBONE, by_class, marked, with_concepts, with_data
from tests.benchmarks.recording import record

SHARES, SEEDS, HEADS = (1, 1 / 4, 1 / 8, 1 / 16), range(3), ("cbm", "cram", "cram_anywhere")


def collisions(data):
    """The ceiling is the test accuracy of answering, for each set of concepts, its commonest class."""
    _, group = np.unique(by_class(data), axis=0, return_inverse=True)
    n_test = pd.Series(np.bincount(data.labels[data.rows("test")]))
    return {
        "n_concepts": by_class(data).shape[1],
        "colliding": (np.bincount(group)[group] > 1).sum(),
        "named_by_fit": sum(map(len, lookalikes(data))),
        "ceiling": n_test.groupby(group).max().sum() / n_test.sum(),
    }


def main():
    data, backbone, rows = acam.load_dataset("cub", n_classes=20), acam.Backbone(BACKBONE), []
    tokens, names = acam.Tokens(backbone, data), data.vocabulary
    for seed in SEEDS:
        rng, linear = np.random.default_rng(seed), marked(backbone, tokens, "linear", seed)
        orders = [rng.permutation(len(kind)) for kind in (names.global_concepts, names.spatial_concepts)]
        for share in SHARES:
            own = with_concepts(data, *(np.sort(order[: max(2, round(share * len(order)))]) for order in orders))
            found = {"linear": linear} | {head: marked(backbone, with_data(tokens, own), head, seed) for head in HEADS}
            for head, figures in found.items():
                measures = figures[["accuracy", "px_tpr", "epochs", "converged"]]
                rows.append({"seed": seed, **collisions(own), "head": head, **measures})
    record(
        "thinned_concepts", {"heads": pd.DataFrame(rows)}, "Real photos: CUB's first 20 classes, frozen DINOv2-small."
    )


if __name__ == "__main__":
    main()
