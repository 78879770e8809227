"""Read masks and boxes, and make a concept of their regions: each image against itself with the region painted over."""

import re
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import ndimage

from helpers.base.files import StrPath
from helpers.data import decoding, tables
from helpers.data.concepts import Where, rows_where
from helpers.data.images import Images, ImageSet, Item, items_of, locate, opened

ConceptAndRandom = tuple[dict[str, ImageSet], ImageSet]

GRID = 128  # a region is kept, and its filling is computed, on this many cells a side
_CORNERS = ["xmin", "ymin", "xmax", "ymax"]
_SIZES = ["x", "y", "width", "height"]


def from_masks(name: str, images: Images, masks: StrPath | Sequence[Any], *, value: Any = None) -> ConceptAndRandom:
    """Make a concept of the regions that masks mark.

    Returns `concepts, random`: the images, and their twins with the region painted over. Pass both on.

    masks: a folder of pictures that are named as their images, or a list of arrays, PIL images or paths in the
        images' order.
    value: the number, palette index or RGB colour that marks the concept. By default, all but zero and black do.
    """
    items = items_of(images)
    given: Mapping[int, Any]
    if isinstance(masks, str | PathLike):
        given = match_masks(masks, [item.path for item in items])
    elif len(masks) != len(items):
        raise ValueError(f"There are {len(items)} images, but {len(masks)} masks.")
    elif isinstance(images, str | PathLike):
        raise ValueError("A folder has no order to pair a list of masks with. Give a list of the images too.")
    else:
        given = dict(enumerate(masks))

    regions = {}
    look_inverted = []
    for i, mask in given.items():
        width, height = _size(items[i])
        region = read_mask(mask, value)
        check_shape(items[i], (width, height), (region.shape[1], region.shape[0]))
        if _orientation(mask) != _orientation(_file(items[i])):  # or else the two are turned together
            _refuse_hidden_turn(items[i])
        if value is None:
            look_inverted.append(looks_inverted(mask, region))
        regions[i] = _on_grid(Image.fromarray(region).convert("L"))

    refuse_inverted(name, look_inverted)
    return _with_twins(name, items, regions)


def from_boxes(name: str, images: Images, table: StrPath, *, file: str, where: Where | None = None) -> ConceptAndRandom:
    """Make a concept of the regions that boxes mark, as `from_masks` does for masks.

    table: a file with a row for each box, in pixels: xmin, ymin, xmax, ymax, or x, y, width, height.
    file: the column of file names.
    where: the rows to use, such as {"class": "ruler"}.
    """
    items = items_of(images)
    path = locate(table)
    rows = rows_where(path, [file], where)
    tables.refuse_blanks(path, rows[file])
    boxes = _read_boxes(path, rows)
    lines_of = boxes.groupby(rows[file], sort=False).groups

    regions = {}
    turned = []
    for i, names in _match_names(list(lines_of), [item.path for item in items]).items():
        width, height = _size(items[i])
        _refuse_hidden_turn(items[i])
        is_turned = _orientation(_file(items[i])) > 1
        if is_turned:
            turned.append(items[i])
        region = Image.new("L", (width, height))
        for box in pd.concat([boxes.loc[lines_of[own]] for own in names]).itertuples():
            is_outside = box.left >= width or box.top >= height or box.right <= 0 or box.bottom <= 0
            fits_upright = box.right <= width and box.bottom <= height
            fits_as_stored = is_turned and box.right <= height and box.bottom <= width
            if is_outside or (fits_as_stored and not fits_upright):
                raise ValueError(
                    f"{path}, line {box.Index}: the box lies outside {items[i]}, which is {width} x {height} "
                    "when upright. Were the images resized or turned?"
                )
            region.paste(255, (max(box.left, 0), max(box.top, 0), min(box.right, width), min(box.bottom, height)))
        regions[i] = _on_grid(region)

    _warn(turned, "images are turned by their EXIF tag, and their boxes are taken to be of the upright picture")
    return _with_twins(name, items, regions)


# Reading masks


