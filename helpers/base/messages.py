"""What long or failing calls say to the user."""

import difflib
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

from tqdm import tqdm

# The most that may be asked for, each well above real use. docs/limits.md lists these, and the readers' own.
# By the name of the argument, or of the things counted.
LIMITS = {
    "concepts": 10_000,
    "concepts with against='others'": 500,
    "classes": 50_000,
    "random sets": 2_000,
    "CAVs a layer (concepts times random sets)": 2_000_000,
    "places in the random sets (n_sets times set_size)": 2_000_000,
    "images": 20_000_000,
    "n_classes": 200_000,
    "n_sets": 2_000,
    "set_size": 100_000,
    "batch_size": 1_000_000,
    "epochs": 1_000_000,
    "workers": 256,
    "threads": 1_024,
    "concepts to discover": 100,
    "concepts to erase": 32,
    "n_clusters": 2_000,
    "n_discovery": 10_000,
    "A resolution": 10_000,
    "segments (n_discovery times the sum of the resolutions)": 500_000,
}


def check_limit(things: str, n: int, advice: str = "", *, limit: int | None = None) -> None:
    """Refuse more `things` than `limit`, which by default is their entry in LIMITS."""
    limit = LIMITS[things] if limit is None else limit
    if n > limit:
        raise ValueError(f"That is {n:,} {things}, and the limit is {limit:,}. {advice}".strip())


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of a package that only one feature needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name or 'a package'}, which is not installed. "
            f'In your clone of conceptbook, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence, with a leading space, naming the options most like `word`."""
    known = {option.casefold(): option for option in options}
    word = word.casefold()
    close = difflib.get_close_matches(word, known, n=3) + [key for key in known if word and word in key]
    if close:
        return f" Did you mean {' or '.join(repr(known[key]) for key in list(dict.fromkeys(close))[:5])}?"
    return f" Choose from {', '.join(map(repr, known.values()))}." if 0 < len(known) <= 24 else ""


def check_choice(what: str, value: object, options: Iterable[str]) -> None:
    options = list(options)
    if value not in options:
        raise ValueError(f"Unknown {what} {value!r}.{suggest(str(value), options)}")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    """An argument must be a whole number, up to `most` or to its entry in LIMITS."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    limit = LIMITS.get(name) if most is None else most
    if limit is not None and int(value) > limit:
        raise ValueError(f"{name} is {int(value):,}, and the limit is {limit:,}.")


def suggest_path(*tried: Path) -> str:
    """A sentence, with a leading space, naming what exists and is spelt most like one of these missing paths."""
    found = dict.fromkeys(repr(str(path)) for path in map(_closest_path, tried) if path)
    return f" Did you mean {' or '.join(found)}?" if found else ""


def _closest_path(path: Path) -> Path | None:
    if os.path.exists(path):  # noqa: PTH110 (any text is safe)
        return path
    parent = _closest_path(path.parent) if path != path.parent else None
    if parent is None:
        return None
    try:
        entries = {entry.name.casefold(): entry for entry in islice(parent.iterdir(), 20_000)}
    except OSError:
        return None
    close = difflib.get_close_matches(path.name.casefold(), entries, n=1, cutoff=0.7)
    return entries[close[0]] if close else None


def searched(path: Path) -> str:
    """Where a relative path was looked for, with a leading space. In Jupyter, that is the notebook's folder."""
    return "" if path.is_absolute() else f" in the working folder {Path.cwd()}"


def check_file(path: Path, what: str) -> None:
    """`what` is such as "a saved CAV"."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the file of {what}.")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist{searched(path)}.{suggest_path(path)}")


def check_folder(path: Path, what: str) -> None:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist{searched(path)}.{suggest_path(path)}")
    if not path.is_dir():
        raise NotADirectoryError(f"{path} is a file. Give the folder of {what}.")


def warn_all(notices: Iterable[str]) -> None:
    """For a public function: show each notice as a warning at the user's call."""
    for notice in notices:
        warnings.warn(notice, stacklevel=3)


@contextmanager
def gathered_warnings(place: str) -> Iterator[None]:
    """Say each warning of a block of many fits once, with how often it came."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for (category, message), n in Counter((w.category, str(w.message)) for w in caught).items():
        warnings.warn(f"{place}, in {n} fits: {message}", category, stacklevel=1)


def progress(description: str, total: int, unit: str = "image") -> tqdm:
    """A bar that shows only if the work lasts. TQDM_DISABLE=1 hides it."""
    bar = _CellBar if _watched_request() else tqdm
    line = 0 if _kernel_shell() else None  # a notebook cannot move up a line, so there nested bars share one
    return bar(
        desc=description, total=total, unit=unit, position=line, delay=2, leave=False, mininterval=0.5, miniters=1
    )


class _CellBar(tqdm):
    """Jupyter cannot erase a line of standard error, so all the bars of a cell take turns in one output of it."""

    _request_with_output: str | None = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        """tqdm calls this to draw the bar, and with an empty `msg` to clear it."""
        request = _watched_request()
        publish = _kernel_shell().display_pub.publish
        output = {"display_id": f"progress-{request}"}
        if request != _CellBar._request_with_output:
            _CellBar._request_with_output = request
            publish({}, transient=output)  # empty, since within a widget an output is never updated
        publish({} if msg == "" else {"text/plain": str(self)}, transient=output, update=True)


def _watched_request() -> str | None:
    """The name of what a Jupyter kernel is running for a person. A program, such as papermill, allows no input."""
    shell = _kernel_shell()
    request = shell.get_parent() if shell else None
    if request and request["content"].get("allow_stdin", True):
        return request["header"]["msg_id"]
    return None


def _kernel_shell() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "get_parent") else None
