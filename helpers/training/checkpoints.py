"""A training run's folder: the state to resume from, each epoch's weights, and the history."""

import pickle
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import save_file

from helpers.base.digests import differences
from helpers.base.files import StrPath, atomic, check_format, write_csv
from helpers.base.messages import check_file, check_folder

FORMAT, WEIGHTS_FORMAT, VERSION = "conceptbook training state", "conceptbook weights", 1
STATE, HISTORY, FINAL = "resume.pt", "training.csv", "model.safetensors"
_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")

Weights = dict[str, torch.Tensor]


def snapshot(model: torch.nn.Module) -> Weights:
    plain = torch.contiguous_format
    return {name: value.to("cpu", memory_format=plain, copy=True) for name, value in model.state_dict().items()}


def save_weights(path: Path, weights: Weights) -> None:
    with atomic(path) as partial:
        save_file(weights, partial, {"format": WEIGHTS_FORMAT, "format_version": str(VERSION)})


def save_state(folder: Path, state: dict[str, Any]) -> None:
    write_csv(folder / HISTORY, pd.DataFrame(state["history"]))
    with atomic(folder / STATE) as partial:
        torch.save({"format": FORMAT, "format_version": VERSION} | state, partial)


def check_disk(folder: Path, model: torch.nn.Module, n_copies: int) -> None:
    """Refuse at once a training that would fill the disk with so many more copies of the weights."""
    needed = n_copies * sum(value.nbytes for value in model.state_dict().values())
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"The checkpoints need at least {needed / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB free. "
            "Choose a folder on a larger disk."
        )


def load_state(folder: Path, key: dict[str, Any]) -> dict[str, Any] | None:
    """The state to resume from, if there is one. A folder that holds anything but this run is refused."""
    if not (path := folder / STATE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [*folder.glob(FINAL), *folder.glob("epoch-*.safetensors")]:
            raise FileExistsError(f"{folder} holds {taken[0].name}, but no {STATE} to resume from. Choose another.")
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise ValueError(f"{path} is damaged, so the run cannot resume. Choose another folder.") from error
    check_format(path, state, FORMAT, VERSION)
    if changed := differences(key, state["key"]):
        advice = "Choose another folder."
        if changed == ["initial weights"]:
            advice = "To resume it, build the model anew, with the seed that it had. Or choose another folder."
        raise ValueError(f"{folder} holds a run that differs in its {', '.join(changed)}. {advice}")
    return state


def numbered(source: StrPath | Mapping[int, StrPath]) -> dict[int, Path]:
    """A folder's weight files by the number that ends their names, in order."""
    if isinstance(source, Mapping):
        if not source:
            raise ValueError("Give at least one checkpoint: a folder, or a mapping of step to file.")
        found = {step: Path(path).expanduser() for step, path in source.items()}
        for step, path in found.items():
            check_file(path, f"the weights at step {step}")
        return dict(sorted(found.items()))
    check_folder(Path(source).expanduser(), "checkpoints, or a mapping of step to file")
    files = [p for p in sorted(Path(source).expanduser().iterdir()) if p.suffix.lower() in _SUFFIXES]
    files = [p for p in files if p.stem[-1].isdecimal() and not p.name.startswith(".")]
    found = {int(re.findall(r"\d+", path.stem)[-1]): path for path in files}
    # `loss=0.35.ckpt` ends in a number too, but not in a step.
    kinds = {re.sub(r"\d+", "", path.name) for path in files if not re.search(r"\d\.\d+$", path.stem)}
    if len(kinds) != 1 or len(found) < len(files):
        problem = f"the steps of {', '.join(p.name for p in files[:4])} are unclear" if files else "there are none"
        raise ValueError(
            f"Checkpoints in {source} need names that end in their step and are otherwise alike, such as epoch-3.pt, "
            f"but {problem}. Or give a mapping of step to file."
        )
    return dict(sorted(found.items()))
