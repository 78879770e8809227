"""The paper's five data sets, each read as its makers publish it."""

import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from helpers.acam.annotations import BACKGROUND, ConceptData, Example, Vocabulary
from helpers.acam.own import find_masks, on_disk
from helpers.base.messages import needs_extra, progress
from helpers.base.text import read_bytes, read_text
from helpers.data.decoding import decode, upright_size
from helpers.data.images import items_of

Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels

# CUB-200-2011

GLOBAL_SUBJECTS = ("size", "shape", "primary")  # an attribute's name is such as "has_bill_shape::hooked"
PARTS_OF_SUBJECT = {  # any other subject is the name of its part
    "bill": ["beak"],
    "wing": ["left wing", "right wing"],
    "eye": ["left eye", "right eye"],
    "leg": ["left leg", "right leg"],
    "upperparts": ["back", "nape"],
    "underparts": ["belly", "breast", "throat"],
    "head": ["crown"],
    "upper": ["tail"],
    "under": ["tail"],
}
# Rigotti et al. keep an attribute that is common in more than 8 of 200 classes.
COMMON = 0.45
CLASS_SHARE = 8 / 200


def load_cub(folder: Path, n_classes: int | None) -> ConceptData:
    """Birds cropped to their boxes, with each attribute placed at the parts that it describes."""
    root = folder if (folder / "images.txt").exists() else folder / "CUB_200_2011"
    classes = _names(root / "classes.txt")
    parts = _names(root / "parts/parts.txt")
    listings = [root.parent / "attributes.txt", root / "attributes/attributes.txt"]
    attributes = _names(next(filter(Path.exists, listings), listings[0]))

    # A row for each image of the chosen classes. CUB numbers everything from 1.
    labels = [label for label, name in classes.items() if any((root / "images" / name).glob("*.jpg"))][:n_classes]
    if not labels:
        raise FileNotFoundError(f"There are no images in {root / 'images'}.")
    images = _names(root / "images.txt").to_frame("file")
    images["label"] = _columns(root / "image_class_labels.txt", 2)[1]
    images["train"] = _columns(root / "train_test_split.txt", 2)[1] == 1
    images = images[images.label.isin(labels)]

    # Which attributes each image has, and how common each is in each class.
    if (path := root / "attributes/image_attribute_labels.txt").exists():
        level = "per-image"
        present = _columns(path, 3).pivot(columns=1, values=2).loc[images.index] > 0
        rates = present[images.train].groupby(images.label).mean().to_numpy()
    else:
        level = "class-level"
        all_rates = np.loadtxt(root / "attributes/class_attribute_labels_continuous.txt") / 100
        present = pd.DataFrame(all_rates[images.label - 1] >= COMMON, images.index)
        rates = all_rates[np.array(labels) - 1]

    # The common attributes are the concepts. A spatial one belongs to some of the parts.
    kept = attributes[(rates >= COMMON).sum(0) > CLASS_SHARE * len(labels)]
    subjects = kept.str.split("[_:]").str[1]
    whole = kept[subjects.isin(GLOBAL_SUBJECTS)]
    spatial = kept[~subjects.isin(GLOBAL_SUBJECTS)]
    homes = [parts.isin(PARTS_OF_SUBJECT.get(subject, [subject])) for subject in subjects[spatial.index]]
    belongs = np.array(homes).T  # (parts, spatial concepts)

    boxes = _columns(root / "bounding_boxes.txt", 5)
    locations = _columns(root / "parts/part_locs.txt", 5).groupby(level=0)
    examples = []
    crops = {}
    for image in images.itertuples():
        path = root / "images" / image.file
        x, y, width, height = boxes.loc[image.Index]
        crops[path] = (x, y, x + width, y + height)
        located = locations.get_group(image.Index).to_numpy()  # (parts, 4): number, x, y, and whether it is visible
        visible = located[located[:, 3] > 0]
        points = (visible[:, 1:3] - [x, y]) / [width, height]
        has = present.loc[image.Index].to_numpy()
        example = Example(
            name=image.file,
            load=partial(_cropped, path, crops[path]),
            label=labels.index(image.label),
            present=has[whole.index - 1],
            split="train" if image.train else "test",
            path=path,
            points=points.clip(0, 1 - 1e-6),  # a part at the very edge of its box belongs to the last cell
            marks=belongs[visible[:, 0].astype(int) - 1] & has[spatial.index - 1],
        )
        examples.append(example)
    _check_boxes(crops)

    species = tuple(classes[label].partition(".")[2].replace("_", " ") for label in labels)
    names = Vocabulary(species, tuple(map(_readable, whole)), tuple(map(_readable, spatial)))
    return ConceptData(f"CUB, with {level} attributes", names, on_disk(examples, "CUB"))


