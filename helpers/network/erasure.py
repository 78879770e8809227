"""A projection that stays on a layer's output. It lies in the layer's buffers, and so travels in the state dict."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from helpers.network.hooks import first_tensor, with_first_tensor

VERSION = 1
HEADER = re.compile(r"(.+)\.(erasure\d+)_header")
_PARTS = ("header", "filters", "offsets", "patterns", "images")


def attach(network: nn.Module, layer: str, layout: tuple[int, bool, int], *tensors: torch.Tensor) -> None:
    """From now on, the layer gives x - (x @ filters - offsets) @ patterns at each position.

    layout: the batch axis, whether the channels come last, and how many tokens (CLS, registers) lead the patches.
        The filters and patterns have a part for each such token, and then one for all the patches.
    tensors: the filters, offsets and patterns, and a fingerprint of each image that they were fitted on.
    """
    module = network.get_submodule(layer)
    device = next((x.device for x in network.parameters()), "cpu")
    name = f"erasure{sum(key.endswith('_header') and key.startswith('erasure') for key in module._buffers)}"
    for part, values in zip(_PARTS, [torch.tensor([VERSION, *layout]), *tensors], strict=True):
        module.register_buffer(f"{name}_{part}", values.to(device, copy=True).contiguous())
    module.register_forward_hook(partial(_project, name, *layout))


def restore(network: nn.Module, state: Mapping[str, torch.Tensor]) -> None:
    """Attach the erasures that a state dict holds, and the network lacks."""
    own = network.state_dict()
    modules = dict(network.named_modules())
    for key in sorted(state, key=lambda key: (len(key), key)):
        if (match := HEADER.fullmatch(key)) and key not in own and match[1] in modules:
            version, *layout = map(int, state[key].tolist())
            if version > VERSION:
                raise ValueError(
                    f"The erasure in {match[1]!r} has format version {version}, and this release reads up to "
                    f"{VERSION}. Upgrade conceptbook."
                )
            names = [f"{match[1]}.{match[2]}_{part}" for part in _PARTS[1:]]
            if missing := [name for name in names if name not in state]:
                raise ValueError(f"The weights hold only part of an erasure: {missing} are missing.")
            attach(network, match[1], (layout[0], bool(layout[1]), layout[2]), *(state[x] for x in names))


def _project(
    name: str, batch_axis: int, is_last: bool, n_prefix: int, module: nn.Module, inputs: Any, output: Any
) -> Any:
    values = first_tensor(output)
    assert values is not None
    last = values.ndim - 1  # not -1, which ONNX refuses
    x = values.movedim(batch_axis, 0).movedim(last if is_last else 1, last)  # (images, *positions, channels)
    filters, offsets, patterns = (getattr(module, f"{name}_{part}").to(x.dtype) for part in _PARTS[1:4])
    if n_prefix:
        cut = n_prefix * x.shape[-1]
        from_prefix = x[:, :n_prefix].flatten(1)[:, None] @ filters[:cut]  # (images, 1, concepts)
        amounts = from_prefix + x[:, n_prefix:] @ filters[cut:] - offsets  # (images, patches, concepts)
        leading = (amounts.mean(1) @ patterns[:, :cut]).reshape(-1, n_prefix, x.shape[-1])
        removed = torch.cat([leading, amounts @ patterns[:, cut:]], 1)
    else:
        removed = (x @ filters - offsets) @ patterns
    return with_first_tensor(output, values - removed.movedim(last, last if is_last else 1).movedim(0, batch_axis))
