"""The `conceptbook` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import signal
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from helpers.files import data_root
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.fetch import SOURCES, fetch


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0 on success, 1 if a run fails, 2 if the request is refused, and 130 if interrupted."""
    options = _parser().parse_args(arguments)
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
    parser = argparse.ArgumentParser(prog="conceptbook", description="Run the notebooks, and fetch their data.")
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
    command.add_argument("--out", type=Path, help="the run folder (default: a new one under runs/)")
    command.add_argument("--overwrite", action="store_true", help="replace the run that is in that folder")
    command.set_defaults(command=_run)

    about = "download open data sets into CONCEPTBOOK_DATA (default: your cache folder). ImageNet needs an account."
    command = commands.add_parser("fetch", help="download open data sets", description=about)
    command.add_argument("names", nargs="+", choices=list(SOURCES))
    command.set_defaults(command=_fetch)
    return parser


def _list(options: argparse.Namespace) -> int:
    for notebook in [find_notebook(options.notebook)] if options.notebook else notebooks():
        print(f"{notebook.name}: {notebook.title}\n  presets: {', '.join(notebook.presets)}")
        for name, parameter in notebook.parameters.items():
            comment = f"  # {parameter.comment}" if parameter.comment else ""
            print(f"    {name}: {parameter.kind_name} = {parameter.default!r}{comment}")
        print()
    return 0


def _run(options: argparse.Namespace) -> int:
    from helpers.runner.parameters import resolve

    notebook = find_notebook(options.notebook)
    parameters = resolve(notebook, options.preset, options.flags)

    import pandas as pd

    from helpers.runner.run import run_notebook

    stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    out = (options.out or Path("runs", f"{notebook.name}-{Path(options.preset).stem}-{stamp}")).expanduser()
    print(f"Running {notebook.name} into {out}", flush=True)
    record = run_notebook(notebook, options.preset, parameters, out, options.overwrite)
    if record["status"] != "completed":
        reason = f": {record['error']}" if record["error"] else "."
        print(f"conceptbook: run {record['status']}{reason}\nThe partial notebook is in {out}", file=sys.stderr)
        return 1 if record["status"] == "failed" else 130
    if (summary := out / "tables/summary.csv").exists():
        print(pd.read_csv(summary, dtype=str, keep_default_na=False).to_string(index=False))
    print(f"Done in {record['seconds']:.0f} s. Open {out / notebook.name}.html")
    return 0


def _fetch(options: argparse.Namespace) -> int:
    for name in options.names:
        print(f"{name} is in {fetch(name, data_root())} ({SOURCES[name].terms})")
    return 0
