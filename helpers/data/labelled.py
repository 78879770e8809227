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
from torch.utils.data import ConcatDataset, Dataset, Subset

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
    number_of = dict(trained)
    advice = (
        "Give all the folders the same subfolders, or use data.Labelled.from_classes. If your own code already makes "
        "the numbers agree, give them all one class_to_idx."
    )
    if len(number_of) < len(trained):
        raise ValueError(f"The parts of the training data give one class different numbers. {advice}")
    if not trained or validated <= trained:
        return validation
    unknown = sorted(dict(validated).keys() - number_of.keys())
    if unknown:
        raise ValueError(
            f"The validation data has the classes {unknown[:5]}, and the training data has not. Give each class the "
            f"same name in both.{suggest(str(unknown[0]), map(str, number_of))}"
        )
    numbers = {number: number_of[name] for name, number in validated}
    if len(numbers) < len(validated) or not all(map(_gives_listed_numbers, _parts(data) + _parts(validation))):
        raise ValueError(
            "The training and the validation data number their classes differently, and a target_transform, a "
            f"__getitem__ of your own or unlike parts keep them from being renumbered. {advice}"
        )
    return _Renumbered(validation, numbers)


def source_digests(data: Any) -> list[str] | None:
    """A digest of each example's image before its transform, in a Labelled or an ImageFolder."""
    from torchvision.datasets import DatasetFolder

    if isinstance(data, Labelled):
        return [file_digest(item.path) if item.path and item.path.is_file() else item.digest for item in data._items]
    if isinstance(data, DatasetFolder) and len(data.samples) == len(data):
        paths = [Path(sample[0]) for sample in data.samples]
        return [file_digest(path) for path in paths] if all(map(Path.is_file, paths)) else None
    return None


def _parts(data: Any) -> list[Any]:
    """The data sets inside any Subsets and ConcatDatasets."""
    if isinstance(data, Subset):
        return _parts(data.dataset)
    if isinstance(data, ConcatDataset):
        return [part for dataset in data.datasets for part in _parts(dataset)]
    return [data]


def _class_numbers(data: Any) -> set[tuple[str, int]]:
    """Each class's name with its number, from every part that knows them."""
    from torchvision.datasets import DatasetFolder

    pairs: set[tuple[str, int]] = set()
    for part in _parts(data):
        if isinstance(part, Labelled):
            pairs |= part._class_to_idx.items()
        # Where an ImageFolder's samples have other numbers than it lists, the user has numbered them anew.
        elif isinstance(part, DatasetFolder) and {row[1] for row in part.samples} == set(part.class_to_idx.values()):
            pairs |= part.class_to_idx.items()
    return pairs


def _gives_listed_numbers(part: Any) -> bool:
    """Whether its targets are sure to be those of `_class_numbers`."""
    from torchvision.datasets import DatasetFolder

    is_plain_folder = type(part).__getitem__ is DatasetFolder.__getitem__ and not part.target_transform
    return bool(_class_numbers(part)) and (is_plain_folder or isinstance(part, Labelled))


@dataclass(frozen=True)
class _Renumbered(Dataset):
    data: Any
    numbers: dict[int, int]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, i: int) -> tuple[Any, int]:
        image, target = self.data[i]
        return image, self.numbers[int(target)]
