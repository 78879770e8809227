"""Images with their targets, as a Dataset to train on."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from helpers.data.images import Images, ImageSet, items_of, load_concepts, load_images
from helpers.data.resized import Resized
from helpers.files import StrPath
from helpers.messages import suggest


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
