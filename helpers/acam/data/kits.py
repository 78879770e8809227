"""KiTS: axial CT slices through the kidneys, with dense masks."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from helpers.acam.data.annotated import BACKGROUND, ConceptData, Example, Vocabulary
from helpers.messages import progress

TISSUES = ("kidney", "tumour", "cyst")  # 1, 2 and 3 in a segmentation; only KiTS21 and later have cysts
WINDOW = (-150, 250)  # Hounsfield units: the usual window for the abdomen
N_SLICES, MAX_A_CASE, SIDE = 10_000, 60, 256


def load_kits(folder: Path, n_classes: int | None) -> ConceptData:
    """Evenly spaced slices of each case that show any of the tissues. The class is whether a slice shows a tumour."""
    import nibabel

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
            files: list[Any] = [nibabel.load(str(path)) for path in (case / "imaging.nii.gz", outlines[case])]
            scan, tissue = (np.asanyarray(file.dataobj) for file in files)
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


def _masks(codes: np.ndarray) -> dict[int, np.ndarray]:
    return {i: codes == i + 1 for i in range(len(TISSUES))}
