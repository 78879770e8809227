"""Where the project's files are, and how results reach the disk.

Every file is written by `atomic`, so it appears whole or not at all. What we store says inside itself what kind of
thing it is, and a save replaces only a file of its own kind. A table cannot say so, and is ours only where the record
beside it is: see `check_folder_is_ours`.
"""

import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | os.PathLike[str]

_PACKAGE = Path(__file__).resolve().parents[1]
# Holds notebooks/, data/ and docs/: inside the package in a wheel, beside it in a checkout.
PROJECT = _PACKAGE / "_project" if (_PACKAGE / "_project").is_dir() else _PACKAGE.parent


def data_root() -> Path:
    """The folder of data sets: CONCEPTBOOK_DATA, or the user's cache folder."""
    return Path(os.environ.get("CONCEPTBOOK_DATA") or user_cache_path("conceptbook")).expanduser()


# Writing


@contextmanager
def atomic(path: Path, kind: str | None = None) -> Iterator[Path]:
    """A temporary path that becomes `path` only if the block ends well.

    kind: the format that is being written, such as "conceptbook CAV". A file of any other kind is not replaced. Leave
        it out only for a name that we chose ourselves, in a folder that is known to be ours.
    """
    check_replaceable(path, kind)
    make_folder(path.parent)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # such as a full disk
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, kind: str | None = None) -> None:
    with atomic(path, kind) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any, indent: int | None = 2, kind: str | None = None) -> None:
    write_bytes(path, json_bytes(content, indent), kind)


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    write_bytes(path, csv_bytes(table))


def write_with_copies(path: Path, content: bytes, copies: Mapping[Path, bytes], kind: str | None = None) -> None:
    """A record, and its copies for reading. A failed write changes none, and a kill leaves no outdated copy."""
    if kind is not None:
        check_folder_is_ours(path, kind, copies)
    with ExitStack() as stack:
        # They take their places in the reverse order, so the record is first.
        for target, own_content in [*copies.items(), (path, content)]:
            partial = stack.enter_context(atomic(target))
            partial.write_bytes(own_content)
        for target in copies:
            target.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path, old: Iterable[Path]) -> Iterator[Path]:
    """A temporary folder whose files move into `folder` only if the block ends well.

    old: the files that we wrote there earlier, which are then replaced or removed. No other file is touched.
    """
    old = set(old)
    make_folder(folder)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        partial = Path(name)
        yield partial
        moves = {folder / path.relative_to(partial): path for path in sorted(partial.rglob("*")) if path.is_file()}
        for target in moves:
            if target.exists() and target not in old:
                raise _not_ours(target)
        for target, source in moves.items():
            make_folder(target.parent)
            source.replace(target)
        for outdated in old - moves.keys():
            outdated.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        taken = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), folder)
        kind = "a file" if taken.exists() else "a broken link"
        raise NotADirectoryError(f"{taken} is {kind}, but a folder is needed there. Choose another path.") from None


# Whose a file is

# The entry "format" of a JSON file or of a safetensors header, or the mark of a page.
_KIND = re.compile(rb'(?:"format": ?|<meta name="generator" content=)"(conceptbook[^"]*)"')


def _kind_of(path: Path) -> str | None:
    """The format that one of our files names near its start, or None for any other file."""
    with path.open("rb") as file:
        start = file.read(4096)
        if start[8:10] == b'{"':  # safetensors: the header's length, and then the header, in any order
            start += file.read(min(int.from_bytes(start[:8], "little"), 10**8))
    found = _KIND.search(start)
    return found[1].decode() if found else None


def html_mark(kind: str) -> str:
    """The tag that makes a page known to `_kind_of`. It belongs at the start of the page's head."""
    return f'<meta name="generator" content="{kind}">'


def check_replaceable(path: Path, kind: str | None) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file to write.")
    has_content = kind is not None and path.exists() and path.stat().st_size > 0
    if has_content and _kind_of(path) != kind:
        raise FileExistsError(f"{path} is there already, and is not a saved {kind}. Choose another name, or delete it.")


def check_folder_is_ours(record: Path, kind: str | None, others: Iterable[Path]) -> None:
    """Before writing `others`, which cannot say whose they are: they may exist only beside our own `record`."""
    check_replaceable(record, kind)
    if not record.exists():
        for path in others:
            if path.exists():
                raise _not_ours(path)


def _not_ours(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} is there already, and would be lost. Choose another folder, or move that file.")


def check_format(path: Path, header: Any, kind: str, version: int) -> None:
    """Before reading: refuse a file of another kind, or from a later release."""
    if not isinstance(header, dict) or header.get("format") != kind:
        raise ValueError(f"{path} is not a saved {kind}.")
    if int(header["format_version"]) > version:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this release reads up to {version}. "
            "Upgrade conceptbook."
        )


# Contents


def json_bytes(content: Any, indent: int | None = None) -> bytes:
    return (json.dumps(content, indent=indent) + "\n").encode()


def csv_bytes(table: "pd.DataFrame") -> bytes:
    safe = table.map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False, lineterminator="\n").encode()


def as_text(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
