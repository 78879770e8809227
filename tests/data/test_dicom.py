import numpy as np
import pydicom
import pytest

from helpers.data import load_images

RAMP = np.arange(256).reshape(16, 16)


def write(path, values, kind="MONOCHROME2", bits=12, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(values, kind, bits)
    file.update(tags)
    file.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ((16 * RAMP + 7).astype(np.uint16), {}),
        ((4095 - 16 * RAMP).astype(np.uint16), {"kind": "MONOCHROME1"}),
        ((RAMP - 128).astype(np.int16), {"bits": 16}),
        ((255 - RAMP).astype(np.uint16), {"RescaleSlope": -2, "RescaleIntercept": 30}),
        (np.dstack([RAMP] * 3).astype(np.uint8), {"kind": "RGB", "bits": 8}),
    ],
)
@pytest.mark.parametrize("name", ["x.DCM", "IM0001", "1.2.840.77"])
def test_each_form_shows_the_same_picture(values, options, name, tmp_path):
    write(tmp_path / name, values, **options)
    (tmp_path / "README").write_text("not an image")
    [image] = load_images(tmp_path)
    np.testing.assert_array_equal(image, np.dstack([RAMP] * 3))


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_the_first_window_applies_after_the_rescale(kind, tmp_path):
    tags = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": [200, 0], "WindowWidth": [800, 10]}
    write(tmp_path / "x.dcm", (RAMP * 2).astype(np.uint16), kind, **tags)
    shade = ((RAMP * 4 - 100 - 199.5) / 799 + 0.5).clip(0, 1)  # the standard's C.11.2.1.2
    expected = 255 * (1 - shade if kind == "MONOCHROME1" else shade)
    np.testing.assert_allclose(np.asarray(load_images(tmp_path)[0])[..., 0], expected, atol=0.51)


def test_what_cannot_be_shown_is_named(tmp_path):
    write(tmp_path / "film.dcm", np.stack([RAMP] * 2).astype(np.uint16))
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "film.dcm").read_bytes()[:300])
    (tmp_path / "text.dcm").write_text("hello")
    for name, cause in {"film": "2 frames", "cut": "", "text": "not a DICOM image"}.items():
        with pytest.raises(ValueError, match=f"{name}.dcm.*{cause}"):
            load_images(tmp_path / f"{name}.dcm").digest  # noqa: B018
