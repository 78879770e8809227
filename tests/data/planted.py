"""Pictures whose class is their redness, with green and blue squares, and a model that uses red and blue alone."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import helpers

GREEN, BLUE = 1, 2
SIDE, MARK = 16, 4
BLUE_WORTH = 16 * (120 / 64) * (MARK / SIDE) ** 2  # in the margin


def model():
    network = nn.Sequential(nn.Conv2d(12, 12, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 2))
    rows = torch.tensor([[0.0] * 12, [2.0] * 4 + [0.0] * 4 + [4.0] * 4])
    state = {"0.weight": torch.eye(12)[..., None, None], "0.bias": torch.zeros(12), "3.weight": rows}
    network.load_state_dict(state | {"3.bias": torch.tensor([0, -2.0])})
    return helpers.load_model(network, preprocess=_preprocess)


def _preprocess(image):
    return nn.functional.pixel_unshuffle((torch.from_numpy(np.array(image)).permute(2, 0, 1) - 100.0) / 64, 2)


def picture(seed, y, *marks):
    """It, and the mask of its first mark."""
    rng = np.random.default_rng(seed)
    pixels, mask = rng.normal(100, 8, (SIDE, SIDE, 3)), np.zeros((SIDE, SIDE), bool)
    pixels[..., 0] += 40 * y
    for channel, place in zip(marks, rng.permutation(16), strict=False):
        square = tuple(slice(MARK * i, MARK * (i + 1)) for i in divmod(place, 4))
        pixels[square][..., channel] += 120
        mask[square] |= channel == marks[0]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def verdicts(concepts, random):
    """For each concept: the audit's verdict and reliance, and whether TCAV finds it significant."""
    inputs = [picture(9000 + i, 1, GREEN, BLUE)[0] for i in range(12)]
    audit = helpers.audit(model(), concepts, random, inputs, 1, layers="0").table.set_index("concept")
    tcav = helpers.tcav(model(), "0", concepts, random, inputs, 1, n_sets=4, set_size=10).table.set_index("concept")
    return audit[["verdict", "reliance"]].join(tcav[["significant", "effect"]])
