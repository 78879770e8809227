"""Image sets, and the built-in synthetic data."""

from helpers.data.images import ImageSet, load_concepts, load_images
from helpers.data.labelled import Labelled
from helpers.data.twins import pairs

__all__ = ["ImageSet", "Labelled", "load_concepts", "load_images", "pairs"]
