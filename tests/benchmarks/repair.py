"""`hard_examples` and `repair` against their targets, with linear heads on frozen networks.

python -m tests.benchmarks.repair

The ticks come from the data's labels, for the 100 images shown and no others. The targets, as means of three seeds:
- On the whole of Waterbirds, the worst group reaches 0.8, and comes within 3 points of a head that is fitted again
  with every background's label. With 10 of the 100 answers wrong, it loses under 5 points.
- On Imagenette, a planted watermark is repaired to within 3 points of a head that was fitted without it.
- Where there is no shortcut, a repair is refused, or costs under a point.
- The two calls together take at most 1.2 times the CPU time of `predict` on the same images.

The method was settled on Waterbirds' validation split and Imagenette's training split. Each image passes through each
network once, in bfloat16, and the library's own ranking and fit then run on those features.
BENCHMARK_PARTS may name a folder, which keeps the features and each finished part.
"""

import os
import tempfile
import time
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import ImageDraw, ImageFont
from sklearn.linear_model import LogisticRegression
from torchvision import transforms

import helpers
from helpers.base.files import data_root
from helpers.data.images import items_of, load_images
from helpers.network.layers import choose_features
from helpers.network.probe import Probe
from helpers.reliance.counterexamples import MIN_TICKS, Examples, fit_repair
from helpers.reliance.erase import pool
from helpers.reliance.hard import least_typical
from tests.benchmarks.find_and_fix import kept
from tests.benchmarks.recording import record
from tests.benchmarks.waterbirds import BACKBONES, TEST, TRAIN, VALIDATION, metadata

SEEDS = range(3)
GROUPS = ["landbird on land", "landbird on water", "waterbird on land", "waterbird on water"]
UNUSUAL = ["a lake or the sea", "a forest"]  # for each class
NORMALISE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
DATA = (
    "Real photos: the whole of Waterbirds (4,795 training and 5,794 test images, with the birds pasted in), and "
    "Imagenette at 128 pixels (3,000 and 600) with a synthetic watermark. Linear heads on bfloat16 features. A seed "
    "draws nine tenths of the training images. The times are CPU times on one thread, in float32, on a shared core."
)


def features(path, backbone, images, preprocess=None):
    if not path.exists():
        model = helpers.load_model(backbone, n_classes=2, preprocess=preprocess)
        items = items_of(images)
        layer = choose_features(model, items)
        probe = Probe(model, layer, dtype="bfloat16")
        torch.save(torch.cat([pool(x[layer], probe.geometry[layer]) for _, x in probe.activations(items)]), path)
    return torch.load(path, weights_only=True)


