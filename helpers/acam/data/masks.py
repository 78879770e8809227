"""A folder masks/<concept>/ of pictures that are named as their images."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from helpers.acam.data.annotated import BACKGROUND
from helpers.data.decoding import decode_mask, inspect, upright_size
from helpers.data.images import items_of, load_concepts
from helpers.data.tables import file_key

Masks = Callable[[], dict[int, np.ndarray]]


def find_masks(folder: Path, images: Sequence[Path]) -> tuple[tuple[str, ...], list[Masks | None]]:
    """The spatial concepts, and how to read each image's masks. An image with none is not annotated."""
    if not folder.is_dir():
        return (), [None] * len(images)
    sets = {name: items_of(own) for name, own in load_concepts(folder).items() if file_key(name) != BACKGROUND}
    names = {path.stem for path in images}
    key = file_key if len(set(map(file_key, names))) == len(names) else str  # unless only case tells two images apart
    files = [{key(item.path.stem): item.path for item in items if item.path} for items in sets.values()]
    stems, masked = Counter(key(path.stem) for path in set(images)), set().union(*files)
    if twice := [stem for stem in masked if stems[stem] > 1]:
        raise ValueError(f"Several images are named {twice[0]!r}, so their masks cannot be told apart. Rename them.")
    if stray := sorted(masked - stems.keys()):
        warnings.warn(f"{len(stray)} masks in {folder} have no image of their name, such as {stray[0]}.", stacklevel=4)
    found = [{i: own[stem] for i, own in enumerate(files) if stem in own} for stem in (key(x.stem) for x in images)]
    pairs = [(image, mask) for image, own in zip(images, found, strict=True) for mask in own.values()]
    if odd := [mask for image, mask in pairs if image.is_file() and _is_stretched(image, mask)]:
        warnings.warn(
            f"{len(odd)} masks, such as {odd[0]}, have another shape than their upright images, and are stretched to "
            "fit. Check that they are not turned.",
            stacklevel=4,
        )
    concepts = (*(f"{name} (region)" for name in sets), BACKGROUND)
    return concepts, [partial(_read, own) if own else None for own in found]


def _is_stretched(image: Path, mask: Path) -> bool:
    inspect(mask)
    (width, height), (mask_width, mask_height) = upright_size(image), upright_size(mask)
    return not np.isclose(width / height, mask_width / mask_height, rtol=0.05)


def _read(paths: dict[int, Path]) -> dict[int, np.ndarray]:
    return {concept: decode_mask(path) for concept, path in paths.items()}
