"""List the images of a user's own table, and of MIMIC-CXR-JPG, NIH ChestX-ray14 and Open-i as they are published."""

import tarfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from helpers.base.messages import check_choice, progress
from helpers.base.text import check_bytes, read_text
from helpers.data import splits, tables
from helpers.data.decoding import decode

Columns = Mapping[str, str | Sequence[str]]

ROLES = ("image", "patient", "report", "labels", "split")
_NOTHING = ("no finding", "no findings", "normal", "none", "negative")  # in a list of findings
_NEVER_FINDINGS = ("1", "0", "-1", "y", "n", "positive", "present", "absent", "uncertain")


class Listing(NamedTuple):
    """Two tables with a row for each image, in one order."""

    table: pd.DataFrame  # its path, patient, report and perhaps split
    labels: pd.DataFrame


# A user's own table


def list_own(path: Path, columns: Columns) -> Listing:
    for role in columns:
        check_choice("key in columns:", role, ROLES)
    headings = {role: _as_list(columns.get(role, role)) for role in ROLES}
    headings["split"] = _as_list(columns.get("split"))  # it is optional, and found by itself
    if len(headings["image"]) != 1 or len(headings["patient"]) != 1 or not headings["labels"]:
        raise ValueError("columns needs one name for 'image', one for 'patient', and at least one for 'labels'.")
    wanted = list(dict.fromkeys(name for own in headings.values() for name in own))
    rows = tables.read_rows(path, wanted)

    images = rows[headings["image"][0]]
    patients = rows[headings["patient"][0]]
    tables.refuse_blanks(path, images)
    tables.refuse_blanks(path, patients)
    labels = _own_labels(path, rows[headings["labels"]])

    table = pd.DataFrame({"patient": tables.identifiers(path, patients)})
    table["path"] = tables.find_files(path.parent, images)
    contradicts = table.path.duplicated() & ~rows[wanted].duplicated()
    advice = "An earlier row says otherwise of it. Give each image one row, with all its findings."
    tables.refuse(path, images, contradicts, advice)
    table["report"] = ["\n\n".join(filter(None, texts)) or None for texts in rows[headings["report"]].to_numpy()]

    if "split" in columns:  # that column, or with "" none at all
        rows = rows[headings["split"]].rename(columns=lambda _: "split")
    own_splits = splits.own_splits(path, rows)
    return Listing(table if own_splits is None else table.assign(split=own_splits), labels)


def _as_list(headings: str | Sequence[str] | None) -> list[str]:
    if not headings:
        return []
    return [headings] if isinstance(headings, str) else list(headings)


