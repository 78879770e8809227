"""Small copies of images as the model saw them, which a report carries with it."""

import base64
import io
from collections.abc import Sequence

from PIL import Image

from helpers.data.images import Item
from helpers.network.probe import Probe

SIDE = 128


def thumbnails(probe: Probe, items: Sequence[Item]) -> list[str]:
    """JPEG files in base 64. Inputs that are not pictures have none."""
    encoded = []
    for _, batch in probe.batches(items, "Thumbnails"):
        if batch.main.ndim != 4 or batch.main.shape[1] not in (1, 3):
            return []
        for values in batch.main.cpu().float():
            scaled = (values - values.min()) / (values.max() - values.min()).clamp(min=1e-12)
            picture = Image.fromarray((255 * scaled).byte().expand(3, -1, -1).permute(1, 2, 0).numpy())
            picture.thumbnail((SIDE, SIDE))
            picture.save(file := io.BytesIO(), "JPEG", quality=80)
            encoded.append(base64.b64encode(file.getvalue()).decode())
    return encoded
