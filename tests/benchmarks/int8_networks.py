"""What compile="int8" does for other networks, on a smaller job than tcav_speed's.

python -m tests.benchmarks.int8_networks
"""

import gc
from unittest import mock

import pandas as pd

import helpers
from helpers.network.compiled import Compiled, Int8Trial
from tests.benchmarks.recording import record
from tests.benchmarks.tcav_job import SIZES, ZEBRA, files

NETWORKS = {
    "inception_v3.tv_in1k": ["Mixed_5d", "Mixed_6e"],
    "convnext_tiny.fb_in1k": ["stages.1", "stages.2"],
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": ["blocks.4", "blocks.7"],
}
N_SETS, SET_SIZE, N_INPUTS = map(min, SIZES, (3, 30, 20))
DATA = f"3 DTD textures against {N_SETS} sets of ImageNet photos, {SET_SIZE} images each; {N_INPUTS} zebra photos."


def measure(name, layers):
    job = helpers.load_model(name), layers, *files(N_SETS, SET_SIZE, N_INPUTS), ZEBRA
    exact = helpers.tcav(*job, set_size=SET_SIZE, compile=True).table
    with mock.patch.object(Compiled, "activations", autospec=True, side_effect=Compiled.activations) as spy:
        rounded = helpers.tcav(*job, set_size=SET_SIZE, compile="int8").table
    source = spy.call_args.args[0]
    trial = source.trial or Int8Trial(*[float("nan")] * 4)  # it may fall back before any trial
    effect_changes = (rounded.effect - exact.effect).abs()
    row = {
        "model": name,
        "layers": " ".join(layers),
        "compiled": source.in_use,
        "float32_share": trial.exact_share,
        "error": trial.error,
        "float32_ms": 1000 * trial.exact_seconds,
        "int8_ms": 1000 * trial.seconds,
        "score_change": (rounded.score - exact.score).abs().max(),
        "effect_change": effect_changes.max(),
        "relative_effect_change": (effect_changes / exact.effect.abs()).max(),
        "same_verdicts": rounded.significant.equals(exact.significant),
    }
    print(row, flush=True)
    return row


def main():
    rows = []
    for name, layers in NETWORKS.items():
        rows.append(measure(name, layers))
        gc.collect()  # the last network and its sessions
    record("int8_networks", {"networks": pd.DataFrame(rows)}, DATA)


if __name__ == "__main__":
    main()
