"""The audit's time over `tcav`'s, on the same images and layers. Each has a process, and a peak memory, of its own.

python -m tests.benchmarks.audit_speed
"""

import json
import resource
import subprocess
import sys
import time
import warnings

import pandas as pd
import torch

import helpers
from tests.benchmarks import taught
from tests.benchmarks.expected_concepts import job
from tests.benchmarks.known_answers import FIRST
from tests.benchmarks.recording import record
from tests.benchmarks.shortcuts import planted

DATA = (
    "resnet50.a1_in1k, layer2 to layer4, and real photos. 'shortcuts': four synthetic ones, all on the 16 inputs, with "
    "30 examples each and 160 random images. 'zebras': 19 concepts of up to 30 images, 240 random ones, and 16 zebras. "
    "The times are CPU times on one thread."
)


def shortcuts():
    """The inputs are like the other images here, so the audit can make its check."""
    classes = taught.photos("imagenette")
    concepts, random = taught.sources(classes, FIRST)["same"]
    inputs = [planted(photo, FIRST, seed) for seed, photo in enumerate(classes[1][: taught.N_INPUTS])]
    return concepts, random, inputs, "church"


def zebras():
    concepts, random, inputs = job()
    return concepts, random, inputs["zebra"], "zebra"


JOBS = {"shortcuts": shortcuts, "zebras": zebras}


def once(method, name):
    torch.set_num_threads(1)
    model = helpers.load_model("resnet50.a1_in1k")
    concepts, random, inputs, target = JOBS[name]()
    audit, tcav, start = helpers.audit, helpers.tcav, time.process_time()
    if method == "audit":
        audit(model, concepts, random, inputs, target)
    else:
        layers = ["layer2", "layer3", "layer4"]
        tcav(model, layers, concepts, random, inputs, target, n_sets=16, set_size=len(random) // 16)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(json.dumps({f"{method}_seconds": time.process_time() - start, f"{method}_peak_gb": peak}))


def main():
    rows = []
    for name in JOBS:
        command = [sys.executable, "-m", "tests.benchmarks.audit_speed"]
        ours, theirs = (json.loads(subprocess.check_output([*command, x, name])) for x in ("audit", "tcav"))
        rows.append({"job": name} | ours | theirs | {"ratio": ours["audit_seconds"] / theirs["tcav_seconds"]})
    record("audit_speed", {"times": pd.DataFrame(rows)}, DATA)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # of concepts that are absent from zebras
    once(*sys.argv[1:]) if sys.argv[1:] else main()
