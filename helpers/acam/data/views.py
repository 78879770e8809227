"""A crop, flip and rotation, applied alike to a picture, its masks and its points."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image


@dataclass(frozen=True, kw_only=True)
class View:
    """A change of viewpoint, which applies alike to a picture, its masks and its points.

    The picture is taken as a unit square. It is mirrored if `flip`, turned by `angle` degrees, and magnified by `zoom`
    about a `centre` (x, y).
    """

    angle: float = 0.0
    zoom: float = 1.0
    centre: tuple[float, float] = (0.5, 0.5)
    flip: bool = False

    @classmethod
    def random(cls, mirrors: bool = True) -> "View":
        """A random view for augmentation, drawn from PyTorch's generator."""
        angle, zoom, x, y, flip = (2 * torch.rand(5) - 1).tolist()
        zoom = 1.125 + 0.125 * zoom
        room = (1 - 1 / zoom) / 2
        return cls(angle=15 * angle, zoom=zoom, centre=(0.5 + room * x, 0.5 + room * y), flip=mirrors and flip > 0)

    def picture(self, image: Image.Image, resample: Image.Resampling = Image.Resampling.BILINEAR) -> Image.Image:
        """The image in this view, at the same size."""
        if self == View():
            return image
        scale = np.diag([*image.size, 1])
        matrix = scale @ self._to_source() @ np.linalg.inv(scale)
        fill = (117,) * 3 if image.mode == "RGB" else 0
        return image.transform(
            image.size, Image.Transform.AFFINE, matrix[:2].ravel().tolist(), resample, fillcolor=fill
        )

    def points(self, points: np.ndarray) -> np.ndarray:
        """Where points (n, 2) of the unit square end up, which may be outside it."""
        matrix = np.linalg.inv(self._to_source())
        return points @ matrix[:2, :2].T + matrix[:2, 2]

    def _to_source(self) -> np.ndarray:
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        linear = np.diag([-1 if self.flip else 1, 1]) @ np.array([[cos, -sin], [sin, cos]]) / self.zoom
        return np.vstack([np.column_stack([linear, self.centre - linear @ [0.5, 0.5]]), [0, 0, 1]])
