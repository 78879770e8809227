"""The `conceptbook` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import io
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from helpers.base.files import data_root
from helpers.base.locks import locked
from helpers.base.messages import check_count
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.course import copy_notebooks, write_course
from helpers.runner.fetch import SOURCES, fetch
from helpers.runner.records import read_run


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0 on success, 1 if a run fails, 2 if the request is refused, and 130 if interrupted."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log in ASCII or Windows-1252 must not stop a run over a name
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as when a job's time runs out
    try:
        return options.command(options)
    except (ValueError, OSError) as error:
        print(f"conceptbook: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("conceptbook: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="conceptbook", description="Lessons on explaining vision models with concepts."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("list", help="show the notebooks, their parameters and their presets")
    command.add_argument("notebook", nargs="?", help="only this one")
    command.set_defaults(command=_list)

    command = commands.add_parser("run", help="execute a notebook into a run folder", allow_abbrev=False)
    command.add_argument("notebook", help="a number such as 04, a name, or an .ipynb file")
    command.add_argument(
        "--preset", default="demo", help="demo (the default), open, paper, or a YAML file of parameters"
    )
    command.add_argument(
        "-p", nargs=2, action="append", default=[], dest="flags", metavar=("NAME", "VALUE"), help="set one parameter"
    )
    command.add_argument("--out", type=_path, help="the run folder (default: a new one under runs/)")
    command.add_argument("--overwrite", action="store_true", help="replace the run there, once this one completes")
    command.set_defaults(command=_run)

    command = commands.add_parser("sweep", help="run a notebook over a grid of parameters", allow_abbrev=False)
    command.add_argument("file", type=_path, help="a YAML file with notebook, preset, parameters, and grid or cases")
    command.add_argument("--out", type=_path, help="the sweep's folder (default: runs/ and the file's name)")
    where = command.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, help="runs at a time on this machine (default: by its cores)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask cluster, such as tcp://127.0.0.1:8786")
    command.add_argument("--threads", type=int, help="for each run (default: an equal share of the cores)")
    command.set_defaults(command=_sweep)

    command = commands.add_parser("report", help="judge the papers' claims by some runs", allow_abbrev=False)
    command.add_argument("runs", nargs="*", type=_path, help="folders that hold runs (default: our recorded results)")
    command.add_argument("--out", type=_path, default="report", help="the folder for the page (default: report)")
    command.set_defaults(command=_report)

    command = commands.add_parser("course", help="write copies of the notebooks for students and for their instructor")
    command.add_argument("out", type=_path, metavar="OUT")
    command.set_defaults(command=_course)

    command = commands.add_parser("init", help="copy the notebooks and the manual into a folder")
    command.add_argument("out", type=_path, metavar="DIR")
    command.set_defaults(command=_init)

    about = "download open data sets into CONCEPTBOOK_DATA (default: your cache folder). ImageNet needs an account."
    command = commands.add_parser("fetch", help="download open data sets", description=about)
    command.add_argument("names", nargs="+", choices=list(SOURCES))
    command.set_defaults(command=_fetch)
    return parser


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _list(options: argparse.Namespace) -> int:
    chosen = [find_notebook(options.notebook)] if options.notebook else notebooks()
    for notebook in chosen:
        print(f"{notebook.name}: {notebook.title}")
        print(f"  presets: {', '.join(notebook.presets)}")
        for name, parameter in notebook.parameters.items():
            comment = f"  # {parameter.comment}" if parameter.comment else ""
            print(f"    {name}: {parameter.kind_name} = {parameter.default!r}{comment}")
        print()
    return 0


def _run(options: argparse.Namespace) -> int:
    from helpers.runner.parameters import resolve

    notebook = find_notebook(options.notebook)
    parameters = resolve(notebook, options.preset, options.flags)

    # Only now, so that a slip in the request shows at once.
    import pandas as pd

    from helpers.runner.run import new_folder, run_notebook

    name = f"{notebook.name}-{Path(options.preset).stem}-{datetime.now():%Y%m%d-%H%M%S}"
    out = options.out or new_folder(Path("runs", name))
    print(f"Running {notebook.name} into {out}", flush=True)
    folder = run_notebook(notebook, options.preset, parameters, out, options.overwrite, manual=True)

    record = read_run(folder / "run.json")
    if record["status"] != "completed":
        reason = f": {record['error']}" if record["error"] else "."
        print(f"conceptbook: run {record['status']}{reason}\nThe partial notebook is in {folder}", file=sys.stderr)
        if folder != out:
            print(f"The earlier run in {out} is kept.", file=sys.stderr)
        return 1 if record["status"] == "failed" else 130

    with suppress(FileNotFoundError, pd.errors.EmptyDataError):
        summary = pd.read_csv(out / "tables/summary.csv", dtype=str, keep_default_na=False)
        print(summary.to_string(index=False))
    print(f"Done in {record['seconds']:.0f} s. Open {out / notebook.name}.html")
    return 0


def _sweep(options: argparse.Namespace) -> int:
    from helpers.runner.sweep import read_sweep, run_sweep

    for name in ("workers", "threads"):
        if (count := getattr(options, name)) is not None:
            check_count(name, count)
    sweep = read_sweep(options.file)
    out = options.out or Path("runs", options.file.stem)

    n_failed = run_sweep(sweep, out, options.scheduler, options.workers, options.threads)
    if n_failed:
        print(f"conceptbook: {n_failed} of {len(sweep.runs)} runs failed. See {out / 'runs.csv'}", file=sys.stderr)
    print(f"The tables of the completed runs are in {out / 'tables'}")
    return 1 if n_failed else 0


def _report(options: argparse.Namespace) -> int:
    from helpers.scorecard import report
    from helpers.scorecard.runs import recorded_runs, runs_in
    from helpers.scorecard.verdicts import judge

    claims = judge(runs_in(options.runs) if options.runs else recorded_runs())
    with locked(options.out, "report"):
        report.write_report(claims, options.out)
    print(f"{report.summary(claims)}\nOpen {options.out / 'scorecard.html'}")
    return 0


def _course(options: argparse.Namespace) -> int:
    write_course(options.out)
    print(f"Hand out student/ from {options.out}, and keep instructor/. The guide is docs/teaching.md.")
    return 0


def _init(options: argparse.Namespace) -> int:
    copy_notebooks(options.out)
    print(f"The notebooks are in {options.out}. Run `jupyter lab` there, and start with 04.")
    return 0


def _fetch(options: argparse.Namespace) -> int:
    for name in options.names:
        print(f"{name} is in {fetch(name, data_root())} ({SOURCES[name].terms})")
    return 0
