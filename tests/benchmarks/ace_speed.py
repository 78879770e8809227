"""ACE on 40 zebras, exactly and in int8: the times, and whether the leading concepts are the same.

python -m tests.benchmarks.ace_speed [model] [images to segment]
"""

import os
import sys
import time
from pathlib import Path

import pandas as pd

import helpers
from tests.benchmarks.recording import record

LAYER = "layer3"


def matches(exact, rounded):
    """For each exact concept, best first: the int8 concept that holds most of its examples, which may be none."""
    ranked = rounded.table.set_index("concept")
    rows = []
    for concept in exact.table.itertuples():
        is_member = exact.segments.concept == concept.concept
        homes = rounded.segments.concept[is_member & exact.segments.kept]
        row = {"rank": concept.rank, "score": concept.score, "effect": concept.effect}
        if homes.notna().any():
            match = homes.mode()[0]
            is_in_match = rounded.segments.concept == match
            row |= {f"int8_{column}": ranked[column][match] for column in ("rank", "score", "effect")}
            row["share_of_examples"] = (homes == match).mean()
            row["jaccard"] = (is_member & is_in_match).sum() / (is_member | is_in_match).sum()
        rows.append(row)
    return pd.DataFrame(rows)


def main(name="resnet50", n_discovery=40):
    root, model = Path(os.environ["CONCEPTBOOK_DATA"], "imagenet"), helpers.load_model(f"{name}.a1_in1k")
    ace, job = helpers.ace, (model, LAYER, root / "classes/zebra", root / "random", "zebra")
    found, rows = {}, []
    for how in ("int8", False):  # int8 first, so that it pays for whatever has to warm up
        start = time.perf_counter()
        found[how] = result = ace(*job, n_discovery=int(n_discovery), compile=how)
        seconds = time.perf_counter() - start
        settings = result.tcav.provenance["settings"]
        assert settings["compiled"] == settings["clustering_compiled"] == how, "it fell back"
        rows.append({"compile": how, "segments": len(result.segments), "concepts": len(result.table)})
        rows[-1]["seconds"] = seconds
    times = pd.DataFrame(rows)
    times["speed_over_exact"] = times.seconds.iloc[-1] / times.seconds
    tables = {"times": times, "concepts": matches(found[False], found["int8"])}
    record(f"ace_speed_{name}", tables, "Real photos: ImageNet zebras and random photos.")


if __name__ == "__main__":
    main(*sys.argv[1:])
