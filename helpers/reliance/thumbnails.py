"""Small copies of images as the model saw them, which a report carries with it."""

import base64
import io
from collections.abc import Sequence

from PIL import Image

from helpers.data.images import Item
from helpers.network.feeding import Batch
from helpers.network.probe import Probe

SIDE = 128


def thumbnails(probe: Probe, items: Sequence[Item]) -> list[str]:
    """JPEG files in base 64. Inputs that are not pictures have none."""
    encoded = []
    for _, batch in probe.batches(items, "Thumbnails"):
        for picture in pictures_of(batch):
            picture.thumbnail((SIDE, SIDE))
            picture.save(file := io.BytesIO(), "JPEG", quality=80)
            encoded.append(base64.b64encode(file.getvalue()).decode())
    return encoded


def pictures_of(batch: Batch) -> list[Image.Image]:
    """Each input, stretched from black to white."""
    if batch.main.ndim != 4 or batch.main.shape[1] not in (1, 3):
        return []
    pictures = []
    for values in batch.main.cpu().float():
        low, high = values.aminmax()
        scaled = ((values - low) * (255 / (high - low).clamp(min=1e-12))).byte()
        pictures.append(Image.fromarray(scaled.expand(3, -1, -1).permute(1, 2, 0).numpy()))
    return pictures
