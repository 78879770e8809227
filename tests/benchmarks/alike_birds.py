"""What each head loses on 20 species that look alike, and why. Notebook 08 shows the result.

python -m tests.benchmarks.alike_birds [acam]

The two heads with a pyramid take most of an hour, so they have a run of their own.

The birds are CUB's gulls, terns, cormorants and pelicans, in Waterbirds' pictures, with CUB's annotations. Every
picture is tested once, in three folds. No setting was chosen on them: the third stream was chosen, over patches that
are told the picture's token, on Waterbirds' sparrows and warblers.

The aim is a head within 4 points of the linear probe, with a Px. TPR of 0.85. So many pictures can tell a difference of
about 4 points from none.
"""

import copy
import re
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.model_selection import StratifiedKFold

from helpers import acam
from helpers.acam.datasets import with_splits
from helpers.data.images import locate
from tests.benchmarks.birds import BACKBONE, by_class, marked, with_concepts, with_data
from tests.benchmarks.recording import record

WITH_PYRAMID = sys.argv[1:] == ["acam"]
SPECIES = "Gull|Tern|Cormorant|Pelican"
LONG_SIDE = 500  # of 89% of the photos in CUB's first 20 classes. For the others, the box and the parts will be off


def as_cub(folder):
    """Lay the pictures out as CUB's, at the size to which its annotations refer."""
    cub, root = locate("cub"), folder / "CUB_200_2011"
    root.mkdir()
    for path in [cub / "attributes.txt", *(cub / "CUB_200_2011").iterdir()]:
        if path.name != "images":
            (folder / path.relative_to(cub)).symlink_to(path.resolve())
    for path in locate("waterbirds").glob("*/*.jpg"):
        if re.search(SPECIES, path.parent.name):
            image, home = Image.open(path), root / "images" / path.parent.name
            home.mkdir(parents=True, exist_ok=True)
            image.resize([round(x * LONG_SIDE / max(image.size)) for x in image.size]).save(
                home / path.name, quality=95
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* images are missing")
        return acam.load_dataset("cub", root)


def folds(data):
    for _, test in StratifiedKFold(3, shuffle=True, random_state=0).split(data.labels, data.labels):
        examples = [replace(x, split="test" if i in test else "train") for i, x in enumerate(data.examples)]
        yield replace(data, examples=with_splits(examples, 0))


def from_patches(tokens):
    """With the patches' mean in the place of the picture's own token."""
    other, rows = copy.copy(tokens), tokens._store.unflatten(1, tokens._shape).clone()
    rows[:, 0] = rows[:, 1:].mean(1)
    other._store = rows.flatten(1)
    return other


def trials(tokens, patches, data):
    """Each row's name, and its head, tokens and epochs."""
    own, n_global = with_data(tokens, data), len(data.vocabulary.global_concepts)
    if WITH_PYRAMID:
        yield from ((head, head, own, 16) for head in ("linear", "acam", "acam_anywhere"))
        return
    yield from ((head, head, own, 16) for head in ("linear", "cbm", "cram", "cram_anywhere"))
    yield "cram, for three times as long", "cram", own, 48
    yield "cbm, with only the global concepts", "cbm", with_data(tokens, with_concepts(data, range(n_global), [])), 16
    yield from ((f"{head}, from the patches' mean", head, with_data(patches, data), 16) for head in ("linear", "cbm"))


def summary(images):
    totals = images.groupby("head", sort=False).sum(min_count=1).eval("px_tpr = hits / marked")
    table = pd.DataFrame({"accuracy": images.groupby("head", sort=False).right.mean(), "px_tpr": totals.px_tpr})
    gains = {head: acam.compare(images, head, "linear") for head in table.index.drop("linear")}
    return table.join(pd.DataFrame(gains).T).reset_index()


def main():
    with tempfile.TemporaryDirectory() as folder:
        data, backbone, rows, marks = as_cub(Path(folder)), acam.Backbone(BACKBONE), [], []
        tokens = acam.Tokens(backbone, data)
        patches = from_patches(tokens)
        for fold, own in enumerate(folds(data)):
            for name, head, feed, epochs in trials(tokens, patches, own):
                figures = marked(backbone, feed, head, fold, epochs)
                rows.append({"head": name, "fold": fold, **figures})
                marks.append(pd.DataFrame(figures.attrs["images"]).assign(head=name, seed=0, image=own.rows("test")))
    classes = pd.DataFrame({"class": data.vocabulary.classes, "n_images": np.bincount(data.labels)})
    tables = {"summary": summary(pd.concat(marks)), "folds": pd.DataFrame(rows).dropna(axis=1, how="all")}
    distances = (by_class(data)[:, None] != by_class(data)).sum(-1)
    tables["classes"] = classes.assign(concepts_from_nearest=np.sort(distances)[:, 1])
    source = "Real birds on pasted backgrounds: 20 species of Waterbirds, with CUB's annotations."
    record("alike_birds_acam" if WITH_PYRAMID else "alike_birds", tables, source)


if __name__ == "__main__":
    main()
