"""From a text file, however it was saved, to its text."""

from pathlib import Path

from charset_normalizer import from_bytes

# Short texts cannot tell Windows' code pages apart, so only the Western one is on offer.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with every line end as a line feed."""
    found = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if found is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(found).replace("\r\n", "\n").replace("\r", "\n")
