import numpy as np
import pytest
from PIL import Image

from helpers.data import decoding
from tests.toys import picture

RGB = picture(0, (12, 8))
GREY = RGB.convert("L")
PALETTE = RGB.quantize(16)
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
        ("12_in_16.png", Image.fromarray(np.rint(LEVELS / 255 * 4095).astype(np.uint16)), GREY),
        ("float.tif", Image.fromarray(LEVELS.astype(np.float32) / 255), GREY),
        ("lossless.webp", RGB, RGB),
        ("UPPER.BMP", RGB, RGB),
    ],
)
@pytest.mark.filterwarnings("ignore:Some greyscale")
def test_a_file_gives_the_picture_it_shows(tmp_path, name, saved, clean):
    saved.save(tmp_path / name, lossless=True)
    assert len(decoding.inspect(tmp_path / name)) == 64
    np.testing.assert_array_equal(decoding.decode(tmp_path / name), clean.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    RGB.transpose(Image.Transpose.ROTATE_90).save(path := tmp_path / f"turned.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(decoding.decode(path), RGB)


def test_a_guessed_bit_depth_is_reported():
    with pytest.warns(UserWarning, match="no value over 4095"):
        decoding.to_rgb(Image.fromarray(LEVELS * 9))


def test_transparency_shows_white():
    assert decoding.to_rgb(Image.new("RGBA", (1, 1), (9, 9, 9, 0))).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_cut_file_is_named_by_the_first_check(tmp_path, suffix, share):
    picture(0, (64, 64)).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cut.{suffix}"):
        decoding.inspect(path)


@pytest.mark.parametrize("side", [8100, 14000])
def test_the_size_limit_is_stated(tmp_path, side):
    Image.new("1", (side, side)).save(tmp_path / "huge.png")
    with pytest.raises(ValueError, match="huge.png is past the limit of 64,000,000 pixels"):
        decoding.inspect(tmp_path / "huge.png")


def test_values_with_no_known_range_are_refused(tmp_path):
    Image.fromarray(np.array([[-1000, 400]], np.float32)).save(tmp_path / "ct.tif")
    with pytest.raises(ValueError, match="ct.tif.*-1000"):
        decoding.decode(tmp_path / "ct.tif")


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_white_marker_does_not_darken_a_shallow_image(bits, tmp_path):
    ramp = np.arange(256).reshape(16, 16)
    values = np.rint(ramp * (2**bits - 1) / 255).astype(np.uint16)
    values[-1, -1] = 65535
    Image.fromarray(values).save(tmp_path / "x.png")
    with pytest.warns(UserWarning, match=f"over {2**bits - 1}"):
        np.testing.assert_array_equal(np.asarray(decoding.decode(tmp_path / "x.png"))[..., 0], ramp)
