import os
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import helpers
from helpers.data import load_concepts, load_images
from helpers.data.images import load_named
from helpers.data.tables import find_files
from tests import toys


def test_every_form_gives_the_same_activations(tmp_path, cnn):
    folder = toys.folder(tmp_path / "class", range(5))
    paths = sorted(folder.iterdir())
    tensor = torch.stack([toys.preprocess(Image.open(path)) for path in paths])
    forms = [folder, str(folder), paths, iter(paths), np.array(list(map(str, paths))), [Image.open(p) for p in paths]]
    forms += [pd.Series(paths, index=range(7, 12)), tensor, tensor.numpy(), list(tensor), ImageFolder(tmp_path)]
    forms += [torch.utils.data.TensorDataset(tensor, torch.zeros(5)), [{"image": x} for x in tensor]]
    for form in forms:
        found = helpers.activations(cnn, "two", form, preprocess=toys.preprocess)["two"]
        np.testing.assert_allclose(found, toys.naive(cnn, "two", tensor)[0], atol=1e-5)


def test_a_messy_folder_gives_the_clean_table(tmp_path, cnn, job):
    clean, messy = toys.folder(tmp_path / "clean", range(20)), tmp_path / "messy"
    for i, path in enumerate(sorted(clean.iterdir())):
        (nest := messy / ["", "b", "a/deep"][i % 3]).mkdir(parents=True, exist_ok=True)
        Image.open(path).save(nest / f"{path.stem}.{['PNG', 'tiff', 'WebP', 'bmp'][i % 4]}", lossless=True)
    for litter in (".DS_Store", "._0001.jpg", "Thumbs.db", "desktop.ini", "__MACOSX/x.png", ".ipynb_checkpoints/x.png"):
        (messy / litter).parent.mkdir(exist_ok=True)
        (messy / litter).write_bytes(b"litter")
    results = [helpers.tcav(cnn, **job | {"concepts": {"c": c}}, preprocess=toys.preprocess) for c in (clean, messy)]
    pd.testing.assert_frame_equal(results[0].table, results[1].table)
    assert results[1].provenance["warnings"] == []


def test_what_is_left_out_is_reported(tmp_path):
    toys.folder(tmp_path / "stripes", [0]).joinpath("phone.HEIC").write_bytes(b"x")
    toys.picture(1).save(tmp_path / "loose.png")
    with pytest.warns(UserWarning, match="phone.HEIC"), pytest.warns(UserWarning, match="1 images .* no concept's"):
        assert list(load_named(tmp_path, "concept")) == ["stripes"]


def test_relative_paths_are_also_looked_for_under_the_data_root(tmp_path, monkeypatch):
    toys.folder(tmp_path / "dtd/lined", [3, 4])
    monkeypatch.setenv("CONCEPTBOOK_DATA", str(tmp_path))
    images = load_images("dtd/lined")
    assert images.names == ["0003.png", "0004.png"]
    assert images[[1]][0].tobytes() == toys.picture(4).tobytes()


def test_bad_sources_are_named(tmp_path, cnn):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load_images(tmp_path / "nowhere")
    with pytest.raises(ValueError, match=f"no images in .*{tmp_path.name}"):
        load_images(tmp_path)
    with pytest.raises(ValueError, match="no subfolders"):
        load_named(tmp_path, "concept")
    with pytest.raises(TypeError, match="DataLoader"):
        load_images(torch.utils.data.DataLoader([1]))
    with pytest.raises(TypeError, match="uint8"):
        helpers.activations(cnn, "one", np.zeros((2, 8, 8, 3), np.uint8))
    with pytest.raises(ValueError, match="preprocess="):
        helpers.activations(cnn, "one", [toys.picture(0)])
    with pytest.raises(ValueError, match=r"images\[1\] has shape"):
        helpers.activations(cnn, "one", [torch.zeros(3, 8, 8), torch.zeros(3, 9, 9)])


def test_a_digest_follows_a_file_that_is_replaced(tmp_path):
    images = load_images(toys.folder(tmp_path / "set", range(2)))
    before = images.digest
    toys.picture(5, (9, 9)).save(tmp_path / "set/0001.png")
    assert before != images.digest == load_images(tmp_path / "set").digest


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode in names")
def test_names_in_latin_1_become_text(tmp_path):
    name = os.fsdecode("râle".encode("latin-1"))
    (tmp_path / name).mkdir()
    toys.picture(0).save(path := tmp_path / name / f"{name}.png")
    assert load_concepts(tmp_path)["râle"].names == ["râle.png"]
    assert load_images([path]).names == [f"{tmp_path}/râle/râle.png"]
    assert find_files(tmp_path, ["râle/Râle.png"]) == [path]
