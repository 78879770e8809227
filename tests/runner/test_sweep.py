import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, get_client, get_worker

from helpers.base.files import PROJECT
from helpers.runner import records
from helpers.runner.catalog import find_notebook
from helpers.runner.cli import main
from helpers.runner.cluster import _as_ended
from helpers.runner.parameters import resolve
from helpers.runner.resume import run_names
from helpers.runner.sweep import _take_in, read_sweep
from tests.runner import toys

PARAMETERS = """\
name: str = "a"
seed: int = 0
layers: list[str] = ["x"]
checkpoint_dir: str | None = None
output_dir: str | None = None
"""
BODY = """\
import os, pathlib, time
import helpers.base.files
assert name != "fail", "as asked"
pathlib.Path(f"started-{name}-{seed}-{os.getpid()}").touch()
while name == "wait" and not pathlib.Path("go").exists():
    time.sleep(0.1)
row = f"{seed},-0.10,{os.environ['OMP_NUM_THREADS']},{checkpoint_dir}"
pathlib.Path(output_dir, "tables/summary.csv").write_text(f"seed,score,threads,saved\\n{row}\\n")
"""


@pytest.fixture(autouse=True)
def toy(home):
    toys.write("toy.ipynb", PARAMETERS, BODY)


def write(text):
    Path("sweep.yaml").write_text(f"notebook: toy.ipynb\n{text}")
    return Path("sweep.yaml")


def started():
    return sorted(Path().glob("started-*"))


