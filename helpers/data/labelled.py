"""Images with their targets, as a Dataset to train on."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from helpers.data.images import Images, ImageSet, items_of, load_concepts, load_images
from helpers.files import StrPath


class Labelled(torch.utils.data.Dataset):
    """Pairs of `transform(image)` and its target. `targets` is an array with a row an image."""

    def __init__(self, images: Images, targets: Any, transform: Callable[[Any], Any]) -> None:
        if np.asarray(targets).dtype.kind not in "biuf":
            raise TypeError("Targets must be numbers. For class names, see Labelled.from_classes.")
        self._images, self._targets, self._transform = load_images(images), torch.tensor(np.array(targets)), transform
        if len(self._images) != len(self._targets):
            raise ValueError(f"There are {len(self._images)} images, but {len(self._targets)} targets.")

    @classmethod
    def from_classes(cls, classes: Mapping[str, Images] | StrPath, transform: Callable[[Any], Any]) -> "Labelled":
        """From a mapping of class name to images, or a folder of subfolders. Classes are numbered in sorted order."""
        sets = [items_of(images) for _, images in sorted(load_concepts(classes, "class").items())]
        targets = np.repeat(np.arange(len(sets)), [len(items) for items in sets])
        return cls(ImageSet("classes", [item for items in sets for item in items]), targets, transform)

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, i: int) -> tuple[Any, torch.Tensor]:
        return self._transform(self._images[i]), self._targets[i]
