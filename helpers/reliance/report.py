"""What `audit` returns, and its file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from helpers.base.files import StrPath, atomic, check_format, write_json
from helpers.base.locks import locked
from helpers.base.messages import check_file

FORMAT, VERSION = "conceptbook audit", 1
_TABLES = ("table", "edits", "by_input", "by_layer")


@dataclass(frozen=True, eq=False)
class AuditReport:
    """What `audit` returns. In a notebook, it shows as a page with sentences, a plot and pictures.

    table: a row for each target and concept, the most relied on first. docs/audit.md defines its columns.
    edits: a row for each target and edit of the pixels.
    by_input, by_layer: the reliance for each input, and at each layer that was tried.
    provenance: the model, data, settings, versions and warnings.
    """

    table: pd.DataFrame
    edits: pd.DataFrame = field(repr=False)
    by_input: pd.DataFrame = field(repr=False)
    by_layer: pd.DataFrame = field(repr=False)
    provenance: dict[str, Any] = field(repr=False)
    _pictures: dict[str, Any] = field(repr=False)

    def to_html(self, path: StrPath | None = None, *, beside: "AuditReport | None" = None) -> str:
        """One self-contained page, also written to `path` if that is given. `beside` adds another model's audit."""
        from helpers.plots.page import page

        html = page([self] if beside is None else [self, beside])
        if path is not None:
            with atomic(Path(path).expanduser()) as partial:
                partial.write_text(html, encoding="utf-8")
        return html

    def _repr_html_(self) -> str:
        from helpers.plots.page import fragment

        return fragment([self])

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write one JSON file, which holds small copies of some of the images."""
        path = Path(path).expanduser()
        content = {"format": FORMAT, "format_version": VERSION, "provenance": self.provenance}
        tables = {name: getattr(self, name).to_dict("list") for name in _TABLES}
        with locked(path.parent, "save", wait=True):
            if path.exists() and not overwrite:
                raise FileExistsError(f"{path} is there already. Choose another file, or pass overwrite=True.")
            write_json(path, content | tables | {"pictures": self._pictures}, indent=None)

    @classmethod
    def load(cls, path: StrPath) -> "AuditReport":
        """Read a file that `save` wrote."""
        path = Path(path).expanduser()
        check_file(path, "a saved audit")
        try:
            content = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved audit: {error}") from error
        check_format(path, content, FORMAT, VERSION)
        table, edits, by_input, by_layer = (pd.DataFrame(content[name]) for name in _TABLES)
        return cls(table, edits, by_input, by_layer, content["provenance"], content["pictures"])
