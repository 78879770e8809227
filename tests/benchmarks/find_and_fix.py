"""Discovery, words and erasure on Waterbirds' test split, beside no repair, a random direction and DFR.

python -m tests.benchmarks.find_and_fix

The targets, for ResNet-18: one of the three leading concepts tells water from land at AUC 0.9, words pick water with
precision 0.85, and the worst group reaches 0.8. Every setting is a default, or was chosen on the validation split.
BENCHMARK_PARTS may name a folder, which keeps the backbones' features and each finished part.
"""

import os
import tempfile
import warnings
from pathlib import Path

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import helpers
from helpers.reliance.erase import Features, fit_projection
from tests.benchmarks import waterbirds
from tests.benchmarks.recording import record

WORDS = {"a lake or the sea": 1, "a forest": 0}
DATA = (
    "Real photos, pasted: a subset of Waterbirds with 1,918 training, 400 validation and 800 test images. Frozen "
    "backbones with class-balanced linear heads. Concepts and words are scored on 200 of the test images."
)


def shown(table):
    return table[table.split == waterbirds.TEST].groupby(["y", "place"]).sample(50, random_state=0)


def projection_of(repaired):
    state = repaired.state_dict()
    names = ("filters", "offsets", "patterns")
    return [next(x for key, x in state.items() if key.endswith(f"erasure0_{name}")) for name in names]


def repairs(frozen, table, seed):
    test, validation = (table[table.split == split] for split in (waterbirds.TEST, waterbirds.VALIDATION))
    water, land = waterbirds.draw(validation, 120, seed)
    repaired = helpers.erase(frozen.model, water.path, land.path, share=0.5, seed=seed)
    # The test split is scored from its kept features. A few whole passes show that this gives the module's answers.
    filters, offsets, patterns = projection = projection_of(repaired)
    x = frozen.features[test.index[::100]]
    expected = frozen.head(x - (x @ filters - offsets) @ patterns).detach()
    torch.testing.assert_close(helpers.predict(repaired, test.path[::100]), expected, atol=0.01, rtol=0)

    def of_features(*sides):
        return fit_projection([tuple(Features(frozen.features[x.index].double(), x.index) for x in sides)], 0.5)

    direction = torch.nn.functional.normalize(torch.randn(patterns.shape, generator=torch.manual_seed(seed)))
    centre = frozen.features[validation.index].mean(0)
    projections = {
        "no repair": None,
        "a random direction": (direction.T, centre @ direction.T, direction),
        "erase": projection,
        "erase, from training images": of_features(*waterbirds.draw(table[table.split == waterbirds.TRAIN], 120, seed)),
    }
    rows = [{"repair": name} | frozen.accuracies(test, one) for name, one in projections.items()]
    frozen.fit_head(validation.groupby(["y", "place"]).sample(60, random_state=seed))  # as many images as erase had
    return pd.DataFrame([*rows, {"repair": "DFR"} | frozen.accuracies(test)])


def discoveries(frozen, table, seed):
    inputs = table[(table.split == waterbirds.TRAIN) & (table.y == 1)].sample(200, random_state=seed)
    found, test = helpers.discover(frozen.model, inputs.path, "waterbird", seed=seed), shown(table)
    presence = found.presence(test.path)
    aucs = {f"{name}_auc": [roc_auc_score(test[name], presence[x]) for x in presence] for name in ("place", "y")}
    return found.table.assign(rank=found.table.index + 1, **aucs)


def words(table):
    test = shown(table)
    picked, places = (
        helpers.data.from_words(list(WORDS), test.path),
        dict(zip(map(str, test.path), test.place, strict=True)),
    )
    precisions = [pd.Series(picked[x].names).map(places).eq(place).mean() for x, place in WORDS.items()]
    return pd.DataFrame({"words": list(WORDS), "picked": 40, "precision": precisions})


def kept(folder, name, make, *arguments):
    if not (path := Path(folder, f"{name}.csv")).exists():
        make(*arguments).to_csv(path, index=False)
    return pd.read_csv(path)


def main():
    table, parts = waterbirds.metadata(), {repairs: [], discoveries: []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("BENCHMARK_PARTS", scratch)
        for i, name in enumerate(waterbirds.BACKBONES):
            frozen = waterbirds.Frozen.of(name, folder)
            for seed in range(3):
                for make, tables in parts.items():
                    frozen.fit_head(waterbirds.training_sample(table, seed))
                    rows = kept(folder, f"{make.__name__}-{i}-{seed}", make, frozen, table, seed)
                    tables.append(rows.assign(backbone=name, seed=seed))
        tables = {make.__name__: pd.concat(own) for make, own in parts.items()}
        record("find_and_fix", tables | {"words": kept(folder, "words", words, table)}, DATA)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main()
