"""MIMIC-CXR-JPG, Open-i and NIH ChestX-ray14 from their published layouts, and the choice among all sources."""

import tarfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from helpers.base.files import StrPath
from helpers.base.messages import check_choice, check_count, progress
from helpers.base.text import check_bytes, read_text
from helpers.data import tables
from helpers.data.decoding import decode
from helpers.data.images import Item, locate
from helpers.medical.cohort import Cohort, assemble
from helpers.medical.phantoms import render_phantoms
from helpers.medical.table import read_table

Listing = tuple[pd.DataFrame, pd.DataFrame]  # the images, and their labels

_FOLDERS = {"mimic": "mimic-cxr-jpg", "openi": "openi", "nih": "nih_cxr14"}
MAX_PHANTOMS = 20_000  # patients, whose images are all held in memory


def load_cohort(
    dataset: str,
    source: StrPath | None = None,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    n_patients: int | None = None,
    seed: int = 0,
) -> Cohort:
    """Frontal chest X-rays from "mimic", "openi", "nih", a "table" of your own, or synthetic "phantoms".

    source: the data set's folder, if it is not in its usual place under the data root; or the table's file.
    columns: the table's names for "image", "patient", "report" and "labels", where they differ.
    n_patients: use a seeded sample of at most this many. There are 500 phantoms unless it is given.
    """
    check_choice("dataset", dataset, [*_FOLDERS, "table", "phantoms"])
    check_count("seed", seed, 0)
    if n_patients is not None:
        check_count("n_patients", n_patients)
    if (source is None) if dataset == "table" else (columns or source and dataset == "phantoms"):
        raise ValueError("For a table of your own, give both dataset='table' and its CSV or Excel file as source.")
    if dataset == "phantoms":
        if n_patients and n_patients > MAX_PHANTOMS:
            raise ValueError(f"n_patients={n_patients:,} is past the limit of {MAX_PHANTOMS:,} synthetic phantoms.")
        images, table, labels = render_phantoms(n_patients or 500)
        items = [Item(f"synthetic phantom {i}", images, i) for i in range(len(images))]
        return assemble("the synthetic phantoms", table, labels, None, seed, items)
    path = locate(source or _FOLDERS[dataset])
    if dataset == "table":
        return assemble(path.name, *read_table(path, columns or {}), n_patients, seed)
    if path.is_file():
        raise NotADirectoryError(
            f"{path} is a file. Give the data set's folder, or for your own table dataset='table'."
        )
    listing = {"mimic": _mimic, "openi": _openi, "nih": _nih}[dataset](path)
    return assemble(dataset, *listing, n_patients, seed)


def _one(folder: Path, pattern: str) -> Path:
    if not (found := sorted(folder.glob(pattern))):
        raise FileNotFoundError(f"{folder} has no {pattern}. docs/medical.md shows the layout.")
    return found[-1]


def _table(folder: Path, stem: str) -> Path:
    """As published, or as a spreadsheet has saved it."""
    workbooks = [] if any(folder.glob(f"{stem}.csv*")) else sorted(folder.glob(f"{stem}.xlsx"))
    return workbooks[-1] if workbooks else _one(folder, f"{stem}.csv*")


