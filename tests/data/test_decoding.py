import struct
import zlib

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps

from helpers.data import decoding, load_images
from tests.toys import picture

RGB = picture(0, (12, 8))
GREY = RGB.convert("L")
PALETTE = RGB.quantize(16)
RAMP = np.arange(256).reshape(16, 16)
TWELVE_BITS = np.rint(RAMP * 4095 / 255).astype(np.uint16)
LEVELS = np.asarray(GREY).astype(np.uint16)


@pytest.mark.parametrize(
    ("name", "saved", "clean"),
    [
        ("grey.png", GREY, GREY),
        ("palette.png", PALETTE, PALETTE),
        ("palette.gif", PALETTE, PALETTE),
        ("alpha.png", RGB.convert("RGBA"), RGB),
        ("grey_alpha.png", GREY.convert("LA"), GREY),
        ("cmyk.tiff", RGB.convert("CMYK"), RGB),
        ("16.png", Image.fromarray(LEVELS * 257), GREY),
        ("dark_16.png", Image.fromarray(LEVELS // 20 * 257), GREY.point(lambda level: level // 20)),
        ("16.tif", Image.fromarray((LEVELS * 257).astype(">u2")), GREY),
        ("full_16.png", Image.fromarray(LEVELS * 257 + (LEVELS < 255)), GREY),
        ("float.tif", Image.fromarray(LEVELS.astype(np.float32) / 255), GREY),
        ("lossless.webp", RGB, RGB),
        ("UPPER.BMP", RGB, RGB),
    ],
)
def test_a_file_gives_the_picture_it_shows(tmp_path, name, saved, clean):
    saved.save(tmp_path / name, lossless=True)
    assert len(decoding.inspect(tmp_path / name)) == 64
    np.testing.assert_array_equal(decoding.decode(tmp_path / name), clean.convert("RGB"))


def test_transparency_shows_white():
    assert decoding.to_rgb(Image.new("RGBA", (1, 1), (9, 9, 9, 0))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_cut_file_is_named_by_the_first_check(tmp_path, suffix, share):
    picture(0, (64, 64)).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cut.{suffix}"):
        decoding.inspect(path)


def test_values_with_no_known_range_are_refused(tmp_path):
    Image.fromarray(np.array([[-1000, 400]], np.float32)).save(tmp_path / "ct.tif")
    with pytest.raises(ValueError, match="ct.tif.*-1000"):
        decoding.decode(tmp_path / "ct.tif")


def png(path, size, bits=8, colour=0, rows=b""):
    """Written by hand, since Pillow saves no 16-bit colour, and a huge picture needs only its header."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", *size, bits, colour, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    parts = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


@pytest.mark.parametrize("side", [8100, 14000])
def test_the_size_limit_is_stated(tmp_path, side):
    png(tmp_path / "huge.png", (side, side))
    with pytest.raises(ValueError, match="huge.png is past the limit of 64,000,000 pixels"):
        decoding.inspect(tmp_path / "huge.png")


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("image", [RGB, GREY], ids=["colour", "grey"])
def test_a_turned_file_is_turned_back_once(tmp_path, suffix, image):
    for orientation in range(1, 9):
        marked = image.copy()
        marked.getexif()[0x0112] = orientation
        image.save(path := tmp_path / f"turned.{suffix}", exif=marked.getexif(), lossless=True)
        expected = ImageOps.exif_transpose(marked).convert("RGB")
        np.testing.assert_array_equal(decoding.to_rgb(decoding.decode(path)), expected)
        assert decoding.upright_size(path) == expected.size


def test_a_tag_of_the_wrong_type_does_not_stop_the_turn(tmp_path):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 8, 0)
    resolution_as_text = struct.pack("<HHI", 0x011B, 2, 4) + b"300\0"
    RGB.save(tmp_path / "x.jpg", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text)
    assert decoding.decode(tmp_path / "x.jpg").size == (8, 12)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_no_bit_depth_is_guessed(bits, tmp_path):
    values = (RAMP << (bits - 8)).astype(np.uint16)
    values[-1] = 65535  # a banner, burnt in at full white
    colours = np.dstack([values] * 3)
    Image.fromarray(values).save(tmp_path / "grey.png")
    tifffile.imwrite(tmp_path / "colour.tif", colours, photometric="rgb")
    png(tmp_path / "colour.png", (16, 16), 16, 2, b"".join(b"\0" + row.astype(">u2").tobytes() for row in colours))
    for name in "grey.png", "colour.tif", "colour.png":
        for read in decoding.inspect, decoding.decode:
            with pytest.raises(ValueError, match=f"{name}.*16 bits.*one scale"):
                read(tmp_path / name)


def test_sixteen_bit_tiffs(tmp_path):
    values = (257 * RAMP).astype(np.uint16)
    tifffile.imwrite(tmp_path / "film.tif", 65535 - values, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "colour.tif", np.dstack([values] * 3), photometric="rgb")
    for name in "film.tif", "colour.tif":
        np.testing.assert_array_equal(decoding.decode(tmp_path / name), np.dstack([RAMP] * 3))
    tifffile.imwrite(tmp_path / "planes.tif", np.stack([values] * 3), photometric="rgb", planarconfig="separate")
    with pytest.raises(ValueError, match="planes.tif.*separate planes"):
        decoding.inspect(tmp_path / "planes.tif")


def dicom(path, values, kind="MONOCHROME2", bits=12, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(values, kind, bits)
    file.update(tags)
    file.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (TWELVE_BITS, {}),
        ((257 * RAMP).astype(np.uint16), {"bits": 16}),
        (4095 - TWELVE_BITS, {"kind": "MONOCHROME1"}),
        ((RAMP - 128).astype(np.int16), {"bits": 16}),
        (4095 - TWELVE_BITS, {"RescaleSlope": -2, "RescaleIntercept": 30}),
        (np.dstack([RAMP] * 3).astype(np.uint8), {"kind": "RGB", "bits": 8}),
        (np.dstack([np.rint(RAMP * 4095 / 255)] * 3).astype(np.uint16), {"kind": "RGB"}),
        (4095 - TWELVE_BITS, {"PresentationLUTShape": "INVERSE"}),
        (4095 - TWELVE_BITS, {"PresentationLUTShape": "INVERSE", "kind": "MONOCHROME1"}),
        (TWELVE_BITS, {"RescaleSlope": None, "RescaleIntercept": None, "WindowWidth": None}),
    ],
)
@pytest.mark.parametrize("name", ["x.DCM", "IM0001", "1.2.840.77"])
def test_each_form_of_dicom_shows_the_same_picture(values, options, name, tmp_path):
    dicom(tmp_path / name, values, **options)
    (tmp_path / "README").write_text("not an image")
    [image] = load_images(tmp_path)
    np.testing.assert_array_equal(image, np.dstack([RAMP] * 3))


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_the_first_window_applies_after_the_rescale(kind, tmp_path):
    tags = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": [200, 0], "WindowWidth": [800, 10]}
    dicom(tmp_path / "x.dcm", (RAMP * 2).astype(np.uint16), kind, **tags)
    shade = ((RAMP * 4 - 100 - 199.5) / 799 + 0.5).clip(0, 1)  # the standard's C.11.2.1.2
    expected = 255 * (1 - shade if kind == "MONOCHROME1" else shade)
    np.testing.assert_allclose(np.asarray(load_images(tmp_path)[0])[..., 0], expected, atol=0.51)


def test_what_cannot_be_shown_is_named(tmp_path):
    dicom(tmp_path / "film.dcm", np.stack([RAMP] * 2).astype(np.uint16))
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "film.dcm").read_bytes()[:300])
    (tmp_path / "text.dcm").write_text("hello")
    for name, cause in {"film": "2 frames", "cut": "", "text": "not a DICOM image"}.items():
        with pytest.raises(ValueError, match=f"{name}.dcm.*{cause}"):
            load_images(tmp_path / f"{name}.dcm").digest  # noqa: B018


def tags(**values):
    found = pydicom.Dataset()
    found.update(values)
    return found


def shades(path):
    return np.asarray(decoding.decode(path))[..., 0]


@pytest.mark.parametrize("groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_nested_tags_count_as_plain_ones_do(groups, tmp_path):
    rescale, window = {"RescaleSlope": 2, "RescaleIntercept": -300}, {"WindowCenter": 0, "WindowWidth": 150}
    nested = tags(PixelValueTransformationSequence=[tags(**rescale)], FrameVOILUTSequence=[tags(**window)])
    dicom(tmp_path / "plain.dcm", RAMP.astype(np.uint16), **rescale, **window)
    dicom(tmp_path / "nested.dcm", RAMP.astype(np.uint16), **{groups: [nested]})
    np.testing.assert_array_equal(shades(tmp_path / "nested.dcm"), shades(tmp_path / "plain.dcm"))


@pytest.mark.parametrize(("kind", "written"), [("SS", -1500), ("US", 2**16 - 1500)])
def test_padding_is_no_part_of_the_range(kind, written, tmp_path):
    dicom(path := tmp_path / "x.dcm", np.pad(RAMP, 1, constant_values=-1500).astype(np.int16), bits=16)
    scan = pydicom.dcmread(path)
    scan.add_new("PixelPaddingValue", kind, written)
    scan.save_as(path)
    np.testing.assert_array_equal(shades(path), np.pad(RAMP, 1))


@pytest.mark.parametrize(("declared", "used"), [(10, 10), (16, 10), (8, 8)])
def test_a_lookup_table_runs_from_black_to_white(declared, used, tmp_path):
    curve = np.linspace(0, 1, 1024) ** 2
    table = tags()
    table.add_new("LUTDescriptor", "US", [1024, 0, declared])
    table.add_new("LUTData", "OW", np.rint(curve * (2**used - 1)).astype("<u2").tobytes())
    dicom(tmp_path / "x.dcm", (3 * RAMP).astype(np.uint16), VOILUTSequence=[table])
    np.testing.assert_allclose(shades(tmp_path / "x.dcm"), 255 * curve[3 * RAMP], atol=0.7)


def test_with_no_window_one_stored_value_is_one_shade(tmp_path):
    for brightest in 1000, 4000:
        dicom(tmp_path / "x.dcm", values := np.array([[0, 800, brightest]], np.uint16))
        assert shades(tmp_path / "x.dcm")[0, 1] == round(255 * 800 / 4095)
    dicom(tmp_path / "x.dcm", values, bits=16)
    with pytest.raises(ValueError, match="x.dcm.*16 bits.*one scale"):
        shades(tmp_path / "x.dcm")
