import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import binary_dilation

from helpers.data import from_boxes, from_masks
from helpers.data.images import items_of
from helpers.data.masks import read_mask
from helpers.data.sampling import group_of
from tests import toys
from tests.data import planted

PICTURE = toys.picture(0, (64, 32))
REGION = np.zeros((32, 64), bool)
REGION[8:16, 40:56] = True
ONES = REGION.astype(np.uint8)


def assert_painted(result, region=REGION, picture=PICTURE):
    """The region's pixels have changed, and none beyond its rim."""
    concepts, random = result
    assert np.array_equal(concepts["mark"][0], picture) and items_of(concepts["mark"])[0].twin is items_of(random)[0]
    changed = (np.asarray(random[0]) != np.asarray(picture)).any(2)
    assert changed[region].all() and not changed[~binary_dilation(region)].any()


def indexed(values, colours):
    mask = Image.fromarray(values)
    mask.putpalette(colours)
    return mask


@pytest.fixture
def folders(tmp_path):
    for name in "images", "masks":
        (tmp_path / name).mkdir()
    PICTURE.save(tmp_path / "images/a.1.png")
    return tmp_path / "images", tmp_path / "masks"


@pytest.mark.filterwarnings("ignore:Concept")
@pytest.mark.parametrize(("mark", "is_used"), [(planted.GREEN, False), (planted.BLUE, True)])
def test_a_region_in_images_of_one_class_does_not_carry_the_class(mark, is_used):
    images, masks = zip(*(planted.picture(i, 1, mark) for i in range(70)), strict=True)
    found = planted.verdicts(*from_masks("mark", images, masks)).loc["mark"]
    assert (found.verdict == "relies") == found.significant == is_used
    assert found.reliance == pytest.approx(planted.BLUE_WORTH * is_used, abs=0.25)
    others = [planted.picture(100 + i, 0)[0] for i in range(70)]
    assert planted.verdicts({"mark": images}, others).significant["mark"]


@pytest.mark.parametrize(
    ("mask", "value"),
    [
        (Image.fromarray(REGION), None),
        (Image.fromarray(ONES), None),
        (Image.fromarray(255 * ONES), None),
        (Image.fromarray(255 * ONES).resize((16, 8), Image.Resampling.NEAREST), None),
        (Image.fromarray(300 * ONES.astype(np.uint16)), None),
        (Image.fromarray(np.dstack([0 * ONES + 255] * 3 + [255 * ONES])), None),
        (indexed(ONES, [0, 0, 0, 128, 0, 0]), None),
        (indexed(1 - ONES, [255, 255, 255, 0, 0, 0]), None),
        (indexed(ONES, [68, 1, 84, 253, 231, 37]), None),
        (indexed(ONES, [0] * 6), None),
        (indexed(2 - ONES, [0, 0, 0, 128, 0, 0, 0, 128, 0]), 1),
        (indexed(2 - ONES, [0, 0, 0, 128, 0, 0, 0, 128, 0]), (128, 0, 0)),
        (Image.fromarray(2 - ONES), 1),
        (Image.fromarray(255 - 255 * ONES), 0),
    ],
)
def test_masks_as_they_are_saved(folders, mask, value):
    mask.save(folders[1] / "A.1_mask.PNG")
    assert_painted(from_masks("mark", *folders, value=value))


@pytest.mark.parametrize("mask", [REGION, ONES[None], 0.01 + 0.9 * REGION, torch.from_numpy(REGION), 255.0 * REGION])
def test_masks_as_arrays(mask):
    assert_painted(from_masks("mark", [PICTURE], [mask]))


def test_a_jpegs_noise_is_not_the_region(folders):
    region = np.roll(REGION, (3, 3), (0, 1))
    Image.fromarray(region).save(folders[1] / "a.1.jpg")
    assert_painted(from_masks("mark", *folders), region)


def test_nothing_of_the_region_is_left_in_its_twin():
    pixels = np.full((300, 500, 3), 90, np.uint8)
    pixels[101:140, 203:207] = 255
    _, random = from_masks("mark", [Image.fromarray(pixels)], [pixels[..., 0] == 255])
    assert (np.asarray(random[0]) == 90).all()


def test_exif_rotation(folders):
    def save(picture, path, orientation):
        exif = Image.Exif()
        exif[274] = orientation
        picture.transpose({6: Image.ROTATE_90, 3: Image.ROTATE_180}[orientation]).save(path, exif=exif)

    image, mask = folders[0] / "a.1.png", folders[1] / "a.1.png"
    save(PICTURE, image, 6)
    assert_painted(from_masks("mark", [image], [REGION]))
    save(Image.fromarray(ONES), mask, 6)
    assert_painted(from_masks("mark", *folders))
    with pytest.raises(ValueError, match="64 x 32 when upright, but its mask is 32 x 64"):
        from_masks("mark", [image], [np.rot90(REGION)])
    with pytest.warns(UserWarning, match="taken to be of the upright picture"):
        assert_painted(boxes(folders, "file,xmin,ymin,xmax,ymax\na.1.png,40,8,56,16"))
    with pytest.raises(ValueError, match="resized or turned"):
        boxes(folders, "file,xmin,ymin,xmax,ymax\na.1.png,8,20,16,56")

    save(PICTURE, image, 3)
    with pytest.raises(ValueError, match="a.1.png is turned by its EXIF tag"):
        from_masks("mark", [image], [REGION])
    with pytest.raises(ValueError, match="a.1.png is turned by its EXIF tag"):
        boxes(folders, "file,xmin,ymin,xmax,ymax\na.1.png,40,8,56,16")
    save(Image.fromarray(ONES), mask, 3)
    assert_painted(from_masks("mark", *folders))


