import gzip
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers.acam import View, load_dataset
from helpers.acam.annotations import Example
from helpers.acam.published import STROKES
from tests import toys

inner = st.floats(0.25, 0.75)
views = st.builds(
    View,
    angle=st.floats(-180, 180),
    zoom=st.floats(0.8, 1.2),
    centre=st.tuples(st.floats(0.47, 0.53), st.floats(0.47, 0.53)),
    flip=st.booleans(),
)


@given(views, inner, inner)
def test_targets_stay_on_their_parts(view, x, y):
    rows, columns = np.indices((120, 200)) + 0.5
    spot = np.hypot(columns / 200 - x, rows / 120 - y) < 0.02
    seen = np.asarray(view.picture(Image.fromarray(np.dstack([spot, 0 * spot, 0 * spot]).astype(np.uint8) * 255)))
    centre = (np.argwhere(seen[..., 0] > 150).mean(0) + 0.5) / (120, 200)
    by_point = Example("", None, 0, None, points=np.array([[x, y]]), marks=np.array([[True, False]]))
    for example in by_point, Example("", None, 0, None, masks=lambda: {0: spot}):
        marked = np.argwhere(example.cells(2, (6, 8), view)[:, 0].reshape(6, 8))
        assert len(marked) == 1 and (np.abs(marked[0] + 0.5 - centre * (6, 8)) < 0.58).all()


def test_a_view_means_what_it_says_and_drops_what_leaves_it():
    picture = toys.picture(0)
    np.testing.assert_array_equal(View(flip=True).picture(picture), np.asarray(picture)[:, ::-1])
    np.testing.assert_allclose(View(angle=90).picture(picture), np.rot90(picture), atol=1)
    corner = Example("", None, 0, None, points=np.array([[0.1, 0.1]]), marks=np.array([[True]]))
    assert not corner.cells(1, (4, 4), View(zoom=2)).any()


def test_scenes_carry_their_concepts():
    data = load_dataset("scenes", n_images=30)
    for i, image in enumerate(data.images):
        present, maps = data.truth(i, (14, 14))
        red = (np.asarray(image) == (235, 40, 30)).all(-1).reshape(14, 16, 14, 16).any((1, 3))
        assert present["has a ball"] == maps["ball"].any() and red[maps["ball"]].all()
        assert present["saddled"] == maps["saddle"].any() == data.labels[i] % 2
    assert sorted(data.labels[data.rows("test")]) == [0, 1, 2, 3, 4, 5] and "Synthetic" in data.description


def own(folder, text):
    toys.folder(folder / "images", range(4))
    (folder / "masks/spot").mkdir(parents=True)
    Image.fromarray(np.pad(np.ones((4, 4), np.uint8), (0, 4))).save(folder / "masks/spot/0001.png")
    (folder / "labels.csv").write_text(text)
    return load_dataset("own", folder)


