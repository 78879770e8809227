import os

import pytest


@pytest.fixture
def home(tmp_path, tmp_path_factory, monkeypatch):
    """An empty working folder, with `root` as the data root.

    A run imports PyTorch only to describe the hardware, and that takes longer than a toy notebook. So the processes
    that a test starts find a stand-in. Runs in the tests' own process use the real one.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONCEPTBOOK_DATA", str(tmp_path / "root"))
    stand_ins = tmp_path_factory.mktemp("stand_ins")
    (stand_ins / "torch.py").write_text(
        "from types import SimpleNamespace as Names\n"
        "backends = Names(cpu=Names(get_cpu_capability=lambda: 'none'))\n"
        "cuda = Names(device_count=lambda: 0)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(stand_ins), prepend=os.pathsep)
    return tmp_path
