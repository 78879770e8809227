import csv
import gzip
import io
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.base import text
from helpers.data import tables

WESTERN = "aZ 1,|°–’œŒéÉèüµ±½€©²ßøñ“”•…§"


@given(st.text(WESTERN + "条纹полосы≥✓😀", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_comes_back_whatever_it_says(tmp_path_factory, content, encoding):
    (path := tmp_path_factory.getbasetemp() / "unicode.txt").write_bytes(content.encode(encoding))
    assert text.read_text(path) == content


@given(st.lists(st.sampled_from(WESTERN), min_size=1).map(" ".join))
def test_windows_1252_comes_back(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "western.txt").write_bytes(f"{content}\r\n".encode("cp1252"))
    assert text.read_text(path) == f"{content}\n"


@given(
    st.lists(st.lists(st.text('aé,;"\n\t|').map(lambda x: f"x{x}x"), min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    csv.writer(content := io.StringIO(), delimiter=separator).writerows([["Title"], ["File\nname", "b"], *rows])
    (path := tmp_path_factory.getbasetemp() / "table.csv").write_bytes(content.getvalue().encode())
    assert tables.read_rows(path, ["file_name", "b"]).to_numpy().tolist() == rows


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.XLSX"
    book.active.append(["About this file"])
    sheet = book.create_sheet("Scans")
    for row in ["Title"], [], [None, "ID", "Flag", "Note"], [None, 7, True, "NA"], [], [None, "007", 0.5]:
        sheet.append(row)
    book.save(path)
    rows = tables.read_rows(path, ["id", "flag"])
    assert rows.to_dict("index") == {
        4: {"id": "7", "flag": "True", "Note": "NA"},
        6: {"id": "007", "flag": "0.5", "Note": ""},
    }
    with pytest.raises(ValueError, match="line 6: 'flag' is '0.5'"):
        tables.flags(path, rows.flag)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match="each of the sheets .'Scans', 'Scans Copy'"):
        tables.read_rows(path, ["id", "flag"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"a,b", "not a workbook"),
        ("t.xls", b"a,b", "Save it as .xlsx"),
        ("t.csv", b"", "no column 'a'"),
        ("t.csv", "a\n1".encode("utf-16-le"), "Save it as UTF-8"),
        ("t.csv.gz", gzip.compress(b"a\n1")[:-6], "damaged"),
        ("t.csv", b"a\n" + b"x" * 200_000, "line 2: field larger"),
        ("t.csv", b"a," * 600_000, "limit of 1,000,000 characters"),
    ],
    ids=range(7),
)
def test_an_unreadable_file_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        tables.read_rows(tmp_path / name, ["a"])


@pytest.mark.parametrize(("module", "limit"), [(tables, "MAX_ROWS"), (tables, "MAX_CELLS"), (text, "MAX_BYTES")])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx"])
def test_the_limits(module, limit, name, tmp_path, monkeypatch):
    table = pd.DataFrame({"a": [1] * 300})
    (table.to_excel if name == "t.xlsx" else table.to_csv)(tmp_path / name, index=False)
    assert len(tables.read_rows(tmp_path / name, ["a"])) == 300
    monkeypatch.setattr(module, limit, 299)
    with pytest.raises(ValueError, match="the limit of .*299"):
        tables.read_rows(tmp_path / name, ["a"])


def test_flags():
    cells = {
        1: ["1", "1,0", "Yes.", "WAHR", "Sí", "１"],
        0: ["0.0", "N", "neg", "FAUX"],
        np.nan: ["", "−1.0", "NA", "-"],
    }
    for value, own in cells.items():
        np.testing.assert_equal(tables.flags(Path("t"), pd.Series(own)).tolist(), [value] * len(own))
    with pytest.raises(ValueError, match="only 1 and -1"):
        tables.flags(Path("t"), pd.Series(["1", "-1"]))


def test_a_name_that_may_be_a_blank_is_pointed_out():
    with pytest.warns(UserWarning, match="'NA' in 'region' is read as a blank"):
        found = tables.listed_names(pd.Series(["NA", "éa|n/a", "E\u0301a"], name="region"), Path("t"))
    np.testing.assert_equal(found.to_dict("list"), {"éa": [np.nan, 1, 1]})
    with pytest.raises(ValueError, match="line 0.*spell it out"):
        tables.refuse_blanks(Path("t"), pd.Series(["null"]))


def test_files_are_found_however_they_are_spelt(tmp_path):
    (file := tmp_path / "images/Cafe\u0301/A.PNG").parent.mkdir(parents=True)
    file.touch()
    names = ["café/a.png", "Images\\CAFÉ\\a.png", ".\\café/A.PNG", str(tmp_path / "images/café/a.png")]
    assert tables.find_files(tmp_path, [*names, "~gone.png"]) == [file] * 4 + [tmp_path / "~gone.png"]
    (twin := file.with_name("a.png")).touch()
    if not twin.samefile(file):  # where case matters
        assert tables.find_files(tmp_path, ["café/a.png", "café/A.PNG"]) == [twin, file]
        with pytest.raises(ValueError, match="could be any of"):
            tables.find_files(tmp_path, ["café/A.png"])


def test_merged_cells_hold_their_value_and_unsaved_formulas_are_refused(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    for row in ["Title"], ["id", "a", "b", "sum"], [1, "yes", "no", 2], [2], [3, "no"], ["Total"]:
        book.active.append(row)
    for area in "A1:D1", "B3:B4", "B5:C5", "A6:C6":
        book.active.merge_cells(area)
    book.save(path)
    rows = tables.read_rows(path, ["id", "a", "b"])
    assert rows.to_numpy().tolist() == [["1", "yes", "no", "2"], ["2", "yes", "", ""], ["3", "no", "no", ""]]
    book.active["D3"] = "=1+1"  # in a column that was not asked for, as those of patients and splits are not
    book.save(path)
    with pytest.raises(ValueError, match="formula in D3 has no saved value"):
        tables.read_rows(path, ["id", "a", "b"])


def test_an_empty_workbook_and_a_repeated_header(tmp_path):
    openpyxl.Workbook().save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="no column 'a'"):
        tables.read_rows(tmp_path / "t.xlsx", ["a"])
    (tmp_path / "t.csv").write_text("a,b\n1,2\nA,b\n3,4\n", "utf-8-sig")
    assert tables.read_rows(tmp_path / "t.csv", ["a"]).a.to_dict() == {2: "1", 4: "3"}


def test_stray_quotes_are_told_from_text_of_several_lines(tmp_path):
    (path := tmp_path / "t.csv").write_text('file,note\na.png,"Hazy\nbase, left"\nb.png,clear\n')
    assert tables.read_rows(path, ["file", "note"]).note.to_dict() == {2: "Hazy\nbase, left", 4: "clear"}
    path.write_text('file,note\na.png,"Hazy\nb.png,clear\nc.png,2"\n')
    with pytest.raises(ValueError, match="line 2: a stray quote .* line 4"):
        tables.read_rows(path, ["file", "note"])


def test_letters_that_differ_in_case_are_not_merged():
    assert tables.one_spelling(["Cat", "cat.", "1", "1.0"]) == ["Cat", "Cat", "1", "1"]
    with pytest.raises(ValueError, match="'Q' and 'q' could be one name or two"):
        tables.one_spelling("Qq")


def test_an_export_that_is_older_than_its_workbook_is_refused(tmp_path):
    names = ["labels.csv", "labels.xlsx"]
    for name in names:
        (tmp_path / name).touch()
    os.utime(tmp_path / names[1], (100, 100))
    assert tables.find_table(tmp_path, names).name == "labels.csv"
    os.utime(tmp_path / names[0], (50, 50))
    with pytest.raises(ValueError, match="labels.xlsx is newer than labels.csv"):
        tables.find_table(tmp_path, names)


def test_a_heading_that_nearly_names_an_optional_column_is_refused(tmp_path):
    path = tmp_path / "t.csv"
    for heading in "Groups", "group_id":
        path.write_text(f"image,{heading}\na.png,1\n")
        with pytest.raises(ValueError, match="Did you mean 'group'"):
            tables.read_rows(path, ["image"], ["group"])
    path.write_text("image,subgroup\na.png,1\n")
    assert list(tables.read_rows(path, ["image"], ["group"])) == ["image", "subgroup"]
