import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, get_client, get_worker

from helpers.base.files import PROJECT
from helpers.runner.catalog import Notebook, find_notebook
from helpers.runner.cli import main
from helpers.runner.parameters import resolve
from helpers.runner.sweeps.fingerprint import Fingerprints
from helpers.runner.sweeps.grid import read_sweep
from helpers.runner.sweeps.schedule import _finished
from tests.runner import toys

PARAMETERS = """\
name: str = "a"
seed: int = 0
layers: list[str] = ["x"]
images: str = "pictures"
dataset: str = "scenes"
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
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONCEPTBOOK_DATA", str(tmp_path / "root"))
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


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("pictures/deep/a.png", True),
        ("pictures/new.png", True),
        ("root/nih_cxr14/a.png", True),
        ("root/scans/images/one.png", True),
        ("root/scans/images/unlisted.png", False),
        ("pictures/.DS_Store", False),
        ("pictures/out/runs.csv", False),
        ("pictures/saved/resume.pt", False),
        ("local/model.safetensors", True),
    ],
)
def test_a_runs_name_follows_the_content_of_its_data(path, counts):
    def put(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        os.utime(name, (0, 0))

    def name():
        given = {
            "sets": {"a": ["pictures"]},
            "dataset": "nih",
            "source": "scans/t.csv",
            "checkpoint_dir": "pictures/saved",
        }
        given["models"] = {"hf:local": "layer"}
        return Fingerprints(Notebook(Path("toy.ipynb")), Path("pictures/out")).of(given | {"text": "x" * 999, "e": ""})

    for file in ("pictures/deep/a.png", "root/nih_cxr14/a.png", "root/scans/images/one.png", "local/model.safetensors"):
        put(file, "old")
    put("root/scans/t.csv", "image;patient\none.png;1\n")
    before = name()
    put(path, "new")
    assert (name() != before) == counts


@pytest.mark.parametrize("source", ["birds", "birds/labels"])
@pytest.mark.parametrize("form", ["utf-8", "utf-16", "cp1252", "xlsx"])
def test_a_runs_name_follows_the_images_that_a_table_points_to(source, form):
    for folder in ("birds", "photos"):
        Path("root", folder).mkdir(parents=True)
    table, suffix = pd.DataFrame({"image": ["..\\photos\\Zèbre, 1.PNG"], "label": ["a"]}), ".csv"
    if form == "xlsx":
        table.to_excel(f"root/birds/labels{(suffix := '.xlsx')}")
    else:
        table.to_csv("root/birds/labels.csv", encoding=form)
    names = []
    for file in ("ze\u0300bre, 1.png", "unlisted.png", "ze\u0300bre, 1.png"):
        Path("root/photos", file).write_text(str(len(names)))
        given = {"source": source if source == "birds" else source + suffix}
        names.append(Fingerprints(Notebook(Path("toy.ipynb")), Path("out")).of(given))
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize("value", ["pictures", "pictures/*.png", {"striped": "pictures"}])
def test_only_a_scratch_folder_is_exempt_from_being_data(value):
    notebook, names = Notebook(Path("toy.ipynb")), set()
    given = {"parts_dir" if isinstance(value, dict) else "images_dir": value, "separator": "/"}
    Path("pictures").mkdir()
    for text in "ab":
        Path("pictures/a.png").write_text(text)
        names.add(Fingerprints(notebook, Path("out")).of(given))
    assert len(names) == 2 and not notebook.roles.scratch_folders(given)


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
        assert [future.status for _, future in _finished(jobs, {"a": 4}, tmp_path)] == [status]
    assert len(list(tmp_path.glob("a-*"))) == n_starts


def test_no_thread_of_a_job_waits_on_standard_input():
    """Which would hang NumPy's import on Windows. The job must still stop when its worker's pipe closes."""
    code = """if True:
        import os, sys, time, types
        from helpers.runner.sweeps import job
        def run_notebook(*_, **__):
            print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), flush=True)
            for _ in range(1200):
                time.sleep(0.05)
        sys.modules["helpers.runner.run"] = types.SimpleNamespace(run_notebook=run_notebook)
        job._main(None)
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as child:
        print(json.dumps({"notebook": "toy.ipynb", "preset": "", "parameters": {}}), file=child.stdin, flush=True)
        assert child.stdout.readline() == "True\n"
        assert "KeyboardInterrupt" in child.communicate()[1]


def declare(**roles):
    content = json.loads(Path("toy.ipynb").read_text())
    content["metadata"]["conceptbook"] = roles
    Path("toy.ipynb").write_text(json.dumps(content))
    return Notebook(Path("toy.ipynb"))


def test_a_notebook_declares_which_parameters_are_data_and_which_scratch():
    notebook, given = declare(data=["checkpoint_dir"], scratch=["images"]), {"checkpoint_dir": "a", "images": "b"}
    assert notebook.roles.scratch_folders(given) == ["images"]
    names = []
    for folder in "aabc":
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "file").write_text(str(len(names)))
        names.append(Fingerprints(notebook, Path("out")).of(given | {"name": "c"}))
    assert names[0] != names[1] == names[2] == names[3]


@pytest.mark.parametrize(
    ("roles", "message"), [({"dat": []}, "'data'"), ({"data": ["image"]}, "'images'"), ({"data": "images"}, "lists")]
)
def test_a_mistyped_declaration_is_named(roles, message):
    with pytest.raises(ValueError, match=message):
        Fingerprints(declare(**roles), Path("out"))


