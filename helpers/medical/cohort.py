"""X-rays with their patients, reports and labels, split by patient."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from helpers.base.randomness import Stream
from helpers.data.images import ImageSet, Item, distinct

SPLITS = ("train", "validate", "test")


@dataclass(frozen=True, eq=False)
class Cohort:
    """X-rays with their reports and labels, as `load_cohort` returns them.

    Row i of `table` (`patient`, `report`, `split`) and of `labels` (1, 0, or NaN for unknown) is about image i.

    The images know their patient, so any subset of them keeps patients together in `tcav` and `cav_grid`.
    """

    images: ImageSet
    table: pd.DataFrame
    labels: pd.DataFrame


def assemble(
    name: str, table: pd.DataFrame, labels: pd.DataFrame, n_patients: int | None, seed: int, items: Sequence[Item] = ()
) -> Cohort:
    """`table` has `patient`, `report`, perhaps `split`, and each image's `path` unless `items` are given."""
    table, labels, notices = table.reset_index(drop=True), labels.reset_index(drop=True), []
    if not items:
        items = [Item(path.name, [path], 0, path) for path in table.path]
        found = table.path.map(Path.is_file).astype(bool)
        if not found.any():
            where = f", such as {table.path[0]}" if len(table) else ""
            raise FileNotFoundError(f"None of the {len(table)} images that {name} lists is there{where}.")
        if not found.all():
            notices.append(
                f"{(~found).sum()} of {name}'s {len(table)} images are missing, such as {table.path[~found].iloc[0]}."
            )
        table = table[found]
    patients = np.random.default_rng([seed, Stream.PATIENTS]).permutation(np.unique(table.patient))[:n_patients]
    table = table[table.patient.isin(patients)]
    rows = {items[i]: i for i in table.index}
    unique = [rows[item] for item in distinct(list(rows), name, notices)]
    table = table.assign(patient=_merged(table.patient, [item.digest for item in rows]))
    if "split" not in table:  # three fifths train, and a fifth each validates and tests
        places = {patient: SPLITS[max(0, (i + 2) % 5 - 2)] for i, patient in enumerate(patients)}
        table = table.assign(split=table.patient.map(places))
    elif (torn := table.groupby("patient").split.nunique() > 1).any():
        raise ValueError(f"Patient {torn.idxmax()} of {name} is in more than one split, or shares a picture with one.")
    for notice in notices:
        warnings.warn(notice, stacklevel=4)
    images = ImageSet(name, [replace(items[i], group=("patient", table.patient[i])) for i in unique])
    table = table.loc[unique, ["patient", "report", "split"]].reset_index(drop=True)
    return Cohort(images, table, labels.loc[unique].astype(float).reset_index(drop=True))


def _merged(patients: pd.Series, digests: list[str]) -> pd.Series:
    """Patients who share a picture are one person, under the first of their identifiers."""
    people, pictures = pd.factorize(patients)[0], pd.factorize(pd.Series(digests))[0]
    shows = csr_array((np.ones(len(people)), (people, pictures)))
    person = connected_components(shows @ shows.T)[1][people]
    return patients.groupby(person).transform("first")
