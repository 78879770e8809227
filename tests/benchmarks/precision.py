"""What bfloat16 does to TCAV's time and scores, on a smaller job than tcav_speed's.

python -m tests.benchmarks.precision
"""

import time

import pandas as pd

import helpers
from tests.benchmarks.recording import record
from tests.benchmarks.tcav_job import LAYERS, MODEL, ZEBRA, files

DATA = (
    "resnet50.a1_in1k, layer2 and layer3. 3 DTD textures against 3 sets of ImageNet photos, 20 images each; 20 zebras."
)


def main():
    model, (concepts, randoms, inputs) = helpers.load_model(MODEL), files(n_sets=3, set_size=20, n_inputs=20)
    rows, exact = [], None
    helpers.activations(model, LAYERS, inputs)  # a warm-up
    for dtype in ("float32", "bfloat16"):
        start = time.perf_counter()
        table = helpers.tcav(model, LAYERS, concepts, randoms, inputs, ZEBRA, set_size=20, dtype=dtype).table
        exact = table if exact is None else exact
        gaps = (table[["score", "effect"]] - exact[["score", "effect"]]).abs()
        row = {"dtype": dtype, "seconds": time.perf_counter() - start, "mean_score_gap": gaps.score.mean()}
        rows.append(row | {"largest_score_gap": gaps.score.max(), "largest_effect_gap": gaps.effect.max()})
    record("precision", {"precision": pd.DataFrame(rows)}, DATA)


if __name__ == "__main__":
    main()