def read_mask(mask: Any, value: Any = None, *, soft: bool = False) -> np.ndarray:
    """(height, width): whether a file, a PIL image or an array marks each pixel of the upright picture.

    value: the number, palette index or RGB colour that marks. By default, all but zero and black do.
    soft: only what is over half as bright, or as opaque, as the most marks. A JPEG is always read so, for its noise.
    """
    if isinstance(mask, str | PathLike):
        with decoding.open_image(locate(mask)) as picture:
            return read_mask(picture, value, soft=soft)

    if isinstance(mask, Image.Image):
        soft = soft or mask.format == "JPEG"
        values = _mask_values(decoding.upright(mask), value)
    else:
        values = np.asarray(mask).squeeze()
    if values.dtype.kind not in "biuf" or values.ndim < 2 or values.shape[2:] not in ((), (3,)):
        raise ValueError(f"A mask has shape {values.shape}. Give an array of numbers, (height, width).")
    values = np.atleast_3d(values)  # (height, width, 1 or 3)

    if soft and (value is None or np.array_equal(value, 0) or np.array_equal(value, 255)):
        is_bright = values.max(2) > values.max() / 2
        return ~is_bright if value == 0 else is_bright
    if value is not None:
        return (values == np.asarray(value)).all(2)
    threshold = 0.5 if values.dtype.kind == "f" else 0  # fractions are probabilities, which are seldom quite zero
    return (values > threshold).any(2)


def _mask_values(mask: Image.Image, value: Any) -> np.ndarray:
    """A picture's numbers, palette indices, opacity or colours: whichever of them tells the region."""
    has_palette = mask.mode == "P"
    if mask.mode.startswith(("I", "F")) or (has_palette and isinstance(value, int | np.integer)):
        return np.asarray(mask)
    pixels = np.asarray(mask.convert("RGBA"))
    colours = pixels[..., :3]
    opacity = pixels[..., 3]
    if value is not None:
        return colours
    if not opacity.all():
        return opacity
    is_black = ~colours.any(2)
    if has_palette and (is_black.all() or not is_black.any()):  # the palette does not set a black background apart
        return np.asarray(mask)
    return colours


def looks_inverted(mask: Any, region: np.ndarray) -> bool | None:
    """Whether the region is more like a background than the rest is, by its shares of the edge and of the area."""
    if region.all() or not region.any():
        return None
    edge = np.concatenate([region[0], region[-1], region[:, 0], region[:, -1]])
    return bool(edge.mean() + region.mean() > 1) and not _leaves_no_doubt(mask)


def _leaves_no_doubt(mask: Any) -> bool:
    """Booleans, probabilities and transparency say what they mark."""
    if isinstance(mask, str | PathLike):
        with decoding.open_image(locate(mask)) as picture:
            return _leaves_no_doubt(picture)
    if isinstance(mask, Image.Image):
        return not np.asarray(mask.convert("RGBA"))[..., 3].all()
    return np.asarray(mask).dtype.kind in "bf"


def refuse_inverted(name: str, look_inverted: Sequence[bool | None]) -> None:
    """`look_inverted` has what `looks_inverted` says of each of a concept's masks."""
    if look_inverted.count(True) > look_inverted.count(False):
        raise ValueError(
            f"Most masks of {name!r} are bright over most of their edge or area, as black on white is. Invert them, or "
            "give from_masks value=0. If the bright part really is the concept, make the rest transparent, or give "
            "from_masks its value, such as value=255."
        )


def check_shape(image: object, size: tuple[int, int], mask_size: tuple[int, int]) -> None:
    """Refuse a mask whose proportions are not its image's. It may have been turned, cropped, padded or squeezed."""
    if not _same_shape(size, mask_size):
        is_turned = _same_shape(size, (mask_size[1], mask_size[0]))
        advice = "Turn the mask as a viewer shows the image." if is_turned else "Give the mask the image's shape."
        raise ValueError(
            f"{image} is {size[0]} x {size[1]} when upright, but its mask is {mask_size[0]} x {mask_size[1]}. {advice}"
        )


def _same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return bool(np.isclose(b[0] / b[1], a[0] / a[1], rtol=0.05))


