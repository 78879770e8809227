"""The data sets by name."""

from dataclasses import replace
from functools import partial

import numpy as np

from helpers.acam.data.annotated import SPLITS, ConceptData, with_splits
from helpers.acam.data.attributes import load_apy, load_awa2, load_mnist
from helpers.acam.data.cub import load_cub
from helpers.acam.data.kits import load_kits
from helpers.acam.data.own import load_own
from helpers.acam.data.scenes import load_scenes
from helpers.base.files import StrPath
from helpers.base.messages import check_choice, check_count, progress
from helpers.base.randomness import Stream
from helpers.data.decoding import inspect
from helpers.data.images import locate

_LOADERS = {"cub": load_cub, "awa2": load_awa2, "kits": load_kits, "apy": load_apy, "mnist": load_mnist}
_LOADERS |= {"mnist_parity": partial(load_mnist, parity=True), "own": load_own}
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
    check_choice("dataset", dataset, ["scenes", *_LOADERS])
    check_count("seed", seed, 0)
    for name, value in {"n_classes": n_classes, "n_images": n_images}.items():
        if value is not None:
            check_count(name, value, 2)
    if dataset == ("own" if source is None else "scenes"):
        raise ValueError("For a folder of your own, give both dataset='own' and that folder as source.")
    if n_classes and dataset in ("scenes", "kits", "mnist_parity"):
        raise ValueError(f"The classes of {dataset!r} are fixed. Set n_classes to none.")
    if dataset == "scenes":
        if n_images and n_images > MAX_SCENES:
            raise ValueError(f"n_images={n_images:,} is past the limit of {MAX_SCENES:,} synthetic scenes.")
        data = load_scenes(n_images or 180)
    else:
        folder = locate(source or dataset.partition("_")[0])
        if dataset != "own" and folder.is_file():
            raise NotADirectoryError(f"{folder} is a file. Give the data set's folder as source, unpacked.")
        data = _LOADERS[dataset](folder, n_classes)
    sample = np.sort(np.random.default_rng([seed, Stream.CONCEPT_DATA_SAMPLE]).permutation(len(data))[:n_images])
    data = replace(data, examples=with_splits([data.examples[i] for i in sample], seed))
    if not len(data.rows("train")):
        raise ValueError(f"None of the {len(data)} images is in the train split.")
    paths = dict.fromkeys(example.path for example in data.examples if example.path)
    with progress("Checking images", len(paths)) as bar:
        for path in paths:
            inspect(path)
            bar.update()
    names, sizes = data.vocabulary, ", ".join(f"{len(data.rows(split))} {split}" for split in SPLITS)
    counts = (
        f"{len(names.classes)} classes, {len(names.global_concepts)} global and {len(names.spatial_concepts)} spatial"
    )
    return replace(data, description=f"{data.description}: {counts} concepts; images: {sizes}.")
