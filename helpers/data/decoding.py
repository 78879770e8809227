"""From an image file, however it was saved, to the upright 8-bit RGB picture that it shows."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

# A DICOM file as a viewer would show it.

DICOM_SUFFIXES = frozenset([".dcm", ".dicom", ".ima"])


def is_dicom(path: Path) -> bool:
    """By content too, since scanners write files with no extension. A DICOMDIR is an index, and no image."""
    with path.open("rb") as file:
        marked = file.read(132)[128:] == b"DICM"
    return path.suffix.lower() in DICOM_SUFFIXES or marked and path.name.upper() != "DICOMDIR"


def read_dicom(path: Path, max_pixels: int) -> Image.Image:
    """Rescaled, windowed (from darkest to brightest, if the file names no window), and inverted if MONOCHROME1."""
    import pydicom
    from pydicom import pixels

    try:
        file = pydicom.dcmread(path)
        if file.Rows * file.Columns > max_pixels:
            raise Image.DecompressionBombError
        if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
            raise ValueError(f"it holds {frames} frames. Save the one that you want as a file of its own.")
        values, kind = file.pixel_array, file.PhotometricInterpretation
        if not kind.startswith("MONOCHROME"):
            values = pixels.apply_color_lut(values, file) if kind == "PALETTE COLOR" else values
            return Image.fromarray((values >> 8 * (values.itemsize - 1)).astype(np.uint8))
        values = pixels.apply_modality_lut(values, file)
        ends = np.array([values.min(), values.max()])
        if file.get("VOILUTSequence"):
            values = pixels.apply_voi(values.round().astype(int), file)
            ends = np.array([0, 2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1])
        elif file.get("WindowWidth") and file.get("WindowCenter") is not None:
            with np.errstate(over="ignore"):
                values, ends = (pixels.apply_windowing(x, file) for x in (values, np.array([-1e12, 1e12])))
    except (pydicom.errors.InvalidDicomError, AttributeError, RuntimeError) as error:
        raise ValueError(f"it is not a DICOM image that pydicom can read. {error}") from error
    shade = (values.astype(float) - float(ends[0])) / (float(ends[1]) - float(ends[0]) or 1)
    return Image.fromarray(np.rint(255 * (1 - shade if kind == "MONOCHROME1" else shade).clip(0, 1)).astype(np.uint8))


SUFFIXES = DICOM_SUFFIXES | frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"]
)
MAX_PIXELS = 64_000_000


def decode(path: Path) -> Image.Image:
    with naming(path), _open(path) as image:
        return to_rgb(image)


def decode_mask(path: Path) -> np.ndarray:
    """What is opaque or, in a picture that is all opaque, bright: over half of its largest value, be that 1 or 255."""
    with naming(path), _open(path) as image:
        _check_size(image)
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith(("I", "F")):
            shade = np.asarray(upright)
        else:
            pixels = np.asarray(upright.convert("RGBA"))
            shade = pixels[..., 3] if pixels[..., 3].min() < 255 else pixels[..., :3].max(-1)
    return shade > shade.max() / 2


def upright_size(path: Path) -> tuple[int, int]:
    with naming(path), _open(path) as image:
        return image.size[::-1] if image.getexif().get(ExifTags.Base.Orientation, 1) > 4 else image.size


def inspect(path: Path) -> str:
    """The digest of a file, after the cheapest read that shows it to be whole."""
    content = path.read_bytes()
    with naming(path), _open(path) as image:
        _check_size(image)
        if image.format == "PNG":
            image.verify()
        else:
            image.draft(None, (1, 1))  # a JPEG is then read at an eighth of its size
            image.load()
    return hashlib.sha256(content).hexdigest()


def to_rgb(image: Image.Image) -> Image.Image:
    _check_size(image)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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


def is_image(path: Path) -> bool:
    """By its extension, or for a DICOM file named by its number, by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    return not path.suffix.strip(".0123456789") and path.is_file() and is_dicom(path)


def _open(path: Path) -> Image.Image:
    return read_dicom(path, MAX_PIXELS) if is_dicom(path) else Image.open(path)


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _to_8_bits(values: np.ndarray) -> Image.Image:
    """Deep greyscale rarely states its range. Scanners put 12 bits in 16, which would otherwise come out black."""
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= 65535:
        raise ValueError(f"its values run from {low} to {high}. Rescale them to 0-255 or 0-65535.")
    if values.dtype.kind == "f" and high <= 1:
        white = 1
    elif not (values % 257).any():  # 8-bit values, spread over 16 bits
        white = 65535
    else:
        bulk = np.quantile(values, 0.98)  # a hot pixel, or a marker burnt in at full white, does not count
        white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if bulk < 2**bits)
        if white < 65535:
            warnings.warn(
                f"Some greyscale images have next to no value over {white}, which is taken as white. "
                "If they are just dark, convert the set to 8 bits yourself.",
                stacklevel=1,
            )
    return Image.fromarray(np.rint(values * (255 / white)).clip(max=255).astype(np.uint8))
