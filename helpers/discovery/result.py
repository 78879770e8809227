"""What `ace` returns."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from helpers.data.images import ImageSet
from helpers.discovery.segments import Segment
from helpers.messages import check_choice
from helpers.scoring.result import TCAVResult


@dataclass(frozen=True, eq=False)
class ACEResult:
    """`table` has a row for each discovered concept and method, best first. docs/ace.md defines the columns.

    `segments` has a row for every segment of the discovery `images`, with its concept and its place. `inputs` are
    the images that were scored, and `tcav` is the whole TCAV result, with its CAVs.
    """

    table: pd.DataFrame
    segments: pd.DataFrame = field(repr=False)
    images: ImageSet = field(repr=False)
    inputs: ImageSet = field(repr=False)
    tcav: TCAVResult = field(repr=False)
    _segments: list[Segment] = field(repr=False)
    _patches: ImageSet = field(repr=False)

    def patches(self, concept: str) -> ImageSet:
        """A concept's segments as the network saw them, the most typical first."""
        rows = self._rows(concept)
        return self._patches[rows[rows.kept].sort_values("distance").index]

    def masks(self, concept: str) -> list[np.ndarray]:
        """For each of `images`, the pixels in any segment of the concept's cluster."""
        rows = self._rows(concept)
        masks = [np.zeros_like(self._segments[i].mask) for i in self.segments.drop_duplicates("image").index]
        for i, image in rows.image.items():
            masks[image] |= self._segments[i].mask
        return masks

    def _rows(self, concept: str) -> pd.DataFrame:
        check_choice("concept", concept, self.table.concept.unique())
        return self.segments[self.segments.concept == concept]
