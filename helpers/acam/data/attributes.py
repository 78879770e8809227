"""The paper's sets with attributes of whole images: AwA2, Pascal aPY and Concept-MNIST."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from helpers.acam.data.annotated import ConceptData, Example, Vocabulary, cropped, on_disk
from helpers.acam.data.masks import find_masks
from helpers.base.text import read_bytes, read_text
from helpers.data.decoding import decode
from helpers.data.images import items_of

# The paper's table is unpublished, and its two concepts could not tell ten digits apart. This one is ours.
STROKES = {
    "large loop": [0],
    "upper loop": [8, 9],
    "lower loop": [6, 8],
    "open curve above": [2, 3, 6],
    "open curve below": [3, 5],
    "top bar": [5, 7],
    "middle bar": [4],
    "bottom bar": [2],
    "upright": [1, 4, 9],
    "diagonal": [2, 4, 7],
}


def load_awa2(folder: Path, n_classes: int | None) -> ConceptData:
    """Its published split is for zero-shot learning, with no class on both sides, so the images are split anew."""
    root = folder if (folder / "classes.txt").exists() else folder / "Animals_with_Attributes2"
    classes, attributes = (read_text(root / f"{x}.txt").split()[1::2] for x in ("classes", "predicates"))
    matrix = np.loadtxt(read_text(root / "predicate-matrix-binary.txt").splitlines()) > 0
    found = [name for name in classes if (root / "JPEGImages" / name).is_dir()][:n_classes]
    if not found:
        raise FileNotFoundError(f"There are no classes' folders in {root / 'JPEGImages'}.")
    files = [(name, item.path) for name in found for item in items_of(root / "JPEGImages" / name) if item.path]
    spatial, masks = find_masks(root / "masks", [path for _, path in files])
    examples = [
        Example(path.name, partial(decode, path), found.index(name), matrix[classes.index(name)], path=path, masks=own)
        for (name, path), own in zip(files, masks, strict=True)
    ]
    names = Vocabulary(tuple(name.replace("+", " ") for name in found), tuple(attributes), spatial)
    return ConceptData(f"AwA2, {'with' if spatial else 'without'} masks", names, examples)


def load_apy(folder: Path, n_classes: int | None) -> ConceptData:
    """Each object is cropped to its box. Objects of one photo share a split."""
    attributes = read_text(folder / "attribute_data/attribute_names.txt").strip().splitlines()
    photos = next(folder.rglob("JPEGImages"), folder / "JPEGImages")
    paths = {split: folder / f"attribute_data/apascal_{split}.txt" for split in ("train", "test")}
    texts = {split: read_text(path) for split, path in paths.items() if path.exists()}
    rows = [(split, *line.split()) for split, text in texts.items() for line in text.splitlines() if line.strip()]
    classes, examples = sorted({row[2] for row in rows})[:n_classes], []
    for split, file, name, *numbers in rows:
        left, top, right, bottom, *flags = map(int, numbers)
        if name in classes and right > left and bottom > top:
            load = partial(cropped, photos / file, (left - 1, top - 1, right, bottom))  # Pascal counts from 1
            label, own = classes.index(name), split if len(texts) == 2 else None
            examples.append(
                Example(f"{file} at {left}, {top}", load, label, np.array(flags) > 0, own, file, photos / file)
            )
    names = Vocabulary(tuple(classes), tuple(name.strip() for name in attributes))
    return ConceptData(f"Pascal aPY, from its {' and '.join(texts)} annotations", names, on_disk(examples, "aPY"))


def load_mnist(folder: Path, n_classes: int | None, parity: bool = False) -> ConceptData:
    stems = {
        split: stem
        for split, stem in {"train": "train", "test": "t10k"}.items()
        if any(folder.glob(f"{stem}-images*.gz"))
    }
    if not stems:
        raise FileNotFoundError(f"{folder} has no *-images-idx3-ubyte.gz. Run `conceptbook fetch mnist`.")
    table, examples = np.array([[digit in digits for digits in STROKES.values()] for digit in range(10)]), []
    for split, stem in stems.items():
        pixels, digits = (
            np.frombuffer(read_bytes(folder / f"{stem}-{name}-ubyte.gz"), np.uint8, offset=header)
            for name, header in (("images-idx3", 16), ("labels-idx1", 8))
        )
        for i, (image, digit) in enumerate(zip(pixels.reshape(-1, 28, 28), digits.tolist(), strict=True)):
            if parity or digit < (n_classes or 10):
                own = split if len(stems) == 2 else None
                examples.append(
                    Example(f"{stem} {i}", partial(_digit, image), digit % 2 if parity else digit, table[digit], own)
                )
    names = Vocabulary(("even", "odd") if parity else tuple(map(str, range(10)))[:n_classes], tuple(STROKES))
    description = f"Concept-MNIST with our own strokes, from MNIST's {' and '.join(stems)} digits"
    return ConceptData(description, names, examples, mirrors=False)


def _digit(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels).convert("RGB")
