"""Load a data set by name, and split it. The synthetic scenes are here, and the others in `published` and `own`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

from helpers.acam import published
from helpers.acam.annotations import BACKGROUND, ConceptData, Example, Vocabulary
from helpers.acam.own import load_own
from helpers.base.files import StrPath
from helpers.base.messages import check_choice, check_count, check_folder, progress
from helpers.base.randomness import Stream
from helpers.data.decoding import inspect
from helpers.data.images import locate
from helpers.data.splits import SPLITS, divide
from helpers.data.synthetic import COATS, SIZE, render_scene

LOADERS: dict[str, Callable[[Path, int | None], ConceptData]] = {
    "cub": published.load_cub,
    "awa2": published.load_awa2,
    "kits": published.load_kits,
    "apy": published.load_apy,
    "mnist": published.load_mnist,
    "mnist_parity": partial(published.load_mnist, parity=True),
    "own": load_own,
}
MAX_SCENES = 10_000  # they are all held in memory


def load_dataset(
    dataset: str,
    source: StrPath | None = None,
    *,
    n_classes: int | None = None,
    n_images: int | None = None,
    seed: int = 0,
) -> ConceptData:
    """Load images with their classes and concepts.

    dataset: synthetic "scenes", "cub", "awa2", "kits", "apy", "mnist", "mnist_parity", or your "own" folder.
    source: the folder, if it is not in its usual place under the data root. docs/acam.md gives the layouts.
    n_classes: only the first so many classes that are on disk.
    n_images: a seeded sample of at most this many. There are 180 scenes unless it is given.
    """
    check_choice("dataset", dataset, ["scenes", *LOADERS])
    check_count("seed", seed, 0)
    if n_classes is not None:
        check_count("n_classes", n_classes, 2)
    if n_images is not None:
        check_count("n_images", n_images, 2, MAX_SCENES if dataset == "scenes" else None)
    if (dataset == "own" and source is None) or (dataset == "scenes" and source is not None):
        raise ValueError("For a folder of your own, give both dataset='own' and that folder as source.")
    if n_classes and dataset in ("scenes", "kits", "mnist_parity"):
        raise ValueError(f"The classes of {dataset!r} are fixed. Set n_classes to none.")

    if dataset == "scenes":
        data = _scenes(n_images or 180)
    else:
        folder = locate(source or dataset.removesuffix("_parity"))
        if dataset != "own":
            check_folder(folder, "the data set, unpacked")
        data = LOADERS[dataset](folder, n_classes)

    order = np.random.default_rng([seed, Stream.CONCEPT_DATA_SAMPLE]).permutation(len(data))
    examples = [data.examples[row] for row in np.sort(order[:n_images])]
    digests = _check_files(examples)
    if dataset != "own" and any(example.split for example in examples):
        digests = {}  # a published split stays as it is, whatever copies it holds
    data = replace(data, examples=with_splits(examples, seed, digests))
    if not len(data.rows("train")):
        raise ValueError(f"None of the {len(data)} images is in the train split.")

    names = data.vocabulary
    concepts = f"{len(names.global_concepts)} global and {len(names.spatial_concepts)} spatial concepts"
    sizes = ", ".join(f"{len(data.rows(split))} {split}" for split in SPLITS)
    return replace(data, description=f"{data.description}: {len(names.classes)} classes, {concepts}; images: {sizes}.")


def _check_files(examples: list[Example]) -> dict[Path | None, str]:
    """Refuse a file that cannot be read, before any long work. Returns a digest of each, which its copies share."""
    paths = dict.fromkeys(example.path for example in examples if example.path)
    digests: dict[Path | None, str] = {}
    with progress("Checking images", len(paths)) as bar:
        for path in paths:
            digests[path] = inspect(path)
            bar.update()
    return digests


def with_splits(examples: list[Example], seed: int, digests: Mapping[Path | None, str] | None = None) -> list[Example]:
    """Unless they are given, a fifth test, and a tenth of the rest validate. Groups and copies stay together."""
    division = divide(
        [example.path or example.name for example in examples],
        [example.group for example in examples],
        [(digests or {}).get(example.path) for example in examples],
        given=[example.split for example in examples],
        labels=[example.label for example in examples],
        seed=seed,
    )
    return [replace(example, split=split) for example, split in zip(examples, division.splits, strict=True)]


def _scenes(n: int) -> ConceptData:
    """Synthetic horses, with concepts at three scales: a coat, a saddle cloth and a small ball."""
    names = Vocabulary(
        classes=tuple(f"{coat}, {kit}" for coat in COATS for kit in ("bare", "saddled")),
        global_concepts=(*COATS, "bare", "saddled", "has a ball"),
        spatial_concepts=(*(f"{coat} coat" for coat in COATS), "saddle", "ball", BACKGROUND),
    )
    return ConceptData("Synthetic scenes", names, [_scene(i, label=i % len(names.classes)) for i in range(n)])


def _scene(i: int, label: int) -> Example:
    """The coat and the saddle decide the class. The ball is annotated too, but has nothing to do with it."""
    rng = np.random.default_rng([i, Stream.SCENES])
    coat = label // 2
    is_saddled = label % 2 == 1
    has_ball = bool(rng.random() < 0.5)
    scene = render_scene(rng, COATS[coat])
    body = scene.masks["coat"]
    rows, columns = np.ogrid[:SIZE, :SIZE]

    # The saddle lies over the middle of the trunk, which is the point furthest from the body's edge.
    y, x = np.unravel_index(distance_transform_edt(body).argmax(), body.shape)
    saddle = body & (np.abs(columns - x) < rng.uniform(14, 20)) & (rows > y - 40) & (rows < y + 8) & is_saddled

    # The ball lies clear of both the body and the picture's edge.
    clearance = distance_transform_edt(np.pad(~body, 1))[1:-1, 1:-1]
    free = np.argwhere(clearance > 12)
    y, x = free[rng.choice(len(free))]
    ball = (np.hypot(columns - x, rows - y) < rng.uniform(6, 9)) & has_ball

    pixels = np.array(scene.image)
    pixels[saddle] = rng.uniform((20, 50, 170), (60, 110, 230))  # some blue
    pixels[ball] = (235, 40, 30)
    present = np.array([*(np.arange(len(COATS)) == coat), not is_saddled, is_saddled, has_ball], bool)
    masks = {coat: body & ~saddle, len(COATS): saddle, len(COATS) + 1: ball}
    return Example(f"synthetic scene {i}", partial(Image.fromarray, pixels), label, present, masks=masks.copy)
