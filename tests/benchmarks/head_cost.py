"""What the heads add to the paper's backbones, in parameters, arithmetic and time. Notebook 09 shows the result.

python -m tests.benchmarks.head_cost

None of these depends on the weights' values, so they are random.
"""

import time

import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from helpers import acam
from helpers.acam.annotations import Vocabulary
from tests.benchmarks.recording import record

BACKBONES = {"ViT-Base": "vit_base_patch16_224", "ViT-Large": "vit_large_patch16_224"}
CUB = Vocabulary(*(tuple(f"{kind} {i}" for i in range(n)) for kind, n in [("class", 200), ("whole", 13), ("part", 95)]))
BATCH, REPEATS = 8, 8


def operations(module, inputs):
    """Those of matrix products and convolutions. The counter does not see inside the CPU's fused attention."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(inputs)
    return counter.get_total_flops()


def n_parameters(module):
    return sum(weight.numel() for weight in module.parameters())


def seconds(module, inputs):
    start = time.perf_counter()
    module(inputs)
    return time.perf_counter() - start


@torch.no_grad()
def costs(name):
    """Each head's shares of the backbone's costs, and the timings behind its share of the time."""
    backbone = acam.Backbone(BACKBONES[name], pretrained=False)
    images = torch.randn(BATCH, 3, 224, 224)
    tokens = backbone(images)
    heads = {head: acam.ConceptModel(backbone, CUB, head).head for head in ("cram", "acam")}

    shares = pd.DataFrame(index=pd.Index(list(heads), name="head"))
    shares["parameters"] = [n_parameters(head) / n_parameters(backbone) for head in heads.values()]
    backbone_operations = operations(backbone, images)  # counting also warms each module up
    shares["operations"] = [operations(head, (tokens, images)) / backbone_operations for head in heads.values()]

    rows = []
    for repeat in range(REPEATS):  # in turn, so that a busy moment slows the backbone and the heads alike
        backbone_seconds = seconds(backbone, images)
        for kind, head in heads.items():
            rows.append((name, kind, repeat, seconds(head, (tokens, images)), backbone_seconds))
    timings = pd.DataFrame(rows, columns=["backbone", "head", "repeat", "head_seconds", "backbone_seconds"])

    time_shares = (timings.head_seconds / timings.backbone_seconds).groupby(timings["head"])
    shares = shares.assign(time=time_shares.median(), time_least=time_shares.min(), time_most=time_shares.max())
    shares = shares.reset_index()
    shares.insert(0, "backbone", name)
    return shares, timings


def main():
    shares, timings = zip(*map(costs, BACKBONES), strict=True)
    tables = {"shares": pd.concat(shares), "timings": pd.concat(timings)}
    record("head_cost", tables, "Random weights and images, with CUB's numbers of classes and concepts.")


if __name__ == "__main__":
    main()
