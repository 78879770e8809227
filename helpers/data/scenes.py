"""Synthetic scenes whose ground truth is known: a horse's silhouette on grass, in a coat of our choosing."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from helpers.data import patterns
from helpers.data.patterns import SIZE, Rng
from helpers.data.photos import crop, photo, to_image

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
    light = 0.6 + 0.4 * roundness + 0.04 * patterns.noise(rng, 6) + 0.015 * patterns.noise(rng, 110)
    image = to_image(ground * (1 - alpha) + _coat(rng, coat) * light[..., None] * alpha)
    animal = alpha[..., 0] > 0.5
    return Scene(image, {"coat": animal, "grass": ~animal & ~sky, "sky": ~animal & sky})


def landscape(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    blades = np.asarray(crop(rng, photo("grass"), 0.6), np.float32)[..., None] / 255
    dry = rng.random()
    grass = (0.55 + blades) * ((1 - dry) * np.array([0.28, 0.45, 0.18]) + dry * np.array([0.58, 0.54, 0.3]))
    sky = np.arange(SIZE)[:, None] < rng.uniform(-0.1, 0.3) * SIZE + 3 * patterns.noise(rng, 5)
    air = np.array([0.62, 0.74, 0.9]) + 0.04 * patterns.noise(rng, 5)[..., None]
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
        ink = patterns.striped(rng, rng.uniform(7, 11), angle=rng.uniform(-0.3, 0.3), warp=1.2)
    else:
        ink = patterns.spots(rng, rng.uniform(9, 13))
    return (1 - ink[..., None]) * np.array([0.96, 0.94, 0.9]) + ink[..., None] * 0.07