def _mimic(folder: Path) -> Listing:
    """Reports lie in the same `files` tree as the images, or in that of a folder `mimic-cxr` beside this one."""
    listing = _table(folder, "mimic-cxr-*-split")
    split = tables.read_rows(listing, ["dicom_id", "study_id", "subject_id", "split"])
    split = split.assign(**{name: tables.identifiers(listing, split[name]) for name in ("study_id", "subject_id")})
    views = tables.read_rows(_table(folder, "mimic-cxr-*-metadata"), ["dicom_id", "ViewPosition"])
    chexpert = _table(folder, "mimic-cxr-*-chexpert")
    cells = tables.read_rows(chexpert, ["subject_id", "study_id"], others=True)
    # An observation that the report leaves out is absent. An uncertain one, or a study with no row, is unknown.
    spelt = {"": "0", "-1": "unknown", "-1.0": "unknown"}
    said = {name: tables.flags(chexpert, cells[name].replace(spelt)) for name in cells.columns[2:]}
    labels = pd.DataFrame(said).set_axis(tables.identifiers(chexpert, cells.study_id))
    rows = split[split.dicom_id.isin(views.dicom_id[views.ViewPosition.isin(["PA", "AP"])])]
    studies = [Path("files", f"p{x.subject_id[:2]}", f"p{x.subject_id}", f"s{x.study_id}") for x in rows.itertuples()]

    def report(study: Path) -> str | None:
        paths = (root / study.with_suffix(".txt") for root in (folder, folder.parent / "mimic-cxr"))
        return next((read_text(path) for path in paths if path.is_file()), None)

    reports = {study: report(study) for study in set(studies)}
    if missing := [study for study, text in reports.items() if text is None]:
        warnings.warn(
            f"{len(missing)} of {len(reports)} studies have no report, such as {min(missing)}.txt.", stacklevel=3
        )
    paths = [folder / study / f"{name}.jpg" for study, name in zip(studies, rows.dicom_id, strict=True)]
    table = rows.assign(path=paths, patient=rows.subject_id, report=[reports[study] for study in studies])
    return table, labels.reindex(rows.study_id)


def _nih(folder: Path) -> Listing:
    path = _table(folder, "Data_Entry_2017*")
    rows = tables.read_rows(path, ["Image Index", "Patient ID", "Finding Labels"])
    tables.refuse_blanks(path, rows["Image Index"])
    files = {file.name.casefold(): file for file in folder.rglob("*.[pP][nN][gG]")}  # in images/ or images_0NN/
    paths = [files.get(name.casefold(), folder / "images" / name) for name in rows["Image Index"]]
    table = pd.DataFrame({"path": paths, "patient": tables.identifiers(path, rows["Patient ID"]), "report": None})
    return table, tables.listed_names(rows["Finding Labels"], path).drop(columns="No Finding", errors="ignore")


def openi_reports(folder: Path) -> pd.DataFrame:
    """By report: its text, its `images`' names, and the `mesh` headings that people gave it, if they did."""
    rows = {}
    with tarfile.open(_one(folder, "NLMCXR_reports.tgz")) as archive:
        for member in archive:
            if member.name.endswith(".xml") and (file := archive.extractfile(member)):
                check_bytes(f"{member.name} in {archive.name!s}", member.size)
                root = ElementTree.parse(file).getroot()
                text = "\n\n".join(f"{x.get('Label')}: {x.text}" for x in root.iter("AbstractText") if x.text)
                mesh = [[part.strip() for part in (x.text or "").split("/")] for x in root.iter("major")]
                names = [x.get("id") for x in root.iter("parentImage")]
                rows[Path(member.name).stem] = (text, names, None if not mesh or ["No Indexing"] in mesh else mesh)
    return pd.DataFrame.from_dict(rows, "index", columns=["report", "images", "mesh"])


def _openi(folder: Path) -> Listing:
    """Open-i does not mark its views, so of a report's images we take the most symmetric."""
    reports = openi_reports(folder)
    reports, paths = reports[reports.images.map(len) > 0], []
    with progress("Finding frontal views", len(reports), "report") as bar:
        for names in reports.images:
            own = [folder / "images" / f"{name}.png" for name in names]
            paths.append(max(filter(Path.is_file, own), key=symmetry, default=own[0]))
            bar.update()
    table = reports.assign(path=paths, patient=reports.index)  # there is one report a patient
    return table, tables.indicators([mesh and [x[0] for x in mesh if x[0] != "normal"] for mesh in reports.mesh])


def symmetry(path: Path) -> float:
    """The correlation of a chest with its mirror image, about the best axis near the middle."""
    pixels = np.asarray(decode(path).convert("L").resize((32, 32)), float)[4:26]
    views = (pixels[:, max(0, shift) : 32 + min(0, shift)] for shift in range(-4, 5))
    centred = (x - x.mean(1, keepdims=True) for x in views)
    return max(float((x * x[:, ::-1]).sum() / max((x * x).sum(), 1e-9)) for x in centred)
