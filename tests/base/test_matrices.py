"""The disk is checked before activations are written to it."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers.base.matrices import Budget


def test_files_that_are_not_yet_written_count_against_the_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=600))
    budget = Budget(0)
    first = budget.allocate(10, 10)
    with pytest.raises(OSError, match="temporary files"):
        budget.allocate(10, 10)
    first[np.arange(10)] = torch.zeros(10, 10)  # what is written is no longer free, so it must not count twice
    assert budget.allocate(10, 10).shape == (10, 10)
