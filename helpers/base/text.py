"""Read users' text files and YAML: tables, presets, sweeps, lexicons and the values of flags."""

import codecs
import gzip
import zlib
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit

from helpers.base.messages import check_file

MAX_BYTES = 1_000_000_000
# Tried in order, after any byte-order mark. A guess from the letters' statistics misreads some short files in UTF-8.
_ENCODINGS = ["utf-8", "windows-1252"]


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with every line end as a line feed."""
    content = read_bytes(path)
    if not content.removeprefix(codecs.BOM_UTF8):  # UnicodeDammit takes no text for a failure
        return ""
    found = UnicodeDammit(content, user_encodings=_ENCODINGS)
    text = found.unicode_markup
    if text is None or found.contains_replacement_characters or "\0" in text[:4]:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    """A .gz file is unpacked."""
    check_bytes(path, path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            check_bytes(path, file.seek(MAX_BYTES + 1))  # seeking measures it without holding it
            file.rewind()
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or was not fully copied: {error}") from None


def check_bytes(path: object, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MAX_BYTES:,} bytes. Keep only what you need of it.")


# Each alias counts as all that it stands for, since a few nested ones can stand for thousands of millions of values.
MAX_VALUES, MAX_CHARACTERS, MAX_DEPTH = 100_000, 5_000_000, 50


def load_yaml(path: Path) -> Any:
    """Mappings, lists and text. A scalar stays text until its type is known, so `no`, `007` and `1.10` survive."""
    check_file(path, "settings, in YAML")
    if (size := path.stat().st_size) > MAX_CHARACTERS:
        raise ValueError(f"{path} has {size:,} bytes, and the limit for a YAML file is {MAX_CHARACTERS:,}.")
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, source: str) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        hint = "\nReplace its tabs and no-break spaces with plain spaces." if {"\t", "\xa0"} & set(text) else ""
        raise ValueError(f"{source} is not valid YAML: {error}{hint}") from None


def _check_size(text: str, source: str) -> None:
    """Count the values and characters as they are read, so that no alias is ever expanded."""
    total: Counter[str] = Counter()
    anchored: dict[str | None, Counter[str]] = {}  # the size of what each anchor stands for
    unfinished = []  # the open lists and mappings: each one's anchor, and the total before it
    for event in yaml.parse(text, yaml.BaseLoader):
        problem = f"{source} is too large: at line {event.start_mark.line + 1}"
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = Counter(values=1, characters=len(event.value))
            total += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):  # the loader refuses one that is unknown, or lies inside itself
            total += anchored.get(event.anchor, Counter())
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, total.copy()))
            total["values"] += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            anchored[anchor] = total - before
        if len(unfinished) > MAX_DEPTH:
            raise ValueError(f"{problem} it is nested more than {MAX_DEPTH} deep.")
        if total["values"] > MAX_VALUES or total["characters"] > MAX_CHARACTERS:
            raise ValueError(
                f"{problem} it passes the limit of {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, "
                "with each alias counted as all that it stands for."
            )


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        names = set()
        for key, _ in node.value:
            if key.value in names:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            names.add(key.value)
        if isinstance(mapping.get("<<"), dict):  # `<<: *defaults`
            return mapping.pop("<<") | mapping
        return mapping