def test_a_runs_name_follows_its_notebook_code_and_parameters(monkeypatch):
    def name(seed=0):
        return Fingerprints(Notebook(Path("toy.ipynb")), Path("out")).of({"seed": seed})

    names = [name(), name(1)]
    toys.write("toy.ipynb", PARAMETERS, BODY + "pass")
    names.append(name())
    Path("code").mkdir()
    monkeypatch.setattr("helpers.__file__", "code/__init__.py")
    for text in "ab":
        Path("code/module.py").write_text(text)
        names.append(name())
    assert len(set(names)) == 5 and name() == names[-1]


@pytest.mark.slow
def test_a_failure_spares_the_rest_and_finished_runs_are_skipped(capsys):
    Path("helpers.py").write_text("raise RuntimeError('the user has their own')")
    write("parameters: {checkpoint_dir: saved, seed: 3}\ngrid: {name: [fail, =1+1, b]}")
    command = [Path(sys.executable).with_name("conceptbook"), "sweep", "sweep.yaml", "--threads", "1"]
    first = subprocess.run(command, capture_output=True, text=True)
    assert first.returncode == 1 and "as asked" in first.stderr and "1 of 3 runs failed" in first.stderr
    assert pd.read_csv("runs/sweep/runs.csv").status.tolist() == ["failed", "completed", "completed"]
    table = pd.read_csv("runs/sweep/tables/summary.csv", dtype=str)
    assert table.name.tolist() == ["'=1+1", "b"] and set(table.score) == {"-0.10"} and set(table.threads) == {"1"}
    assert set(table.sweep_seed) == {"3"} and table.saved.tolist() == [str(Path("saved", run)) for run in table.run]

    write("parameters: {checkpoint_dir: saved, seed: 3}\ngrid: {name: [b]}")
    assert main(["sweep", "sweep.yaml"]) == 0 and "1 already done" in capsys.readouterr().out
    assert len(started()) == 2 and len(pd.read_csv("runs/sweep/tables/summary.csv")) == 1
    assert json.loads(Path("runs/sweep/sweep.json").read_text())["format_version"] == 1


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def have_ended(processes):
    with suppress(psutil.NoSuchProcess):
        return not any(x.is_running() and x.status() != psutil.STATUS_ZOMBIE for x in processes)


@pytest.fixture
def waiting_sweep():
    """A sweep of three runs on two workers, once two of the runs have started."""

    def start(*command):
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        return process

    write("parameters: {name: wait}\ngrid: {seed: [1, 2, 3]}")
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None))
        address, options = cluster.scheduler_address, ["--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        workers = [start(sys.executable, "-m", "dask", "worker", address, "--nthreads", "1", *options) for _ in "ab"]
        stack.enter_context(Client(cluster)).wait_for_workers(2, timeout=240)
        sweep = start(Path(sys.executable).with_name("conceptbook"), "sweep", "sweep.yaml", "--scheduler", address)
        until(lambda: len(started()) == 2)
        yield sweep, [psutil.Process(worker.pid) for worker in workers]


@pytest.mark.slow
def test_killing_a_worker_loses_nothing_and_counts_nothing_twice(waiting_sweep):
    sweep, (worker, _) = waiting_sweep
    toys.write("toy.ipynb", PARAMETERS, "assert False, 'an edit must not reach a running sweep'")
    orphans = worker.children(recursive=True)
    worker.kill()
    until(lambda: have_ended(orphans))
    Path("go").touch()
    assert sweep.wait(240) == 0
    assert len(orphans) >= 2 and len(started()) == 4
    assert pd.read_csv("runs/sweep/tables/summary.csv").seed.tolist() == [1, 2, 3]
    assert len(list(Path("runs/sweep").rglob("run.json"))) == 3


@pytest.mark.slow
def test_stopping_a_sweep_stops_its_runs(waiting_sweep):
    sweep, workers = waiting_sweep
    running = [child for worker in workers for child in worker.children(recursive=True)]
    sweep.terminate()
    assert sweep.wait(240) == 130 and len(running) >= 4
    until(lambda: have_ended(running))
    assert set(pd.read_csv("runs/sweep/runs.csv").status) == {"not run"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {label: [b], name: [c]}", "two names of one parameter"),
        ("cases: [{label: b, name: c}]", "two names of one parameter"),
        ("grid: {label: [b]}\nparameters: {name: b}", "also set outside"),
        ("grid: {name: [b]}\ncases: [{label: c}]", "also set outside"),
        ("cases: [{label: b}, {name: b}]", "comes twice"),
    ],
)
def test_two_names_are_one_parameter(text, message, capsys):
    toys.write("toy.ipynb", PARAMETERS, BODY, renamed={"label": "name"})
    assert main(["sweep", str(write(text))]) == 2 and message in capsys.readouterr().err


def test_a_column_keeps_the_name_that_the_sweep_gave(capsys):
    toys.write("toy.ipynb", PARAMETERS, BODY, renamed={"label": "name"})
    for given, other in (("label", "name"), ("name", "label")):
        assert main(["sweep", str(write(f"grid: {{{given}: [b, c]}}")), "--out", "out", "--workers", "1"]) == 0
        for table in map(pd.read_csv, ("out/runs.csv", "out/tables/summary.csv")):
            assert list(table[given]) == ["b", "c"] and other not in table
    assert [path.name.split("-")[1] for path in started()] == ["b", "c"]  # so the second call ran nothing again
    runs = json.loads(Path("out/sweep.json").read_text())["runs"]
    assert [(run["label"], run["name"]) for run in runs.values()] == [("b", "b"), ("c", "c")]