def test_what_is_left_out_is_counted(folders):
    images, masks = folders
    for name in "empty", "full", "bare":
        PICTURE.save(images / f"{name}.png")
    region = Image.fromarray(REGION)
    given = {"a.1": region, "stray": region, "empty": Image.new("L", (64, 32)), "full": Image.new("L", (64, 32), 1)}
    for name, mask in given.items():
        mask.save(masks / f"{name}.png")
    with pytest.warns(UserWarning) as caught:
        result = from_masks("mark", images, masks)
    assert_painted(result)
    starts = ["1 of the regions' file names", "2 images have no", "1 images are all"]
    assert all(str(x.message).startswith(start) for x, start in zip(caught, starts, strict=True))
    assert len(result[1]) == 1


def test_subfolders_tell_equal_names_apart(tmp_path):
    for name, region in ("cat", REGION), ("dog", REGION[::-1]):
        for top, picture in ("images", PICTURE), ("masks", Image.fromarray(region)):
            (tmp_path / top / name).mkdir(parents=True)
            picture.save(tmp_path / top / name / "1.png")
    with pytest.warns(UserWarning, match="no image, such as cat/1.png"):
        assert_painted(from_masks("mark", tmp_path / "images/dog", tmp_path / "masks"), REGION[::-1])
    with pytest.raises(ValueError, match="1.png could be of .*cat.* or .*dog"):
        from_masks("mark", tmp_path / "images", tmp_path / "masks/dog")


def test_bad_masks(folders):
    for images, masks, message in [
        ([PICTURE], [REGION, REGION], "1 images, but 2 masks"),
        (folders[0], [REGION], "no order"),
        ([PICTURE], [np.eye(64)], "its mask is 64 x 64. Give the mask the image's shape"),
        ([PICTURE], [Image.fromarray(~REGION)], "value=0"),
        ([PICTURE], [255 - 255 * ONES], "value=0"),
        ([PICTURE], [0 * ONES], "empty or fills"),
        ([PICTURE], [ONES + 1], "value="),
        ([PICTURE], [[40, 8, 56, 16]], r"shape \(4,\)"),
        ([PICTURE], folders[0], "No region is named as an image"),
        (toys.noise(1, 0), [REGION], "PIL images"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            from_masks("mark", images, masks)


def boxes(folders, text, **options):
    (path := folders[1] / "boxes.csv").write_text(text)
    return from_boxes("mark", folders[0], path, file="file", **options)


def test_boxes(folders):
    assert_painted(boxes(folders, "file,x,y,width,height\nimages\\a.1.jpg,40,8,16,8\nb.png,,,,"))
    assert_painted(boxes(folders, "File;X;Y;Width;Height\na.1;40,5;8;15,2;8"))
    rows = ["ink,40,8,50,16", "ink,48,8,56,16", "ruler,0,0,9,9"]
    text = "\n".join(["file,width,height,class,xmin,ymin,xmax,ymax", *(f"a.1.png,64,32,{row}" for row in rows)])
    assert_painted(boxes(folders, text, where={"class": "ink"}))
    corner = np.zeros_like(REGION)
    corner[:10, 60:] = True
    assert_painted(boxes(folders, "file,x,y,width,height\na.1.png,60,-5,30,15"), corner)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,x,y,w,h\na.1.png,1,1,5,5", "needs the columns"),
        ("file,x,y,width,height\na.1.png,0.1,0.1,0.5,0.5", "in pixels"),
        ("file,xmin,ymin,xmax,ymax\na.1.png,1,1,9,9\na.1.png,0.2,0.2,1.01,0.8", "line 3.* not in pixels"),
        ("file,x,y,width,height\na.1.png,70,1,5,5", "line 2: the box lies outside"),
        ("file,x,y,width,height\na.1.png,1,,5,5", "line 2: 'y' is ''"),
        ('file,x,y,width,height\na.1.png,1,1,"1,200",5', "thousands"),
        ("file,xmin,ymin,xmax,ymax\na.1.png,40,8,16,8", "line 2: 'xmax' is '16'"),
    ],
)
def test_bad_boxes(folders, text, message):
    with pytest.raises(ValueError, match=message):
        boxes(folders, text)


def test_a_region_may_be_the_surroundings():
    for mask, value in (~REGION, None), (Image.fromarray(~REGION), 255):
        _, random = from_masks("mark", [PICTURE], [mask], value=value)
        assert (np.asarray(random[0]) == np.asarray(PICTURE))[10:14, 42:54].all()


def test_soft_masks_count_from_half(tmp_path):
    assert (read_mask(Image.fromarray(30 + 200 * ONES), soft=True) == REGION).all()
    region = np.roll(REGION, (3, 3), (0, 1))
    Image.fromarray(~region).save(tmp_path / "inverted.jpg")
    assert (read_mask(tmp_path / "inverted.jpg", 0) == region).all()


def test_groups_apply_to_the_twins_too(folders):
    concepts, random = from_masks("mark", [folders[0] / "a.1.png"], [REGION])
    both = items_of(concepts["mark"]) + items_of(random)
    assert [group_of(item, lambda path: path.name[0]) for item in both] == ["a", "a"]


@pytest.mark.parametrize("sides", [[np.s_[28:, 8:56]], [np.s_[28:]], [np.s_[28:], np.s_[:, :4]]])
def test_a_black_mark_at_the_edge_is_not_taken_for_the_background(sides):
    ruler = np.zeros_like(REGION)
    for side in sides:
        ruler[side] = True
    with pytest.raises(ValueError, match="value=0"):
        from_masks("mark", [PICTURE], [Image.fromarray(~ruler)])
    _, random = from_masks("mark", [PICTURE], [Image.fromarray(ruler)])
    assert (np.asarray(random[0]) == np.asarray(PICTURE))[:24, 8:].all()
