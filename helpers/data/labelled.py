"""Images with their targets, as a Dataset to train on."""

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

from helpers.base.files import StrPath, atomic
from helpers.base.messages import check_count, suggest
from helpers.data.decoding import MAX_PIXELS, decode
from helpers.data.images import Images, ImageSet, Item, items_of, load_concepts, load_images, opened

# Small copies of large image files, so that a training decodes each only once.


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


class Labelled(torch.utils.data.Dataset):
    """A data set for `train`, of pairs of `transform(image)` and its target.

    targets: an array with a row for each image.
    size: resize each image to so many pixels square first. A file is then decoded only once, however many the epochs.
    """

    def __init__(
        self, images: Images, targets: Any, transform: Callable[[Any], Any], *, size: int | None = None
    ) -> None:
        if np.asarray(targets).dtype.kind not in "biuf":
            raise TypeError("Targets must be numbers. For class names, see Labelled.from_classes.")
        self._images = load_images(images) if size is None else Resized(items_of(images), size)
        self._targets, self._transform = torch.tensor(np.array(targets)), transform
        self._class_to_idx: dict[str, int] = {}
        if len(self._images) != len(self._targets):
            raise ValueError(f"There are {len(self._images)} images, but {len(self._targets)} targets.")

    @classmethod
    def from_classes(cls, classes: Mapping[str, Images] | StrPath, transform: Callable[[Any], Any]) -> "Labelled":
        """From a mapping of class name to images, or a folder of subfolders. Classes are numbered in sorted order.

        As `train`'s validation data, they take the numbers that they have in the training data.
        """
        sets = {name: items_of(images) for name, images in sorted(load_concepts(classes, "class").items())}
        targets = np.repeat(np.arange(len(sets)), [len(items) for items in sets.values()])
        data = cls(ImageSet("classes", [item for items in sets.values() for item in items]), targets, transform)
        data._class_to_idx = {name: i for i, name in enumerate(sets)}
        return data

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, i: int) -> tuple[Any, torch.Tensor]:
        return self._transform(self._images[i]), self._targets[i]


def numbered_like(data: Any, validation: Any) -> Any:
    """`validation` with each class under the number that it has in `data`, if both know their classes' names."""
    ours, theirs = _numbers(data), _numbers(validation)
    if not ours or not theirs or theirs.items() <= ours.items():
        return validation
    if ours.keys().isdisjoint(theirs) and len(ours) == len(theirs):  # such as train_cat and val_cat
        warnings.warn(
            f"The training and validation classes have other names, and are paired in order: {next(iter(ours))!r} "
            f"with {next(iter(theirs))!r}, and so on. Give each class one name.",
            stacklevel=3,
        )
        return validation
    if unknown := sorted(theirs.keys() - ours.keys()):
        raise ValueError(
            f"The validation data has the classes {unknown[:5]}, and the training data has not."
            f"{suggest(str(unknown[0]), map(str, ours))}"
        )
    return _Renumbered(validation, {number: ours[name] for name, number in theirs.items()})


def _numbers(data: Any) -> Mapping[str, int] | None:
    """Each class's number in a Labelled, in torchvision's ImageFolder, or in a Subset of either."""
    from torchvision.datasets import DatasetFolder

    if isinstance(data, torch.utils.data.Subset):
        return _numbers(data.dataset)
    if isinstance(data, Labelled):
        return data._class_to_idx
    if not isinstance(data, DatasetFolder) or type(data).__getitem__ is not DatasetFolder.__getitem__:
        return None
    is_numbered_anew = data.target_transform or {target for _, target in data.samples} != set(
        data.class_to_idx.values()
    )
    return None if is_numbered_anew else data.class_to_idx


@dataclass(frozen=True)
class _Renumbered(torch.utils.data.Dataset):
    data: Any
    numbers: dict[int, int]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, i: int) -> tuple[Any, int]:
        image, target = self.data[i]
        return image, self.numbers[int(target)]
