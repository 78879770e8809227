"""On pretrained models and real photos, does the concept that people expect come first?

python -m tests.benchmarks.expected_concepts

BENCHMARK_PARTS may name a folder, which keeps the activations and each model's finished rows.
"""

import os
import tempfile
import warnings
from pathlib import Path

import pandas as pd

import helpers
from helpers.data import load_concepts, load_images
from tests.benchmarks.recording import record

MODELS = ["resnet18.a1_in1k", "resnet50.a1_in1k", "hf:google/vit-base-patch16-224"]
EXPECTED = {
    "zebra": ("imagenet/classes/zebra", ["striped", "banded"]),
    "crossword puzzle": ("imagenet/classes/crossword_puzzle", ["chequered"]),
    "banana": ("photos/banana", ["yellow"]),
    "strawberry": ("photos/strawberry", ["red"]),
    "fire engine": ("photos/fire_engine", ["red"]),
}
DATA = "Real photos: DTD textures and colours of up to 30 images, 240 ImageNet photos, and 16 inputs a class."


def job():
    concepts = {name: x.shuffled()[:30] for name, x in (load_concepts("dtd/images") | load_concepts("colours")).items()}
    inputs = {name: load_images(folder).shuffled()[:16] for name, (folder, _) in EXPECTED.items()}
    return concepts, load_images("imagenet/random").shuffled()[:240], inputs


def one_model(name, folder):
    out = Path(folder, f"{name.rpartition('/')[2]}.csv")
    if not out.exists():
        model, (concepts, random, inputs) = helpers.load_model(name), job()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # most concepts are absent from most classes
            report = helpers.audit(model, concepts, random, inputs, path=folder)
            layers = report.provenance["settings"]["layers"][:2]  # a ResNet's last gives scores of 0 or 1
            scores = helpers.tcav(model, layers, concepts, random, inputs, n_sets=5, set_size=14, path=folder).table
        means = scores.groupby(["target", "concept"])[["score", "effect"]].mean()
        report.table.join(means, on=["target", "concept"]).assign(model=name).to_csv(out, index=False)
        report.by_layer.to_csv(out.with_suffix(".layers"), index=False)
    return pd.read_csv(out)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        rows = pd.concat([one_model(x, os.environ.get("BENCHMARK_PARTS", scratch)) for x in MODELS], ignore_index=True)
    leaders = []
    for (model, target), own in rows.groupby(["model", "target"], sort=False):
        for measure in ("reliance", "effect", "score"):
            tied = own[own[measure] == own[measure].max()]  # which share the credit
            row = {"model": model, "target": target, "measure": measure, "first": " ".join(tied.concept)}
            leaders.append(row | {"expected": tied.concept.isin(EXPECTED[target][1]).mean()})
    record("expected_concepts", {"rows": rows.drop(columns="note"), "leaders": pd.DataFrame(leaders)}, DATA)


if __name__ == "__main__":
    main()
