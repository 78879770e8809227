"""What each `paper` preset would cost, extrapolated from a slice of each of its networks, with random weights.

python -m tests.benchmarks.paper_costs

A slice is two images, on one thread. It gives the seconds an image, the size of the weights, and what training keeps
for its backward pass. Those are multiplied by the preset's own counts. Notebook 02's fits are at the recorded rates.
"""

import time
from functools import cache

import pandas as pd
import torch

import helpers
from helpers import acam
from helpers.acam.annotations import Vocabulary
from helpers.network.outputs import logits_of
from helpers.notebook import recorded
from helpers.runner.catalog import find_notebook
from helpers.runner.parameters import resolve
from tests.benchmarks.recording import record

TEXTURES, EACH, IMAGENET, MIMIC, CUB, WATERBIRDS = 47, 120, 1_281_167, 240_000, 5_400, 11_788
SEGMENTS = 108  # of one picture, as in the benchmark of ACE
BIRDS = Vocabulary(*(tuple(f"{kind}{i}" for i in range(n)) for kind, n in {"c": 200, "g": 13, "s": 95}.items()))


@cache
def measured(name, training=None):
    """`training` is None, "plain" or "acam"."""
    model = helpers.load_model(name, pretrained=False)
    pictures = helpers.data.load_images("synthetic:random:2")
    x, saved = torch.stack([model.card.preprocess(picture) for picture in pictures]), {}
    if training == "acam":
        model = acam.ConceptModel(acam.Backbone(model), BIRDS)
    weights = {w.untyped_storage().data_ptr(): w.nbytes for w in model.parameters()}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
    began = time.process_time()
    with torch.set_grad_enabled(bool(training)), hooks:
        logits = logits_of(model.train(bool(training))(x))
    if training:
        logits.sum().backward()
    seconds = (time.process_time() - began) / len(x)
    kept = sum(n for pointer, n in saved.items() if pointer not in weights) / len(x)
    sizes = None if training else helpers.list_layers(model.to("meta")).set_index("name").dimension
    print(name, training, round(seconds, 2), flush=True)
    return seconds, sum(weights.values()), kept, sizes


def passes(name, n, layers=(), on_disk=0, in_memory=0):
    seconds, weights, _, sizes = measured(name)
    row = 4 * sizes[list(layers)].sum()
    return {"model": name, "seconds": n * seconds, "memory": weights + in_memory * row, "disk": on_disk * row}


def training(name, n, p, kind="plain", copies=0):
    """Adam keeps four numbers for a weight. So does a checkpoint, with the best epoch in the gradient's place."""
    seconds, weights, kept, _ = measured(name, kind)
    memory = 4 * weights + p["batch_size"] * kept
    return {"model": name, "seconds": n * p["epochs"] * seconds, "memory": memory, "disk": copies * weights}


def table1(p):
    """The random sets, their held-out images and one concept are kept at a time, on disk past `memory_gb`."""
    grid = recorded("row13_resnet50", "grid")
    n_dimensions = grid.groupby("layer").dimension.first().sum()
    amortised = grid.groupby(["layer", "method"]).seconds_amortised.mean().sum()
    timed = grid.groupby(["layer", "method"]).seconds.mean().sum()
    fit_seconds = (amortised * TEXTURES * p["baseline_sets"] + timed * p["timed_svms"]) / n_dimensions
    n_shared = (p["n_sets"] + 1) * p["set_size"]
    n_images = TEXTURES * EACH + n_shared
    for name, layers in p["models"].items():
        job = passes(name, n_images, layers, on_disk=n_shared + EACH)
        in_memory = min(job["disk"], 1e9 * p["memory_gb"])
        job["seconds"] += fit_seconds * measured(name)[3][layers].sum()
        yield job | {"memory": job["memory"] + in_memory, "disk": job["disk"] - in_memory}


def jobs(number, p):
    random = p.get("n_sets", 0) * p.get("set_size", 0)
    if number in ("00", "04"):
        n = random + EACH * sum(len(p.get(key, ())) for key in ("concepts", "textures", "colours", "class_images"))
        return [passes(p["model"], n, p["layers"], on_disk=2 * n)]  # the store, and the temporary copy
    if number == "01":
        n = random + TEXTURES * p["set_size"]
        return [passes(name, n, [layer], in_memory=random) for name, layer in p["models"].items()]
    if number == "02":
        return list(table1(p))
    if number == "03":
        n = random + 16 * p["n_examples"]
        return [training(p["model"], MIMIC, p, copies=5), passes(p["model"], n, p["layers"], on_disk=n)]
    if number == "05":
        n = len(p["class_images"]) * p["n_discovery"] * SEGMENTS + random
        return [passes(p["model"], n, [p["layer"]], on_disk=n)]
    if number == "06":
        n = p["n_random"] + TEXTURES * EACH
        return [passes(name, n, [layer], in_memory=n) for name, layer in p["models"].items()]
    if number == "07":
        n = (random + TEXTURES * EACH) * (p["epochs"] + 1)
        return [training(p["model"], IMAGENET, p, copies=p["epochs"] + 6), passes(p["model"], n)]
    if number == "09":
        first = 5 * p["n_seeds"] + len(p["attention_heads"]) + len(p["psis"])
        return [training(name, CUB * (2 if i else first), p, "acam") for i, name in enumerate(p["backbones"])]
    if number == "11":
        return [passes(p["backbone"], WATERBIRDS)]
    n_models = len(p.get("heads", [1])) * p.get("n_seeds", 1)
    return [training(p["backbone"], CUB * n_models, p, "acam", copies=1)]


def main():
    torch.set_num_threads(1)
    numbers = [f"{i:02}" for i in range(12)]
    rows = [{"notebook": x} | job for x in numbers for job in jobs(x, resolve(find_notebook(x), "paper", []))]
    parts = pd.DataFrame(rows).eval("core_hours = seconds / 3600\nmemory_gb = memory / 1e9\ndisk_gb = disk / 1e9")
    parts = parts[["notebook", "model", "core_hours", "memory_gb", "disk_gb"]]
    costs = parts.groupby("notebook", as_index=False).agg({"core_hours": "sum", "memory_gb": "max", "disk_gb": "max"})
    record("paper_costs", {"parts": parts, "costs": costs}, "Random weights, and synthetic images.")


if __name__ == "__main__":
    main()
