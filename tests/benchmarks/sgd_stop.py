"""Our SGD's fixed epochs, against the stopping rule of the paper's time.

python -m venv old && old/bin/pip install scikit-learn==1.6.1
python -m tests.benchmarks.sgd_stop old/bin/python
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import helpers
from helpers.base.matrices import Rows, combine, inner
from helpers.cavs.methods import METHODS, in_span
from tests.benchmarks.recording import record

LAYERS = {
    "resnet50.a1_in1k": ["maxpool", "layer2", "layer3", "layer4"],
    "resnet18.a1_in1k": ["layer2", "layer4"],
    "hf:facebook/dinov2-small": ["encoder.layer.2", "encoder.layer.11"],
}
OLD = """
import sys, time, numpy as np
from sklearn.linear_model import SGDClassifier
x, peer = np.load(sys.argv[1]), SGDClassifier(alpha=0.01, max_iter=1000, tol=1e-3, random_state=0)
start = time.perf_counter()
peer.fit(x, np.arange(120) < 60)
np.savez(sys.argv[2], seconds=time.perf_counter() - start, weights=peer.coef_[0], epochs=peer.n_iter_)
"""


def compare(x, python, folder):
    np.save(folder / "x.npy", x)
    subprocess.run([python, "-I", "-c", OLD, folder / "x.npy", folder / "old.npz"], check=True)
    old, start = dict(np.load(folder / "old.npz")), time.perf_counter()
    ours = METHODS["svm"].classifier(0).fit(x, np.arange(120) < 60)
    row = {"seconds": time.perf_counter() - start, "old_seconds": float(old["seconds"])}
    a, b = (w / np.linalg.norm(w) for w in (ours.coef_[0].astype(float), old["weights"].astype(float)))
    # Today's own rule, through the Gram matrix, since it takes a hundred times as long.
    today = METHODS["svm"].classifier(0).set_params(max_iter=1000, tol=1e-3)
    rows = Rows(torch.from_numpy(x))
    image_weights, _ = in_span(today, inner(rows, rows, double=True), np.arange(120) < 60, centred=False)
    c = combine(image_weights[None], rows)[0].double().numpy()
    row |= {"todays_epochs": today.n_iter_, "todays_cosine": a @ c / np.linalg.norm(c)}
    return row | {"epochs": ours.n_iter_, "old_epochs": int(old["epochs"]), "cosine": a @ b}


def main(python):
    rows, load = [], helpers.data.load_images
    with tempfile.TemporaryDirectory() as folder:
        for name, layers in LAYERS.items():
            model = helpers.load_model(name)
            random = helpers.activations(model, layers, load("imagenet/random").shuffled()[:60])
            for concept in ("striped", "bubbly"):
                own = helpers.activations(model, layers, load(f"dtd/images/{concept}")[:60])
                for layer in layers:
                    measures = compare(np.concatenate([own[layer], random[layer]]), python, Path(folder))
                    rows.append({"model": name, "layer": layer, "concept": concept} | measures)
    record("sgd_stop", {"fits": pd.DataFrame(rows)}, "Real photos: 60 of a DTD texture against 60 from ImageNet.")


if __name__ == "__main__":
    main(*sys.argv[1:])
