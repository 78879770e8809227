import os
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import nbval.kernel
import pandas as pd
import pytest
from hypothesis import settings

from tests import toys

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Kernels that start together can pick the same port, so each worker's notebooks use sockets in its own folder."""
    if hasattr(config, "workerinput") and os.name == "posix":
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        nbval.kernel.KernelManager = partial(nbval.kernel.KernelManager, transport="ipc", ip=f"{folder.name}/kernel")


def pytest_collection_modifyitems(items):
    """Workers take whole files in this order. The long ones come first, so that all workers end together."""
    with_slow_tests = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.suffix != ".ipynb", item.path not in with_slow_tests))


def pytest_terminal_summary(terminalreporter, config):
    """--durations lists single tests and cells. This adds whole files and notebooks."""
    if config.getoption("durations"):
        seconds = Counter()
        for reports in terminalreporter.stats.values():
            for report in reports:
                if isinstance(report, pytest.TestReport):
                    seconds[report.fspath] += report.duration
        terminalreporter.section(f"slowest files, of {seconds.total():.0f}s in all")
        for path, total in seconds.most_common(config.getoption("durations")):
            terminalreporter.write_line(f"{total:.0f}s {path}")


@pytest.fixture
def cnn():
    return toys.cnn()


@pytest.fixture
def job():
    return toys.job()


@pytest.fixture
def few_permutations(monkeypatch):
    """For tests that call `tcav` often, and do not look at small p-values."""
    monkeypatch.setattr("helpers.cavs.statistics.N_PERMUTATIONS", 99)


@pytest.fixture
def real_data():
    root = Path(os.environ.get("CONCEPTBOOK_DATA", "missing"))
    if not (root / "imagenet/classes/zebra").is_dir():
        pytest.skip("needs DTD and ImageNet photos under CONCEPTBOOK_DATA")
    return root


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty working folder for a lesson or an example. The look that `Run` sets is undone afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    display = ("display.precision", "display.max_columns", "display.max_colwidth", "display.html.use_mathjax")
    with plt.rc_context(), pd.option_context(*(x for key in display for x in (key, pd.get_option(key)))):
        yield tmp_path
    plt.close("all")
