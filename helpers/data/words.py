"""Concepts from words: an image-text model picks their images from a pool."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from helpers.base.messages import check_count
from helpers.data.images import Images, ImageSet, distinct, items_of

if TYPE_CHECKING:
    from helpers.network.models import Device, DType

MODEL = "google/siglip-base-patch16-224"
MATCH = -9.0  # the logit from which words describe an image. docs/concepts.md says how it was chosen
_MAX_SHOWN = 40
_THUMBNAIL = (96, 96)


class Picked(dict[str, ImageSet]):
    """Each concept's images, the best match first. In a notebook it shows them."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._n_matching: dict[ImageSet, int] = {}

    def _repr_html_(self) -> str:
        parts = [
            f"<p>A model ({MODEL}) chose these images. Check that they show the words, and share nothing else.</p>"
        ]
        for words, images in self.items():
            if isinstance(images, ImageSet) and images in self._n_matching:
                parts.append(_strip(words, images, self._n_matching[images]))
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def from_words(
    words: str | Sequence[str],
    images: Images,
    n: int = 40,
    *,
    device: "Device" = None,
    dtype: "DType" = None,
    batch_size: int | None = None,
) -> dict[str, ImageSet]:
    """For each phrase, the `n` of `images` that SigLIP finds most like it, the best first. Use it as `concepts`.

    There is a warning if fewer than `n` match. A model chooses them, so look: in a notebook, the result shows itself.
    """
    check_count("n", n)
    phrases = phrases_of(words)
    notices: list[str] = []
    pool = ImageSet("the pool", distinct(items_of(images), "the pool", notices))
    if n >= len(pool):
        raise ValueError(f"There are only {len(pool)} distinct images to pick n={n} from. Add images, or lower n.")

    logits = _logits(phrases, pool, device=device, dtype=dtype, batch_size=batch_size)  # (images, phrases)
    picked = Picked()
    for phrase, scores in zip(phrases, logits.T, strict=True):
        best = np.argsort(-scores, kind="stable")[:n]
        n_matching = int((scores[best] >= MATCH).sum())
        picked[phrase] = ImageSet(f"picked by a model for {phrase!r}", items_of(pool[best]))
        picked._n_matching[picked[phrase]] = n_matching
        if not n_matching:
            notices.append(
                f"Nothing in the pool matches {phrase!r}. Its images are only the nearest, and probably do not show "
                "it. Try other words, or other images."
            )
        elif n_matching < n:
            notices.append(
                f"Only {n_matching} of the {n} images picked for {phrase!r} match it, and the rest may not show it. "
                f"Add images, or keep the first {n_matching}."
            )
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return picked


def suggest_names(
    examples: Mapping[str, Sequence[Image.Image]], vocabulary: Sequence[str], **compute: Any
) -> dict[str, str]:
    """For each group of pictures, the words that match it best on average, or "" if none match."""
    phrases = phrases_of(vocabulary)
    names = dict.fromkeys(examples, "")
    pictures = [picture for own in examples.values() for picture in own]
    if pictures:
        owners = [key for key, own in examples.items() for _ in own]
        logits = pd.DataFrame(_logits(phrases, pictures, **compute), owners, phrases)
        means = logits.groupby(level=0).mean()  # (groups, phrases)
        names.update(means.idxmax(axis=1)[means.max(axis=1) >= MATCH])
    return names


def phrases_of(words: str | Sequence[str]) -> list[str]:
    phrases = [words] if isinstance(words, str) else list(words)
    if not phrases or not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
        raise ValueError(f"Give a list of words or phrases, none of them blank, not {words!r}.")
    return list(dict.fromkeys(map(str, phrases)))


def _logits(phrases: list[str], images: Images, **compute: Any) -> np.ndarray:
    """(images, phrases), from one pass over the images."""
    from helpers.network.layers import predict  # here, since the network's modules import this package
    from helpers.network.models import load_model

    if isinstance(items_of(images)[0].fetch(), torch.Tensor):
        raise TypeError("Words need files or PIL images. Tensors are already prepared for another model than SigLIP.")
    return predict(load_model(f"hf:{MODEL}", class_names=phrases), images, **compute).numpy()


def _strip(words: str, images: ImageSet, n_matching: int) -> str:
    """Of a large set, an even sample from the best to the worst."""
    names = images.names
    cells = []
    for i in np.linspace(0, len(images) - 1, min(len(images), _MAX_SHOWN)).round().astype(int):
        picture = images[i].copy()
        picture.thumbnail(_THUMBNAIL)
        file = io.BytesIO()
        picture.save(file, "JPEG")
        source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        name = escape(names[i])
        style = f"margin: 0; border: 3px dashed {'transparent' if i < n_matching else '#d55e00'}"
        cells.append(f'<img src="{source}" alt="{name}" title="{name}" style="{style}">')
    about = f"{n_matching} of {len(images)} match, and any others have a dashed frame. Here are {len(cells)}."
    row = f'<div style="display: flex; flex-wrap: wrap; align-items: center">{"".join(cells)}</div>'
    return f"<p><b>{escape(words)}</b>: {about}</p>{row}"
