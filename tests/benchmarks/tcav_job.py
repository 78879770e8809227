"""The benchmark's job, as each contender does it. The clock covers all but loading the model."""

import json
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

MODEL, LAYERS, ZEBRA = "resnet50.a1_in1k", ["layer2", "layer3"], 340
SIZES = json.loads(os.environ.get("BENCHMARK_SIZES", "[10, 60, 50]"))  # [3, 20, 4] tries the script out


def files(n_sets=SIZES[0], set_size=SIZES[1], n_inputs=SIZES[2]):
    """Concepts, random sets and inputs, as lists of distinct files."""
    root = Path(os.environ["CONCEPTBOOK_DATA"])
    rng = np.random.default_rng(0)

    def draw(folder, n):
        distinct = list({hash(p.read_bytes()): p for p in sorted((root / folder).iterdir())}.values())
        return [distinct[i] for i in rng.permutation(len(distinct))[:n]]

    concepts = {name: draw(f"dtd/images/{name}", set_size) for name in ["striped", "zigzagged", "dotted"]}
    pool = draw("imagenet/random", n_sets * set_size)
    randoms = {f"random{i:02}": pool[i::n_sets] for i in range(n_sets)}
    return concepts, randoms, draw("imagenet/classes/zebra", n_inputs)


class Decoded(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        return self.transform(Image.open(self.paths[i]).convert("RGB"))


def captum():
    from tests.captum_peer import MeanDifference, captum_scores

    model = timm.create_model(MODEL, pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    concepts, randoms, inputs = files()

    def loaders(sets):
        return [torch.utils.data.DataLoader(Decoded(paths, transform), batch_size=8) for paths in sets.values()]

    start = time.perf_counter()
    batch = torch.stack(list(Decoded(inputs, transform)))
    scores = captum_scores(model, LAYERS, loaders(concepts), loaders(randoms), batch, ZEBRA, MeanDifference())
    return {"seconds": time.perf_counter() - start, "scores": scores.tolist()}


def captum_bfloat16():
    with torch.autocast("cpu", torch.bfloat16):
        return captum()


def conceptbook(sets=None, target=ZEBRA, **options):
    import helpers

    model, tcav = helpers.load_model(MODEL), helpers.tcav
    concepts, randoms, inputs = sets or files()
    start = time.perf_counter()
    result = tcav(model, LAYERS, concepts, randoms, inputs, target, set_size=len(randoms["random00"]), **options)
    seconds = time.perf_counter() - start
    assert result.provenance["settings"]["compiled"] == options.get("compile", False), "it fell back"
    scores = result.scores.groupby(["layer", "concept"]).score.apply(list)
    effects = result.table.set_index(["layer", "concept"]).effect
    return {
        "seconds": seconds,
        "scores": [[scores[layer, concept] for concept in concepts] for layer in LAYERS],
        "effects": [[effects[layer, concept] for concept in concepts] for layer in LAYERS],
    }


def compiled():
    return conceptbook(compile=True)


def int8():
    """With the seconds of each stage, and the cores' seconds for each part of the pass."""
    from helpers.cavs.summary import Summary
    from helpers.network.compiled import Compiled
    from helpers.network.feeding import Feeder

    tcav = import_module("helpers.cavs.tcav")
    stages, cores = Counter(), Counter()

    def watch(owner, name, totals, label, clock=time.perf_counter):
        function = getattr(owner, name)

        def watched(*args, **options):
            start = clock()
            result = function(*args, **options)
            spent = clock() - start
            totals[label] += spent
            return result

        setattr(owner, name, watched)

    watch(tcav, "load_inputs", stages, "checking the files")
    watch(tcav, "make_plan", stages, "checking the files")
    watch(tcav, "take_gradients", stages, "gradients")
    watch(Compiled, "_set_up", stages, "set-up")
    watch(tcav, "summarise", stages, "the pass")
    watch(Feeder, "_example", cores, "decoding and preprocessing, in seconds of one core", time.thread_time)
    watch(Summary, "add", cores, "means and projections, in seconds of one core", time.thread_time)
    found = conceptbook(compile="int8")
    stages["the pass"] -= stages["set-up"]  # which its first batch starts
    stages["CAVs, tests and the rest"] = found["seconds"] - stages.total()
    return found | {"stages": {**stages, **cores}}


def first_question():
    return conceptbook(path=STORE)


def second_question():
    concepts, randoms, _ = files()
    puzzles = sorted(Path(os.environ["CONCEPTBOOK_DATA"], "imagenet/classes/crossword_puzzle").iterdir())
    return conceptbook((concepts, randoms, puzzles[: SIZES[2]]), "crossword puzzle", path=STORE)


def new_concept():
    concepts, randoms, inputs = files()
    concepts["bubbly"] = sorted(Path(os.environ["CONCEPTBOOK_DATA"], "dtd/images/bubbly").iterdir())[: SIZES[1]]
    return conceptbook((concepts, randoms, inputs), path=STORE)


def compiled_sets_x10():
    def tenfold(paths, folder):
        folder.mkdir()
        for i, path in enumerate(paths):
            image = Image.open(path).convert("RGB")
            for shift in range(10):
                image.crop((shift, shift, *image.size)).save(folder / f"{i}-{shift}.jpg")
        return list(folder.iterdir())

    *sets, inputs = files()
    with tempfile.TemporaryDirectory() as root:
        larger = [{name: tenfold(paths, Path(root, name)) for name, paths in group.items()} for group in sets]
        return conceptbook((*larger, inputs), compile=True)


if __name__ == "__main__":
    STORE = Path(sys.argv[2]).parent
    found = globals()[sys.argv[1]]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(sys.argv[2]).write_text(json.dumps(found | {"peak_gb": peak / 1e9}))
