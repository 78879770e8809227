"""Images with their targets, as a Dataset to train on."""

import math
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, Subset

from helpers.base.digests import file_digest
from helpers.base.files import StrPath, atomic
from helpers.base.messages import check_count, suggest
from helpers.data.decoding import MAX_PIXELS, decode
from helpers.data.images import Images, ImageSet, Item, items_of, load_named, opened


class Labelled(Dataset):
    """A data set for `train`, of pairs of `transform(image)` and its target.

    targets: an array with a row for each image.
    size: resize each image to so many pixels square first. A file is then decoded only once, however many the epochs.
    """

    def __init__(
        self, images: Images, targets: Any, transform: Callable[[Any], Any], *, size: int | None = None
    ) -> None:
        if np.asarray(targets).dtype.kind not in "biuf":
            raise TypeError("Targets must be numbers. For class names, see Labelled.from_classes.")
        self._items = items_of(images)
        self._images = ImageSet("images", self._items) if size is None else _Resized(self._items, size)
        self._targets = torch.tensor(np.array(targets))
        self._transform = transform
        self._class_to_idx: dict[str, int] = {}
        if len(self._items) != len(self._targets):
            raise ValueError(f"There are {len(self._items)} images, but {len(self._targets)} targets.")

    @classmethod
    def from_classes(cls, classes: Mapping[str, Images] | StrPath, transform: Callable[[Any], Any]) -> "Labelled":
        """From a mapping of class name to images, or a folder of subfolders. Classes are numbered in sorted order.

        As `train`'s validation data, they take the numbers that they have in the training data.
        """
        sets = load_named(classes, "class")
        images = ImageSet("classes", [item for items in sets.values() for item in items])
        targets = [number for number, items in enumerate(sets.values()) for _ in items]
        data = cls(images, targets, transform)
        data._class_to_idx = {name: number for number, name in enumerate(sets)}
        return data

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, i: int) -> tuple[Any, torch.Tensor]:
        return self._transform(self._images[i]), self._targets[i]


class _Resized:
    """The pixels that torchvision's `Resize((size, size))` gives, with small copies kept of large files.

    The copies lie in a temporary folder, which a DataLoader's workers share and which ends with this object.
    """

    def __init__(self, items: Sequence[Item], size: int) -> None:
        check_count("size", size, most=math.isqrt(MAX_PIXELS))
        self._items = items
        self._size = size
        self._folder = Path(tempfile.mkdtemp(prefix="conceptbook-resized-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def __getitem__(self, i: int) -> Image.Image:
        copy = self._folder / f"{i}.png"
        if copy.exists():
            return decode(copy)
        source = self._items[i].fetch()
        image = opened(source)
        if not isinstance(image, Image.Image):
            raise TypeError(f"size resizes pictures, but {self._items[i]} is a tensor. Leave size out.")
        small = image.resize((self._size, self._size), Image.Resampling.BILINEAR)
        if isinstance(source, Path) and image.width * image.height >= 4 * self._size**2:  # or else it saves little
            self._keep(np.asarray(small), copy)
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


# Validation data beside training data


def numbered_like(data: Any, validation: Any) -> Any:
    """`validation` with each class under the number that it has in `data`, if both know their classes' names."""
    trained = _class_numbers(data)
    validated = _class_numbers(validation)
    if not trained or not validated or validated.items() <= trained.items():
        return validation
    unknown = sorted(validated.keys() - trained.keys())
    if unknown:
        raise ValueError(
            f"The validation data has the classes {unknown[:5]}, and the training data has not. Give each class the "
            f"same name in both.{suggest(str(unknown[0]), map(str, trained))}"
        )
    return _Renumbered(validation, {number: trained[name] for name, number in validated.items()})


def source_digests(data: Any) -> list[str] | None:
    """A digest of each example's image before its transform, in a Labelled or an ImageFolder."""
    if isinstance(data, Labelled):
        return [file_digest(item.path) if item.path and item.path.is_file() else item.digest for item in data._items]
    if _is_image_folder(data):
        return [file_digest(Path(path)) for path, _ in data.samples]
    return None


def _class_numbers(data: Any) -> Mapping[str, int] | None:
    if isinstance(data, Subset):
        return _class_numbers(data.dataset)
    if isinstance(data, Labelled):
        return data._class_to_idx
    if not _is_image_folder(data) or data.target_transform:
        return None
    is_as_listed = {target for _, target in data.samples} == set(data.class_to_idx.values())
    return data.class_to_idx if is_as_listed else None  # or else the user has numbered them anew


def _is_image_folder(data: Any) -> bool:
    """Whether it is torchvision's, and not a subclass that reads its examples in another way."""
    from torchvision.datasets import DatasetFolder

    return isinstance(data, DatasetFolder) and type(data).__getitem__ is DatasetFolder.__getitem__


@dataclass(frozen=True)
class _Renumbered(Dataset):
    data: Any
    numbers: dict[int, int]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, i: int) -> tuple[Any, int]:
        image, target = self.data[i]
        return image, self.numbers[int(target)]
