"""Make a sweep's runs on Dask. Each is a task, which executes its notebook in a process of its own."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from helpers.base.files import data_root, write_json
from helpers.runner.catalog import Notebook
from helpers.runner.records import read_run

# How often a run may start and be stopped. One with a scratch folder may be carrying on from its checkpoints.
MAX_STARTS = 4
MAX_RESUMED_STARTS = 30
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


# In the sweep's own process


@contextmanager
def connect(address: str | None, workers: int | None, n_runs: int) -> Iterator[Any]:
    """A client of the cluster at `address`, or else of one on this machine that makes `workers` runs at a time."""
    from dask.system import CPU_COUNT  # not at the top, since each run's process imports this file
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if not address:
            by_cores = min(CPU_COUNT, max(2, CPU_COUNT // 4))
            # A task only waits for its run's process, so a thread is all that it needs.
            local = LocalCluster(
                n_workers=1,
                threads_per_worker=min(n_runs, workers or by_cores),
                processes=False,
                protocol="tcp",
                host="127.0.0.1",
                dashboard_address=None,
                worker_dashboard_address=None,
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(local).scheduler_address
        client = stack.enter_context(Client(address, timeout=15))
        if not client.nthreads():
            print("The cluster has no workers yet. Waiting for them.", flush=True)
        yield client


@contextmanager
def running(
    client: Any, notebook: Notebook, preset: str, runs: Mapping[str, Any], threads: int | None, attempts: Path
) -> Iterator[Iterator[tuple[str, Any]]]:
    """Each run's name and future, as it ends. The result is its folder, somewhere under `attempts`.

    Leaving the block clears `attempts` away, which stops the runs that are still going.
    """
    shutil.rmtree(attempts, ignore_errors=True)  # those of a sweep that was killed
    attempts = attempts.resolve()
    snapshot = attempts / notebook.path.name  # so that the notebook may be edited meanwhile
    write_json(snapshot, notebook.content)
    places = {"cwd": str(Path.cwd()), "root": str(data_root().resolve()), "attempts": str(attempts)}

    submitters = {}
    max_starts = {}
    for name, parameters in runs.items():
        scratch = notebook.roles.scratch_folders(parameters)
        subfolders = {key: str(Path(parameters[key], name)) for key in scratch}
        job = json.dumps({"notebook": str(snapshot), "preset": preset, "parameters": parameters | subfolders})
        submitters[name] = partial(client.submit, launch, name, job, threads, pure=False, **places)
        max_starts[name] = MAX_RESUMED_STARTS if scratch else MAX_STARTS
    try:
        yield _as_ended(submitters, max_starts, attempts)
    finally:
        shutil.rmtree(attempts, ignore_errors=True)


def _as_ended(
    submitters: Mapping[str, Callable[[], Any]], max_starts: Mapping[str, int], attempts: Path
) -> Iterator[tuple[str, Any]]:
    """Each run's last future. A run that lost its worker is sent again, until it has really started too often.

    Dask gives up on a task after four lost workers, and counts those at which it only waited, or whose time was up.
    """
    from distributed import KilledWorker, as_completed

    names = {submit(): name for name, submit in submitters.items()}
    futures = as_completed(list(names))
    for future in futures:
        name = names.pop(future)
        was_stopped = future.status == "error" and isinstance(future.exception(), KilledWorker | InterruptedError)
        n_starts = len(list(attempts.glob(f"{name}-*")))
        if was_stopped and n_starts < max_starts[name]:
            again = submitters[name]()
            names[again] = name
            futures.add(again)
        else:
            yield name, future


# On a worker


def launch(name: str, job: str, threads: int | None, *, cwd: str, root: str, attempts: str) -> str:
    """Make one attempt at a run, and return its folder."""
    # Dask repeats a task whose worker died, so no two attempts share a folder.
    attempt = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=attempts))
    out = attempt / "run"
    log_path = attempt / "log"

    limits = dict.fromkeys(_THREAD_LIMITS, str(threads or _share_of_cores()))
    environment = os.environ | limits | {"CONCEPTBOOK_DATA": root}
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # Dask's setting for its workers, which slows PyTorch
    command = [sys.executable, "-P", "-m", __name__, str(out)]  # -P: not the user's helpers.py
    with (
        log_path.open("wb") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=cwd, env=environment) as child,
    ):
        # The child runs for as long as this pipe is open, so it never outlives its worker.
        assert child.stdin
        child.stdin.write(job.encode() + b"\n")
        child.stdin.flush()
        while child.poll() is None:
            if not log_path.exists():  # the sweep was stopped, and has cleared its attempts away
                child.stdin.close()
            time.sleep(0.2)

    if (out / "run.json").exists():
        return str(out)
    if child.returncode == -signal.SIGTERM:  # as Slurm ends every process of a job whose time is up
        raise InterruptedError("The run's process was told to stop.")
    last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
    raise RuntimeError(f"The run's process ended with status {child.returncode}. {last_line}")


def _share_of_cores() -> int:
    """This machine's cores, over all the tasks that its workers may run at once."""
    from dask.system import CPU_COUNT
    from distributed import get_client, get_worker

    host = get_worker().address.rpartition(":")[0]
    slots: Any = get_client().nthreads()
    n_tasks = sum(n for address, n in slots.items() if address.rpartition(":")[0] == host)
    return max(1, CPU_COUNT // n_tasks)


# In a run's own process


def _main(out: Path) -> None:
    job = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # On Windows, loading NumPy or SciPy asks about standard input, and hangs while a thread is reading that.
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    threading.Thread(target=_stop_with_worker, args=[pipe], daemon=True).start()

    from helpers.runner.run import run_notebook

    run = partial(run_notebook, Notebook(Path(job["notebook"])), job["preset"], job["parameters"], out)
    run()
    # Kernels that start together can pick the same port.
    error = read_run(out / "run.json")["error"] or ""
    if "Kernel died before replying" in error:
        shutil.rmtree(out)
        run()


def _stop_with_worker(pipe: int) -> None:
    os.read(pipe, 1)  # returns only when the worker dies, or closes the pipe
    signal.raise_signal(signal.SIGINT)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