def test_cases_are_crossed_with_the_grid():
    sweep = read_sweep(write("parameters: {name: no}\ncases: [{seed: 1}, {seed: 2}]\ngrid: {layers: [[a, b], c]}"))
    assert [(run["name"], run["seed"], run["layers"]) for run in sweep.runs] == [
        ("no", seed, layers) for seed in (1, 2) for layers in (["a", "b"], ["c"])
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {sead: [1]}", "Did you mean 'seed'"),
        ("grid: {seed: [1, 2, x]}", "must be int"),
        ("grid: {seed: 1}", "must have a list"),
        ("grid: {seed: []}", "must have a list"),
        ("grid: {seed: [1, 01]}", "comes twice"),
        ("gird: {seed: [1]}", "Did you mean 'grid'"),
        ("grid: {seed: [1]}\nparameters: {seed: 2}", "also set outside"),
        ("cases: [1]", "`cases` must be a list"),
        ("preset: demo", "must hold"),
        (f"grid: {dict.fromkeys('abcdefgh', list(range(50)))}", "the limit is 1,000"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(text, message, capsys):
    assert main(["sweep", str(write(text))]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_someone_elses_folder_is_left_alone(capsys):
    assert main(["sweep", str(write("grid: {seed: [1]}")), "--out", "."]) == 2
    assert "not a sweep's folder" in capsys.readouterr().err


def test_the_shipped_sweeps_cover_both_tables():
    fastcav, acam = (read_sweep(PROJECT / f"data/sweeps/{name}_table1.yaml").runs for name in ("fastcav", "acam"))
    models = {name: layers for run in fastcav for name, layers in run["models"].items()}
    assert models == resolve(find_notebook("02"), "paper", [])["models"] and len(fastcav) == 8
    assert len({(run["dataset"], run["backbone"]) for run in acam}) == 18


def stopped(attempts, name, n_times, error):
    """A run whose first attempts end in `error`, or lose their worker. Each leaves a folder, as in `launch`."""

    async def lose(address, dask_scheduler):
        await dask_scheduler.remove_worker(address, stimulus_id="time is up")

    tempfile.mkdtemp(prefix=f"{name}-", dir=attempts)
    if len(list(attempts.glob(f"{name}-*"))) <= n_times:
        if error:
            raise error
        get_client().run_on_scheduler(lose, address=get_worker().address)


@pytest.mark.parametrize(
    ("n_times", "error", "status", "n_starts"),
    [
        (2, None, "finished", 3),
        (2, InterruptedError, "finished", 3),
        (9, InterruptedError, "error", 4),
        (1, RuntimeError, "error", 1),
    ],
)
def test_a_run_whose_worker_ran_out_of_time_is_sent_again(tmp_path, n_times, error, status, n_starts):
    local = {"processes": False, "dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp"}
    with Client(n_workers=3, scheduler_kwargs={"allowed_failures": 0}, **local) as client:
        jobs = {"a": partial(client.submit, stopped, tmp_path, "a", n_times, error, pure=False)}
        assert [future.status for _, future in _as_ended(jobs, {"a": 4}, tmp_path)] == [status]
    assert len(list(tmp_path.glob("a-*"))) == n_starts


def test_no_thread_of_a_job_waits_on_standard_input():
    """Which would hang NumPy's import on Windows. The job must still stop when its worker's pipe closes."""
    code = """if True:
        import os, sys, time, types
        from helpers.runner import cluster
        def run_notebook(*_, **__):
            print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), flush=True)
            for _ in range(1200):
                time.sleep(0.05)
        sys.modules["helpers.runner.run"] = types.SimpleNamespace(run_notebook=run_notebook)
        cluster._main(None)
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as child:
        print(json.dumps({"notebook": "toy.ipynb", "preset": "", "parameters": {}}), file=child.stdin, flush=True)
        assert child.stdout.readline() == "True\n"
        assert "KeyboardInterrupt" in child.communicate()[1]


def finish_by_hand(text, *tables):
    """Complete a sweep's runs without a kernel, so that the command has only to gather them."""
    sweep = read_sweep(write(text))
    for name in run_names(sweep.notebook, sweep.runs, Path("out")):
        Path("out", name, "tables").mkdir(parents=True, exist_ok=True)
        for table in tables:
            Path("out", name, "tables", table).write_text("score\n1\n")
        records.write_run(Path("out", name), {"notebook": "toy", "status": "completed", "seconds": 1, "error": None})
    if not Path("out/sweep.json").exists():
        records.write_sweep_index(Path("out"), "toy", {}, {})
    return main(["sweep", "sweep.yaml", "--out", "out"])


def test_a_sweep_replaces_and_removes_only_its_own_tables(capsys):
    assert finish_by_hand("grid: {seed: [1]}", "summary.csv", "outdated.csv") == 0
    Path("out/tables/mine.csv").write_text("mine")
    assert finish_by_hand("grid: {seed: [2]}", "summary.csv") == 0
    assert sorted(path.name for path in Path("out/tables").iterdir()) == ["mine.csv", "summary.csv"]
    assert pd.read_csv("out/tables/summary.csv").seed.tolist() == [2]

    assert finish_by_hand("grid: {seed: [3]}", "mine.csv") == 2
    assert "mine.csv is there already" in capsys.readouterr().err and Path("out/tables/mine.csv").read_text() == "mine"

    Path("out/tables/summary.csv").write_text("edited")
    assert finish_by_hand("grid: {seed: [2]}", "summary.csv") == 2
    assert "summary.csv was edited" in capsys.readouterr().err
    Path("out/tables/summary.csv").rename("out/tables/edited.csv")
    assert finish_by_hand("grid: {seed: [2]}", "summary.csv") == 0
    assert Path("out/tables/edited.csv").read_text() == "edited"


def test_a_run_that_ends_after_the_code_has_changed_is_set_aside():
    records.write_run(Path("attempt"), {"notebook": "toy", "status": "completed", "seconds": 1, "error": None})
    ended = Future()
    ended.set_result("attempt")
    outcome = _take_in(ended, Path("run-a"), code="the digest of other code")
    assert outcome.status == "failed" and "run-a-changed" in outcome.error
    assert Path("run-a-changed/run.json").exists() and not Path("run-a").exists()


def test_a_failure_spares_the_rest_and_finished_runs_are_skipped(capsys):
    Path("helpers.py").write_text("raise RuntimeError('the user has their own')")
    write("parameters: {checkpoint_dir: saved, seed: 3}\ngrid: {name: [fail, =1+1]}")
    assert main(["sweep", "sweep.yaml", "--threads", "3"]) == 1
    err = capsys.readouterr().err
    assert "as asked" in err and "1 of 2 runs failed" in err
    assert pd.read_csv("runs/sweep/runs.csv").status.tolist() == ["failed", "completed"]
    [row] = pd.read_csv("runs/sweep/tables/summary.csv", dtype=str).to_dict("records")
    assert (row["name"], row["score"], row["threads"], row["sweep_seed"]) == ("'=1+1", "-0.10", "3", "3")
    assert row["saved"] == str(Path("saved", row["run"]))

    write("parameters: {checkpoint_dir: saved, seed: 3}\ngrid: {name: [=1+1]}")
    assert main(["sweep", "sweep.yaml"]) == 0 and "1 already done" in capsys.readouterr().out
    assert len(started()) == 1 and len(pd.read_csv("runs/sweep/runs.csv")) == 1
    assert json.loads(Path("runs/sweep/sweep.json").read_text())["format_version"] == 2


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def have_ended(processes):
    with suppress(psutil.NoSuchProcess):
        return not any(x.is_running() and x.status() != psutil.STATUS_ZOMBIE for x in processes)


@pytest.fixture
def start():
    """Starts a process, which ends with the test at the latest."""

    def start(*command):
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


def start_sweep(start, *options):
    return start(Path(sys.executable).with_name("conceptbook"), "sweep", "sweep.yaml", *options)


def check_that_stopping_stops_its_runs(sweep, worker):
    running = psutil.Process(worker.pid).children(recursive=True)
    sweep.terminate()
    assert sweep.wait(240) == 130 and len(running) >= 2  # a run's process, and its kernel
    until(lambda: have_ended(running))
    assert set(pd.read_csv("runs/sweep/runs.csv").status) == {"not run"}


@pytest.mark.slow
def test_stopping_a_sweep_on_this_machine(start):
    write("parameters: {name: wait}\ngrid: {seed: [1, 2]}")
    sweep = start_sweep(start, "--workers", "1")
    until(started)
    check_that_stopping_stops_its_runs(sweep, worker=sweep)


@pytest.mark.slow
def test_on_a_cluster_a_killed_worker_loses_nothing_and_a_stopped_sweep_leaves_nothing_running(start):
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        killed, survivor = (start(sys.executable, "-m", "dask", "worker", address, *options) for _ in range(2))
        client.wait_for_workers(2, timeout=240)

        write("parameters: {name: wait}\ngrid: {seed: [1, 2]}")
        sweep = start_sweep(start, "--scheduler", address)
        until(lambda: len(started()) == 2)
        toys.write("toy.ipynb", PARAMETERS, "assert False, 'an edit must not reach a running sweep'")
        orphans = psutil.Process(killed.pid).children(recursive=True)
        killed.kill()
        until(lambda: have_ended(orphans))
        Path("go").touch()
        assert sweep.wait(240) == 0
        assert len(orphans) >= 2 and len(started()) == 3
        assert pd.read_csv("runs/sweep/tables/summary.csv").seed.tolist() == [1, 2]
        assert len(list(Path("runs/sweep").rglob("run.json"))) == 2

        Path("go").unlink()
        toys.write("toy.ipynb", PARAMETERS, BODY)
        write("parameters: {name: wait}\ngrid: {seed: [3, 4]}")
        sweep = start_sweep(start, "--scheduler", address)
        until(lambda: len(started()) == 4)
        check_that_stopping_stops_its_runs(sweep, worker=survivor)
