"""The benchmark's job, as each contender does it. The clock covers all but loading the model."""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

MODEL, LAYERS, ZEBRA = "resnet50.a1_in1k", ["layer2", "layer3"], 340


def files(n_sets=10, set_size=60, n_inputs=50):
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


def captum(classifier):
    from tests.captum_peer import captum_scores

    model = timm.create_model(MODEL, pretrained=True).eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    concepts, randoms, inputs = files()

    def loaders(sets):
        return [torch.utils.data.DataLoader(Decoded(paths, transform), batch_size=8) for paths in sets.values()]

    start = time.perf_counter()
    batch = torch.stack(list(Decoded(inputs, transform)))
    scores = captum_scores(model, LAYERS, loaders(concepts), loaders(randoms), batch, ZEBRA, classifier)
    return time.perf_counter() - start, scores


def captum_sgd():
    from tests.captum_peer import default_classifier

    return captum(default_classifier())


def captum_fastcav():
    from tests.captum_peer import MeanDifference

    return captum(MeanDifference())


def conceptbook(sets=None, target=ZEBRA, **options):
    import helpers

    model, tcav = helpers.load_model(MODEL), helpers.tcav
    concepts, randoms, inputs = sets or files()
    start = time.perf_counter()
    result = tcav(model, LAYERS, concepts, randoms, inputs, target, set_size=len(randoms["random00"]), **options)
    seconds = time.perf_counter() - start
    scores = result.scores.groupby(["layer", "concept"]).score.apply(list)
    return seconds, np.array([[scores[layer, concept] for concept in concepts] for layer in LAYERS])


def compiled():
    return conceptbook(compile=True)


def first_question():
    return conceptbook(path=STORE)


def second_question():
    concepts, randoms, _ = files()
    puzzles = sorted(Path(os.environ["CONCEPTBOOK_DATA"], "imagenet/classes/crossword_puzzle").iterdir())
    return conceptbook((concepts, randoms, puzzles), "crossword puzzle", path=STORE)


def new_concept():
    concepts, randoms, inputs = files()
    concepts["bubbly"] = sorted(Path(os.environ["CONCEPTBOOK_DATA"], "dtd/images/bubbly").iterdir())[:60]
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


def bare_network():
    """Only the passes that the job needs, at their fastest: decoded images, channels-last, batches of 8."""
    model = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    concepts, randoms, inputs = files()

    def batches(paths):
        return torch.stack(list(Decoded(paths, transform))).contiguous(memory_format=torch.channels_last).split(8)

    examples, inputs = batches(sum([*concepts.values(), *randoms.values()], [])), batches(inputs)
    to_layer2 = torch.nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool, model.layer1, model.layer2)
    start = time.perf_counter()
    for batch in examples:
        model.layer3(to_layer2(batch))
    for batch in inputs:
        second = to_layer2(batch).requires_grad_()
        third = model.layer3(second)
        torch.autograd.grad(model.forward_head(model.layer4(third))[:, ZEBRA].sum(), [second, third])
    return time.perf_counter() - start, np.array([])


if __name__ == "__main__":
    STORE = Path(sys.argv[2]).parent
    seconds, scores = globals()[sys.argv[1]]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(sys.argv[2]).write_text(json.dumps({"seconds": seconds, "peak_gb": peak / 1e9, "scores": scores.tolist()}))
