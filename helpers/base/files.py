"""Where the project's files are, and how results reach the disk."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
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


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        taken = next((path for path in (folder, *folder.parents) if os.path.lexists(path)), folder)
        kind = "a file" if taken.exists() else "a broken link"
        raise NotADirectoryError(f"{taken} is {kind}, but a folder is needed there. Choose another path.") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` only if the block ends well."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file to write.")
    make_folder(path.parent)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_with_copies(path: Path, content: bytes, copies: Mapping[Path, bytes]) -> None:
    """A file, and its copies for reading. A failed write changes none, and a kill leaves no copy of another result."""
    with ExitStack() as stack:
        for target, own in [*copies.items(), (path, content)]:  # they take their places in the reverse order
            stack.enter_context(atomic(target)).write_bytes(own)
        for target in copies:
            target.unlink(missing_ok=True)


def json_bytes(content: Any, indent: int | None = None) -> bytes:
    return (json.dumps(content, indent=indent) + "\n").encode()


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with atomic(path) as partial:
        partial.write_bytes(json_bytes(content, indent))


def as_text(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def csv_bytes(table: "pd.DataFrame") -> bytes:
    return table.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n").encode()


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    with atomic(path) as partial:
        partial.write_bytes(csv_bytes(table))


def check_format(path: Path, header: Any, kind: str, version: int) -> None:
    """Refuse a file of another kind, or from a later release."""
    if not isinstance(header, dict) or header.get("format") != kind:
        raise ValueError(f"{path} is not a saved {kind}.")
    if int(header["format_version"]) > version:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this release reads up to {version}. "
            "Upgrade conceptbook."
        )
