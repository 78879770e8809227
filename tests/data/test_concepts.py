from collections import Counter
from fractions import Fraction

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import helpers
from helpers.data import from_table
from helpers.data.images import items_of
from tests.data import planted

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:With only", "ignore:.* concept images are not")
TEXT = """file,y,site,ink,ruler,finding,patient
0.png,cat,A,1,0,ink,7
1.png,cat,A,0,0,none,007
2.png,dog,A,1,0,ink,8
3.png,dog,A,0,0,none,9
4.png,dog,B,1,1,ink|ruler,10
5.png,dog,B,0,0,none,11
6.png,dog,A,0,1,ruler,12
7.png,cat,B,,0,,13
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("table")
    for i in range(200):
        (path / f"{i}.png").touch()
    return path


def read(folder, concepts="ink", text=TEXT, **options):
    (folder / "t.csv").write_text(text, encoding="utf-8")
    named, random = from_table(folder / "t.csv", concepts, **{"file": "file", "match": "y"} | options)
    return {name: sorted(int(x[:-4]) for x in own.names) for name, own in (named | {"": random}).items()}


def test_a_concept_that_goes_with_the_class_no_longer_carries_it(tmp_path):
    counts = {(1, 1, 0): 150, (0, 1, 0): 20, (1, 0, 1): 20, (0, 0, 1): 20, (1, 0, 0): 40, (0, 0, 0): 250, (1, 1, 1): 40}
    table = pd.DataFrame(Counter(counts).elements(), columns=["y", "green", "blue"])
    table["file"] = [f"{i}.png" for i in table.index]
    for x in table.itertuples():
        planted.picture(x.Index, x.y, *[planted.GREEN] * x.green, *[planted.BLUE] * x.blue)[0].save(tmp_path / x.file)
    table.to_csv(tmp_path / "t.csv")

    naive = planted.verdicts(*from_table(tmp_path / "t.csv", ["green", "blue"], file="file", match=[]))
    concepts, random = from_table(tmp_path / "t.csv", ["green", "blue"], file="file", match="y")
    matched = planted.verdicts(concepts, random)
    assert naive.significant["green"] and naive.effect["green"] > 1 and naive.reliance["green"] > 0.1
    assert not matched.significant["green"] and abs(matched.reliance["green"]) < 0.1
    assert matched.verdict["green"] != "relies" and matched.significant["blue"]
    assert matched.reliance["blue"] == pytest.approx(planted.BLUE_WORTH, rel=0.2)

    job = planted.model(), "0", concepts, random
    assert set(helpers.cav_grid(*job, methods="fastcav", n_sets=2, set_size=10).concept) == set(concepts)
    assert list(helpers.ConceptTracker(*job, n_sets=2, set_size=10).record(0).concept) == ["blue", "green"]


@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.integers(0, 1)] * 4), min_size=40, max_size=200), st.randoms())
def test_every_set_has_exactly_one_mix_whatever_the_order_of_rows(folder, rows, rng):
    assume(any({(y, site, 1, 0), (y, site, 0, 1), (y, site, 0, 0)} <= set(rows) for y, site, *_ in rows))
    lines = [",".join(map(str, [f"{i}.png", *row])) for i, row in enumerate(rows)]

    def sets(lines):
        return read(folder, ["a", "b"], "\n".join(["file,y,site,a,b", *lines]), match=["y", "site"])

    found = sets(lines)
    mixes = [{k: Fraction(n, len(own)) for k, n in Counter(rows[i][:2] for i in own).items()} for own in found.values()]
    assert mixes[0] == mixes[1] == mixes[2]
    assert [{rows[i][2:] for i in own} for own in found.values()] == [{(1, 0)}, {(0, 1)}, {(0, 0)}]
    assert sets(rng.sample(lines, len(lines))) == found


def test_flags_labels_and_filters(folder):
    by_site = {"ink": [0, 2, 4], "": [1, 3, 5]}
    assert read(folder, match=["y", "Site"], where={"patient": [7, 8, 9.0, "10", 11, 13]}) == by_site
    assert read(folder, {"pen": "INK"}, column="finding", where={"site": "b"}) == {"pen": [4], "": [5]}
    assert read(folder, ["ink", "ruler"], match=["y", "site"]) == {"ink": [2], "ruler": [6], "": [3]}
    assert read(folder, {"B": "b"}, column="site", match="ink", where={"ink": 1}) == {"B": [4], "": [0, 2]}


def test_a_table_as_a_spreadsheet_saves_it(folder):
    saved = "\ufeffMy images\r\n" + TEXT.replace(",1,", ",Yes,").replace("1.png,cat", "1.png, Cat. ").replace(",", ";")
    assert read(folder, text=saved + saved.splitlines()[-2]) == read(folder)


def test_images_that_have_no_match_are_counted(folder):
    with pytest.warns(UserWarning, match="1 concept images are not used, .* with y=dog and site=b"):
        assert read(folder, text=TEXT.replace("5.png,dog,B", "5.png,cat,B"), match=["y", "site"])["ink"] == [0, 2]


@pytest.mark.parametrize("group", ["patient", None])
def test_a_patient_is_one_group(folder, group):
    (folder / "t.csv").write_text(TEXT)
    concepts, random = from_table(folder / "t.csv", "ink", file="file", match="y", group=group)
    groups = {item.name: item.group for item in items_of(concepts["ink"]) + items_of(random)}
    assert groups["0.png"] == groups["1.png"] != groups["2.png"]


def test_missing_files_are_counted_and_the_rest_still_match(folder, tmp_path):
    with pytest.warns(UserWarning, match="1 of t.csv's 8 images are missing, such as .*gone.png"):
        assert read(folder, text=TEXT.replace("1.png", "gone.png"), match=["y", "site"])["ink"] == [2, 4]
    with pytest.raises(FileNotFoundError, match="Give folder="):
        read(tmp_path)
    (tmp_path / "t.csv").write_text(TEXT)
    assert len(from_table(tmp_path / "t.csv", "ink", file="file", match="y", folder=folder)[1]) >= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concepts": []}, "at least one"),
        ({"concepts": "inc"}, "no column 'inc'. Did you mean 'ink'"),
        ({"concepts": "site"}, "line 2: 'site' is 'A'"),
        ({"concepts": "rular", "column": "finding"}, "no 'rular' .* Did you mean 'ruler'"),
        ({"concepts": ["cat", "dog"], "column": "y"}, "no negatives"),
        ({"match": "ink"}, "cannot be told apart"),
        ({"where": {"site": "C"}}, "no row left whose 'site' is 'c'"),
        ({"where": {"ink": 0}}, "No row shows 'ink'"),
        ({"text": TEXT.replace("2.png,dog", "2.png,")}, "line 4: 'y' is ''"),
        ({"text": TEXT + "0.png,cat,A,0,0,none,7"}, "line 10: .* says otherwise"),
    ],
)
def test_errors_name_the_cause(folder, options, message):
    with pytest.raises(ValueError, match=message):
        read(folder, **options)


def test_waterbirds(real_data):
    path = real_data / "waterbirds/metadata.csv"
    if not path.exists():
        pytest.skip("needs Waterbirds")
    concepts, random = from_table(path, {"water": "place"}, file="img_filename", match="y", where={"split": 0})
    rows = pd.read_csv(path, index_col="img_filename")
    water, land = rows.loc[concepts["water"].names], rows.loc[random.names]
    assert water.place.all() and not land.place.any() and not (water.split.any() or land.split.any())
    assert water.y.mean() == land.y.mean() and len(water) > 60


@pytest.mark.parametrize("heading", ["split", "Data_Split", "subset"])
def test_test_rows_are_left_out_unless_they_are_asked_for(folder, heading):
    text = f"file,y,ink,{heading}\n" + "".join(
        f"{i}.png,cat,{i % 2},{['Train', 'val', 'test'][i // 2]}\n" for i in range(6)
    )
    assert read(folder, text=text) == {"ink": [1, 3], "": [0, 2]}
    assert read(folder, text=text, where={heading: "test"}) == {"ink": [5], "": [4]}


def test_numbered_splits_must_be_chosen(folder):
    text = "file,y,ink,split\n" + "".join(f"{i}.png,cat,{i % 2},{i // 2}\n" for i in range(6))
    with pytest.raises(ValueError, match="Say which splits to use, as in where={'split'"):
        read(folder, text=text)


@pytest.mark.parametrize("cells", [["00", "3,0", "3", "1"], ["0,0", "0,0", "3,0", "1,0"]])
def test_a_comma_parts_numbered_labels_unless_all_have_decimals(folder, cells):
    text = "file;y;labels\n" + "".join(f"{i}.png;cat;{cell}\n" for i, cell in enumerate(cells))
    assert read(folder, "0", text, column="labels") == {"0": [0, 1], "": [2, 3]}


def four_rows(**columns):
    rows = pd.DataFrame({"file": [f"{i}.png" for i in range(4)], "y": "cat", "ink": [0, 1, 0, 1]} | columns)
    return rows.to_csv(index=False)


@pytest.mark.parametrize(
    ("heading", "train", "test"), [("set", "train", "holdout"), ("is_test", 0, 1), ("is_train", True, False)]
)
def test_other_ways_to_mark_test_rows(folder, heading, train, test):
    text = four_rows(site=list("AABB"), **{heading: [train, train, test, test]})
    assert read(folder, text=text) == {"ink": [1], "": [0]}
    with pytest.raises(ValueError, match="only test rows"):
        read(folder, text=text, where={"site": "B"})


@pytest.mark.parametrize("columns", [{"partition": [0, 0, 2, 2]}, {"set": ["train", "train", "later", "later"]}])
def test_splits_of_unknown_meaning_must_be_chosen(folder, columns):
    with pytest.raises(ValueError, match="Say which splits to use"):
        read(folder, text=four_rows(**columns))


@pytest.mark.parametrize("where", [None, {"split": "train"}])
def test_a_patient_in_two_splits_is_refused(folder, where):
    text = four_rows(split=["train", "Training", "test", "test"], patient=[1, 1, 2, 1])
    with pytest.raises(ValueError, match="line 5.* in another split"):
        read(folder, text=text, where=where)


def test_a_blank_patient_stands_alone(folder):
    (folder / "t.csv").write_text(four_rows(split=["train"] * 3 + ["val"], patient=["7", "07", "", ""]))
    concepts, random = from_table(folder / "t.csv", "ink", file="file", match=[])
    groups = {item.name: item.group for item in items_of(concepts["ink"]) + items_of(random)}
    assert groups == {"0.png": "7", "1.png": "7", "2.png": None, "3.png": None}
