"""One run of a sweep: a Dask task, and the process of its own in which that executes the notebook."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from helpers.runner.catalog import Notebook


def launch(name: str, job: str, cwd: str, root: str, attempts: str, threads: int | None) -> str:
    """The folder of a new attempt. Dask repeats a task whose worker died, so no two attempts share one."""
    folder = tempfile.mkdtemp(prefix=f"{name}-", dir=attempts)
    limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads or _share()))
    environment = os.environ | limits | {"CONCEPTBOOK_DATA": root}
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's setting for its workers, which slows PyTorch
    command = [sys.executable, "-P", "-m", __name__, str(Path(folder, "run"))]  # -P: not the user's helpers.py
    with (
        Path(folder, "log").open("wb") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=cwd, env=environment) as child,
    ):
        assert child.stdin
        child.stdin.write(job.encode() + b"\n")
        child.stdin.flush()
        while child.poll() is None:
            if not Path(folder, "log").exists():  # the sweep was stopped, and has cleared its attempts away
                child.stdin.close()
            time.sleep(0.2)
    if not Path(folder, "run/run.json").exists():
        if child.returncode == -signal.SIGTERM:  # as Slurm ends every process of a job whose time is up
            raise InterruptedError("The run's process was told to stop.")
        last = Path(folder, "log").read_text(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"The run's process ended with status {child.returncode}. {last}")
    return str(Path(folder, "run"))


def _share() -> int:
    """This worker's cores, over all the tasks that its machine may run at once."""
    from dask.system import CPU_COUNT
    from distributed import get_client, get_worker

    host = get_worker().address.rpartition(":")[0]
    slots: Any = get_client().nthreads()
    return max(1, CPU_COUNT // sum(n for address, n in slots.items() if address.rpartition(":")[0] == host))


def _stop_with_worker(pipe: int) -> None:
    os.read(pipe, 1)  # returns only when the worker dies, or closes the pipe
    signal.raise_signal(signal.SIGINT)


def _main(out: Path) -> None:
    job = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # On Windows, loading NumPy or SciPy asks about standard input, and hangs while a thread is reading that.
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=_stop_with_worker, args=[pipe], daemon=True).start()

    from helpers.runner.run import run_notebook

    arguments = Notebook(Path(job["notebook"])), job["preset"], job["parameters"], out
    # Kernels that start together can pick the same port.
    if "Kernel died before replying" in (run_notebook(*arguments, overwrite=False)["error"] or ""):
        run_notebook(*arguments, overwrite=True)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
