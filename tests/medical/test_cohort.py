import io
import tarfile

import numpy as np
import pandas as pd
import pytest

from helpers.data.sampling import make_plan
from helpers.medical import load_cohort
from helpers.medical.datasets import symmetry
from helpers.medical.phantoms import render_phantoms
from tests import toys

CLEAN = """image,patient,report,a,b
images/0000.png,7,"No effusion, 5 °C.
Clear.",1,0
0001.png,7,,0,
0002.png,p8,Big heart,1,-1
"""


def own(tmp_path, text, encoding="utf-8", **columns):
    if not (tmp_path / "images").exists():
        toys.folder(tmp_path / "images", range(3))
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return load_cohort("table", tmp_path / "t.csv", columns={"labels": ["a", "b"]} | columns)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("1,0\n", "1,0\r\n"),
        "Export of today,,,,\n\n" + CLEAN.replace("\n0002", "\n,,,,\n0002") + ",,,,\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace("n; 5", "n, 5").replace(";1;0", ";1,0;0,0"),
        "```csv\n" + CLEAN.replace(",1,0", ",1.0e+00,0E+00").replace("Big ", "Big\xa0") + "Total,,,2,0\n```",
        CLEAN.replace(",", "\t").replace("n\t 5", "n, 5"),
        CLEAN.replace("image,patient", " Image , PATIENT").replace("images/", "images\\").replace("g,7,,", "g, 007 ,,"),
        CLEAN.replace(",1,0", ",TRUE,no").replace("0,\n", "0.0,N/A\n").replace("g,7,,", "g,7.0,,").replace("p8", "P8"),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(text, tmp_path):
    cohort = own(tmp_path, text)
    assert cohort.images.names == ["0000.png", "0001.png", "0002.png"]
    assert cohort.table.patient.tolist() == ["7", "7", "p8"]
    assert cohort.table.report.fillna("").tolist() == ["No effusion, 5 °C.\nClear.", "", "Big heart"]
    np.testing.assert_equal(cohort.labels.to_numpy(), [[1, 0], [0, np.nan], [1, np.nan]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("patient", "patients", "no column 'patient'. Did you mean 'patients'"),
        ("a,b", "a,A", "two columns 'a'"),
        ("Big heart", "Big, heart", "line 5: it has 6 cells"),
        ("0001.png", "0000.png", "line 4: 'image' is '0000.png'. An earlier row"),
        ("p8", "", "line 5: 'patient' is ''"),
        ("p8", "1.23E+11", "rounded"),
        (",1,-1", ",2,-1", "line 5: 'a' is '2'"),
        ('Clear."', "Clear.", "line 2"),
    ],
)
def test_an_ambiguous_table_names_the_cause(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        own(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize("form", ["cp1252", "utf-16", "xlsx"])
def test_a_table_reads_the_same_in_another_encoding_or_a_workbook(form, tmp_path):
    clean = own(tmp_path, CLEAN)
    if form == "xlsx":
        pd.read_csv(tmp_path / "t.csv").to_excel(tmp_path / "t.xlsx", index=False)
        found = load_cohort("table", tmp_path / "t.xlsx", columns={"labels": ["a", "b"]})
    else:
        found = own(tmp_path, CLEAN, form)
    assert found.table.equals(clean.table) and found.labels.equals(clean.labels)
    assert found.images.names == clean.images.names


def lone(tmp_path, cells, labels="dx"):
    rows = "".join(f"000{i}.png,{i},{cell}\n" for i, cell in enumerate(cells.split()))
    return own(tmp_path, f"image,patient,dx\n{rows}", report="", labels=labels).labels.to_dict("list")


@pytest.mark.parametrize("cells", ["T F F", "pos neg neg", "VRAI FAUX FAUX", "+ - -", "1.0 0.0 0.0"])
def test_a_lone_column_of_flags_is_one_finding(cells, tmp_path):
    assert lone(tmp_path, cells) == {"dx": [1, 0, 0]}


def test_a_lone_column_that_may_be_flags_is_refused(tmp_path):
    for cells in "x - x", "✓ ✗ ✗", "yes no maybe", "1 2 3":
        with pytest.raises(ValueError, match="'dx' is .* Use 1 or yes"):
            lone(tmp_path, cells)
    assert lone(tmp_path, "high low low", ["dx"]) == {"high": [1, 0, 0], "low": [0, 1, 1]}
    assert lone(tmp_path, "NA NA|T F") == {"F": [0, 0, 1], "NA": [1, 1, 0], "T": [0, 1, 0]}


def test_slips_and_limits(tmp_path):
    with pytest.raises(IsADirectoryError, match="is a folder"):
        load_cohort("table", tmp_path)
    with pytest.raises(ValueError, match="'dx' holds 200 different names.*free text"):
        lone(tmp_path, " ".join(f"note{i}" for i in range(200)))
    with pytest.raises(NotADirectoryError, match="dataset='table'"):
        load_cohort("nih", tmp_path / "t.csv")
    with pytest.raises(ValueError, match="phantoms, and the limit is 20,000"):
        load_cohort("phantoms", n_patients=10**9)


def test_findings_by_name_missing_images_and_copies(tmp_path):
    text = 'file,id,dx\n0000.png,1,"A, B"\n0001.png,2,B|C\n0002.png,3,No Finding\ngone.png,4,A\ncopy.png,5,A\n'
    toys.picture(0).save(tmp_path / "copy.png")
    with (
        pytest.warns(UserWarning, match="Dropped 1 exact"),
        pytest.warns(UserWarning, match="1 of t.csv's 5 images are missing"),
    ):
        cohort = own(tmp_path, text, image="file", patient="id", report="", labels="dx")
    assert cohort.labels.to_dict("list") == {"A": [1, 0, 0], "B": [1, 1, 0], "C": [0, 1, 0]}


def test_patients_who_share_a_picture_are_one(tmp_path):
    toys.picture(0).save(tmp_path / "copy.png")
    with pytest.warns(UserWarning, match="Dropped 1 exact"):
        cohort = own(tmp_path, CLEAN + "copy.png,p8,,1,0\n")
    assert cohort.table.patient.tolist() == ["7"] * 3 and cohort.table.split.nunique() == 1


def test_patients_stay_together_in_splits_and_in_cavs():
    cohort = load_cohort("phantoms", n_patients=20, seed=3)
    assert cohort.table.groupby("patient").split.agg("".join).str.fullmatch(r"(train)+|(test)+|(validate)+").all()
    assert cohort.table.groupby("split").patient.nunique().to_dict() == {"train": 12, "validate": 4, "test": 4}
    plan = make_plan({"all": cohort.images[:12]}, cohort.images[12:], [], n_sets=2, set_size=4, seed=0)
    patients = cohort.table.patient.set_axis(cohort.images.names)[[item.name for item in plan.images]]
    assert pd.factorize(patients)[0].tolist() == plan.groups.tolist() and patients.duplicated().any()


def test_mimic(tmp_path):
    root = tmp_path / "mimic-cxr-jpg"
    rows = pd.DataFrame(
        {"dicom_id": list("abcd"), "study_id": [51, 51, 52, 53], "subject_id": [1001, 1001, 1001, 1902]}
    )
    for i, row in rows.iterrows():
        study = f"files/p{str(row.subject_id)[:2]}/p{row.subject_id}/s{row.study_id}"
        (root / study).mkdir(parents=True, exist_ok=True)
        toys.picture(i).save(root / study / f"{row.dicom_id}.jpg")
    (root / "files/p10/p1001/s51.txt").write_text("first, 39 °C", "cp1252")
    (tmp_path / "mimic-cxr/files/p19/p1902").mkdir(parents=True)
    (tmp_path / "mimic-cxr/files/p19/p1902/s53.txt").write_text("third", "utf-16")
    tables = {
        "split": rows.assign(split=["train"] * 3 + ["test"]),
        "metadata": rows.assign(ViewPosition=["PA", "LATERAL", "AP", "PA"]),
        "chexpert": rows.iloc[1:3, 1:].assign(Edema=[1.0, -1.0], Fracture=[np.nan, 0.0]),
    }
    for name, table in tables.items():
        table.to_csv(root / f"mimic-cxr-2.0.0-{name}.csv.gz", index=False)
    with pytest.warns(UserWarning, match="1 of 3 studies have no report"):
        cohort = load_cohort("mimic", root)
    assert cohort.images.names == ["a.jpg", "c.jpg", "d.jpg"] and cohort.table.split.tolist() == [
        "train",
        "train",
        "test",
    ]
    assert cohort.table.report.fillna("").tolist() == ["first, 39 °C", "", "third"]
    np.testing.assert_equal(cohort.labels.to_numpy(), [[1, 0], [np.nan, 0], [np.nan, np.nan]])


def test_open_i_takes_the_frontal_view(tmp_path):
    (tmp_path / "images").mkdir()
    first, second = render_phantoms(2)[0]
    for name, image in {"side": first.rotate(90), "front": first, "other": second}.items():
        image.save(tmp_path / f"images/{name}.png")
    reports = {1: ("Opacity /lung", ["side", "front"]), 2: ("No Indexing", ["other"]), 3: ("normal", [])}
    with tarfile.open(tmp_path / "NLMCXR_reports.tgz", "w:gz") as archive:
        for key, (mesh, names) in reports.items():
            images = "".join(f'<parentImage id="{name}"/>' for name in names)
            text = '<AbstractText Label="FINDINGS">Hazy.</AbstractText><AbstractText Label="IMPRESSION"/>'
            xml = f"<r>{text}<major>{mesh}</major>{images}</r>"
            (info := tarfile.TarInfo(f"ecgen-radiology/{key}.xml")).size = len(xml)
            archive.addfile(info, io.BytesIO(xml.encode()))
    cohort = load_cohort("openi", tmp_path)
    assert cohort.images.names == ["front.png", "other.png"] and set(cohort.table.report) == {"FINDINGS: Hazy."}
    np.testing.assert_equal(cohort.labels.Opacity.to_numpy(), [1, np.nan])


def test_real_sets(real_data):
    if not all((real_data / name).is_dir() for name in ("nih_cxr14", "openi")):
        pytest.skip("needs NIH ChestX-ray14 and Open-i")
    cohort = load_cohort("nih", n_patients=40)
    listed = pd.read_csv(real_data / "nih_cxr14/Data_Entry_2017_v2020.csv", index_col=0)["Finding Labels"]
    assert cohort.labels.Effusion.tolist() == listed[cohort.images.names].str.contains("Effusion").tolist()
    front, side = (
        symmetry(real_data / f"openi/images/CXR{name}.png") for name in ("54_IM-2145-1001", "54_IM-2145-1002")
    )
    assert side < front - 0.1


def test_a_tables_own_split_is_kept(tmp_path):
    text = (
        "image,patient,a,b,split,part\n0000.png,1,1,0,Test,train\n0001.png,2,0,1,val,test\n0002.png,3,0,0,train,val\n"
    )
    assert own(tmp_path, text, report="").table.split.tolist() == ["test", "validate", "train"]
    assert own(tmp_path, text, report="", split="part").table.split.tolist() == ["train", "test", "validate"]
    torn = text.replace("png,2", "png,01")
    with pytest.raises(ValueError, match="0000.png and .*0001.png .* two splits"):
        own(tmp_path, torn, report="")
    assert own(tmp_path, torn, report="", split="").table.split[:2].nunique() == 1
