"""Two classes on two backgrounds that go together in training: Waterbirds, or synthetic horses on grass or water."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from helpers.base.files import StrPath
from helpers.base.randomness import Stream
from helpers.data import synthetic as patterns
from helpers.data.images import ImageSet, load_images, locate
from helpers.data.synthetic import SIZE, Rng, landscape, render_scene, to_image
from helpers.data.tables import find_files, read_rows, refuse

SPLITS = ("train", "validation", "test")
# In each split, how many images a class has on its usual background, and on the other.
_COUNTS = {"train": (79, 1), "validation": (16, 16), "test": (32, 32)}


def load_places(source: StrPath) -> tuple[ImageSet, pd.DataFrame]:
    """The images, and a row for each: its class `y` and its `place`, both 0 or 1, and its `split`.

    `source` is "synthetic", or a folder with Waterbirds' metadata.csv: img_filename, y, place, and split as 0, 1 or 2.
    """
    if source == "synthetic":
        rows = [
            (y, place, split)
            for split, counts in _COUNTS.items()
            for y in (0, 1)
            for place, n in zip((y, 1 - y), counts, strict=True)
            for _ in range(n)
        ]
        pictures = [_render(np.random.default_rng([i, Stream.PLACES]), *row[:2]) for i, row in enumerate(rows)]
        return load_images(pictures, "synthetic"), pd.DataFrame(rows, columns=["y", "place", "split"])
    path = locate(Path(source, "metadata.csv"))
    cells = read_rows(path, ["img_filename", "y", "place", "split"])
    table = cells[["y", "place", "split"]].apply(pd.to_numeric, errors="coerce")
    for name, allowed in {"y": [0, 1], "place": [0, 1], "split": [0, 1, 2]}.items():
        refuse(path, cells[name], ~table[name].isin(allowed), f"It must be one of {allowed}.")
    files = find_files(path.parent, cells.img_filename)
    refuse(path, cells.img_filename, pd.Series([not x.is_file() for x in files], cells.index), "There is no such file.")
    table = table.astype(int).reset_index(drop=True)
    if len(table[table.split > 0].drop_duplicates()) < 8 or table.y[table.split == 0].nunique() < 2:
        raise ValueError(f"{path} needs both classes in split 0, and both classes in both places in splits 1 and 2.")
    return load_images(files), table.assign(split=np.take(SPLITS, table.split))


def _render(rng: Rng, y: int, place: int) -> Image.Image:
    """A small animal, spotted or striped, so that the background is the easier thing to see."""
    picture = to_image(_water(rng) if place else landscape(rng)[0])
    scene, side = render_scene(rng, "striped" if y else "spotted"), int(SIZE * rng.uniform(0.17, 0.25))
    animal, mask = (x.resize((side, side)) for x in (scene.image, Image.fromarray(scene.masks["coat"]).convert("L")))
    picture.paste(animal, (int(rng.integers(10, SIZE - 10 - side)), int(rng.integers(60, SIZE - side))), mask)
    return picture


def _water(rng: Rng) -> np.ndarray:
    def ripples(rows: int, columns: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((rows, columns)).astype(np.float32))
        return np.asarray(coarse.resize((SIZE, SIZE), Image.Resampling.BICUBIC))

    depth, green = np.linspace(0, 1, SIZE)[:, None], rng.random()
    light = 1.15 - 0.3 * depth + 0.13 * ((1 - depth) * ripples(150, 22) + depth * ripples(55, 12))
    water = light[..., None] * ((1 - green) * np.array([0.16, 0.36, 0.58]) + green * np.array([0.2, 0.48, 0.56]))
    air = np.array([0.62, 0.74, 0.9]) + 0.04 * patterns.noise(rng, 5)[..., None]
    return np.where(depth[..., None] < rng.uniform(-0.1, 0.3), air, water)
