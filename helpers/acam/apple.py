"""Apple's GPUs lack a few operations that the heads need. Those run on the CPU, gradients and all."""

from collections.abc import Callable
from typing import Any

import torch

APPLE = "mps"


def portable(operation: Callable[..., torch.Tensor], *tensors: torch.Tensor, **options: Any) -> torch.Tensor:
    if tensors[0].device.type != APPLE:
        return operation(*tensors, **options)
    return operation(*(tensor.cpu().float() for tensor in tensors), **options).to(tensors[0])


def fastest_layout(images: torch.Tensor) -> torch.Tensor:
    """Channels last, except on Apple's GPUs, where batch normalisation then fails or gives wrong gradients."""
    layout = torch.contiguous_format if images.device.type == APPLE else torch.channels_last
    return images.contiguous(memory_format=layout)
