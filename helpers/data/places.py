"""Two classes on two backgrounds that go together in training: Waterbirds, or synthetic horses on grass or water."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from helpers.base.files import StrPath
from helpers.base.randomness import Stream
from helpers.data import tables
from helpers.data.images import ImageSet, load_images, locate
from helpers.data.synthetic import SIZE, Rng, landscape, noise, render_scene, to_image

# In each split, how many images a class has on its usual background, and on the other.
_COUNTS = {"train": (110, 10), "validation": (16, 16), "test": (32, 32)}


def load_places(source: StrPath) -> tuple[ImageSet, pd.DataFrame]:
    """The images, and a row for each: its class `y` and its `place`, both 0 or 1, and its `split`.

    `source` is "synthetic", or a folder with Waterbirds' metadata.csv: img_filename, y, place, and split as 0, 1 or 2.
    """
    if source == "synthetic":
        rows = []
        for split, (n_usual, n_other) in _COUNTS.items():
            for y in 0, 1:
                rows += [(y, y, split)] * n_usual + [(y, 1 - y, split)] * n_other
        pictures = [_render(i, y, place) for i, (y, place, _) in enumerate(rows)]
        return load_images(pictures, "synthetic"), pd.DataFrame(rows, columns=["y", "place", "split"])

    path = locate(Path(source, "metadata.csv"))
    cells = tables.read_rows(path, ["img_filename", "y", "place", "split"])
    table = cells[["y", "place", "split"]].apply(pd.to_numeric, errors="coerce")
    for name, allowed in {"y": [0, 1], "place": [0, 1], "split": [0, 1, 2]}.items():
        tables.refuse(path, cells[name], ~table[name].isin(allowed), f"It must be one of {allowed}.")
    files = pd.Series(tables.find_files(path.parent, cells.img_filename), cells.index)
    tables.refuse(path, cells.img_filename, ~files.map(Path.is_file), "There is no such file.")

    table = table.astype(int).reset_index(drop=True)
    if len(table[table.split > 0].drop_duplicates()) < 8 or table.y[table.split == 0].nunique() < 2:
        raise ValueError(f"{path} needs both classes in split 0, and both classes in both places in splits 1 and 2.")
    return load_images(list(files)), table.assign(split=np.take(list(_COUNTS), table.split))


def _render(i: int, y: int, place: int) -> Image.Image:
    """A small animal, spotted or striped, so that the background is the easier thing to see."""
    rng = np.random.default_rng([i, Stream.PLACES])
    picture = to_image(_water(rng) if place else landscape(rng)[0])
    scene = render_scene(rng, "striped" if y else "spotted")
    side = int(SIZE * rng.uniform(0.17, 0.25))
    outline = Image.fromarray(scene.masks["coat"]).convert("L").resize((side, side))
    corner = int(rng.integers(10, SIZE - 10 - side)), int(rng.integers(60, SIZE - side))
    picture.paste(scene.image.resize((side, side)), corner, outline)
    return picture


def _water(rng: Rng) -> np.ndarray:
    nearness = np.linspace(0, 1, SIZE)[:, None]  # from the top row to the bottom one
    green = rng.random()
    colour = (1 - green) * np.array([0.16, 0.36, 0.58]) + green * np.array([0.2, 0.48, 0.56])
    ripples = (1 - nearness) * noise(rng, 150, 22) + nearness * noise(rng, 55, 12)  # the far ones are finer
    light = 1.15 - 0.3 * nearness + 0.13 * ripples
    air = np.array([0.62, 0.74, 0.9]) + 0.04 * noise(rng, 5)[..., None]
    is_sky = nearness < rng.uniform(-0.1, 0.3)
    return np.where(is_sky[..., None], air, light[..., None] * colour)