def _own_labels(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """From a column of flags for each finding, or from one column that lists findings by name."""
    cells = rows.iloc[:, 0]
    if rows.shape[1] > 1 or not _lists_findings(cells):
        return pd.concat([tables.flags(path, own) for _, own in rows.items()], axis=1)

    listed = tables.listed_names(cells, path)
    return listed.drop(columns=[name for name in listed if tables.plain(name) in _NOTHING])


def _lists_findings(cells: pd.Series) -> bool:
    said = cells.drop_duplicates().map(tables.plain)
    said = said[~said.isin(tables.BLANKS)]
    holds_numbers = said.str.fullmatch(r"[\d.,%-]+").all()
    return not (holds_numbers or tables.holds_flags(cells) or said.isin(_NEVER_FINDINGS).any())


# Published data sets


def list_mimic(folder: Path) -> Listing:
    path = _published_table(folder, "mimic-cxr-*-split")
    rows = tables.read_rows(path, ["dicom_id", "study_id", "subject_id", "split"])
    rows["study"] = tables.identifiers(path, rows.study_id)
    rows["patient"] = tables.identifiers(path, rows.subject_id)
    views = tables.read_rows(_published_table(folder, "mimic-cxr-*-metadata"), ["dicom_id", "ViewPosition"])
    rows = rows[rows.dicom_id.isin(views.dicom_id[views.ViewPosition.isin(["PA", "AP"])])]

    studies = [Path("files", f"p{row.patient[:2]}", f"p{row.patient}", f"s{row.study}") for row in rows.itertuples()]
    reports = {study: _mimic_report(folder, study) for study in set(studies)}
    missing = [study for study, text in reports.items() if text is None]
    if missing:
        warnings.warn(
            f"{len(missing)} of {len(reports)} studies have no report, such as {min(missing)}.txt.", stacklevel=3
        )
    table = rows.assign(
        path=[folder / study / f"{name}.jpg" for study, name in zip(studies, rows.dicom_id, strict=True)],
        report=[reports[study] for study in studies],
    )
    return Listing(table, _mimic_labels(folder).reindex(rows.study))


def _mimic_report(folder: Path, study: Path) -> str | None:
    """Reports lie in the same `files` tree as the images, or in that of a folder `mimic-cxr` beside this one."""
    for root in folder, folder.parent / "mimic-cxr":
        path = root / study.with_suffix(".txt")
        if path.is_file():
            return read_text(path)
    return None


def _mimic_labels(folder: Path) -> pd.DataFrame:
    """By study. An observation that the report leaves out is absent, and an uncertain one is unknown."""
    path = _published_table(folder, "mimic-cxr-*-chexpert")
    rows = tables.read_rows(path, ["subject_id", "study_id"])
    said = rows.drop(columns=["subject_id", "study_id"]).replace({"": "0", "-1": "unknown", "-1.0": "unknown"})
    labels = pd.DataFrame({name: tables.flags(path, cells) for name, cells in said.items()})
    return labels.set_axis(tables.identifiers(path, rows.study_id))


def list_nih(folder: Path) -> Listing:
    path = _published_table(folder, "Data_Entry_2017*")
    rows = tables.read_rows(path, ["Image Index", "Patient ID", "Finding Labels"])
    tables.refuse_blanks(path, rows["Image Index"])
    files = {file.name.casefold(): file for file in folder.rglob("*.[pP][nN][gG]")}  # in images/ or images_0NN/
    paths = [files.get(name.casefold(), folder / "images" / name) for name in rows["Image Index"]]
    table = pd.DataFrame({"path": paths, "patient": tables.identifiers(path, rows["Patient ID"]), "report": None})
    labels = tables.listed_names(rows["Finding Labels"], path)
    return Listing(table, labels.drop(columns="No Finding", errors="ignore"))


def _published_table(folder: Path, stem: str) -> Path:
    """The latest version, as published or as a spreadsheet has saved it."""
    found = [path for suffix in (".csv*", ".xlsx") for path in sorted(folder.glob(stem + suffix), reverse=True)]
    return tables.find_table(folder, [path.name for path in found] or [f"{stem}.csv"])


def list_openi(folder: Path) -> Listing:
    """Open-i does not mark its views, so of a report's images we take the most symmetric."""
    reports = openi_reports(folder)
    reports = reports[reports.images.map(len) > 0]
    paths = []
    with progress("Finding frontal views", len(reports), "report") as bar:
        for names in reports.images:
            views = [folder / "images" / f"{name}.png" for name in names]
            paths.append(max(filter(Path.is_file, views), key=symmetry, default=views[0]))
            bar.update()
    table = reports.assign(path=paths, patient=reports.index)  # there is one report a patient

    headings = reports.mesh.dropna().explode().map(lambda parts: parts[0])  # without their qualifiers
    return Listing(table, tables.indicators(headings, reports.index).drop(columns="normal", errors="ignore"))


def openi_reports(folder: Path) -> pd.DataFrame:
    """By report: its text, its `images`' names, and the `mesh` headings that people gave it, if they did."""
    path = folder / "NLMCXR_reports.tgz"
    if not path.is_file():
        raise FileNotFoundError(f"{folder} has no {path.name}. docs/medical.md shows the layout.")
    rows = {}
    with tarfile.open(path) as archive:
        for member in archive:
            file = archive.extractfile(member) if member.name.endswith(".xml") else None
            if file is None:
                continue
            check_bytes(f"{member.name} in {path}", member.size)
            root = ElementTree.parse(file).getroot()
            sections = [f"{part.get('Label')}: {part.text}" for part in root.iter("AbstractText") if part.text]
            images = [image.get("id") for image in root.iter("parentImage")]
            mesh = [[part.strip() for part in (major.text or "").split("/")] for major in root.iter("major")]
            is_indexed = mesh and ["No Indexing"] not in mesh
            rows[Path(member.name).stem] = ("\n\n".join(sections), images, mesh if is_indexed else None)
    return pd.DataFrame.from_dict(rows, "index", columns=["report", "images", "mesh"])


def symmetry(path: Path) -> float:
    """The correlation of a chest with its mirror image, about the best axis near the middle."""
    chest = np.asarray(decode(path).convert("L").resize((32, 32)), float)[4:26]  # without the neck and the belly
    correlations = []
    for shift in range(-4, 5):
        view = chest[:, max(0, shift) : 32 + min(0, shift)]
        view = view - view.mean(1, keepdims=True)
        correlations.append((view * view[:, ::-1]).sum() / max((view * view).sum(), 1e-9))
    return float(max(correlations))
