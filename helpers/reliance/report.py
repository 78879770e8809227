"""What `audit` returns, and its file."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from PIL import Image

from helpers.base.files import StrPath, check_format, check_replaceable, write_bytes, write_json
from helpers.base.locks import locked
from helpers.base.messages import check_choice, check_file
from helpers.data.images import Item
from helpers.network.probe import Probe
from helpers.reliance.samples import MIN_AUC, pictures_of

if TYPE_CHECKING:
    from helpers.plots.page import AuditContent

FORMAT = "conceptbook audit"
VERSION = 1
TABLES = ("table", "edits", "by_input", "by_layer")
THUMBNAIL_SIDE = 128
# How the warnings begin that are known to name no image. Those about a concept are in the table's notes as well.
CONCEPT_WARNINGS = ("Concept '", 'Concept "', "Concepts '", 'Concepts "')
MODEL_WARNINGS = ("With only ", "The positions of ", "The model's accuracy ")


@dataclass(frozen=True, eq=False)
class AuditReport:
    """What `audit` returns. In a notebook, it shows as a page with sentences, a plot and pictures.

    table: a row for each target and concept, the most relied on first. docs/audit.md defines its columns.
    edits: a row for each target and edit of the pixels.
    by_input, by_layer: the reliance for each input, and at each layer that was tried.
    provenance: the model, data, settings, date, versions and warnings.
    """

    table: pd.DataFrame
    edits: pd.DataFrame = field(repr=False)
    by_input: pd.DataFrame = field(repr=False)
    by_layer: pd.DataFrame = field(repr=False)
    provenance: dict[str, Any] = field(repr=False)
    # "examples" has thumbnails by concept, and "random" some of the random images, which older files lack.
    # "maps" has, for each row of the table, a few inputs with their maps.
    _pictures: dict[str, Any] = field(repr=False)

    def maps(self, concept: str, target: str | int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Up to three inputs, as small pictures, and the concept's maps of them, for `plots.heat_maps`.

        Of the inputs in which the concept is present, they are those that it moves most. A map's peak is its input's
        amount of the concept, from 0 to 1. If it is present in none, there is one faint map. Both are empty if the
        layer has no grid. The default `target` is the table's first.
        """
        target = self.table.target.iloc[0] if target is None else target
        check_choice("concept", concept, self.table.concept.unique())
        if target not in set(self.table.target):
            raise ValueError(f"Unknown target {target!r}. Choose from {self.table.target.unique().tolist()}.")
        [row] = np.flatnonzero((self.table.concept == concept) & (self.table.target == target))
        shown = self._pictures["maps"][row]
        views = [np.array(Image.open(io.BytesIO(base64.b64decode(one["picture"])))) for one in shown]
        return np.array(views), np.array([one["map"] for one in shown]) / 100

    def to_html(
        self,
        path: StrPath | None = None,
        *,
        beside: "AuditReport | None" = None,
        pictures: bool = True,
        names: bool = False,
    ) -> str:
        """One self-contained page, also written to `path` if that is given. It replaces only another such page.

        beside: another model's audit, to show next to this one.
        pictures: whether the page holds small copies of some of the images.
        names: whether it holds images' names, which can be people's: on the pictures, and in warnings.
        """
        from helpers.plots import page

        reports = [self] if beside is None else [self, beside]
        html = page.document([report._for_page(pictures, names) for report in reports])
        if path is not None:
            write_bytes(Path(path).expanduser(), html.encode(), page.KIND)
        return html

    def _repr_html_(self) -> str:
        from helpers.plots import page

        return page.fragment([self._for_page(pictures=True, names=False)])

    def _for_page(self, pictures: bool, names: bool) -> "AuditContent":
        """The page is given only what it may show."""
        from helpers.plots.page import AuditContent

        warnings = [text for text in self.provenance["warnings"] if not text.startswith(CONCEPT_WARNINGS)]
        maps = self._maps_of_finds()
        if not names:
            maps = [[shown | {"input": ""} for shown in row] for row in maps]
            nameless = [text for text in warnings if text.startswith(MODEL_WARNINGS)]
            if n_hidden := len(warnings) - len(nameless):
                nameless.append(
                    f"Warnings about the sets of images, such as overlaps: {n_hidden}. They may name files, so they "
                    "show only with to_html(names=True)."
                )
            warnings = nameless
        return AuditContent(
            table=self.table.assign(detects=self.table.auc >= MIN_AUC),
            edits=self.edits,
            by_layer=self.by_layer.assign(detects=self.by_layer.auc >= MIN_AUC),
            provenance=self.provenance,
            warnings=warnings,
            examples=self._pictures["examples"] if pictures else {},
            random=self._pictures.get("random", []) if pictures else [],
            maps=maps if pictures else [],
        )

    def _maps_of_finds(self) -> list[list[dict[str, Any]]]:
        """Every picture holds a trace of every concept, whose map would look like a find."""
        present = self.by_input[self.by_input.present]
        found = set(zip(present.target, present.concept, present.input, strict=True))
        finds = []
        for row, maps in zip(self.table.itertuples(), self._pictures["maps"], strict=True):
            is_detected = row.auc >= MIN_AUC
            finds.append([one for one in maps if is_detected and (row.target, row.concept, one["input"]) in found])
        return finds

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write one JSON file, which holds the inputs' names and small copies of some of the images.

        With `overwrite`, it replaces a saved audit, but never a file of another kind.
        """
        path = Path(path).expanduser()
        content = {
            "format": FORMAT,
            "format_version": VERSION,
            "provenance": self.provenance,
            **{name: getattr(self, name).to_dict("list") for name in TABLES},
            "pictures": self._pictures,
        }
        with locked(path.parent, "save", wait=True):
            check_replaceable(path, FORMAT)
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
