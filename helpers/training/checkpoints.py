"""A training's folder: the state to resume from, each epoch's weights, the final weights, and the history."""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from helpers.base.files import atomic, check_folder_is_ours, check_format, check_replaceable, write_csv

FORMAT = "conceptbook training state"
WEIGHTS_FORMAT = "conceptbook weights"
VERSION = 1
STATE = "resume.pt"
HISTORY = "training.csv"
FINAL = "model.safetensors"

Weights = dict[str, torch.Tensor]


def load_state(folder: Path) -> dict[str, Any] | None:
    """The state to resume from, if there is one. A folder in which we would replace another's file is refused."""
    path = folder / STATE
    # Only the state shows that the other files are ours, so it is always written first.
    check_folder_is_ours(path, None, [folder / HISTORY, folder / FINAL, *folder.glob("epoch-*.safetensors")])
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise ValueError(f"{path} is damaged, so the run cannot resume. Choose another folder.") from error
    check_format(path, state, FORMAT, VERSION)
    check_replaceable(folder / FINAL, WEIGHTS_FORMAT)
    return state


def save_state(folder: Path, state: dict[str, Any]) -> None:
    with _writing(folder / STATE) as partial:
        torch.save({"format": FORMAT, "format_version": VERSION} | state, partial)
    save_history(folder, state["history"])


def save_history(folder: Path, history: list[dict[str, float]]) -> None:
    write_csv(folder / HISTORY, pd.DataFrame(history))


def save_weights(path: Path, model: torch.nn.Module, header: dict[str, str] | None = None) -> None:
    """As safetensors. `header` names another format than plain weights."""
    header = header or {"format": WEIGHTS_FORMAT, "format_version": str(VERSION)}
    weights = snapshot(model)
    with _writing(path, header["format"]) as partial:
        save_file(weights, partial, header)


def snapshot(model: torch.nn.Module) -> Weights:
    """A copy of the weights, on the CPU."""
    layout = torch.contiguous_format
    return {name: value.to("cpu", memory_format=layout, copy=True) for name, value in model.state_dict().items()}


def check_disk(folder: Path, model: torch.nn.Module, n_copies: int) -> None:
    """Refuse at once a training that would fill the disk with so many more copies of the weights."""
    needed = n_copies * sum(value.nbytes for value in model.state_dict().values())
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(
            f"The checkpoints need at least {needed / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB free. "
            "Choose a folder on a larger disk."
        )


@contextmanager
def _writing(path: Path, kind: str | None = None) -> Iterator[Path]:
    """PyTorch and safetensors report a full disk by errors of their own, which name no file."""
    try:
        with atomic(path, kind) as partial:
            yield partial
    except (RuntimeError, SafetensorError) as error:
        raise OSError(f"{path} could not be written. Is its disk full? ({error})") from error
