"""X-rays with their patients, reports and labels, split by patient."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from helpers.data.images import ImageSet, Item, distinct

SPLITS = ("train", "validate", "test")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Row i of `table` (`patient`, `report`, `split`) and of `labels` (1, 0, or NaN for unknown) is about image i.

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
    patients = np.random.default_rng([seed, 9]).permutation(np.unique(table.patient))[:n_patients]
    table = table[table.patient.isin(patients)]
    if "split" not in table:  # three fifths train, and a fifth each validates and tests
        places = {patient: SPLITS[max(0, (i + 2) % 5 - 2)] for i, patient in enumerate(patients)}
        table = table.assign(split=table.patient.map(places))
    elif (torn := table.groupby("patient").split.nunique() > 1).any():
        raise ValueError(f"Patient {torn.idxmax()} of {name} is in more than one split.")
    rows = {replace(items[i], group=("patient", patient)): i for i, patient in table.patient.items()}
    unique = distinct(list(rows), name, notices)  # one picture under two patients would cross the splits
    for notice in notices:
        warnings.warn(notice, stacklevel=4)
    kept = [rows[item] for item in unique]
    table = table.loc[kept, ["patient", "report", "split"]].reset_index(drop=True)
    return Cohort(ImageSet(name, unique), table, labels.loc[kept].astype(float).reset_index(drop=True))


def indicators(names: Sequence[Sequence[str] | None]) -> pd.DataFrame:
    """From each image's findings by name, or None if it has no labels, to a column a finding."""
    columns = sorted({name for own in names for name in own or ()})
    return pd.DataFrame(
        [[np.nan if own is None else float(x in own) for x in columns] for own in names], columns=columns
    )
