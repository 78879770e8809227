"""A concept from the regions that show it: each image against itself with the region painted over."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import ExifTags, Image, ImageOps
from scipy import ndimage

from helpers.base.files import StrPath
from helpers.data import decoding
from helpers.data.concepts import Where, rows_where
from helpers.data.images import Images, ImageSet, Item, items_of, locate, opened
from helpers.data.tables import BLANKS, file_key, refuse, refuse_blanks

Concept = tuple[dict[str, ImageSet], ImageSet]

GRID = 128  # a region is kept, and its filling is computed, on this many cells a side
_CORNERS, _SIZES = ["xmin", "ymin", "xmax", "ymax"], ["x", "y", "width", "height"]


def from_masks(name: str, images: Images, masks: StrPath | Sequence[Any], *, value: Any = None) -> Concept:
    """Make a concept of the regions that masks mark.

    Returns `concepts, random`: the images, and their twins with the region painted over. Pass both on.

    masks: a folder of pictures that are named as their images, or a list of arrays, PIL images or paths in the
        images' order.
    value: the number, palette index or RGB colour that marks the concept. By default, all but zero and black do.
    """
    items = items_of(images)
    if isinstance(masks, str | PathLike):
        files = {mask.name: mask.path for mask in items_of(masks)}
        names = _by_image(list(files), items)
        if several := [own for own in names.values() if len(own) > 1]:
            raise ValueError(f"The masks {several[0]} are of one image. Keep one an image, in a folder of their own.")
        given: dict[int, Any] = {i: files[own[0]] for i, own in names.items()}
    elif len(masks) != len(items):
        raise ValueError(f"There are {len(items)} images, but {len(masks)} masks.")
    elif isinstance(images, str | PathLike):
        raise ValueError("A folder has no order to pair a list of masks with. Give a list of the images too.")
    else:
        given = dict(enumerate(masks))
    regions, stretched, unsure = {}, [], []
    for i, mask in given.items():
        size, region = _size(items[i]), _marked(mask, value, items[i])
        fits, fits_turned = (np.isclose(region.width / region.height, a / b, rtol=0.05) for a, b in (size, size[::-1]))
        if fits_turned and not fits:
            raise ValueError(
                f"{items[i]} is {size[0]} x {size[1]} when upright, but its mask is {region.width} x {region.height}. "
                "Turn the mask as a viewer shows the image."
            )
        if not fits:
            stretched.append(items[i])
        if (orientation := _orientation(items[i])) > 1 and (orientation < 5 or fits == fits_turned):
            unsure.append(items[i])
        regions[i] = _on_grid(region)
    _warn(stretched, "images have masks of another shape, which are stretched to fit")
    _warn(unsure, "images are turned by their EXIF tag, and their masks are taken to be of the upright picture")
    return _paired(name, items, regions)


def from_boxes(name: str, images: Images, table: StrPath, *, file: str, where: Where | None = None) -> Concept:
    """Make a concept of the regions that boxes mark, as `from_masks` does for masks.

    table: a file with a row for each box, in pixels: xmin, ymin, xmax, ymax, or x, y, width, height.
    file: the column of file names.
    where: the rows to use, such as {"class": "ruler"}.
    """
    items, path = items_of(images), locate(table)
    rows = rows_where(path, [file], where, _CORNERS + _SIZES)
    refuse_blanks(path, rows[file])
    boxes, regions = _corners(path, rows), {}
    for i, names in _by_image(list(rows[file][boxes.index].unique()), items).items():
        region = Image.new("L", _size(items[i]))
        for line, left, top, right, bottom in boxes[rows[file][boxes.index].isin(names)].itertuples():
            if left >= region.width or top >= region.height or min(right, bottom) <= 0:
                raise ValueError(
                    f"{path}, line {line}: the box lies outside {items[i]}, which is {region.width} x {region.height} "
                    "when upright. Were the images resized or turned?"
                )
            region.paste(255, (max(left, 0), max(top, 0), min(right, region.width), min(bottom, region.height)))
        regions[i] = _on_grid(region)
    turned = [items[i] for i in regions if _orientation(items[i]) > 1]
    _warn(turned, "images are turned by their EXIF tag, and their boxes are taken to be of the upright picture")
    return _paired(name, items, regions)


@dataclass(frozen=True)
class _Twin:
    """A list of one image, which is painted over when it is read."""

    item: Item
    region: np.ndarray

    def __getitem__(self, _: int) -> Any:
        entry = self.item.entry()
        picture = _painted_over(opened(entry.main), self.region)  # type: ignore[arg-type]
        return {entry.key: picture, **entry.others} if entry.key else (picture, *entry.rest)


class _SharedTwin(_Twin):
    thread_safe = True


def _painted_over(picture: Image.Image, region: np.ndarray) -> Image.Image:
    """With the nearest colours outside, blurred. A flat colour would leave edges, which a model sees as a shape."""
    nearest = ndimage.distance_transform_edt(region, return_distances=False, return_indices=True)
    small = np.asarray(picture.resize((GRID, GRID), Image.Resampling.BOX), np.float32)
    filling = Image.fromarray(ndimage.gaussian_filter(small[tuple(nearest)], (2, 2, 0)).round().astype(np.uint8))
    mask = Image.fromarray(region).resize(picture.size)
    return Image.composite(filling.resize(picture.size, Image.Resampling.BILINEAR), picture, mask)


def _paired(name: str, items: list[Item], regions: Mapping[int, np.ndarray]) -> Concept:
    shown, twins = [], []
    for i, item in enumerate(items):
        if i in regions and regions[i].any() and not regions[i].all():
            group = item.digest if item.group is None else item.group  # so that no split parts an image from its twin
            source = (_SharedTwin if item.shareable else _Twin)(item, regions[i])
            twins.append(Item(f"{item.name} without {name}", source, 0, group=group))
            shown.append(replace(item, group=group, twin=twins[-1]))
    if not shown:
        raise ValueError(f"Every region of {name!r} is empty or fills its image. For masks, say which value= marks it.")
    unmarked = [item for i, item in enumerate(items) if i not in regions or not regions[i].any()]
    _warn(unmarked, f"images have no region of {name!r}, and are not used", 4)
    _warn([items[i] for i in regions if regions[i].all()], f"images are all {name!r}, and are not used", 4)
    return {name: ImageSet(name, shown)}, ImageSet(f"without {name}", twins)


def _by_image(names: Sequence[str], items: Sequence[Item]) -> dict[int, list[str]]:
    """The names that stand for each image: the end of its path, whatever the extension, perhaps with "_mask" added."""
    endings, found, stray = defaultdict(set), defaultdict(list), []
    for i, item in enumerate(items):
        parts = _without_extension(str(item.path.absolute())).split("/") if item.path else []
        for start in range(len(parts)):
            endings["/".join(parts[start:])].add(i)
    for name in names:
        key = _without_extension(name)
        owners = endings[key] or endings[re.sub("[_-](mask|seg|segmentation)$", "", key)]
        if len({items[i].path for i in owners}) > 1:
            raise ValueError(f"{name} could be of {' or '.join(str(items[i]) for i in sorted(owners)[:2])}.")
        if owners:
            found[min(owners)].append(name)
        else:
            stray.append(name)
    if not found:
        raise ValueError(f"No region is named as an image is, subfolders included: compare {names[0]} with {items[0]}.")
    _warn(stray, "of the regions' file names have no image", 4)
    return found


def _without_extension(name: str) -> str:
    path = PurePosixPath(file_key(name).replace("\\", "/"))
    return str(path.with_suffix("") if path.suffix in decoding.SUFFIXES else path)


def _marked(mask: Any, value: Any, item: Item) -> Image.Image:
    """White where the mask marks the concept."""
    if isinstance(mask, str | PathLike):
        with decoding.naming(mask), Image.open(locate(mask)) as picture:
            return _marked(picture, value, item)
    values = _values(mask, value) if isinstance(mask, Image.Image) else np.asarray(mask).squeeze()
    if values.dtype.kind not in "biuf" or values.ndim < 2 or values.shape[2:] not in ((), (3,)):
        raise ValueError(f"The mask of {item} has shape {values.shape}. Give an array of numbers, (height, width).")
    values = np.atleast_3d(values)
    if value is not None:
        marked = (values == np.asarray(value)).all(2)
    else:  # fractions are probabilities, which are seldom quite zero
        marked = (values > (0.5 if values.dtype.kind == "f" else 0)).any(2)
    return Image.fromarray(marked).convert("L")


def _values(mask: Image.Image, value: Any) -> np.ndarray:
    """Zero for the background. Only what is opaque counts in a mask that is partly transparent."""
    is_lossy, mask = mask.format == "JPEG", ImageOps.exif_transpose(mask)
    if mask.mode.startswith(("I", "F")) or mask.mode == "P" and isinstance(value, int | np.integer):
        return np.asarray(mask)
    pixels = np.asarray(mask.convert("RGBA"))
    colours, is_opaque = pixels[..., :3], pixels[..., 3] > 0
    if value is None and not is_opaque.all():
        return is_opaque
    if mask.mode == "P" and value is None and (colours.any(2).all() or not colours.any()):
        return np.asarray(mask)  # the palette does not set a black background apart
    return colours.max(2) > colours.max() / 2 if is_lossy and value is None else colours


def _corners(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Whole pixels. A row whose four cells are blank says that its image has no box."""
    columns = next((four for four in (_CORNERS, _SIZES) if set(four) <= set(rows)), None)
    if not columns:
        raise ValueError(f"{path} needs the columns {', '.join(_CORNERS)}, or else {', '.join(_SIZES)}.")
    cells = rows[columns][~rows[columns].map(str.casefold).isin(BLANKS).all(axis=1)]
    boxes = cells.map(lambda cell: pd.to_numeric(cell.replace(",", "."), errors="coerce")).astype(float)
    for column in columns:
        refuse(path, cells[column], ~np.isfinite(boxes[column]), "Give a number of pixels.")
        is_unclear = cells[column].str.fullmatch(r"[1-9]\d?,\d{3}")
        refuse(path, cells[column], is_unclear, "Write it with no thousands separator, and a point for decimals.")
    if not boxes.max(axis=None) > 1:
        raise ValueError(f"{path} has no box in pixels. Multiply shares of the image by its width and height.")
    for start, end in zip(columns[:2], columns[2:], strict=True):
        if columns == _SIZES:
            boxes[end] += boxes[start]
        refuse(path, cells[end], boxes[end] <= boxes[start], "That leaves the box no area.")
    return np.floor(boxes[columns[:2]]).join(np.ceil(boxes[columns[2:]])).astype(int)


def _on_grid(region: Image.Image) -> np.ndarray:
    """Grown by a cell, since a mark's edge seldom ends at its mask."""
    return ndimage.binary_dilation(np.asarray(region.convert("F").resize((GRID, GRID), Image.Resampling.BOX)) > 0)


def _size(item: Item) -> tuple[int, int]:
    if isinstance(main := item.fetch(), torch.Tensor):
        raise TypeError("Regions are painted over in files or PIL images. For tensors, make the twins and use pairs.")
    return decoding.upright_size(main) if isinstance(main, Path) else main.size


def _orientation(item: Item) -> int:
    with suppress(OSError), Image.open(item.path or "") as picture:  # DICOM files and PIL images have no such tag
        return picture.getexif().get(ExifTags.Base.Orientation, 1)
    return 1


def _warn(cases: Sequence[object], problem: str, stacklevel: int = 3) -> None:
    if cases:
        warnings.warn(f"{len(cases)} {problem}, such as {cases[0]}.", stacklevel=stacklevel)
