from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from helpers.data.splits import divide, own_patients, own_splits

keys = st.none() | st.integers(0, 40)


@given(st.lists(st.tuples(keys, keys), min_size=1, max_size=40), st.integers(0, 99))
def test_images_that_share_any_key_share_a_split(rows, seed):
    groups, splits = divide(rows, *zip(*rows, strict=True), seed=seed)
    shares = [[any(x == y is not None for x, y in zip(a, b, strict=True)) for b in rows] for a in rows]
    assert groups.tolist() == connected_components(np.array(shares))[1].tolist()
    assert len(set(zip(groups, splits, strict=True))) == len(set(groups))


def test_each_class_gives_its_share():
    labels = [0] * 50 + [1] * 100
    counts = Counter(zip(labels, divide(range(150), labels=labels, seed=0).splits, strict=True))
    assert [counts[0, split] for split in ("train", "validate", "test")] == [36, 4, 10]
    assert [counts[1, split] for split in ("train", "validate", "test")] == [72, 8, 20]


def test_given_splits_are_kept_and_only_training_images_fill_a_missing_one():
    splits = divide(range(30), given=["test"] * 10 + ["train"] * 20, seed=0).splits
    assert splits[:10] == ["test"] * 10 and Counter(splits[10:]) == {"train": 18, "validate": 2}
    with pytest.raises(ValueError, match="a and c .* two splits, train and test"):
        divide("abc", [7, 7, None], ["x", "y", "y"], given=["train", None, "test"], seed=0)


def test_a_tables_own_columns_are_found():
    path = Path("t.csv")
    rows = pd.DataFrame({"Patient_ID": ["07", "7"], "Set": ["Training", "val"], "subject": ["train", "boat"]})
    assert own_patients(path, rows).tolist() == ["7", "7"] and own_splits(path, rows).tolist() == ["train", "validate"]
    assert own_patients(path, rows[["Set"]]) is None and own_splits(path, rows[["subject"]]) is None
    with pytest.raises(ValueError, match="line 1: 'Split' is 'boat'"):
        own_splits(path, rows.rename(columns={"subject": "Split"}))


def test_a_column_of_splits_is_not_missed_for_one_odd_cell():
    rows = pd.DataFrame({"status": ["valid"] * 3, "part": ["train", "test", "spare"]})
    with pytest.raises(ValueError, match="line 2: 'part' is 'spare'"):
        own_splits(Path("t.csv"), rows)
    assert own_splits(Path("t.csv"), rows[["status"]]) is None


def test_a_patients_number_may_have_thousands_separators():
    rows = pd.DataFrame({"MRN": ["12,000", "12 000", "012000", "12000.0", "12,0"]})
    assert own_patients(Path("t.csv"), rows).tolist() == ["12000"] * 4 + ["12"]


@pytest.mark.parametrize("heading", ["subject", "patient_name", "patient_code", "Patient #"])
def test_headings_of_patients(heading):
    assert own_patients(Path("t.csv"), pd.DataFrame({heading: ["A", "a"]})).tolist() == ["a", "a"]
