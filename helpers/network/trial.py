"""Check what every method assumes of a model, on a few images, before the long work starts.

A `Probe` makes the first check by itself. Whatever draws a map asks it for the second.
"""

from collections.abc import Callable
from itertools import product

import torch

from helpers.base.randomness import seeded
from helpers.network.feeding import MAIN, Batch
from helpers.network.geometry import Geometry

RANDOM = (
    "differs from one pass of an image to the next, even in evaluation mode, so results would not repeat. "
    "Switch off what is random in the model, such as F.dropout without training=self.training, or masking."
)
BATCH_DEPENDENT = (
    "depends on the other images in its batch, even in evaluation mode. A batch of one concept's images would then "
    "hide that concept. Look for a BatchNorm with track_running_stats=False, and give it running statistics. "
    "If the model is meant to see one image at a time, pass batch_size=1."
)


def find_faults(answer: Callable[[Batch], dict[str, torch.Tensor]], batch: Batch, tolerance: float) -> dict[str, str]:
    """Run the batch's first image twice, in different company. Say what is wrong with each answer that changes.

    answer: runs the model, and gives named tensors with a row for each image.
    """
    plain = batch[[0, 0]] if len(batch) > 1 else batch
    mixed = plain.map(torch.clone)
    if len(batch) > 1:
        # The companion must be unlike the image: its negative, or the batch's last sequence of token ids.
        mixed = batch[[0, -1]]
        if mixed.main.is_floating_point():
            mixed.main[1] = 1 - mixed.main[0]

    def first_row(inputs: Batch, seed: int) -> dict[str, torch.Tensor]:
        with seeded(seed, device=inputs.main.device):
            return {name: values[0].float() for name, values in answer(inputs).items()}

    def changed(before: dict[str, torch.Tensor], after: dict[str, torch.Tensor]) -> list[str]:
        return [name for name, row in before.items() if (after[name] - row).norm() > tolerance * row.norm() + 1e-6]

    reference = first_row(plain, seed=0)
    faults = dict.fromkeys(changed(reference, first_row(mixed, seed=1)), BATCH_DEPENDENT)
    if faults:  # one more pass tells the two causes apart
        faults |= dict.fromkeys(changed(reference, first_row(plain, seed=1)), RANDOM)
    return faults


def keeps_positions(layer_output: Callable[[Batch], torch.Tensor], geometry: Geometry, batch: Batch) -> bool:
    """Whether a change in each quarter of an image shows in that corner of the layer's grid.

    Some networks reorder their tokens, and nothing in a shape shows it. Only pictures are checked.
    """
    grid = geometry.grid()
    image = batch.main[0]  # (channels, height, width)
    if len(grid) != 2 or min(grid) < 2 or image.ndim != 3 or len(image) > min(image.shape[1:]):
        return True

    # The image as it is, and then with noise in each quarter.
    images = image.repeat(5, 1, 1, 1)
    # An unusual seed: an input that was itself drawn with this one would only be rescaled, which a LayerNorm undoes.
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(738_291)).to(image)
    noise *= image.std().clamp(min=0.2) / 2
    for i, (rows, columns) in enumerate(_corners(image.shape[1:], share=2), start=1):
        images[i, :, rows, columns] += noise[:, rows, columns]

    values = layer_output(Batch(batch[[0] * 5].tensors | {MAIN: images}))
    patches = geometry.by_position(values)[:, geometry.n_prefix :]  # (5, positions, channels)
    changes = (patches[1:] - patches[0]).norm(dim=2).reshape(4, *grid)
    largest, quarter = changes.max(0)  # (rows, columns): which quarter moved each position most

    n_moved = n_in_place = 0
    for i, corner in enumerate(_corners(grid, share=3)):
        moved = largest[corner] > 0
        n_moved += int(moved.sum())
        n_in_place += int((moved & (quarter[corner] == i)).sum())
    # By chance it would be a quarter of them, and with rows and columns swapped, half.
    return n_in_place >= 0.6 * n_moved


def _corners(sides: tuple[int, ...], share: int) -> list[tuple[slice, ...]]:
    """The rows and columns of the four corners, each one `share`th of the sides."""
    lengths = [max(1, side // share) for side in sides]
    return list(product(*[(slice(None, length), slice(-length, None)) for length in lengths]))
