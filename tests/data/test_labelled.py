import errno
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import helpers
from helpers.data import Labelled, labelled
from helpers.data.decoding import decode
from helpers.data.labelled import numbered_like, source_digests
from tests import toys


def classes(folder, names):
    for i, name in enumerate(names):
        toys.folder(folder / name, [i])
    return folder


@pytest.mark.parametrize(
    "load",
    [
        Labelled.from_classes,
        ImageFolder,
        lambda *x: Subset(ImageFolder(*x), [0, 1]),
        lambda *x: ConcatDataset([ImageFolder(*x)]),
    ],
)
def test_validation_classes_take_the_training_numbers(load, tmp_path):
    data, fewer, odd, renamed = (
        load(classes(tmp_path / names, names), np.asarray) for names in ("abc", "bc", "bd", "xyz")
    )
    held = numbered_like(data, fewer)
    assert [int(held[i][1]) for i in range(len(held))] == [1, 2] and numbered_like(data, data) is data
    with pytest.raises(ValueError, match=r"has the classes \['d'\]"):
        numbered_like(data, odd)
    with pytest.raises(ValueError, match=r"has the classes \['x', 'y', 'z'\]"):
        numbered_like(data, renamed)


def test_numbers_that_a_user_has_set_are_left_alone(tmp_path):
    data, held = (ImageFolder(classes(tmp_path / names, names)) for names in ("abc", "bc"))
    held.samples = [(path, target + 1) for path, target in held.samples]
    assert numbered_like(data, held) is held and numbered_like(data, None) is None


@pytest.fixture
def scans(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(50, 40, 3), dtype=np.uint8)
    paths = [tmp_path / "colour.jpg", tmp_path / "grey.jpg"]
    for path, own in zip(paths, [pixels, pixels[..., 0]], strict=True):
        Image.fromarray(own).save(path)
    return paths


def test_a_file_is_decoded_once_and_gives_torchvisions_pixels(scans):
    expected = [transforms.ToTensor()(transforms.Resize((16, 16))(decode(path))) for path in scans]
    data = Labelled(scans, [0, 1], transforms.ToTensor(), size=16)
    worker, folder = pickle.loads(pickle.dumps(data)), data._images._folder
    assert all(torch.equal(worker[i][0], expected[i]) for i in (0, 1))
    del worker
    for path in scans:
        path.unlink()
    assert torch.equal(data[0][0], expected[0]) and torch.equal(data[1][0], expected[1])
    del data
    assert not folder.exists()


def test_a_full_disk_costs_only_time(scans, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(labelled, "atomic", full)
    with pytest.warns(UserWarning, match="No space left.*TMPDIR"):
        assert Labelled(scans, [0, 1], np.asarray, size=16)[0][0].shape == (16, 16, 3)


def test_train_scores_a_validation_set_that_lacks_a_class():
    sets = {name: torch.eye(3)[[i] * 4] for i, name in enumerate("abc")}
    data = Labelled.from_classes(sets, torch.clone)
    held = Labelled.from_classes({name: 2 * sets[name] for name in "bc"}, torch.clone)
    model = torch.nn.Linear(3, 3, bias=False)
    model.weight.data = 10 * torch.eye(3)
    assert helpers.train(model, data, helpers.Recipe(epochs=1, batch_size=4), held, device="cpu").score.eq(1).all()


def test_an_image_has_one_digest_in_every_kind_of_data_set(tmp_path):
    folder = classes(tmp_path / "set", "abc")
    digests = source_digests(ImageFolder(folder))
    assert len(set(digests)) == 3 and source_digests(Labelled.from_classes(folder, np.asarray)) == digests
    assert source_digests(Labelled(folder, [0, 1, 2], np.asarray, size=4)) == digests
    assert source_digests([(torch.ones(1), 0)]) is None


class OwnFolder(ImageFolder):
    def __getitem__(self, i):
        return super().__getitem__(i)


@pytest.mark.parametrize("load", [OwnFolder, lambda folder: ImageFolder(folder, target_transform=torch.tensor)])
def test_classes_that_cannot_be_renumbered_are_refused(load, tmp_path):
    data, held = (load(classes(tmp_path / names, names)) for names in ("abc", "bc"))
    assert source_digests(data) == source_digests(ImageFolder(data.root))
    with pytest.raises(ValueError, match="number their classes differently"):
        numbered_like(data, held)
    held.class_to_idx = data.class_to_idx
    assert numbered_like(data, held) is held


def test_parts_must_number_their_classes_alike(tmp_path):
    parts = [ImageFolder(classes(tmp_path / names, names)) for names in ("abc", "bc")]
    with pytest.raises(ValueError, match="parts of the training data"):
        numbered_like(ConcatDataset(parts), None)
    with pytest.raises(ValueError, match="number their classes differently"):
        numbered_like(parts[0], ConcatDataset(parts))
