"""Decode an image file to the upright 8-bit RGB picture that it shows. Pillow and pydicom do the work."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from helpers.base.digests import file_digest
from helpers.base.messages import needs_extra

DICOM_SUFFIXES = frozenset([".dcm", ".dicom", ".ima"])
SUFFIXES = DICOM_SUFFIXES | frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"]
)
MAX_PIXELS = 64_000_000

_Tag = ExifTags.Base


def decode(path: Path) -> Image.Image:
    with open_image(path) as image:
        return to_rgb(image)


def inspect(path: Path) -> str:
    """The digest of a file, after the cheapest read that shows that `decode` will take it."""
    digest = file_digest(path)
    with open_image(path) as image:
        if _is_deep_grey(image) or _is_deep_colour(image):
            to_rgb(image)
        elif image.format == "PNG":
            image.verify()
        else:
            image.draft(None, (1, 1))  # a JPEG is then read at an eighth of its size
            image.load()
    return digest


def is_image(path: Path) -> bool:
    """Judge by the extension or, for a DICOM file that is named by its number, by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    return not path.suffix.strip(".0123456789") and path.is_file() and _is_dicom(path)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The picture as it is stored. Whatever goes wrong within the block names the file."""
    # Given a name and not an open file, Pillow maps a turned TIFF to memory with the wrong width.
    with naming(path), path.open("rb") as file:
        image = _read_dicom(path) if _is_dicom(path) else Image.open(file)
        _check_size(image.width, image.height)
        yield image


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the image's name in whatever goes wrong with it."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ValueError(f"{source} is past the limit of {MAX_PIXELS:,} pixels. Scale it down.") from error
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"{source} is corrupt, or is not an image. Remove or replace it.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ValueError(f"Cannot read the image {source}: {error}") from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def to_rgb(stored: Image.Image) -> Image.Image:
    _check_size(stored.width, stored.height)
    is_deep_colour = _is_deep_colour(stored)  # this shows only until the pixels are loaded
    image = upright(stored)
    if _is_deep_grey(image):
        image = _to_8_bits(np.asarray(image), getattr(stored, "tag_v2", {}))
    elif is_deep_colour:  # of which Pillow keeps the upper 8 bits
        _check_depth(256 * np.asarray(image.convert("RGB"), np.uint16))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


# Turned pictures


def upright(image: Image.Image) -> Image.Image:
    """A copy, turned as its EXIF tag says. It keeps no other tag, since Pillow fails to write odd ones back."""
    copy = image.copy()  # loading has turned a TIFF already, and dropped its tag
    copy.info = {key: value for key, value in image.info.items() if key == "transparency"}
    copy.getexif()[_Tag.Orientation] = orientation(image)
    ImageOps.exif_transpose(copy, in_place=True)
    return copy


def orientation(image: Image.Image) -> int:
    return image.getexif().get(_Tag.Orientation, 1)


def upright_size(path: Path) -> tuple[int, int]:
    """The width and height of what `decode` gives."""
    with open_image(path) as image:
        is_on_its_side = orientation(image) in (5, 6, 7, 8) and image.format != "TIFF"  # whose size is upright already
        return (image.height, image.width) if is_on_its_side else image.size


# More than 8 bits


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    if _is_deep_grey(image):
        return False
    if 16 not in tags.get(_Tag.BitsPerSample, ()):
        return any(re.search(";16[BLN]", str(tile.args)) for tile in getattr(image, "tile", ()))
    if tags.get(_Tag.PlanarConfiguration) == 2 and tags.get(_Tag.Compression, 1) == 1:
        raise ValueError("Pillow scrambles a 16-bit TIFF that keeps its colours in separate planes. Save it as PNG.")
    return True


def _to_8_bits(values: np.ndarray, tiff_tags: Any) -> Image.Image:
    """White is what the format says, and never depends on the picture, so that one value is one shade in a set."""
    bits = 12 if tiff_tags.get(_Tag.BitsPerSample) == (12,) else 16
    white = 1 if values.dtype.kind == "f" else 2**bits - 1
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(
            f"its values run from {values.min()} to {values.max()}, and not from 0 to {white}. "
            "Convert the whole set to 8 bits, with one scale for all its images."
        )
    if white == 65535 and (values % 257).any():  # or else they are 8-bit values, spread over 16 bits
        _check_depth(values)
    shades = np.rint(values * (255 / white)).astype(np.uint8)
    zero_is_white = tiff_tags.get(_Tag.PhotometricInterpretation) == 0  # Pillow sees to that only in 8 bits
    return Image.fromarray(255 - shades if zero_is_white else shades)


def _check_depth(values: np.ndarray) -> None:
    """Scanners put 12 bits in 16 without saying so. One picture cannot show whether it is such a scan, or just dark."""
    unsaturated = values[values < 255 * 256]  # a banner or a marker, burnt in at full white, does not count
    if unsaturated.size and np.quantile(unsaturated, 0.98) < 2**14:  # nor does a hot pixel
        raise ValueError(
            "it has 16 bits, but next to no value needs more than 14, so it would be nearly black. The file does not "
            "say which value is white. Convert the whole set to 8 bits, with one scale for all its images: for a "
            "12-bit detector, divide by 16."
        )


# DICOM


def _is_dicom(path: Path) -> bool:
    """Judge by content too, since scanners write files with no extension. A DICOMDIR is an index, and no image."""
    with path.open("rb") as file:
        is_marked = file.read(132)[128:] == b"DICM"
    return path.suffix.lower() in DICOM_SUFFIXES or (is_marked and path.name.upper() != "DICOMDIR")


def _read_dicom(path: Path) -> Image.Image:
    """The picture as a viewer would show it."""
    with needs_extra("medical"):
        import pydicom

    try:
        scan = pydicom.dcmread(path)
        _check_size(scan.Columns, scan.Rows)
        n_frames = int(scan.get("NumberOfFrames") or 1)
        if n_frames > 1:
            raise ValueError(f"it holds {n_frames} frames. Save the one that you want as a file of its own.")
        is_grey = scan.PhotometricInterpretation.startswith("MONOCHROME")
        return Image.fromarray(_dicom_shades(scan) if is_grey else _dicom_colours(scan))
    except (pydicom.errors.InvalidDicomError, AttributeError, RuntimeError, struct.error) as error:
        raise ValueError(f"it is not a DICOM image that pydicom can read. Export it as PNG. {error}") from error


def _dicom_colours(scan: Any) -> np.ndarray:
    from pydicom import pixels

    values = scan.pixel_array
    bits = scan.BitsStored
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, scan)
        bits = 8 * values.itemsize
    return np.rint(values * (255 / (2**bits - 1))).astype(np.uint8)


def _dicom_shades(scan: Any) -> np.ndarray:
    """Rescale the stored values, and spread them from black to white by the file's lookup table or first window."""
    from pydicom import pixels

    stored = scan.pixel_array
    _gather_display_tags(scan)
    values = pixels.apply_modality_lut(stored, scan)

    if scan.get("VOILUTSequence"):
        table = scan.VOILUTSequence[0]
        n_entries, first, _ = table.LUTDescriptor
        table.LUTDescriptor = [n_entries, first, 16]  # with 8, pydicom would cut the indices to 8 bits too
        values = pixels.apply_voi(values.round().astype(int), scan)
        # Tables often declare more bits than their entries use.
        entries = pixels.apply_voi(first + np.arange(n_entries or 2**16), scan)
        black, white = 0, 2 ** int(entries.max()).bit_length() - 1
    elif scan.get("WindowWidth") and "WindowCenter" in scan:
        with np.errstate(over="ignore"):
            values = pixels.apply_windowing(values, scan)
            black, white = pixels.apply_windowing(np.array([-1e12, 1e12]), scan)
    elif stored.dtype.kind == "u":  # all that its bits can hold, so that one value is one shade in a set
        if scan.BitsStored >= 16:
            _check_depth(stored[~_is_padding(stored, scan)] >> (scan.BitsStored - 16))
        black, white = sorted(pixels.apply_modality_lut(np.array([0, 2**scan.BitsStored - 1]), scan))
    else:  # signed values have no black of their own
        picture = values[~_is_padding(stored, scan)]
        black, white = (picture.min(), picture.max()) if picture.size else (0, 0)

    shades = (values.astype(float) - float(black)) / (float(white) - float(black) or 1)
    if scan.PhotometricInterpretation == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE":
        shades = 1 - shades
    return np.rint(255 * shades.clip(0, 1)).astype(np.uint8)


def _gather_display_tags(scan: Any) -> None:
    """Put the tags where pydicom looks. An enhanced file nests them, and an anonymiser leaves some empty."""
    for groups in "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence":
        for group in scan.get(groups) or []:
            for nested in "PixelValueTransformationSequence", "FrameVOILUTSequence":
                if group.get(nested):
                    scan.update(group.get(nested)[0])
    for name in "RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "VOILUTFunction":
        if name in scan and scan[name].is_empty:
            del scan[name]


def _is_padding(stored: np.ndarray, scan: Any) -> np.ndarray:
    """The border that the header declares to be no part of the picture."""
    limits = [scan.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # A signed value is often written as unsigned, which the cast undoes.
    ends = np.array([limit for limit in limits if limit is not None], int).astype(stored.dtype)
    return (ends.min() <= stored) & (stored <= ends.max()) if ends.size else np.zeros(stored.shape, bool)
