"""KiTS: axial CT slices through the kidneys, with dense masks."""

import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from helpers.acam.data.annotated import BACKGROUND, ConceptData, Example, Vocabulary
from helpers.base.messages import progress

TISSUES = ("kidney", "tumour", "cyst")  # 1, 2 and 3 in a segmentation; only KiTS21 and later have cysts
WINDOW = (-150, 250)  # Hounsfield units: the usual window for the abdomen
N_SLICES, MAX_A_CASE, SIDE = 10_000, 60, 256
MAX_VOXELS = 600_000_000  # over 2,000 slices of 512 x 512


def load_kits(folder: Path, n_classes: int | None) -> ConceptData:
    """Evenly spaced slices of each case that show any of the tissues. The class is whether a slice shows a tumour."""
    cases = sorted(path for path in folder.rglob("case_*") if path.is_dir())
    outlines = {
        case: next((p for p in (case / "segmentation.nii.gz", case / "aggregated_MAJ_seg.nii.gz") if p.exists()), None)
        for case in cases
    }
    whole = [case for case in cases if outlines[case] and (case / "imaging.nii.gz").exists()]
    if not whole:
        raise FileNotFoundError(f"No case_NNNNN folder in {folder} has both imaging.nii.gz and segmentation.nii.gz.")
    if len(whole) < len(cases):
        warnings.warn(
            f"{len(cases) - len(whole)} of {len(cases)} cases lack their scan or its segmentation.", stacklevel=3
        )
    examples = []
    with progress("Reading scans", len(whole), "case") as bar:
        for case in whole:
            scan, tissue = _volume(case / "imaging.nii.gz"), _volume(outlines[case])
            if scan.shape != tissue.shape:
                raise ValueError(f"In {case}, the scan has shape {scan.shape}, but its segmentation {tissue.shape}.")
            shown = np.flatnonzero(tissue.any((1, 2)))
            n = min(len(shown), MAX_A_CASE, -(-N_SLICES // len(whole)))
            for i in shown[((np.arange(n) + 0.5) * len(shown) / max(n, 1)).astype(int)]:
                shade = np.rint(np.interp(scan[i], WINDOW, (0, 255))).astype(np.uint8)
                picture = Image.fromarray(shade).resize((SIDE, SIDE))
                codes = np.asarray(
                    Image.fromarray(tissue[i].astype(np.uint8)).resize((SIDE, SIDE), Image.Resampling.NEAREST)
                )
                label, load = int((codes == 2).any()), partial(Image.Image.convert, picture, "RGB")
                examples.append(
                    Example(
                        f"{case.name} slice {i}",
                        load,
                        label,
                        np.zeros(0, bool),
                        group=case.name,
                        masks=partial(_masks, codes),
                    )
                )
            bar.update()
    return ConceptData("KiTS, split by case", Vocabulary(("no tumour", "tumour"), (), (*TISSUES, BACKGROUND)), examples)


def _volume(path: Path | None) -> np.ndarray:
    import nibabel.filebasedimages
    import nibabel.openers

    try:
        file: Any = nibabel.load(str(path))
        if len(file.shape) != 3 or math.prod(file.shape) > MAX_VOXELS:
            raise ValueError(f"it has shape {file.shape}, and the limit is three axes and {MAX_VOXELS:,} voxels.")
        # nibabel makes room for all that the header claims before it reads any of it.
        with nibabel.openers.ImageOpener(str(path)) as stream:
            stream.seek(file.dataobj.offset + math.prod(file.shape) * file.get_data_dtype().itemsize - 1)
            if not stream.read(1):
                raise EOFError(f"it holds fewer voxels than its shape {file.shape} needs. Copy it again.")
        return np.asanyarray(file.dataobj)
    except (ValueError, OSError, EOFError, nibabel.filebasedimages.ImageFileError) as error:
        raise ValueError(f"Cannot read the scan {path}: {error}") from None


def _masks(codes: np.ndarray) -> dict[int, np.ndarray]:
    return {i: codes == i + 1 for i in range(len(TISSUES))}
