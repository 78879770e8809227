"""Random views of the sample photos that ship inside scikit-image and scikit-learn."""

from functools import cache

import numpy as np
import skimage.data
from PIL import Image, ImageEnhance, ImageOps

from helpers.data.patterns import SIZE, Rng

_COLOUR = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "stereo_motorcycle", "china", "flower")
_GREY = ("camera", "coins", "gravel", "moon")


@cache
def photo(name: str) -> Image.Image:
    if name in ("china", "flower"):
        from sklearn.datasets import load_sample_image

        return Image.fromarray(load_sample_image(f"{name}.jpg"))
    found = getattr(skimage.data, name)()
    return Image.fromarray(found[0] if isinstance(found, tuple) else found)


def crop(rng: Rng, image: Image.Image, smallest: float = 0.3) -> Image.Image:
    side = min(image.size) * rng.uniform(smallest, 1)
    left, top = rng.uniform(0, image.width - side), rng.uniform(0, image.height - side)
    view = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
    return ImageOps.mirror(view) if rng.random() < 0.5 else view


def random_photo(rng: Rng) -> Image.Image:
    """A crop, turned and recoloured so that the pool favours no one orientation or hue."""
    view = crop(rng, photo(str(rng.choice(_COLOUR * 2 + _GREY)))).convert("RGB").rotate(90 * int(rng.integers(4)))
    view = Image.merge("RGB", [view.getchannel(int(channel)) for channel in rng.permutation(3)])
    view = ImageEnhance.Color(view).enhance(rng.uniform(0.3, 1.1))
    return ImageEnhance.Brightness(view).enhance(rng.uniform(0.8, 1.3))


def to_image(values: np.ndarray) -> Image.Image:
    """From (height, width, 3) values between 0 and 1."""
    return Image.fromarray((np.clip(values, 0, 1) * 255).astype(np.uint8))
