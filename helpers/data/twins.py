"""The same images with and without a concept."""

from dataclasses import replace
from os import PathLike
from pathlib import PurePath

from helpers.data.images import Images, ImageSet, items_of


def pairs(with_concept: Images, without: Images) -> ImageSet:
    """Make a concept from the same images with and without it.

    An image's twin has the same name in a folder, or the same place in a list.

    `audit` takes the concept's pattern from the differences, so nothing else in the images can pass for it.
    Other functions use only the images with the concept.
    """
    items, twins = items_of(with_concept, "with_concept"), items_of(without, "without")
    if len(items) != len(twins):
        raise ValueError(f"There are {len(items)} images with the concept, but {len(twins)} without it.")
    stems, other_stems = ([PurePath(x.name).stem for x in side if x.path] for side in (items, twins))
    # A folder has no order of its own: 10_marked.png sorts before 1_marked.png, but 10.png after 1.png.
    is_folder = isinstance(with_concept, str | PathLike) or isinstance(without, str | PathLike)
    if stems != other_stems and (is_folder and stems and other_stems or set(stems) & set(other_stems)):
        if sorted(stems) != sorted(other_stems) or len(set(stems)) < len(items):
            raise ValueError("Each file needs one twin of the same name. Or give two lists, in the same order.")
        twins = [twins[other_stems.index(stem)] for stem in stems]
    return ImageSet("pairs", [replace(item, twin=twin) for item, twin in zip(items, twins, strict=True)])