def match_masks(folder: StrPath, images: Sequence[Path | None], *, required: bool = True) -> dict[int, Path]:
    """The mask in `folder` of each image that has one, by the image's position. If `required`, some image must."""
    files = {mask.name: mask.path for mask in items_of(folder) if mask.path}
    matched = _match_names(list(files), images, required)
    for names in matched.values():
        if len(names) > 1:
            raise ValueError(f"The masks {names} are of one image. Keep one an image, in a folder of their own.")
    return {i: files[names[0]] for i, names in matched.items()}


def _match_names(names: Sequence[str], images: Sequence[Path | None], required: bool = True) -> dict[int, list[str]]:
    """The names that stand for each image: the end of its path, whatever the extension, perhaps with "_mask" added."""
    ending_in = defaultdict(list)
    for i, image in enumerate(images):
        parts = _without_extension(str(image.absolute())).split("/") if image else []
        for start in range(len(parts)):
            ending_in["/".join(parts[start:])].append(i)

    matched = defaultdict(list)
    stray = []
    for name in names:
        key = _without_extension(name)
        owners = ending_in[key] or ending_in[re.sub("[_-](mask|seg|segmentation)$", "", key)]
        # Where only case tells two images apart, the exact spelling wins.
        owners = [i for i in owners if Path(str(images[i])).stem == Path(name).stem] or owners
        if len({images[i] for i in owners}) > 1:
            raise ValueError(f"{name} could be of {' or '.join(str(images[i]) for i in owners[:2])}.")
        if owners:
            matched[owners[0]].append(name)
        else:
            stray.append(name)
    if required and not matched:
        raise ValueError(
            f"No region is named as an image is, subfolders included: compare {names[0]} with "
            f"{images[0] or 'images that are no files'}."
        )
    _warn(stray, "of the regions' file names have no image")
    return matched


def _without_extension(name: str) -> str:
    path = PurePosixPath(tables.file_key(name).replace("\\", "/"))
    return str(path.with_suffix("") if path.suffix in decoding.SUFFIXES else path)


# Reading boxes


