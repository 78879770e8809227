"""The synthetic horses, with concepts at three scales: a coat, a saddle cloth and a small ball."""

from functools import partial

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

from helpers.acam.data.annotated import BACKGROUND, ConceptData, Example, Vocabulary
from helpers.base.randomness import Stream
from helpers.data.synthetic import COATS, SIZE, render_scene

_Y, _X = np.indices((SIZE, SIZE))


def load_scenes(n: int) -> ConceptData:
    """The coat and the saddle decide the class. The ball is annotated too, but has nothing to do with it."""
    classes = tuple(f"{coat}, {kit}" for coat in COATS for kit in ("bare", "saddled"))
    whole = (*COATS, "bare", "saddled", "has a ball")
    examples = []
    for i in range(n):
        rng, label = np.random.default_rng([i, Stream.SCENES]), i % len(classes)
        (coat, saddled), has_ball = divmod(label, 2), bool(rng.random() < 0.5)
        scene = render_scene(rng, COATS[coat])
        pixels, body = np.array(scene.image), scene.masks["coat"]
        y, x = np.unravel_index(distance_transform_edt(body).argmax(), body.shape)  # the middle of the trunk
        saddle = body & (np.abs(_X - x) < rng.uniform(14, 20)) & (y + 8 > _Y) & (y - 40 < _Y) & bool(saddled)
        free = np.argwhere(distance_transform_edt(np.pad(~body, 1))[1:-1, 1:-1] > 12)
        y, x = free[rng.choice(len(free))]
        ball = (np.hypot(_X - x, _Y - y) < rng.uniform(6, 9)) & has_ball
        pixels[saddle], pixels[ball] = rng.uniform((20, 50, 170), (60, 110, 230)), (235, 40, 30)
        present = np.array([*(np.arange(len(COATS)) == coat), not saddled, saddled, has_ball], bool)
        masks = {coat: body & ~saddle, len(COATS): saddle, len(COATS) + 1: ball}.copy
        examples.append(Example(f"synthetic scene {i}", partial(Image.fromarray, pixels), label, present, masks=masks))
    names = Vocabulary(classes, whole, (*(f"{coat} coat" for coat in COATS), "saddle", "ball", BACKGROUND))
    return ConceptData("Synthetic scenes", names, examples)
