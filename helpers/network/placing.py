"""Where a network runs, and in which precision."""

import copy
from itertools import chain

import torch
from torch import nn

from helpers.messages import check_choice

Device = str | torch.device | None
DType = str | torch.dtype | None

_DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "bfloat16", "float16")}


def choose_device(device: Device) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, ImportError, TypeError) as error:
        usable = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
        usable += ["mps"] if torch.backends.mps.is_available() else []
        # A known kind of device has a reason worth reading, such as a missing driver.
        reason = f" ({str(error).splitlines()[0][:200]})" if str(device).startswith(("cuda", "mps", "xpu")) else ""
        raise ValueError(
            f"Device {device!r} is not available{reason}. This machine has {', '.join(map(repr, usable))}, and None "
            "picks the best. An NVIDIA GPU is called 'cuda', and Apple's 'mps'."
        ) from None


def place(model: nn.Module, device: torch.device, dtype: DType) -> tuple[nn.Module, torch.dtype, torch.dtype]:
    """The model to run (a copy, if it must move), the type of its inputs, and the type to compute in."""
    tensors = list(chain(model.parameters(), model.buffers()))
    own = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)
    name = str(dtype or own).removeprefix("torch.")
    check_choice("dtype", name, _DTYPES)
    wanted = _DTYPES[name]
    # Half precision runs under autocast, on the float32 weights as they are.
    stored = own if own == torch.float32 and wanted.itemsize == 2 else wanted
    if stored != own or any(tensor.device != device for tensor in tensors):
        with torch.inference_mode(False):
            try:
                model = copy.deepcopy(model).to(device, stored)
            except RuntimeError as error:
                error.add_note(f"This came from copying the model to {device} as {stored}. Move it there yourself.")
                raise
    return model, stored, wanted
