"""ACE on 40 zebras, against the network passes and the SLIC calls that it cannot avoid."""

import os
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from skimage.segmentation import slic

import helpers
from tests.benchmarks.recording import record

LAYER = "layer3"


def main(name="resnet18"):
    root, model = Path(os.environ["CONCEPTBOOK_DATA"], "imagenet"), helpers.load_model(f"{name}.a1_in1k")
    ace, start = helpers.ace, time.perf_counter()
    found = ace(model, LAYER, root / "classes/zebra", root / "random", "zebra")
    seconds = {"helpers.ace": time.perf_counter() - start}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9

    start = time.perf_counter()
    for image in found.images:
        for resolution in (15, 50, 80):
            slic(np.asarray(image), resolution, 20, sigma=1)
    seconds["SLIC"] = time.perf_counter() - start

    # Each segment and each random image once, and a backward pass for each input. Pixels do not affect the time.
    n_random = len(found.tcav._evidence.projections) - found.segments.kept.sum()
    batch = torch.stack([model.card.preprocess(x) for x in found.images[:8]]).contiguous(
        memory_format=torch.channels_last
    )
    stem = torch.nn.Sequential(*list(model.children())[:7])
    model.requires_grad_(False)
    start = time.perf_counter()
    for _ in range((len(found.segments) + n_random) // 8):
        stem(batch)
    for _ in range(len(found.inputs) // 8):
        model.forward_head(model.layer4(stem(batch).requires_grad_()))[:, 340].sum().backward()
    seconds["bare network"] = time.perf_counter() - start

    row = {"segments": len(found.segments), "concepts": len(found.table), "peak_gb": peak} | seconds
    row["ratio"] = seconds["helpers.ace"] / (seconds["SLIC"] + seconds["bare network"])
    record(f"ace_speed_{name}", {"times": pd.DataFrame([row])}, "Real photos: ImageNet zebras and random photos.")


if __name__ == "__main__":
    main(*sys.argv[1:])
