"""What a result was made with."""

import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from helpers.base.files import PROJECT

_PACKAGES = (
    *("conceptbook", "torch", "torchvision", "timm", "transformers", "accelerate"),
    *("numpy", "scipy", "pandas", "scikit-learn", "scikit-image", "pillow", "papermill"),
)


def environment() -> dict[str, Any]:
    """Commit, package versions and hardware."""
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {"commit": _commit(), "versions": versions, "hardware": _hardware()}


def _commit() -> str | None:
    if not (PROJECT / ".git").exists():
        return None
    try:
        found = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=PROJECT, capture_output=True, text=True)
    except OSError:
        return None
    return found.stdout.strip() or None


def _hardware() -> dict[str, Any]:
    import torch

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": names[0] if names else platform.processor(),
        "cpu_instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
    }
