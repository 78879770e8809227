"""TCAV against Captum, from image files. Each contender has a process, and so a peak memory, of its own.

python -m tests.benchmarks.tcav_speed

It takes most of an hour. To resume after a failure, set BENCHMARK_PARTS to a folder, which keeps finished contenders.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.recording import record

CONTENDERS = ["captum", "captum_fastcav", "bare_network", "conceptbook", "conceptbook_sets_x10"]
DATA = (
    "resnet50.a1_in1k, layer2 and layer3, float32. DTD striped, zigzagged and dotted against 10 sets of "
    "ImageNet photos, 60 images each; 50 zebra photos. The tenfold sets are shifted copies."
)


def measure(contender, folder):
    out = Path(folder, f"{contender}.json")
    if not out.exists():
        subprocess.run([sys.executable, "-m", "tests.benchmarks.tcav_job", contender, out], check=True)
    return json.loads(out.read_text())


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("BENCHMARK_PARTS", scratch)
        found = {contender: measure(contender, folder) for contender in CONTENDERS}
    table = pd.DataFrame([{"contender": k, "seconds": v["seconds"], "peak_gb": v["peak_gb"]} for k, v in found.items()])
    table["time_over_ours"] = table.seconds / found["conceptbook"]["seconds"]
    gap = np.abs(np.subtract(found["conceptbook"]["scores"], found["captum_fastcav"]["scores"])).max()
    table.loc[table.contender == "captum_fastcav", "largest_score_gap"] = gap
    record("tcav_speed", {"times": table}, DATA)


if __name__ == "__main__":
    main()
