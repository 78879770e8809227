"""Image sets, and the built-in synthetic data."""

from helpers.data.images import ImageSet, load_concepts, load_images
from helpers.data.labelled import Labelled
from helpers.data.scenes import Scene, render_scenes

__all__ = ["ImageSet", "Labelled", "Scene", "load_concepts", "load_images", "render_scenes"]
