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
from helpers.acam.data.annotated import Vocabulary
from tests.benchmarks.recording import record

BACKBONES = {"ViT-Base": "vit_base_patch16_224", "ViT-Large": "vit_large_patch16_224"}
CUB = Vocabulary(*(tuple(f"{kind} {i}" for i in range(n)) for kind, n in [("class", 200), ("whole", 13), ("part", 95)]))
BATCH, REPEATS = 8, 7


def operations(module, inputs):
    """Those of matrix products and convolutions. The counter does not see inside the CPU's fused attention."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(inputs)
    return counter.get_total_flops()


def seconds(module, inputs):
    start = time.perf_counter()
    module(inputs)
    return time.perf_counter() - start


@torch.no_grad()
def costs(name):
    backbone, images = acam.Backbone(BACKBONES[name], pretrained=False), torch.randn(BATCH, 3, 224, 224)
    tokens = backbone(images)
    parts = {head: (acam.ConceptModel(backbone, CUB, head).head, (tokens, images)) for head in ("cram", "acam")}
    parts["backbone"] = backbone, images
    counts = {
        "parameters": {key: sum(x.numel() for x in module.parameters()) for key, (module, _) in parts.items()},
        "operations": {key: operations(*part) for key, part in parts.items()},  # which also warms them up
    }
    times = pd.DataFrame({key: seconds(*part) for key, part in parts.items()} for _ in range(REPEATS))
    table, shares = pd.DataFrame(counts), times.div(times.backbone, axis=0)
    table = table / table.loc["backbone"]
    table = table.assign(time=shares.median(), time_least=shares.min(), time_most=shares.max())
    return table.drop("backbone").rename_axis("head").reset_index()


def main():
    table = pd.concat({name: costs(name) for name in BACKBONES}, names=["backbone"]).reset_index("backbone")
    record("head_cost", {"shares": table}, "Random weights and images, with CUB's numbers of classes and concepts.")


if __name__ == "__main__":
    main()
