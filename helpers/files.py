"""Where the project's files are, and how results reach the disk."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | os.PathLike[str]

_PACKAGE = Path(__file__).resolve().parent
# Holds notebooks/, data/ and docs/: inside the package in a wheel, beside it in a checkout.
PROJECT = _PACKAGE / "_project" if (_PACKAGE / "_project").is_dir() else _PACKAGE.parent


def data_root() -> Path:
    """The folder of data sets: CONCEPTBOOK_DATA, or the user's cache folder."""
    return Path(os.environ.get("CONCEPTBOOK_DATA") or user_cache_path("conceptbook")).expanduser()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def as_text(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    with atomic(path) as partial:
        table.map(as_text).rename(columns=as_text).to_csv(partial, index=False, lineterminator="\n")


def check_format(path: Path, header: dict[str, Any], kind: str, version: int) -> None:
    """Refuse a file of another kind, or from a later release."""
    if header.get("format") != kind:
        raise ValueError(f"{path} is not a saved {kind}.")
    if int(header["format_version"]) > version:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this release reads up to {version}. "
            "Upgrade conceptbook."
        )
