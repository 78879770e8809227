"""Small copies of large image files, so that a training decodes each only once."""

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from helpers.data.decoding import MAX_PIXELS, decode
from helpers.data.images import Item, opened
from helpers.files import atomic
from helpers.messages import check_count


class Resized:
    """The pixels that torchvision's `Resize((size, size))` gives.

    The copies lie in a temporary folder, which a DataLoader's workers share and which ends with this object.
    """

    def __init__(self, items: Sequence[Item], size: int) -> None:
        check_count("size", size)
        if size**2 > MAX_PIXELS:
            raise ValueError(f"size={size:,} makes images past the limit of {MAX_PIXELS:,} pixels.")
        self._items, self._size = items, size
        self._folder = Path(tempfile.mkdtemp(prefix="conceptbook-resized-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, i: int) -> Image.Image:
        path = self._folder / f"{i}.png"
        if path.exists():
            return decode(path)
        source = self._items[i].fetch()
        if not isinstance(image := opened(source), Image.Image):
            raise TypeError(f"size resizes pictures, but {self._items[i]} is a tensor. Leave size out.")
        small = image.resize((self._size, self._size), Image.Resampling.BILINEAR)
        if isinstance(source, Path) and image.width * image.height >= 4 * self._size**2:  # or else it saves little
            self._keep(np.asarray(small), path)
        return small

    def _keep(self, pixels: np.ndarray, path: Path) -> None:
        is_grey = (pixels == pixels[..., :1]).all()
        try:
            with atomic(path) as partial:
                Image.fromarray(pixels[..., 0] if is_grey else pixels).save(partial, "PNG", compress_level=1)
        except OSError as error:
            warnings.warn(
                f"Resized images cannot be kept in {self._folder} ({error.strerror}), so every epoch decodes them "
                "again. Set TMPDIR to a folder with room.",
                stacklevel=1,
            )
