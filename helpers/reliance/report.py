"""What `audit` returns, and its file."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from helpers.base.files import StrPath, atomic, check_format, write_json
from helpers.base.locks import locked
from helpers.base.messages import check_file
from helpers.data.images import Item
from helpers.network.probe import Probe
from helpers.reliance.samples import pictures_of

FORMAT = "conceptbook audit"
VERSION = 1
TABLES = ("table", "edits", "by_input", "by_layer")
THUMBNAIL_SIDE = 128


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
    # "examples" has thumbnails by concept. "maps" has, for each row of the table, a few inputs with their maps.
    _pictures: dict[str, Any] = field(repr=False)

    def to_html(self, path: StrPath | None = None, *, beside: "AuditReport | None" = None) -> str:
        """One self-contained page, also written to `path` if that is given. `beside` adds another model's audit."""
        from helpers.plots import page

        reports = [self] if beside is None else [self, beside]
        html = page.document([report._for_page() for report in reports])
        if path is not None:
            with atomic(Path(path).expanduser()) as partial:
                partial.write_text(html, encoding="utf-8")
        return html

    def _repr_html_(self) -> str:
        from helpers.plots import page

        return page.fragment([self._for_page()])

    def _for_page(self) -> Any:
        from helpers.plots import page

        warnings = [text for text in self.provenance["warnings"] if not text.startswith("Concept")]
        return page.AuditContent(self.table, self.edits, self.provenance, warnings, **self._pictures)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write one JSON file, which holds the inputs' names and small copies of some of the images."""
        path = Path(path).expanduser()
        content = {
            "format": FORMAT,
            "format_version": VERSION,
            "provenance": self.provenance,
            **{name: getattr(self, name).to_dict("list") for name in TABLES},
            "pictures": self._pictures,
        }
        with locked(path.parent, "save", wait=True):
            if path.exists() and not overwrite:
                raise FileExistsError(f"{path} is there already. Choose another file, or pass overwrite=True.")
            write_json(path, content, indent=None)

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
        tables = {name: pd.DataFrame(content[name]) for name in TABLES}
        return cls(**tables, provenance=content["provenance"], _pictures=content["pictures"])


def thumbnails(probe: Probe, items: Sequence[Item]) -> list[str]:
    """Small copies of images as the model sees them, as JPEG files in base 64."""
    encoded = []
    for _, batch in probe.batches(items, "Thumbnails"):
        for picture in pictures_of(batch):
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            file = io.BytesIO()
            picture.save(file, "JPEG", quality=80)
            encoded.append(base64.b64encode(file.getvalue()).decode())
    return encoded
