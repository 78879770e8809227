"""TCAV against Captum, from image files. Each contender has a process, and so a peak memory, of its own.

python -m tests.benchmarks.tcav_speed

It takes half an hour. To resume after a failure, set BENCHMARK_PARTS to a folder, which keeps finished contenders.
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

CONTENDERS = ["captum_sgd", "captum_fastcav", "bare_network", "conceptbook", "compiled"]
CONTENDERS += ["first_question", "second_question", "new_concept"]  # these share a store, in this order
HUGE_PAGES = os.environ | {"THP_MEM_ALLOC_ENABLE": "1"}  # as `conceptbook run` sets, and it helps Captum too
DATA = (
    "resnet50.a1_in1k, layer2 and layer3, float32. DTD striped, zigzagged and dotted against 10 sets of "
    "ImageNet photos, 60 images each; 50 zebra photos."
)


def measure(contender, folder):
    out = Path(folder, f"{contender}.json")
    if not out.exists():
        subprocess.run([sys.executable, "-m", "tests.benchmarks.tcav_job", contender, out], check=True, env=HUGE_PAGES)
    return json.loads(out.read_text())


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("BENCHMARK_PARTS", scratch)
        found = {contender: measure(contender, folder) for contender in CONTENDERS}
    table = pd.DataFrame([{"contender": k, "seconds": v["seconds"], "peak_gb": v["peak_gb"]} for k, v in found.items()])
    table["time_over_ours"] = table.seconds / found["conceptbook"]["seconds"]
    table["time_over_compiled"] = table.seconds / found["compiled"]["seconds"]
    for name in ("conceptbook", "compiled", "first_question"):
        gap = np.abs(np.subtract(found[name]["scores"], found["captum_fastcav"]["scores"])).max()
        table.loc[table.contender == name, "largest_score_gap"] = gap
    record("tcav_speed", {"times": table}, DATA)


if __name__ == "__main__":
    main()
