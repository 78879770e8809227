"""Run only a backbone's last blocks, from what enters them, so that the frozen ones need to run just once."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from helpers.acam.backbone import Backbone
from helpers.acam.heads import HeadOutput
from helpers.acam.model import ConceptModel
from helpers.network.hooks import evaluating, hooked, uncompiled
from helpers.network.probe import is_out_of_memory

TOLERANCE = 1e-3  # a share of the tokens' length, well above rounding


@contextmanager
def block_inputs(backbone: Backbone, n_blocks: int) -> Iterator[list[torch.Tensor]]:
    """A list, to which each pass adds what enters the last `n_blocks`. With no blocks, it stays empty."""
    found: list[torch.Tensor] = []
    if not n_blocks:
        yield found
        return
    block = backbone.get_submodule(backbone._first_of_last_blocks(n_blocks))
    with uncompiled(), block.register_forward_pre_hook(lambda module, inputs: found.append(inputs[0].clone())):
        yield found


class LastBlocks:
    """A function from what enters a backbone's last `n_blocks` to its tokens.

    The network's own code runs, on one blank image. The modules that finish before those blocks do no work: they hand
    back what they gave for that image once. At the first of the blocks, the real batch takes the blank image's place.
    A trial pass refuses a network in which anything else of the image reaches the tokens.
    """

    def __init__(self, backbone: Backbone, n_blocks: int) -> None:
        self._backbone = backbone
        self._first_block = backbone._first_of_last_blocks(n_blocks)
        try:
            with evaluating(backbone), uncompiled():
                self._earlier_outputs = self._finishing_earlier()
                self.input_shape = self._trial(n_blocks)
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise ValueError(
                f"{backbone.name} cannot be run from its block {self._first_block!r} alone: {error} "
                "To tune its last blocks, give fit the data in the place of Tokens."
            ) from error

    def __call__(self, block_input: torch.Tensor) -> torch.Tensor:
        backbone = self._backbone
        with uncompiled(), ExitStack() as stack:
            for name, output in self._earlier_outputs.items():
                replay = partial(_replay, output, block_input.device)
                stack.enter_context(patch.object(backbone.get_submodule(name), "forward", replay))
            block = backbone.get_submodule(self._first_block)
            stack.enter_context(block.register_forward_pre_hook(lambda module, inputs: (block_input, *inputs[1:])))
            return backbone(self._blank_image())

    def _blank_image(self) -> torch.Tensor:
        size = self._backbone.size
        return next(self._backbone.parameters()).new_zeros(1, 3, size, size)

    def _finishing_earlier(self) -> dict[str, Any]:
        """For a blank image, the outputs of the outermost modules that run once, and finish before the first block."""
        finished: list[tuple[str, Any]] = []
        earlier: list[tuple[str, Any]] = []
        modules = dict(self._backbone.named_modules())
        with (
            hooked(modules, lambda name, output: finished.append((name, output))),
            modules[self._first_block].register_forward_pre_hook(lambda module, inputs: earlier.extend(finished)),
        ):
            self._backbone(self._blank_image())

        calls = Counter(name for name, _ in finished)
        outputs: dict[str, Any] = {}
        for name, output in reversed(earlier):  # a module finishes after its parts
            is_inside_another = name.startswith(tuple(f"{outer}." for outer in outputs))
            if calls[name] == 1 and not is_inside_another:
                outputs[name] = output
        return outputs

    def _trial(self, n_blocks: int) -> torch.Size:
        """Compare with the whole network on two images of noise. Returns the shape of one image's block input."""
        blank = self._blank_image()
        images = torch.randn(2, *blank.shape[1:], generator=torch.Generator().manual_seed(0)).to(blank)
        with block_inputs(self._backbone, n_blocks) as found:
            whole = self._backbone(images)
        if len(found) != 1 or len(found[0]) != len(images):
            raise ValueError("that block does not run once, with a row for each image.")
        resumed = self(found[0])
        if resumed.shape != whole.shape or not (resumed - whole).norm() <= TOLERANCE * whole.norm():
            raise ValueError("its tokens then differ from the whole network's.")
        return found[0].shape[1:]


def _replay(output: Any, device: torch.device, /, *arguments: Any, **keywords: Any) -> Any:
    """A copy, since later code may write to it."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), output)


class FromBlockInputs(nn.Module):
    """A model, with the same weights, that takes what enters its last blocks and the images for its pyramid."""

    def __init__(self, model: ConceptModel, n_blocks: int) -> None:
        super().__init__()
        self.backbone = model.backbone
        self.head = model.head
        self._last_blocks = LastBlocks(model.backbone, n_blocks)

    def forward(self, inputs: tuple[torch.Tensor, torch.Tensor]) -> HeadOutput:
        block_input, images = inputs
        return self.head((self._last_blocks(block_input), images))
