"""One `record`, against a forward pass over its images and against the paper's SGD-SVM."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import helpers
from helpers.data import load_images
from tests.benchmarks.recording import record

LAYERS, N_SVMS = ["layer1", "layer2", "layer3", "layer4"], 2


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main():
    root, model = Path(os.environ["CONCEPTBOOK_DATA"]), helpers.load_model("resnet18.a1_in1k").requires_grad_(False)
    pool = load_images(root / "imagenet/random").shuffled()[:660]
    tracker = helpers.ConceptTracker(model, LAYERS, root / "dtd/images", pool)
    n_images, n_cavs = len(tracker._plan.images), 100 * len(tracker._plan.contrasts)
    batch = torch.stack([model.card.preprocess(x) for x in pool[:8]]).contiguous(memory_format=torch.channels_last)
    row = {"images": n_images, "cavs": n_cavs * len(LAYERS), "record": timed(tracker.record, 0)}
    row["forward pass"] = timed(lambda: [model(batch) for _ in range(n_images // 8)])
    row["ratio"] = row["record"] / row["forward pass"]

    random, seconds = helpers.activations(model, LAYERS, pool[:60]), []
    for name in ["striped", "bubbly"][:N_SVMS]:
        concept = helpers.activations(model, LAYERS, load_images(root / "dtd/images" / name)[:60])
        seconds.append(sum(timed(helpers.fit_cav, concept[layer], random[layer], "svm") for layer in LAYERS))
    row["SGD, from a sample"] = np.mean(seconds) * n_cavs
    record("tracker_speed", {"times": pd.DataFrame([row])}, "Real photos: 13 DTD textures and 660 ImageNet photos.")


if __name__ == "__main__":
    main()
