"""A DICOM file as a viewer would show it."""

from pathlib import Path

import numpy as np
from PIL import Image

SUFFIXES = frozenset([".dcm", ".dicom", ".ima"])


def is_dicom(path: Path) -> bool:
    """By content too, since scanners write files with no extension. A DICOMDIR is an index, and no image."""
    with path.open("rb") as file:
        marked = file.read(132)[128:] == b"DICM"
    return path.suffix.lower() in SUFFIXES or marked and path.name.upper() != "DICOMDIR"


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
