"""The built-in image sets, by name: "synthetic:striped", or "synthetic:striped:40" for the first 40."""

import colorsys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy.spatial import KDTree

from helpers.base.messages import check_choice

# Procedural patterns: each draws where the ink lies, from 0 to 1, on a square of `SIZE` pixels.

SIZE = 224
Rng = np.random.Generator
Pattern = Callable[[Rng, float], np.ndarray]  # the second argument is the period, in pixels


def noise(rng: Rng, rows: int, columns: int | None = None) -> np.ndarray:
    """Smooth noise of about unit variance, with so many bumps down and across."""
    coarse = Image.fromarray(rng.standard_normal((rows, columns or rows)).astype(np.float32))
    return np.asarray(coarse.resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _axes(rng: Rng, period: float, angle: float | None = None, warp: float = 0.15) -> tuple[np.ndarray, np.ndarray]:
    """Rotated, gently bent coordinates, in periods."""
    angle = rng.uniform(0, np.pi) if angle is None else angle
    y, x = np.indices((SIZE, SIZE), np.float32) / np.float32(period)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    bend = warp * rng.uniform(0.3, 1)
    u = x * cos + y * sin + bend * noise(rng, 5) + rng.random()
    v = y * cos - x * sin + bend * noise(rng, 5) + rng.random()
    return u, v


def _ink(depth: np.ndarray, period: float) -> np.ndarray:
    """Ink where `depth`, in periods, is positive, with an edge one pixel soft."""
    return np.clip(0.5 + depth * period, 0, 1)


def _from_centre(u: np.ndarray) -> np.ndarray:
    return np.abs(u - np.floor(u) - 0.5)


def striped(rng: Rng, period: float, angle: float | None = None, warp: float = 0.4) -> np.ndarray:
    u, _ = _axes(rng, period, angle, warp)
    return _ink(rng.uniform(0.2, 0.3) - _from_centre(u), period)


def zigzagged(rng: Rng, period: float) -> np.ndarray:
    u, v = _axes(rng, period, warp=0.05)
    width = rng.uniform(1.2, 2)
    return _ink(0.25 - _from_centre(u + width * _from_centre(v / width)), period)


def dotted(rng: Rng, period: float) -> np.ndarray:
    u, v = _axes(rng, period, warp=0.1)
    return _ink(rng.uniform(0.16, 0.32) - np.hypot(_from_centre(u + np.floor(v) / 2), _from_centre(v)), period)


def chequered(rng: Rng, period: float) -> np.ndarray:
    u, v = (0.25 - _from_centre(axis / 2) for axis in _axes(rng, period, warp=0.1))
    return _ink(np.sign(u * v) * 2 * np.minimum(np.abs(u), np.abs(v)), period)


def cracked(rng: Rng, period: float) -> np.ndarray:
    seeds = KDTree(rng.uniform(0, SIZE / 2, (int((SIZE / period) ** 2 / 2) + 4, 2)))
    distance, _ = seeds.query(np.indices((SIZE // 2, SIZE // 2)).reshape(2, -1).T, k=2)
    gap = Image.fromarray((distance[:, 1] - distance[:, 0]).reshape(SIZE // 2, -1).astype(np.float32))
    return np.clip(rng.uniform(1.2, 2) - np.asarray(gap.resize((SIZE, SIZE), Image.Resampling.BILINEAR)), 0, 1)


def marbled(rng: Rng, period: float) -> np.ndarray:
    u, _ = _axes(rng, 4 * period, warp=1)
    return np.sin(np.pi * (u + 0.2 * noise(rng, 12) + 0.05 * noise(rng, 40))) ** 2


def spots(rng: Rng, period: float) -> np.ndarray:
    """Irregular blots, as on a coat."""
    return np.clip(0.5 + 5 * (noise(rng, int(2 * SIZE / period)) - rng.uniform(0.6, 0.9)), 0, 1)


TEXTURES: dict[str, Pattern] = {
    pattern.__name__: pattern for pattern in (striped, dotted, zigzagged, chequered, cracked, marbled)
}


# Random views of the sample photos that ship inside scikit-image and scikit-learn.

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


# Synthetic scenes whose ground truth is known: a horse's silhouette on grass, in a coat of our choosing.

COATS = ("striped", "spotted", "plain")


@dataclass(frozen=True)
class Scene:
    """A picture, and boolean masks that divide it into "coat", "grass" and "sky"."""

    image: Image.Image
    masks: dict[str, np.ndarray]


def render_scene(rng: Rng, coat: str) -> Scene:
    ground, sky = landscape(rng)
    body = _silhouette(rng)
    alpha = np.asarray(body, np.float32)[..., None] / 255
    roundness = np.asarray(body.filter(ImageFilter.GaussianBlur(6)), np.float32) / 255
    light = 0.6 + 0.4 * roundness + 0.04 * noise(rng, 6) + 0.015 * noise(rng, 110)
    image = to_image(ground * (1 - alpha) + _coat(rng, coat) * light[..., None] * alpha)
    animal = alpha[..., 0] > 0.5
    return Scene(image, {"coat": animal, "grass": ~animal & ~sky, "sky": ~animal & sky})


def landscape(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    blades = np.asarray(crop(rng, photo("grass"), 0.6), np.float32)[..., None] / 255
    dry = rng.random()
    grass = (0.55 + blades) * ((1 - dry) * np.array([0.28, 0.45, 0.18]) + dry * np.array([0.58, 0.54, 0.3]))
    sky = np.arange(SIZE)[:, None] < rng.uniform(-0.1, 0.3) * SIZE + 3 * noise(rng, 5)
    air = np.array([0.62, 0.74, 0.9]) + 0.04 * noise(rng, 5)[..., None]
    return np.where(sky[..., None], air, grass), sky


def _silhouette(rng: Rng) -> Image.Image:
    horse = ImageOps.invert(photo("horse").convert("L"))
    width = int(SIZE * rng.uniform(0.72, 0.92))
    horse = horse.rotate(rng.uniform(-6, 6), Image.Resampling.BILINEAR)
    horse = horse.resize((width, int(width * rng.uniform(0.74, 0.86))), Image.Resampling.BILINEAR)
    canvas = Image.new("L", (SIZE, SIZE))
    left, top = (int((SIZE - side) * rng.uniform(0.3, 0.7)) for side in horse.size)
    canvas.paste(ImageOps.mirror(horse) if rng.random() < 0.5 else horse, (left, top))
    return canvas


def _coat(rng: Rng, coat: str) -> np.ndarray:
    if coat == "plain":
        return np.array([0.55, 0.29, 0.14]) * rng.uniform(0.8, 1.2)
    if coat == "striped":
        ink = striped(rng, rng.uniform(7, 11), angle=rng.uniform(-0.3, 0.3), warp=1.2)
    else:
        ink = spots(rng, rng.uniform(9, 13))
    return (1 - ink[..., None]) * np.array([0.96, 0.94, 0.9]) + ink[..., None] * 0.07


# The named sets

PREFIX = "synthetic:"
_HUES = {"red": 0.0, "yellow": 0.15, "green": 0.33, "blue": 0.63}
_LIMIT = 20_000  # a set is held in memory, at 0.2 MB an image


def render(spec: str) -> list[Image.Image]:
    """Image i of a set is always the same, like a file in a data set."""
    name, generators = _parse(spec)
    return [_SETS[name](rng) for rng in generators]


def scene_masks(source: str) -> dict[str, dict[str, np.ndarray]]:
    """By image name, the masks of "coat", "grass" and "sky" in a set of synthetic horses. Other sets have none."""
    coat = next((coat for coat in COATS if source.startswith(f"{PREFIX}{coat}_horse")), None)
    if coat is None:
        return {}
    _, generators = _parse(source)
    return {f"{source}[{i}]": render_scene(rng, coat).masks for i, rng in enumerate(generators)}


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


def _texture(rng: Rng, pattern: Pattern) -> Image.Image:
    """Colours, scale, direction and lighting all vary, so that a set shares its pattern and little else."""
    ink = pattern(rng, float(np.exp(rng.uniform(np.log(9), np.log(36)))))[..., None]
    dark = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.9), rng.uniform(0.05, 0.5))
    pale = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0, 0.5), rng.uniform(0.7, 1))
    front, back = np.array([dark, pale] if rng.random() < 0.65 else [pale, dark], np.float32)
    light = 0.95 + 0.07 * noise(rng, 4) + 0.02 * noise(rng, 110)
    return to_image((ink * front + (1 - ink) * back) * light[..., None])


def _colour(rng: Rng, hue: float) -> Image.Image:
    """A random photo in one hue, so that it differs from the random pool by colour alone."""
    shade = np.asarray(random_photo(rng).convert("L"), np.float32)[..., None] / 255
    paint = colorsys.hsv_to_rgb((hue + rng.uniform(-0.02, 0.02)) % 1, rng.uniform(0.75, 1), 1)
    return to_image(np.array(paint, np.float32) * (0.35 + 0.8 * shade))


def _horse(rng: Rng, coat: str | None = None) -> Image.Image:
    return render_scene(rng, coat or str(rng.choice(COATS))).image


_SETS: dict[str, Callable[[Rng], Image.Image]] = {
    "random": random_photo,
    **{name: partial(_texture, pattern=pattern) for name, pattern in TEXTURES.items()},
    **{name: partial(_colour, hue=hue) for name, hue in _HUES.items()},
    **{f"{coat}_horse": partial(_horse, coat=coat) for coat in COATS},
    "horse": _horse,
    "specked_plain_horse": lambda rng: _speck(rng, _horse(rng, "plain")),
    "tagged_plain_horse": lambda rng: tag(rng, _horse(rng, "plain")),
    "tagged_horse": lambda rng: tag(rng, _horse(rng)),
    "tagged_striped_horse": lambda rng: tag(rng, _horse(rng, "striped")),
}