def test_a_folder_of_ones_own(tmp_path):
    data = own(
        tmp_path,
        "Image;Label;Concepts;Group\n0000.png;cat;fur, tail;1\n0001.png;Cat;Fur;01\n"
        "0002.png;ant;;2\n0003.png;ant;legs;3\n",
    )
    assert vars(data.vocabulary) == {
        "classes": ("ant", "cat"),
        "global_concepts": ("fur", "legs", "tail"),
        "spatial_concepts": ("spot (region)", "background"),
    }
    present, maps = data.truth(1, (2, 2))
    assert present == {"fur": True, "legs": False, "tail": False} and maps["spot (region)"].tolist() == [[1, 0], [0, 0]]
    assert maps["background"].sum() == 3 and not data.truth(0, (2, 2))[1]["background"].any()
    assert data.examples[0].split == data.examples[1].split and len(data.rows("test"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0001.png,a,dev", "line 2: 'split' is 'dev'"),
        ("0001.png,a,train\nimages/0001.png,a,test", "line 3.*earlier row"),
        ("0001.png,a,test", "train split"),
    ],
)
def test_bad_splits_are_named(rows, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        own(tmp_path, f"image,label,split\n{rows}\n")


@pytest.mark.parametrize("paint", [(255, 255, 255, 255), (0, 60, 0, 255), (0, 0, 0, 120)])
def test_a_mask_may_be_painted_on_transparency(paint, tmp_path):
    data = own(tmp_path, "image,label\n0001.png,a\n0002.png,b\n")
    mask = Image.new("RGBA", (8, 8))
    mask.paste(paint, (4, 0, 8, 4))
    mask.save(tmp_path / "masks/spot/0001.png")
    assert data.truth(0, (2, 2))[1]["spot (region)"].tolist() == [[0, 1], [0, 0]]


def test_black_on_white_is_refused_and_transparency_leaves_no_doubt(tmp_path):
    own(tmp_path, "image,label\n0001.png,a\n0002.png,b\n")
    surroundings = Image.fromarray(np.pad(np.zeros((4, 4), np.uint8), 2, constant_values=255))
    for mode in "L", "RGBA":
        surroundings.convert(mode).save(tmp_path / "masks/spot/0001.png")
        with pytest.raises(ValueError, match="'spot' are bright over most"):
            load_dataset("own", tmp_path)
    Image.merge("LA", [surroundings, surroundings]).save(tmp_path / "masks/spot/0001.png")
    data = load_dataset("own", tmp_path)
    np.testing.assert_array_equal(data.truth(0, (8, 8))[1]["spot (region)"], np.asarray(surroundings) > 0)


def test_doubtful_folders_are_named_at_once(tmp_path):
    with pytest.raises(ValueError, match="'concept' is not read. Did you mean 'concepts'"):
        own(tmp_path, "image,label,concept\n0001.png,a,red\n")
    (tmp_path / "labels.csv").write_text("image,label\n0001.png,a\n")
    Image.new("L", (8, 16)).save(mask := tmp_path / "masks/spot/0001.png")
    with pytest.raises(ValueError, match="its mask is 8 x 16"):
        load_dataset("own", tmp_path)
    mask.write_bytes(mask.read_bytes()[:45])
    with pytest.raises(ValueError, match="0001.png"):
        load_dataset("own", tmp_path)
    (tmp_path / "labels.csv").write_text("image,label,concepts\n0002.png,a,red\n0003.png,b,\n")
    with pytest.raises(ValueError, match="only the concept 'red'"):
        load_dataset("own", tmp_path)


def test_flags_never_pass_for_concepts_in_silence(tmp_path):
    with pytest.warns(UserWarning, match=r"\['furry'\], are not read"):
        own(tmp_path, "image,label,age,furry\n0001.png,a,3,yes\n0002.png,b,1,\n")
    (tmp_path / "labels.csv").write_text("image,label,concepts\n0001.png,a,TRUE\n0002.png,b,FALSE\n")
    with pytest.raises(ValueError, match="'concepts' holds flags"):
        load_dataset("own", tmp_path)


def test_a_workbook_with_other_spellings_of_its_files(tmp_path):
    for i, name in enumerate(["Images/Ze\u0300bre.PNG", "Images/b.png", "Masks/spot/zèbre.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(8, k=i, dtype=bool)).save(tmp_path / name)
    rows = {"image": ["images\\zèbre.png", "B.png"], "label": [1, "1.0"], "concepts": ["NA", "NA|EU"]}
    pd.DataFrame(rows).to_excel(tmp_path / "Labels.xlsx", index=False)
    for source in tmp_path, tmp_path / "Labels.xlsx":
        data = load_dataset("own", source)
        assert data.vocabulary.classes == ("1",) and [bool(x.masks) for x in data.examples] == [True, False]
        assert [data.truth(i, (1, 1))[0] for i in (0, 1)] == [{"EU": False, "NA": True}, {"EU": True, "NA": True}]


def test_sizes_past_a_limit_are_refused(tmp_path):
    with pytest.raises(ValueError, match="'label' holds 200 different names"):
        own(tmp_path, "image,label\n" + "".join(f"{i}.png,case {i}\n" for i in range(200)))
    with pytest.raises(ValueError, match="limit is 10,000"):
        load_dataset("scenes", n_images=10**9)


@pytest.mark.parametrize(("side", "message"), [(30_000, "600,000,000 voxels"), (80, "Expected 2048000 bytes")])
def test_a_scan_that_claims_more_than_it_holds(side, message, tmp_path):
    (header := nibabel.Nifti1Header()).set_data_shape([side] * 3)
    header["vox_offset"] = 352
    header.set_sform(np.eye(4), "scanner")
    (tmp_path / "case_00000").mkdir()
    for name in "imaging", "segmentation":
        (tmp_path / f"case_00000/{name}.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(ValueError, match=f"imaging.nii.gz: .*{message}"):
        load_dataset("kits", tmp_path)


def scans(folder, change):
    """Two cases, stored slices first. Three slices show a kidney, and one of those a tumour."""
    codes = np.zeros((5, 16, 16), np.uint8)
    codes[1:4, 2:9, 4:14] = 1
    codes[2, 3:5, 5:8] = 2
    codes[3, 8, 8] = 3
    affine = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [-3, 0, 0, 0], [0, 0, 0, 1.0]])
    for i in range(2):
        (case := folder / f"case_{i:05}").mkdir(parents=True)
        nibabel.save(change(nibabel.Nifti1Image(60.0 * codes, affine)), case / "imaging.nii.gz")
        nibabel.save(change(nibabel.Nifti1Image(codes, affine)), case / "segmentation.nii.gz")
    return load_dataset("kits", folder)


def test_slices_follow_the_header(tmp_path):
    def turned_and_scaled(scan):
        scan = nibabel.as_closest_canonical(scan)
        return nibabel.Nifti1Image(scan.get_fdata(), scan.affine, dtype=np.int16)

    usual, other = scans(tmp_path / "usual", lambda scan: scan), scans(tmp_path / "other", turned_and_scaled)
    assert usual.labels.tolist() == other.labels.tolist() == [0, 1, 0] * 2
    assert np.argwhere(usual.truth(1, (16, 16))[1]["tumour"])[0].tolist() == [3, 5]
    for row in range(3):
        np.testing.assert_allclose(np.asarray(other.images[row], int), np.asarray(usual.images[row], int), atol=1)
        np.testing.assert_equal(other.truth(row, (16, 16)), usual.truth(row, (16, 16)))
    with pytest.raises(ValueError, match="no orientation"):
        scans(tmp_path / "bare", lambda scan: nibabel.Nifti1Image(scan.dataobj, None))


def listed(folder, pictures, columns):
    """A folder with an image for each seed in `pictures`, and a table with these further columns."""
    for i, seed in enumerate(pictures):
        toys.picture(seed).save(folder / f"{i}.png")
    table = pd.DataFrame({"image": [f"{i}.png" for i in range(len(pictures))], "label": "a", "concepts": "red|big"})
    table.assign(**columns).to_csv(folder / "labels.csv", index=False)
    return load_dataset("own", folder)


@pytest.mark.parametrize("link", ["copies", "patient", "Subject ID"])
def test_copies_and_patients_share_a_split(link, tmp_path):
    kin = np.arange(40) % 10
    data = listed(tmp_path, kin, {}) if link == "copies" else listed(tmp_path, range(40), {link: kin})
    assert sorted(len(set(kin[data.rows(split)])) for split in ("train", "validate", "test")) == [1, 2, 7]


def test_a_tables_own_split_is_kept_unless_it_leaks(tmp_path):
    splits = {"partition": ["test", "val", "train", "train"]}
    assert [x.split for x in listed(tmp_path, range(4), splits).examples] == ["test", "validate", "train", "train"]
    with pytest.raises(ValueError, match="0.png and .*3.png .* two splits"):
        listed(tmp_path, [0, 1, 2, 0], splits)
    with pytest.raises(ValueError, match="two splits"):
        listed(tmp_path, range(4), splits | {"group": [1, 2, 3, 1]})


def test_classes_of_letters_are_not_merged(tmp_path):
    with pytest.raises(ValueError, match="'A' and 'a'"):
        listed(tmp_path, range(2), {"label": ["A", "a"]})


def test_mnist_keeps_its_split(tmp_path):
    for stem, n in ("train", 20), ("t10k", 10):
        (tmp_path / f"{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + bytes(range(n)) * 784))
        (tmp_path / f"{stem}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes(range(10)) * (n // 10)))
    digits, parity = load_dataset("mnist", tmp_path), load_dataset("mnist_parity", tmp_path)
    assert digits.rows("test").tolist() == list(range(20, 30)) and parity.labels.tolist() == [0, 1] * 15
    assert len({tuple(x.present) for x in digits.examples}) == 10 and len(STROKES) == 10 and not digits.mirrors


@pytest.fixture
def annotations(real_data, tmp_path):
    def copy(name):
        if not (real_data / name).is_dir():
            pytest.skip(f"needs {name}")
        skip = shutil.ignore_patterns("images", "JPEGImages", "slices", "imaging.nii.gz")
        return shutil.copytree(real_data / name, tmp_path / name, ignore=skip, copy_function=shutil.copyfile)

    return copy


def test_cub(annotations, real_data):
    root = annotations("cub") / "CUB_200_2011"
    root.chmod(0o755), (root / "attributes").chmod(0o755)
    (root / "images").symlink_to(real_data / "cub/CUB_200_2011/images")
    data = load_dataset("cub", root.parent, n_classes=2)
    assert data.vocabulary.classes == ("Black footed Albatross", "Laysan Albatross") and len(data.rows("test")) == 60
    # The first photo's box is 325 x 304 from (60, 27), and its beak is at (312, 182).
    [beak] = [own for name, own in data.truth(0, (16, 16))[1].items() if name.endswith("shape: hooked seabird")]
    assert data.images[0].size == (325, 304) and np.argwhere(beak).tolist() == [[8, 12]]

    if "class-level" in data.description:
        lines = [
            f"{i} {a} {int(a in (5, 218) and i != 2)} 4 1.0{' 0' * (a == 7)}"
            for i in range(1, 121)
            for a in range(1, 313)
        ]
        (root / "attributes/image_attribute_labels.txt").write_text("\n".join(lines))
        data = load_dataset("cub", root.parent, n_classes=2)
        assert "per-image" in data.description and [x.present.tolist() for x in data.examples[:2]] == [[True], [False]]


def test_shrunken_photos_do_not_fit_their_boxes(annotations):
    root = annotations("cub") / "CUB_200_2011"
    root.chmod(0o755)
    for name in (root / "images.txt").read_text().split()[1:40:2]:
        (root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (224, 224)).save(root / "images" / name)
    with pytest.raises(ValueError, match="boxes reach far outside .* published size"):
        load_dataset("cub", root)


def test_awa2(annotations):
    root = annotations("awa2") / "Animals_with_Attributes2"
    root.chmod(0o755)
    toys.folder(root / "JPEGImages/grizzly+bear", range(5)), toys.folder(root / "JPEGImages/zebra", range(5, 10))
    [mask] = toys.folder(root / "masks/stripes", [5]).iterdir()
    Image.fromarray(np.pad(np.ones((4, 4), bool), 2)).save(mask)
    data = load_dataset("awa2", root.parent)
    assert data.vocabulary.classes == ("grizzly bear", "zebra") and len(data.vocabulary.global_concepts) == 85
    assert [data.truth(i, (2, 2))[0]["stripes"] for i in (0, 5)] == [False, True]
    assert [data.truth(i, (2, 2))[1]["stripes (region)"].any() for i in (0, 5)] == [False, True]


def test_apy(annotations):
    root = annotations("apy")
    root.chmod(0o755)
    rows = pd.read_csv(root / "attribute_data/apascal_test.txt", sep=" ", header=None)
    (root / "VOC2008/JPEGImages").mkdir(parents=True)
    for name in rows[0].unique()[:20]:
        Image.new("RGB", (500, 500)).save(root / "VOC2008/JPEGImages" / name)
    with pytest.warns(UserWarning, match="images are missing"):
        data = load_dataset("apy", root)
    assert data.images[0].size == (414, 281) and data.vocabulary.classes[data.labels[0]] == "tvmonitor"
    assert data.examples[0].present.tolist() == rows.iloc[0, 6:70].astype(bool).tolist()
    assert len({(x.group, x.split) for x in data.examples}) == 20 < len(data)


def test_kits(annotations, tmp_path):
    for i, path in enumerate(sorted(annotations("kits").rglob("segmentation.nii.gz"))[:2]):
        tissue = np.asanyarray(nibabel.load(path).dataobj)[::4, ::8, ::8].astype(np.int16)
        (case := tmp_path / f"small/case_0000{i}").mkdir(parents=True)
        for name, values in {
            "segmentation": tissue,
            "imaging": np.choose(tissue, [-1000, 50, 900]).astype(np.int16),
        }.items():
            nibabel.save(nibabel.Nifti1Image(values, nibabel.load(path).affine), case / f"{name}.nii.gz")
    data = load_dataset("kits", tmp_path / "small")
    assert {(x.group, x.split) for x in data.examples} in (
        {("case_00000", a), ("case_00001", b)} for a, b in (("train", "test"), ("test", "train"))
    )
    for i in range(0, len(data), 5):
        shades, maps = np.asarray(data.images[i])[2::4, 2::4, 0], data.truth(i, (64, 64))[1]
        assert (shades[maps["tumour"]] > 200).all() and (np.abs(shades[maps["kidney"]] - 128.0) < 40).all()
        assert data.labels[i] == maps["tumour"].any()
    assert set(data.labels) == {0, 1}
