"""Deformable attention against transformers' own, at the paper's sizes, forward and backward."""

import time

import pandas as pd
import torch

from helpers.acam.modules import deformable_attention
from tests.acam.test_modules import problem
from tests.benchmarks.recording import record


def main():
    from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

    sizes = [(28, 28), (14, 14), (7, 7)]
    values, places, weights = problem(
        n=16, queries=256, heads=16, channels=24, sizes=sizes, points=4, dtype=torch.float32
    )
    # Each gets the values in the layout that it prefers.
    flat = torch.cat([level.flatten(3) for level in values], 3).permute(0, 3, 1, 2).contiguous()
    for tensor in (*values, flat, places, weights):
        tensor.requires_grad_()
    theirs = MultiScaleDeformableAttention()
    contenders = {
        "ours": lambda: deformable_attention(values, places, weights),
        "transformers": lambda: theirs(flat, None, sizes, None, places, weights, 64),
    }
    rows = []
    for _ in range(9):
        for name, attend in contenders.items():
            start = time.perf_counter()
            output = attend()
            middle = time.perf_counter()
            output.square().sum().backward()
            rows.append({"contender": name, "forward": middle - start, "with backward": time.perf_counter() - start})
    table = pd.DataFrame(rows).groupby("contender", as_index=False).median()
    record("deformable_speed", {"times": table}, "Random values: 16 images, 256 queries, width 384.")


if __name__ == "__main__":
    main()
