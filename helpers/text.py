"""From a text file, however it was saved, to its text."""

import codecs
import gzip
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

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