@dataclass
class Split:
    x: torch.Tensor
    y: np.ndarray
    is_odd: np.ndarray  # whether the image breaks its class's pattern
    paths: np.ndarray

    def sample(self, seed):
        rows = np.random.default_rng(seed).permutation(len(self.y))[: len(self.y) * 9 // 10]
        return Split(self.x[rows], self.y[rows], self.is_odd[rows], self.paths[rows])


def fit_head(split, groups=None, penalty=1):
    """Each class, or each of the groups, has the same weight."""
    groups = split.y if groups is None else groups
    weights = len(groups) / len(set(groups)) / np.bincount(groups)[groups]
    centre = split.x.mean(0)
    fitted = LogisticRegression(C=1 / penalty, max_iter=500).fit((split.x - centre).numpy(), split.y, weights)
    weight = torch.tensor(fitted.coef_).float()
    bias = torch.tensor(fitted.intercept_).float() - weight @ centre
    if len(weight) == 1:
        weight = torch.cat([-weight, weight]) / 2
        bias = torch.cat([-bias, bias]) / 2
    head = torch.nn.Linear(*weight.T.shape).requires_grad_(False)
    head.load_state_dict({"weight": weight, "bias": bias})
    return head


def ticks_of(train, seed):
    """By name, the rows that are ticked."""
    rng = np.random.default_rng(seed)
    shown = least_typical(train.x, train.y, 100)
    is_mistaken = rng.permutation(100) < 10
    return {
        "ticks": shown[train.is_odd[shown]],
        "a tenth wrong": shown[train.is_odd[shown] != is_mistaken],
        "all 100 ticked": shown,
        "30 at random": rng.permutation(shown)[:30],
    }


def repaired(head, train, rows, seed):
    """The repaired head, or the old one if the repair is refused, and the facts of it."""
    facts = {"n_ticks": len(rows), "refused": True}
    if len(rows) < MIN_TICKS:
        return head, facts
    keys = np.random.default_rng(seed).permutation(len(train.y))
    is_ticked = np.isin(np.arange(len(keys)), rows)
    try:
        fit = fit_repair(Examples(train.x, head(train.x), train.y, train.y, keys, is_ticked))
    except ValueError as error:
        print(error)
        return head, facts
    filters, offsets, patterns = fit.erasure.projection
    return lambda x: head(x - (x @ filters - offsets) @ patterns), facts | {"refused": False}


def is_right(head, split):
    return pd.Series(head(split.x).argmax(1).numpy() == split.y)


# Waterbirds


@cache
def birds(folder, backbone, split):
    table = metadata().query("split == @split")
    x = features(folder / f"{backbone.rpartition('/')[2]}-waterbirds-{split}.pt", backbone, table.path)
    return Split(x, table.y.to_numpy(), (table.y != table.place).to_numpy(), table.path.to_numpy())


def by_group(head, split):
    accuracies = is_right(head, split).groupby(2 * split.y + (split.y != split.is_odd)).mean()
    return {"worst_group": accuracies.min(), **dict(zip(GROUPS, accuracies, strict=True))}


def ticks_by_words(train, shown):
    """In each class, the half of those shown that SigLIP finds most like the other class's background."""
    names = []
    for y, words in enumerate(UNUSUAL):
        own = train.paths[shown[train.y[shown] == y]]
        names += helpers.data.from_words(words, own, len(own) // 2, dtype="bfloat16")[words].names
    return pd.DataFrame({"row": np.flatnonzero(np.isin(train.paths.astype(str), names))})


def words(folder, backbone):
    train = birds(folder, backbone, TRAIN).sample(0)
    name = f"words-{BACKBONES.index(backbone)}"
    return kept(folder, name, ticks_by_words, train, least_typical(train.x, train.y, 100)).row.to_numpy()


def waterbirds(folder, backbone, split=TEST):
    whole = birds(folder, backbone, TRAIN)
    validation = birds(folder, backbone, VALIDATION)
    test = birds(folder, backbone, split)

    def balanced(train, penalty):
        return fit_head(train, 2 * train.y + train.is_odd, penalty)

    # The rival gets every background's label, and the penalty that is best for the validation split's worst group.
    penalty = max([1, 10, 100, 1000], key=lambda x: by_group(balanced(whole, x), validation)["worst_group"])
    rows = []
    for seed in SEEDS:
        train = whole.sample(seed)
        head = fit_head(train)
        ticks = ticks_of(train, seed)
        del ticks["30 at random"]
        if seed == 0 and split == TEST:
            ticks["ticks by words"] = words(folder, backbone)
        heads = {name: repaired(head, train, own, seed) for name, own in ticks.items()}
        heads = {"no repair": (head, {}), **heads, "retrained with all labels": (balanced(train, penalty), {})}
        for name, (one, facts) in heads.items():
            rows.append({"backbone": backbone, "seed": seed, "repair": name} | facts | by_group(one, test))
    return pd.DataFrame(rows)


# Imagenette


@dataclass
class Watermarked:
    paths: np.ndarray

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        photo = load_images([self.paths[i]])[0]
        for top in 6, 100:
            look = {"font": ImageFont.load_default(28), "stroke_width": 2, "stroke_fill": "black"}
            ImageDraw.Draw(photo).text((6, top), "SAMPLE", "white", **look)
        return photo


def imagenette(folder, split, has_mark):
    """ResNet-18's features. `has_mark` is a function from the images' classes to whether each bears the mark."""
    paths = np.array(sorted((data_root() / "imagenette" / split).glob("*/*")))
    y = pd.factorize(np.array([path.parent.name for path in paths]))[0]
    as_it_is = transforms.Compose([transforms.ToTensor(), NORMALISE])
    clean = features(folder / f"imagenette-{split}-clean.pt", BACKBONES[0], paths, as_it_is)
    marked = features(folder / f"imagenette-{split}-marked.pt", BACKBONES[0], Watermarked(paths), as_it_is)
    is_marked = has_mark(y)
    is_usual = pd.Series(is_marked).groupby(y).transform("mean").to_numpy() > 0.5
    return Split(torch.where(torch.from_numpy(is_marked)[:, None], marked, clean), y, is_marked != is_usual, paths)


def nowhere(y):
    return np.zeros(len(y), bool)


def marks(folder):
    """The mark is on 95% of one class, which is the seed's, and on 1% of the others. A misleading test swaps them."""
    rows = []
    for seed in SEEDS:

        def planted(y, seed=seed):
            return np.random.default_rng([seed, 1]).random(len(y)) < np.where(y == seed, 0.95, 0.01)

        train = imagenette(folder, "train", planted).sample(seed)
        tests = {"clean": nowhere, "misleading": lambda y, seed=seed: y != seed}
        tests = {name: imagenette(folder, "val", has_mark) for name, has_mark in tests.items()}
        head = fit_head(train)
        heads = {
            "no repair": (head, {}),
            "ticks": repaired(head, train, ticks_of(train, seed)["ticks"], seed),
            "trained without the mark": (fit_head(imagenette(folder, "train", nowhere).sample(seed)), {}),
        }
        for name, (one, facts) in heads.items():
            accuracies = {kind: is_right(one, test).mean() for kind, test in tests.items()}
            rows.append({"seed": seed, "repair": name} | facts | accuracies)
    return pd.DataFrame(rows)


# No shortcut, and the time


def no_shortcut(folder):
    """In Waterbirds' validation split, the background is unrelated to the class, so a head fitted there has none."""
    cases = {("Waterbirds", name): [birds(folder, name, split) for split in (VALIDATION, TEST)] for name in BACKBONES}
    cases["Imagenette", BACKBONES[0]] = [imagenette(folder, split, nowhere) for split in ("train", "val")]
    rows = []
    for (data, backbone), (whole, test) in cases.items():
        for seed in SEEDS:
            train = whole.sample(seed)
            head = fit_head(train)
            for name, ticks in ticks_of(train, seed).items():
                one, facts = repaired(head, train, ticks, seed)
                cost = is_right(head, test).mean() - is_right(one, test).mean()
                rows.append({"data": data, "backbone": backbone, "seed": seed, "repair": name} | facts | {"cost": cost})
    return pd.DataFrame(rows)


def cpu_times(folder, n=2000):
    """The public calls, from files. `predict` does half of the images before them and half after, against drift."""
    torch.set_num_threads(1)
    train = birds(folder, BACKBONES[0], TRAIN).sample(0)
    model = helpers.load_model(BACKBONES[0], n_classes=2)
    model.fc.load_state_dict(fit_head(train).state_dict())
    paths = train.paths[:n]
    classes = {y: paths[train.y[:n] == y] for y in (0, 1)}
    odd = set(train.paths[train.is_odd].astype(str))

    clock = [time.process_time()]
    helpers.predict(model, paths[::2], device="cpu")
    clock.append(time.process_time())
    hard = helpers.hard_examples(model, classes, device="cpu")
    clock.append(time.process_time())
    hard.ticked = [name for images in hard.values() for name in images.names if name in odd]
    helpers.repair(model, classes, hard.ticked, device="cpu")
    clock.append(time.process_time())
    helpers.predict(model, paths[1::2], device="cpu")
    first_half, finding, repairing, second_half = np.diff([*clock, time.process_time()])
    one_pass = first_half + second_half
    row = {"n_images": n, "predict": one_pass, "hard_examples": finding, "repair": repairing}
    return pd.DataFrame([row | {"ratio": (finding + repairing) / one_pass}])


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("BENCHMARK_PARTS", scratch))
        parts = [kept(folder, f"waterbirds-{i}", waterbirds, folder, name) for i, name in enumerate(BACKBONES)]
        tables = {make.__name__: kept(folder, make.__name__, make, folder) for make in (marks, no_shortcut, cpu_times)}
        record("repair", {"waterbirds": pd.concat(parts)} | tables, DATA)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main()
