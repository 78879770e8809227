"""X-rays with their patients, reports and labels, split by patient."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from helpers.base.files import StrPath
from helpers.base.messages import check_choice, check_count, check_limit
from helpers.base.randomness import Stream
from helpers.data.images import ImageSet, Item, distinct, locate
from helpers.data.splits import divide, linked
from helpers.data.tables import on_disk, readable
from helpers.medical import datasets
from helpers.medical.datasets import Columns
from helpers.medical.phantoms import render_phantoms

MAX_PHANTOMS = 20_000  # patients, whose images are all held in memory

_FOLDERS = {"mimic": "mimic-cxr-jpg", "openi": "openi", "nih": "nih_cxr14"}
_READERS = {"mimic": datasets.list_mimic, "openi": datasets.list_openi, "nih": datasets.list_nih}
_TURNS = ("train", "validate", "test", "train", "train")  # how patients are dealt out, where no split is given


@dataclass(frozen=True, eq=False)
class Cohort:
    """X-rays with their reports and labels, as `load_cohort` returns them.

    Row i of `table` (`patient`, `report`, `split`) and of `labels` (1, 0, or NaN for unknown) is about image i.

    The images know their patient, so any subset of them keeps patients together in `tcav` and `cav_grid`.
    """

    images: ImageSet
    table: pd.DataFrame
    labels: pd.DataFrame


def load_cohort(
    dataset: str,
    source: StrPath | None = None,
    *,
    columns: Columns | None = None,
    n_patients: int | None = None,
    seed: int = 0,
) -> Cohort:
    """Frontal chest X-rays from "mimic", "openi", "nih", a "table" of your own, or synthetic "phantoms".

    source: the data set's folder, if it is not in its usual place under the data root; or the table's file.
    columns: the table's names for "image", "patient", "report", "labels" and "split", where they differ.
    n_patients: use a seeded sample of at most this many. There are 500 phantoms unless it is given.
    """
    check_choice("dataset", dataset, [*_FOLDERS, "table", "phantoms"])
    check_count("seed", seed, 0)
    if n_patients is not None:
        check_count("n_patients", n_patients)
    seems_a_table = columns or (source and dataset == "phantoms")
    if (dataset == "table" and source is None) or (dataset != "table" and seems_a_table):
        raise ValueError("For a table of your own, give both dataset='table' and its CSV or Excel file as source.")

    if dataset == "phantoms":
        check_limit("synthetic phantoms", n_patients or 0, "Lower n_patients.", limit=MAX_PHANTOMS)
        name = "the synthetic phantoms"
        pictures, table, labels = render_phantoms(n_patients or 500)
        table["image"] = [Item(f"synthetic phantom {i}", pictures, i) for i in table.index]
    else:
        path = locate(source or _FOLDERS[dataset])
        if dataset != "table" and path.is_file():
            raise NotADirectoryError(f"{path} is a file. Give the data set's folder, or dataset='table' for your own.")
        name = path.name if dataset == "table" else dataset
        table, labels = datasets.list_own(path, columns or {}) if dataset == "table" else _READERS[dataset](path)
        table = table.reset_index(drop=True)  # so that the index gives each row's place in `labels`
        table = table[on_disk(list(table.path), name)]
        table = table.assign(image=[Item(readable(file.name), [file], 0, file) for file in table.path])

    patients = np.random.default_rng([seed, Stream.PATIENTS]).permutation(np.unique(table.patient))[:n_patients]
    table = table[table.patient.isin(patients)]

    notices: list[str] = []
    kept = set(distinct(list(table.image), name, notices))
    # Patients who share a picture are one person, under the first of their identifiers.
    people = linked(table.patient, [item.digest for item in table.image])
    table = table.assign(patient=table.patient.groupby(people).transform("first"))

    turns = {patient: _TURNS[i % len(_TURNS)] for i, patient in enumerate(patients)}
    given = table.split if "split" in table else table.patient.map(turns)
    table = table.assign(split=divide(list(table.image), people, given=given, seed=seed).splits)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)

    table = table[[item in kept for item in table.image]]
    images = [replace(row.image, group=("patient", row.patient)) for row in table.itertuples()]
    return Cohort(
        images=ImageSet(name, images),
        table=table[["patient", "report", "split"]].reset_index(drop=True),
        labels=labels.iloc[table.index].astype(float).reset_index(drop=True),
    )