def _columns(path: Path, n: int) -> pd.DataFrame:
    """The first n, since some lines have extra fields. The first is the index."""
    return pd.read_csv(path, sep=r"\s+", header=None, usecols=range(n), index_col=0)


def _names(path: Path) -> pd.Series:
    """Lines of a number and a name, which may hold spaces."""
    lines = [line.strip().split(maxsplit=1) for line in read_text(path).splitlines() if line.strip()]
    return pd.Series({int(number): name for number, name in lines})


def _readable(attribute: str) -> str:
    return attribute.removeprefix("has_").replace("::", ": ").replace("_", " ")


def _cropped(path: Path, box: Box) -> Image.Image:
    """A box that overflows the image is padded, so that points keep their place within it."""
    return decode(path).crop(box)


def _check_boxes(boxes: dict[Path, Box]) -> None:
    """Refuse a shrunken copy of the photos. A few published boxes overflow, so about a hundred photos decide."""
    paths = [path for path in boxes if path.is_file()]
    sample = paths[:: len(paths) // 100 + 1]
    too_small = [path for path in sample if (np.divide(boxes[path][2:], upright_size(path)) > 1.1).any()]
    if len(too_small) > len(sample) / 4:
        raise ValueError(
            f"The boxes reach far outside {len(too_small)} of {len(sample)} photos that were checked, such as "
            f"{too_small[0]}. Use the photos at their published size."
        )


# Animals with Attributes 2


def load_awa2(folder: Path, n_classes: int | None) -> ConceptData:
    """Its published split is for zero-shot learning, with no class on both sides, so the images are split anew."""
    root = folder if (folder / "classes.txt").exists() else folder / "Animals_with_Attributes2"
    all_classes = list(_names(root / "classes.txt"))
    attributes = tuple(_names(root / "predicates.txt"))
    has = np.loadtxt(read_text(root / "predicate-matrix-binary.txt").splitlines()) > 0  # (classes, attributes)
    classes = [name for name in all_classes if (root / "JPEGImages" / name).is_dir()][:n_classes]
    if not classes:
        raise FileNotFoundError(f"There are no classes' folders in {root / 'JPEGImages'}.")

    files = [(name, item.path) for name in classes for item in items_of(root / "JPEGImages" / name) if item.path]
    spatial, all_masks = find_masks(root / "masks", [path for _, path in files])
    examples = []
    for (name, path), masks in zip(files, all_masks, strict=True):
        present = has[all_classes.index(name)]
        examples.append(Example(path.name, partial(decode, path), classes.index(name), present, path=path, masks=masks))
    names = Vocabulary(tuple(name.replace("+", " ") for name in classes), attributes, spatial)
    return ConceptData(f"AwA2, {'with' if spatial else 'without'} masks", names, examples)


# Pascal aPY


def load_apy(folder: Path, n_classes: int | None) -> ConceptData:
    """Each object is cropped to its box. Objects of one photo share a split."""
    attributes = read_text(folder / "attribute_data/attribute_names.txt").strip().splitlines()
    photos = next(folder.rglob("JPEGImages"), folder / "JPEGImages")
    listings = {split: folder / f"attribute_data/apascal_{split}.txt" for split in ("train", "test")}
    texts = {split: read_text(path) for split, path in listings.items() if path.exists()}
    objects = [(split, *line.split()) for split, text in texts.items() for line in text.splitlines() if line.strip()]
    classes = sorted({name for _, _, name, *_ in objects})[:n_classes]

    examples = []
    crops: dict[Path, Box] = {}
    for split, file, name, *numbers in objects:
        left, top, right, bottom, *flags = map(int, numbers)
        if name in classes and right > left and bottom > top:
            crops[photos / file] = (left - 1, top - 1, right, bottom)  # Pascal counts from 1
            example = Example(
                name=f"{file} at {left}, {top}",
                load=partial(_cropped, photos / file, crops[photos / file]),
                label=classes.index(name),
                present=np.array(flags) > 0,
                split=split if len(texts) == 2 else None,
                group=file,
                path=photos / file,
            )
            examples.append(example)
    _check_boxes(crops)
    names = Vocabulary(tuple(classes), tuple(name.strip() for name in attributes))
    return ConceptData(f"Pascal aPY, from its {' and '.join(texts)} annotations", names, on_disk(examples, "aPY"))


# Concept-MNIST

# The paper's table is unpublished, and its two concepts could not tell ten digits apart. This one is ours.
STROKES = {
    "large loop": [0],
    "upper loop": [8, 9],
    "lower loop": [6, 8],
    "open curve above": [2, 3, 6],
    "open curve below": [3, 5],
    "top bar": [5, 7],
    "middle bar": [4],
    "bottom bar": [2],
    "upright": [1, 4, 9],
    "diagonal": [2, 4, 7],
}


def load_mnist(folder: Path, n_classes: int | None, parity: bool = False) -> ConceptData:
    splits = {"train": "train", "t10k": "test"}  # by the start of the files' names
    stems = [stem for stem in splits if any(folder.glob(f"{stem}-images*.gz"))]
    if not stems:
        raise FileNotFoundError(f"{folder} has no *-images-idx3-ubyte.gz. Run `conceptbook fetch mnist`.")
    classes = ("even", "odd") if parity else tuple("0123456789"[:n_classes])
    has = np.array([[digit in digits for digits in STROKES.values()] for digit in range(10)])  # (digits, strokes)

    examples = []
    for stem in stems:
        split = splits[stem] if len(stems) == 2 else None
        images = np.frombuffer(read_bytes(folder / f"{stem}-images-idx3-ubyte.gz"), np.uint8, offset=16)
        digits = np.frombuffer(read_bytes(folder / f"{stem}-labels-idx1-ubyte.gz"), np.uint8, offset=8)
        for i, (pixels, digit) in enumerate(zip(images.reshape(-1, 28, 28), digits.tolist(), strict=True)):
            label = digit % 2 if parity else digit
            if label < len(classes):
                examples.append(Example(f"{stem} {i}", partial(_in_colour, pixels), label, has[digit], split))
    found = " and ".join(splits[stem] for stem in stems)
    description = f"Concept-MNIST with our own strokes, from MNIST's {found} digits"
    return ConceptData(description, Vocabulary(classes, tuple(STROKES)), examples, mirrors=False)


def _in_colour(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels).convert("RGB")


# KiTS

TISSUES = {"kidney": 1, "tumour": 2, "cyst": 3}  # their codes in a segmentation; only KiTS21 and later have cysts
WINDOW = (-150, 250)  # Hounsfield units: the usual window for the abdomen
SLICE_SIZE = (256, 256)
N_SLICES = 10_000
MAX_SLICES_A_CASE = 60
MAX_VOXELS = 600_000_000  # over 2,000 slices of 512 x 512


def load_kits(folder: Path, n_classes: int | None) -> ConceptData:
    """Axial CT slices through the kidneys, with dense masks. The class is whether a slice shows a tumour."""
    cases = sorted(path for path in folder.rglob("case_*") if path.is_dir())
    segmentations = {}
    for case in cases:
        found = [case / name for name in ("segmentation.nii.gz", "aggregated_MAJ_seg.nii.gz") if (case / name).exists()]
        if found and (case / "imaging.nii.gz").exists():
            segmentations[case] = found[0]
    if not segmentations:
        raise FileNotFoundError(f"No case_NNNNN folder in {folder} has both imaging.nii.gz and segmentation.nii.gz.")
    if n_lacking := len(cases) - len(segmentations):
        warnings.warn(f"{n_lacking} of {len(cases)} cases lack their scan or its segmentation.", stacklevel=3)

    examples = []
    n_slices = min(MAX_SLICES_A_CASE, math.ceil(N_SLICES / len(segmentations)))
    with progress("Reading scans", len(segmentations), "case") as bar:
        for case, segmentation in segmentations.items():
            examples += _slices(case, segmentation, n_slices)
            bar.update()
    return ConceptData("KiTS, split by case", Vocabulary(("no tumour", "tumour"), (), (*TISSUES, BACKGROUND)), examples)


def _slices(case: Path, segmentation: Path, most: int) -> list[Example]:
    """Evenly spaced among those that show any of the tissues."""
    scan = _volume(case / "imaging.nii.gz")
    tissue = _volume(segmentation)
    if scan.shape != tissue.shape:
        raise ValueError(f"In {case}, the scan has shape {scan.shape}, but its segmentation {tissue.shape}.")
    shown = np.flatnonzero(tissue.max((1, 2)) > 0.5)  # a header's scaling can leave the codes a little off
    n = min(len(shown), most)

    examples = []
    for k in range(n):
        i = shown[int((k + 0.5) * len(shown) / n)]
        shades = _resized(np.interp(scan[i], WINDOW, (0, 255)), Image.Resampling.BICUBIC)
        codes = _resized(tissue[i], Image.Resampling.NEAREST)
        example = Example(
            name=f"{case.name} slice {i}",
            load=partial(_in_colour, shades),
            label=int(TISSUES["tumour"] in codes),
            present=np.zeros(0, bool),
            group=case.name,
            masks=partial(_tissue_masks, codes),
        )
        examples.append(example)
    return examples


def _volume(path: Path) -> np.ndarray:
    """(axial slices, rows, columns), in whatever order the file holds its axes."""
    with needs_extra("medical"):
        import nibabel
        from nibabel import filebasedimages, orientations

    try:
        file: Any = nibabel.load(path)
        if len(file.shape) != 3 or math.prod(file.shape) > MAX_VOXELS:
            raise ValueError(f"it has shape {file.shape}, and the limit is three axes and {MAX_VOXELS:,} voxels.")
        if not (file.header["sform_code"] or file.header["qform_code"]):
            raise ValueError("its header gives no orientation, so the axial slices are unknown.")
        # KiTS's own order runs towards the feet, the back and the patient's left.
        wanted = orientations.axcodes2ornt("IPL")
        turn = orientations.ornt_transform(orientations.io_orientation(file.affine), wanted)
        return orientations.apply_orientation(np.asanyarray(file.dataobj), turn)
    except (ValueError, OSError, EOFError, filebasedimages.ImageFileError) as error:
        raise ValueError(f"Cannot read the scan {path}: {error}") from None


def _resized(values: np.ndarray, resample: Image.Resampling) -> np.ndarray:
    picture = Image.fromarray(np.rint(values).astype(np.uint8))
    return np.asarray(picture.resize(SLICE_SIZE, resample))


def _tissue_masks(codes: np.ndarray) -> dict[int, np.ndarray]:
    return {concept: codes == code for concept, code in enumerate(TISSUES.values())}
