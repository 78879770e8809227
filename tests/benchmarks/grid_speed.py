"""The whole grid of FastCAVs and SVMs, against the network's own passes in the same run.

python -m tests.benchmarks.grid_speed
"""

import resource
import time

import pandas as pd

import helpers
from tests.benchmarks.recording import record

LAYERS = ["maxpool", "layer1", "layer2", "layer3", "layer4"]
DATA = "resnet18.a1_in1k's five layers, 13 DTD textures against 30 sets of 60 ImageNet photos, 2 timed fits a layer."


def main():
    model = helpers.load_model("resnet18.a1_in1k")
    began = time.perf_counter()
    grid = helpers.cav_grid(model, LAYERS, "dtd/images", "imagenet/random", timed_svms=2, memory_gb=5)
    seconds = time.perf_counter() - began
    network_seconds = grid.network_seconds.iloc[0]
    times = {"cavs": len(grid), "seconds": seconds, "network_seconds": network_seconds}
    times["over_network"] = seconds / network_seconds
    times["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    record("grid_speed", {"times": pd.DataFrame([times])}, DATA)


if __name__ == "__main__":
    main()
