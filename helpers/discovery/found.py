"""What `discover` returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from PIL import Image

from helpers.data.images import Images, ImageSet, items_of
from helpers.discovery.factors import Factors
from helpers.messages import check_choice
from helpers.network.probe import Probe
from helpers.reliance.background import positions
from helpers.reliance.thumbnails import pictures_of


@dataclass(frozen=True, eq=False)
class Discovery:
    """`table` has a row a concept, the most relied on first. docs/find-and-fix.md defines its columns.

    `crops` has each concept's clearest places, for `plots.gallery`. `concepts` has the inputs that show each most,
    paired with those that show it least, for `audit` and `erase`.
    """

    table: pd.DataFrame
    crops: dict[str, list[Image.Image]] = field(repr=False)
    concepts: dict[str, ImageSet] = field(repr=False)
    _probe: Probe = field(repr=False)
    _factors: Factors = field(repr=False)
    _columns: dict[str, tuple[int, float]] = field(repr=False)  # by name: which factor, and its usual amount

    def presence(self, images: Images) -> pd.DataFrame:
        """A row an image, in the order given, and a column a concept. 1 is as much as the inputs hold on average."""
        means = torch.cat([amounts.mean(1) for amounts in self._amounts(images)]).double().numpy()
        return pd.DataFrame({name: means[:, i] / usual for name, (i, usual) in self._columns.items()})

    def maps(self, concept: str, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """The images as the model sees them, and the concept's presence at each place, for `plots.heat_maps`."""
        check_choice("concept", concept, self._columns)
        (i, usual), grid = self._columns[concept], self._probe.geometry[self._probe.layers[0]].grid()
        maps = torch.cat([amounts[..., i] for amounts in self._amounts(images)]).reshape(-1, *grid) / usual
        views = [x for _, batch in self._probe.batches(items_of(images), "Pictures") for x in pictures_of(batch)]
        return np.array(views), maps.numpy()

    def _amounts(self, images: Images) -> Iterator[torch.Tensor]:
        [layer] = self._probe.layers
        for _, by_layer in self._probe.activations(items_of(images)):
            yield self._factors.amounts(positions(by_layer[layer], self._probe.geometry[layer])).cpu()

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, float_format="{:.2f}".format)
