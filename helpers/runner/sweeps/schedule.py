"""Send a sweep's unfinished runs to a cluster, and take in each result once."""

import json
import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from helpers.digests import code_digest
from helpers.files import check_format, data_root, write_json
from helpers.runner.sweeps.fingerprint import Fingerprints
from helpers.runner.sweeps.gather import gather, outcome
from helpers.runner.sweeps.grid import Sweep
from helpers.runner.sweeps.job import launch

FORMAT, VERSION = "conceptbook sweep", 1


def run_sweep(sweep: Sweep, out: Path, address: str | None, workers: int | None, threads: int | None) -> int:
    """The number of runs that failed."""
    index = out / "sweep.json"
    if index.exists():
        check_format(index, json.loads(index.read_bytes()), FORMAT, VERSION)
    elif any(not path.name.startswith(".") for path in out.glob("*")):
        raise FileExistsError(f"{out} is not empty, and is not a sweep's folder. Choose another with --out.")
    fingerprints = Fingerprints(sweep.notebook, out)
    runs = {f"run-{fingerprints.of(parameters)}": parameters for parameters in sweep.runs}
    waiting = {name: parameters for name, parameters in runs.items() if outcome(out / name)["status"] != "completed"}
    print(f"{len(runs)} runs of {sweep.notebook.name} in {out}: {len(runs) - len(waiting)} already done.", flush=True)
    lost: dict[str, str] = {}
    with _cluster(address, workers, threads, len(waiting)) if waiting else nullcontext((None, 0)) as (client, share):
        write_json(index, {"format": FORMAT, "format_version": VERSION, "notebook": sweep.notebook.name, "runs": runs})
        try:
            if waiting:
                _execute(client, sweep, waiting, out, share, lost)
        finally:
            shutil.rmtree(out / ".attempts", ignore_errors=True)
            n_failed = gather(out, runs, sweep.named, lost)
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
    from distributed import as_completed

    (out / ".attempts").mkdir(exist_ok=True)
    places = [str(path.resolve()) for path in (Path(), data_root(), out / ".attempts")]
    snapshot = Path(places[-1], sweep.notebook.path.name)  # so that the notebook may be edited meanwhile
    write_json(snapshot, sweep.notebook.content)
    names, code = {}, code_digest()
    for name, parameters in runs.items():
        scratch = sweep.notebook.roles.scratch_folders(parameters)
        own = parameters | {key: str(Path(parameters[key], name)) for key in scratch}
        job = json.dumps({"notebook": str(snapshot), "preset": sweep.preset, "parameters": own})
        names[client.submit(launch, job, *places, threads, pure=False)] = name
    for i, future in enumerate(as_completed(names), 1):
        name = names[future]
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
        varied = (key for key in sweep.named if any(other[key] != runs[name][key] for other in sweep.runs))
        line = f"[{i}/{len(runs)}] {name} ({', '.join(f'{key}={runs[name][key]}' for key in varied)}) {ended['status']}"
        if ended["status"] == "completed":
            print(line, flush=True)
        else:
            print(f"{line}: {ended['error']}", file=sys.stderr)
