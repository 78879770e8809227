"""The one place that reads users' YAML: presets, sweeps, lexicons and the values of flags."""

import codecs
import gzip
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit

from helpers.base.messages import check_file

# From a text file, however it was saved, to its text.

MAX_BYTES = 1_000_000_000
# Tried in order, after any byte-order mark. A guess from the letters' statistics misreads some short files in UTF-8.
_ENCODINGS = ["utf-8", "windows-1252"]


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with every line end as a line feed."""
    if not (content := read_bytes(path)).removeprefix(codecs.BOM_UTF8):  # UnicodeDammit takes no text for a failure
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
        return yaml.load(text, _TextLoader)
    except _TooLarge as error:
        raise ValueError(f"{source} is too large: {error}") from None
    except yaml.YAMLError as error:
        hint = "\nReplace its tabs and no-break spaces with plain spaces." if {"\t", "\xa0"} & set(text) else ""
        raise ValueError(f"{source} is not valid YAML: {error}{hint}") from None


class _TooLarge(Exception):
    """The text passes a limit."""


class _TextLoader(yaml.BaseLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._n_values = self._n_characters = self._depth = 0
        self._sizes: dict[yaml.Node | None, tuple[int, int]] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node | None:
        """Count as the text is read, so that nothing is ever expanded."""
        line, values, characters = self.peek_event().start_mark.line + 1, self._n_values, self._n_characters
        is_alias = self.check_event(yaml.AliasEvent)
        if self._depth >= MAX_DEPTH:
            raise _TooLarge(f"line {line} is nested more than {MAX_DEPTH} deep.")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._n_values += 1
            self._n_characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            self._sizes[node] = self._n_values - values, self._n_characters - characters
        elif node in self._sizes:
            self._n_values += self._sizes[node][0]
            self._n_characters += self._sizes[node][1]
        else:
            raise _TooLarge(f"an alias in line {line} stands for something that holds it.")
        if self._n_values > MAX_VALUES or self._n_characters > MAX_CHARACTERS:
            raise _TooLarge(
                f"by line {line} it passes the limit of {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, "
                "with each alias counted as all that it stands for."
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping, names = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in names:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            names.add(key.value)
        if isinstance(mapping.get("<<"), dict):  # `<<: *defaults`
            return mapping.pop("<<") | mapping
        return mapping
