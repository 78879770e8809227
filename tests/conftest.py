import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from tests import toys

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def cnn():
    return toys.cnn()


@pytest.fixture
def job():
    return toys.job()


@pytest.fixture
def real_data():
    root = Path(os.environ.get("CONCEPTBOOK_DATA", "missing"))
    if not (root / "imagenet/classes/zebra").is_dir():
        pytest.skip("needs DTD and ImageNet photos under CONCEPTBOOK_DATA")
    return root
