"""Send a sweep's unfinished runs to a cluster, and take in each result once."""

import json
import logging
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from helpers.base.digests import code_digest
from helpers.base.files import check_format, data_root, write_json
from helpers.base.locks import locked
from helpers.runner.catalog import WRITER
from helpers.runner.sweeps.fingerprint import Fingerprints
from helpers.runner.sweeps.gather import gather, outcome
from helpers.runner.sweeps.grid import Sweep
from helpers.runner.sweeps.job import launch

FORMAT, VERSION = "conceptbook sweep", 1
# How often a run may start and be stopped. One with a scratch folder may be carrying on from its checkpoints.
MAX_STARTS, MAX_RESUMED_STARTS = 4, 30


def run_sweep(sweep: Sweep, out: Path, address: str | None, workers: int | None, threads: int | None) -> int:
    """The number of runs that failed."""
    index = out / "sweep.json"
    if index.exists():
        check_format(index, json.loads(index.read_bytes()), FORMAT, VERSION)
    elif any(not path.name.startswith(".") for path in out.glob("*")):
        raise FileExistsError(f"{out} is not empty, and is not a sweep's folder. Choose another with --out.")
    with locked(out, WRITER):
        return _complete(sweep, out, address, workers, threads)


def _complete(sweep: Sweep, out: Path, address: str | None, workers: int | None, threads: int | None) -> int:
    fingerprints = Fingerprints(sweep.notebook, out)
    runs = {f"run-{fingerprints.of(parameters)}": parameters for parameters in sweep.runs}
    waiting = {name: parameters for name, parameters in runs.items() if outcome(out / name)["status"] != "completed"}
    print(f"{len(runs)} runs of {sweep.notebook.name} in {out}: {len(runs) - len(waiting)} already done.", flush=True)
    for key in dict.fromkeys(key for run in sweep.runs for key in sweep.notebook.roles.scratch_folders(run)):
        print(f"{key} is a scratch folder, so each run gets a subfolder of it.", flush=True)
    described = {name: sweep.notebook.with_both_names(parameters) for name, parameters in runs.items()}
    lost: dict[str, str] = {}
    with _cluster(address, workers, threads, len(waiting)) if waiting else nullcontext((None, 0)) as (client, share):
        header = {"format": FORMAT, "format_version": VERSION, "notebook": sweep.notebook.name}
        write_json(out / "sweep.json", header | {"runs": described})
        try:
            if waiting:
                _execute(client, sweep, waiting, out, share, lost)
        finally:
            shutil.rmtree(out / ".attempts", ignore_errors=True)
            n_failed = gather(out, described, sweep.named, lost)
    return n_failed


@contextmanager
def _cluster(
    address: str | None, workers: int | None, threads: int | None, n_runs: int
) -> Iterator[tuple[Any, int | None]]:
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        target: Any = address
        if not address:
            workers = min(n_runs, workers or min(CPU_COUNT, max(2, CPU_COUNT // 4)))
            threads = threads or max(1, CPU_COUNT // workers)
            local: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
            target = stack.enter_context(LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, **local))
        client = stack.enter_context(Client(target, timeout=15))
        if not client.nthreads():
            print("The cluster has no workers yet. Waiting for them.", flush=True)
        yield client, threads


def _execute(
    client: Any, sweep: Sweep, runs: dict[str, dict[str, Any]], out: Path, threads: int | None, lost: dict[str, str]
) -> None:
    shutil.rmtree(out / ".attempts", ignore_errors=True)  # those of a sweep that was killed
    (out / ".attempts").mkdir(exist_ok=True)
    places = [str(path.resolve()) for path in (Path(), data_root(), out / ".attempts")]
    snapshot = Path(places[-1], sweep.notebook.path.name)  # so that the notebook may be edited meanwhile
    write_json(snapshot, sweep.notebook.content)
    jobs, allowed, code = {}, {}, code_digest()
    named = sweep.notebook.with_new_names(dict.fromkeys(sweep.named))
    varied = [key for key in named if any(other[key] != sweep.runs[0][key] for other in sweep.runs)]
    for name, parameters in runs.items():
        scratch = sweep.notebook.roles.scratch_folders(parameters)
        own = parameters | {key: str(Path(parameters[key], name)) for key in scratch}
        job = json.dumps({"notebook": str(snapshot), "preset": sweep.preset, "parameters": own})
        jobs[name] = partial(client.submit, launch, name, job, *places, threads, pure=False)
        allowed[name] = MAX_RESUMED_STARTS if scratch else MAX_STARTS
    for i, (name, future) in enumerate(_finished(jobs, allowed, out / ".attempts"), 1):
        try:
            attempt = Path(future.result())
            changed = code_digest() != code
            home = out / (f"{name}-changed" if changed else name)
            shutil.rmtree(home, ignore_errors=True)  # an earlier failure
            attempt.rename(home)
            if changed:
                lost[name] = f"The code of helpers changed during the sweep, so this run is set aside in {home}."
        except Exception as error:  # the task failed, or its workers kept dying
            lost[name] = f"{type(error).__name__}: {error}"
        ended = outcome(out / name, lost.get(name))
        line = f"[{i}/{len(runs)}] {name} ({', '.join(f'{key}={runs[name][key]}' for key in varied)}) {ended['status']}"
        if ended["status"] == "completed":
            print(line, flush=True)
        else:
            print(f"{line}: {ended['error']}", file=sys.stderr)


def _finished(
    jobs: Mapping[str, Callable[[], Any]], allowed: dict[str, int], attempts: Path
) -> Iterator[tuple[str, Any]]:
    """Each run's last future. One that lost its workers is sent again, until it has really started too often.

    Dask gives up on a task after four lost workers, and counts those at which it only waited, or whose time was up.
    """
    from distributed import KilledWorker, as_completed

    names = {submit(): name for name, submit in jobs.items()}
    futures = as_completed(list(names))
    for future in futures:
        name = names.pop(future)
        was_stopped = future.status == "error" and isinstance(future.exception(), KilledWorker | InterruptedError)
        if was_stopped and len(list(attempts.glob(f"{name}-*"))) < allowed[name]:
            names[again := jobs[name]()] = name
            futures.add(again)
        else:
            yield name, future
