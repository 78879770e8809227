"""TCAV against Captum, from image files. Each contender has a process, and so a peak memory, of its own.

python -m tests.benchmarks.tcav_speed [runs] [runs of Captum in bfloat16] [runs of the store's questions]

The contenders take turns, three times unless fewer are given. To resume after a failure, set BENCHMARK_PARTS to a
folder, which keeps each finished run.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.recording import record

STORE_QUESTIONS = ["first_question", "second_question", "new_concept"]  # these share a store, in this order
N_RUNS = 3
HUGE_PAGES = os.environ | {"THP_MEM_ALLOC_ENABLE": "1"}  # as `conceptbook run` sets, and it helps Captum too
DATA = (
    "resnet50.a1_in1k, layer2 and layer3. DTD striped, zigzagged and dotted against 10 sets of "
    "ImageNet photos, 60 images each; 50 zebra photos."
)


def measure(contender, folder):
    out = Path(folder, f"{contender}.json")
    if not out.exists():
        subprocess.run([sys.executable, "-m", "tests.benchmarks.tcav_job", contender, out], check=True, env=HUGE_PAGES)
    return json.loads(out.read_text())


def changes(found, exact):
    """From exact `tcav`. A concept's score at a layer is the mean of its CAVs' scores."""
    by_cav = np.subtract(found["scores"], exact["scores"])  # (layers, concepts, random sets)
    row = {"score_change": np.abs(by_cav.mean(2)).max(), "score_change_of_one_cav": np.abs(by_cav).max()}
    if "effects" in found:
        by_effect = np.abs(np.subtract(found["effects"], exact["effects"]))
        row["effect_change"] = by_effect.max()
        row["relative_effect_change"] = (by_effect / np.abs(exact["effects"])).max()
    return row


def main(n_turns=N_RUNS, n_bfloat16_runs=N_RUNS, n_store_runs=N_RUNS):
    n_runs = dict.fromkeys(["int8", "compiled", "conceptbook", "captum"], n_turns)
    n_runs |= {"captum_bfloat16": n_bfloat16_runs} | dict.fromkeys(STORE_QUESTIONS, n_store_runs)
    runs, stages = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for turn in range(n_turns):
            folder = Path(os.environ.get("BENCHMARK_PARTS", scratch), f"turn{turn}")
            folder.mkdir(parents=True, exist_ok=True)
            found = {contender: measure(contender, folder) for contender, n in n_runs.items() if turn < n}
            shutil.rmtree(folder / "activations", ignore_errors=True)
            stages.append(found["int8"]["stages"])
            for contender, run in found.items():
                row = {"contender": contender, "turn": turn, "seconds": run["seconds"], "peak_gb": run["peak_gb"]}
                is_same_job = contender not in STORE_QUESTIONS[1:]
                runs.append(row | (changes(run, found["conceptbook"]) if is_same_job else {}))

    runs = pd.DataFrame(runs)
    by_contender = runs.groupby("contender", sort=False)
    times = by_contender.agg(runs=("turn", "size"), seconds=("seconds", "median"), peak_gb=("peak_gb", "median"))
    for peer in times.index.intersection(["captum", "captum_bfloat16"]):
        times[f"speed_over_{peer}"] = times.seconds[peer] / times.seconds
    times = times.join(by_contender[[column for column in runs if "change" in column]].max())
    stages = pd.DataFrame(stages).median().rename_axis("stage").reset_index(name="seconds")
    record("tcav_speed", {"runs": runs, "times": times.reset_index(), "int8_stages": stages}, DATA)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
