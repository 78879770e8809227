"""`discover` against the bare network's passes, and what an erasure adds to a forward pass.

python -m tests.benchmarks.repair_speed
"""

import json
import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pandas as pd
import torch

import helpers
from helpers.data import load_images
from tests.benchmarks import waterbirds
from tests.benchmarks.recording import record

DATA = "200 of Waterbirds' training images, from files. The bare passes are forward only, on decoded images."


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def once(name):
    model, table = helpers.load_model(name, n_classes=2), waterbirds.metadata()
    paths, discover = table.path[(table.split == waterbirds.TRAIN) & (table.y == 1)][:200], helpers.discover
    row = {"model": name, "discover_seconds": seconds(lambda: discover(model, paths, 1))}
    row["peak_gb"] = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
    images = torch.stack([model.card.preprocess(image) for image in load_images(paths)])
    batches = images.contiguous(memory_format=torch.channels_last).split(8)
    repaired = helpers.erase(model, "synthetic:striped:20", "synthetic:random:40", share=0)
    with torch.no_grad():
        # In turns, so that a slow spell of the machine falls on both.
        times = np.array([[seconds(lambda x=x, one=one: one(x)) for one in (model, repaired)] for x in batches])
    row |= {"bare_seconds": times[:, 0].sum(), "ratio": row["discover_seconds"] / times[:, 0].sum()}
    print(json.dumps(row | {"erased_over_plain": np.median(times[:, 1] / times[:, 0])}))


def main():
    command = [sys.executable, "-m", "tests.benchmarks.repair_speed"]
    rows = [json.loads(subprocess.check_output([*command, name])) for name in waterbirds.BACKBONES]
    record("repair_speed", {"times": pd.DataFrame(rows)}, DATA)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # the heads are untrained
    once(*sys.argv[1:]) if sys.argv[1:] else main()
