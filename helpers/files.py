"""Where the project's files are, how results reach the disk, and how YAML is read."""

import json
import os
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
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


class _TextLoader(yaml.BaseLoader):
    """Every scalar stays text until its declared type is known, so `no`, `007` and layer `1.10` survive."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        names = [key.value for key, _ in node.value]
        for i, (key, _) in enumerate(node.value):
            if key.value in names[:i]:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{source} is not valid YAML: {error}") from None