def _read_boxes(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Each box's left, top, right and bottom, in whole pixels. Four blank cells say that an image has no box."""
    rows = rows.rename(columns=tables.plain)
    columns = _CORNERS if set(_CORNERS) <= set(rows) else _SIZES
    if not set(columns) <= set(rows):
        raise ValueError(f"{path} needs the columns {', '.join(_CORNERS)}, or else {', '.join(_SIZES)}.")
    cells = rows[columns]
    if cells.columns.has_duplicates:
        raise ValueError(f"{path} has two columns for one of {', '.join(columns)}.")
    cells = cells[~cells.map(str.casefold).isin(tables.BLANKS).all(axis=1)]
    if cells.empty:
        raise ValueError(f"{path} has no box.")

    numbers = cells.replace(",", ".", regex=True).apply(pd.to_numeric, errors="coerce").astype(float)
    for column in columns:
        tables.refuse(path, cells[column], ~np.isfinite(numbers[column]), "Give a number of pixels.")
        is_unclear = cells[column].str.fullmatch(r"[1-9]\d?,\d{3}")
        tables.refuse(path, cells[column], is_unclear, "Write it with no thousands separator, and a decimal point.")
    advice = "The box is not in pixels. Multiply shares of the image by its width and height."
    tables.refuse(path, cells[columns[2]], numbers.max(axis=1) < 2, advice)  # a share may pass the edge a little

    left, top, right, bottom = (numbers[column] for column in columns)
    if columns == _SIZES:
        right = left + right
        bottom = top + bottom
    tables.refuse(path, cells[columns[2]], right <= left, "That leaves the box no area.")
    tables.refuse(path, cells[columns[3]], bottom <= top, "That leaves the box no area.")
    corners = {"left": np.floor(left), "top": np.floor(top), "right": np.ceil(right), "bottom": np.ceil(bottom)}
    return pd.DataFrame(corners).astype(int)


# Painting regions over


def _with_twins(name: str, items: list[Item], regions: Mapping[int, np.ndarray]) -> ConceptAndRandom:
    shown, twins, unmarked, filled = [], [], [], []
    for i, item in enumerate(items):
        if i not in regions or not regions[i].any():
            unmarked.append(item)
        elif regions[i].all():
            filled.append(item)
        else:
            # They share a group, so that no split parts an image from its twin.
            group = item.digest if item.group is None else item.group
            source = _PaintedOver(item, regions[i])
            twin = Item(f"{item.name} without {name}", source, 0, group=group, made_from=item.path)
            twins.append(twin)
            shown.append(replace(item, group=group, twin=twin))
    if not shown:
        raise ValueError(f"Every region of {name!r} is empty or fills its image. For masks, say which value= marks it.")
    _warn(unmarked, f"images have no region of {name!r}, and are not used")
    _warn(filled, f"images are all {name!r}, and are not used")
    return {name: ImageSet(name, shown)}, ImageSet(f"without {name}", twins)


@dataclass(frozen=True)
class _PaintedOver:
    """A list of one image, whose region is painted over when it is read."""

    item: Item
    region: np.ndarray  # (GRID, GRID)

    @property
    def thread_safe(self) -> bool:
        return self.item.shareable

    def __getitem__(self, _: int) -> Any:
        entry = self.item.entry()
        picture = opened(entry.main)
        assert isinstance(picture, Image.Image)
        painted = _paint_over(picture, self.region)
        return {entry.key: painted, **entry.others} if entry.key else (painted, *entry.rest)


def _paint_over(picture: Image.Image, region: np.ndarray) -> Image.Image:
    """Use the nearest colours outside, blurred. A flat colour would leave edges, which a model sees as a shape."""
    small = np.asarray(picture.resize((GRID, GRID), Image.Resampling.BOX), np.float32)  # (GRID, GRID, 3)
    rows, columns = ndimage.distance_transform_edt(region, return_distances=False, return_indices=True)
    blurred = ndimage.gaussian_filter(small[rows, columns], (2, 2, 0))
    filling = Image.fromarray(blurred.round().astype(np.uint8)).resize(picture.size, Image.Resampling.BILINEAR)
    return Image.composite(filling, picture, Image.fromarray(region).resize(picture.size))


def _on_grid(region: Image.Image) -> np.ndarray:
    """(GRID, GRID): the cells that the region touches, grown by one, since a mark's edge seldom ends at its mask."""
    cover = np.asarray(region.convert("F").resize((GRID, GRID), Image.Resampling.BOX))
    return ndimage.binary_dilation(cover > 0)


def _size(item: Item) -> tuple[int, int]:
    main = item.fetch()
    if isinstance(main, torch.Tensor):
        raise TypeError("Regions are painted over in files or PIL images. For tensors, make the twins and use pairs.")
    return decoding.upright_size(main) if isinstance(main, Path) else main.size


def _orientation(source: Any) -> int:
    """The EXIF orientation of a file or a PIL image. It is 1 for whatever is not turned."""
    if isinstance(source, str | PathLike):
        with decoding.open_image(locate(source)) as picture:
            return decoding.orientation(picture)
    return decoding.orientation(source) if isinstance(source, Image.Image) else 1


def _refuse_hidden_turn(item: Item) -> None:
    """A region's shape can show a quarter turn, unless the image is square. It never shows a half turn or a flip."""
    width, height = _size(item)
    orientation = _orientation(_file(item))
    if orientation in (2, 3, 4) or (orientation > 4 and _same_shape((width, height), (height, width))):
        raise ValueError(
            f"{item} is turned by its EXIF tag, and nothing shows whether its region was drawn before or after the "
            "turn. Save it without the tag, the way up that the region was drawn: PIL.ImageOps.exif_transpose gives "
            "what a viewer shows."
        )


def _file(item: Item) -> Path | None:
    return item.path if item.path and item.path.is_file() else None


def _warn(cases: Sequence[object], problem: str) -> None:
    if cases:
        warnings.warn(f"{len(cases)} {problem}, such as {cases[0]}.", stacklevel=3)
