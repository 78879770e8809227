"""Fitting CAVs, against scikit-learn's SGD-SVM as the paper runs it, on real activations.

python -m tests.benchmarks.cav_speed
"""

import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import SGDClassifier

import helpers
from helpers.cavs.methods import METHODS, SGD_SETTINGS
from tests.benchmarks.recording import record

N_SAMPLED = 13
DATA = (
    "resnet50.a1_in1k layer4 (100,352 dimensions) on 13 DTD textures and ImageNet photos, 60 images a set. One CAV: "
    f"the mean over {N_SAMPLED} pairs, one a texture, of the median time. Scaling: the same activations, "
    "tiled to each dimension."
)


def seconds(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def one_cav(concept, random):
    both, labels = torch.cat([concept, random]), np.arange(120) < 60
    peer = SGDClassifier(**SGD_SETTINGS, random_state=0)
    times = {"scikit-learn SGD": seconds(lambda: peer.fit(both.numpy(), labels), 3)}
    times["plain sum"] = seconds(lambda: (concept.sum(), random.sum()), 15)
    for method in (method for method in METHODS if method != "svm"):
        repeats = {"fastcav": 15, "exact_svm": 3}.get(method, 1)
        times[method] = seconds(partial(helpers.fit_cav, concept, random, method), repeats)
    return times


def scaling(concept, random):
    rows = []
    for tiles in (1, 2, 4, 7, 10):
        a, b = concept.repeat(1, tiles), random.repeat(1, tiles)
        times = {method: seconds(partial(helpers.fit_cav, a, b, method), 5) for method in ("fastcav", "exact_svm")}
        rows.append(
            {"dimension": a.shape[1]} | {f"{k}_ns_per_dimension": 1e9 * v / a.shape[1] for k, v in times.items()}
        )
    return pd.DataFrame(rows)


def main():
    model = helpers.load_model("resnet50.a1_in1k")

    def embed(images):
        return helpers.activations(model, "layer4", images)["layer4"]

    textures = [embed(images[:60]) for images in list(helpers.data.load_concepts("dtd/images").values())[:N_SAMPLED]]
    pool = embed(helpers.data.load_images("imagenet/random").shuffled()[:310])
    pairs = [(texture, pool[20 * i : 20 * i + 60]) for i, texture in enumerate(textures)]
    times = pd.DataFrame([one_cav(*pair) for pair in pairs]).mean()
    table = times.rename_axis("work").reset_index(name="seconds")
    table["speed_up"] = times["scikit-learn SGD"] / table.seconds
    table["over_plain_sum"] = table.seconds / times["plain sum"]
    record("cav_speed", {"times": table, "scaling": scaling(*pairs[0])}, DATA)


if __name__ == "__main__":
    main()
