"""Image sets, the ways to make concepts of them, and the built-in synthetic data."""

from helpers.data.concepts import from_table, pairs
from helpers.data.images import ImageSet, load_concepts, load_images
from helpers.data.labelled import Labelled
from helpers.data.masks import from_boxes, from_masks
from helpers.data.words import from_words

__all__ = [
    "ImageSet",
    "Labelled",
    "from_boxes",
    "from_masks",
    "from_table",
    "from_words",
    "load_concepts",
    "load_images",
    "pairs",
]
