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
from tests.benchmarks.expected_concepts import job
from tests.benchmarks.recording import record

DATA = (
    "resnet50.a1_in1k, layer2 to layer4. Real photos: concepts of up to 30 images, 240 random ones, and 16 zebras. "
    "The times are CPU times on one thread, on a shared core."
)


def once(method, n_concepts):
    torch.set_num_threads(1)
    model, (concepts, random, inputs) = helpers.load_model("resnet50.a1_in1k"), job()
    given = dict(list(concepts.items())[: int(n_concepts)]), random, inputs["zebra"], "zebra"
    audit, tcav, start = helpers.audit, helpers.tcav, time.process_time()
    if method == "audit":
        audit(model, *given)
    else:
        tcav(model, ["layer2", "layer3", "layer4"], *given, n_sets=16, set_size=15)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(json.dumps({f"{method}_seconds": time.process_time() - start, f"{method}_peak_gb": peak}))


def main():
    rows = []
    for n in (3, 19):
        command = [sys.executable, "-m", "tests.benchmarks.audit_speed"]
        ours, theirs = (json.loads(subprocess.check_output([*command, x, str(n)])) for x in ("audit", "tcav"))
        rows.append({"concepts": n} | ours | theirs | {"ratio": ours["audit_seconds"] / theirs["tcav_seconds"]})
    record("audit_speed", {"times": pd.DataFrame(rows)}, DATA)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # of concepts that are absent from zebras
    once(*sys.argv[1:]) if sys.argv[1:] else main()
