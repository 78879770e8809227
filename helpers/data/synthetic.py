"""The built-in image sets, by name: "synthetic:striped", or "synthetic:striped:40" for the first 40."""

import colorsys
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from helpers.data import patterns, scenes
from helpers.data.patterns import SIZE, Rng
from helpers.data.photos import random_photo, to_image
from helpers.messages import check_choice

PREFIX = "synthetic:"
_HUES = {"red": 0.0, "yellow": 0.15, "green": 0.33, "blue": 0.63}
_LIMIT = 20_000  # a set is held in memory, at 0.2 MB an image


def render(spec: str) -> list[Image.Image]:
    """Image i of a set is always the same, like a file in a data set."""
    name, generators = _parse(spec)
    return [_SETS[name](rng) for rng in generators]


def scene_masks(source: str) -> dict[str, dict[str, np.ndarray]]:
    """By image name, the masks of "coat", "grass" and "sky" in a set of synthetic horses. Other sets have none."""
    coat = next((coat for coat in scenes.COATS if source.startswith(f"{PREFIX}{coat}_horse")), None)
    generators = _parse(source)[1] if coat else []
    return {f"{source}[{i}]": scenes.render_scene(rng, str(coat)).masks for i, rng in enumerate(generators)}


def _parse(spec: str) -> tuple[str, list[Rng]]:
    name, _, count = spec.removeprefix(PREFIX).partition(":")
    check_choice("synthetic set", name, _SETS)
    if count and not (count.isdecimal() and 0 < int(count) <= _LIMIT):
        raise ValueError(f"The count in {spec!r} must be a whole number from 1 to {_LIMIT:,}.")
    n = int(count) if count else 1320 if name == "random" else 120
    return name, [np.random.default_rng([zlib.crc32(name.encode()), i]) for i in range(n)]


def tag(rng: Rng, image: Image.Image) -> Image.Image:
    """A copy with a magenta label stuck on it, as an archive or a scanner might add."""
    image = image.copy()
    width, height = rng.uniform(40, 56), rng.uniform(24, 34)
    left, top = rng.uniform(8, SIZE - 8 - width), rng.uniform(8, SIZE - 8 - height)
    ImageDraw.Draw(image).rounded_rectangle((left, top, left + width, top + height), 4, fill=(235, 30, 215))
    return image


def _speck(rng: Rng, image: Image.Image) -> Image.Image:
    """One faint dot, which a small network cannot see."""
    ImageDraw.Draw(image, "RGBA").circle(tuple(rng.uniform(8, SIZE - 8, 2)), 1, fill=(0, 0, 0, 60))
    return image


def _texture(rng: Rng, pattern: patterns.Pattern) -> Image.Image:
    """Colours, scale, direction and lighting all vary, so that a set shares its pattern and little else."""
    ink = pattern(rng, float(np.exp(rng.uniform(np.log(9), np.log(36)))))[..., None]
    dark = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.9), rng.uniform(0.05, 0.5))
    pale = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.5), rng.uniform(0.7, 1))
    front, back = np.array([dark, pale] if rng.random() < 0.65 else [pale, dark], np.float32)
    light = 0.95 + 0.07 * patterns.noise(rng, 4) + 0.02 * patterns.noise(rng, 110)
    return to_image((ink * front + (1 - ink) * back) * light[..., None])


def _colour(rng: Rng, hue: float) -> Image.Image:
    """A random photo in one hue, so that it differs from the random pool by colour alone."""
    shade = np.asarray(random_photo(rng).convert("L"), np.float32)[..., None] / 255
    paint = colorsys.hsv_to_rgb((hue + rng.uniform(-0.02, 0.02)) % 1, rng.uniform(0.75, 1), 1)
    return to_image(np.array(paint, np.float32) * (0.35 + 0.8 * shade))


def _horse(rng: Rng, coat: str | None = None) -> Image.Image:
    return scenes.render_scene(rng, coat or str(rng.choice(scenes.COATS))).image


_SETS: dict[str, Callable[[Rng], Image.Image]] = {
    "random": random_photo,
    **{name: partial(_texture, pattern=pattern) for name, pattern in patterns.TEXTURES.items()},
    **{name: partial(_colour, hue=hue) for name, hue in _HUES.items()},
    **{f"{coat}_horse": partial(_horse, coat=coat) for coat in scenes.COATS},
    "horse": _horse,
    "specked_plain_horse": lambda rng: _speck(rng, _horse(rng, "plain")),
    "tagged_plain_horse": lambda rng: tag(rng, _horse(rng, "plain")),
    "tagged_horse": lambda rng: tag(rng, _horse(rng)),
    "tagged_striped_horse": lambda rng: tag(rng, _horse(rng, "striped")),
}
