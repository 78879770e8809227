"""Activations on disk, and the compiled pass."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torchvision import transforms

import helpers
from helpers.base.digests import differences
from helpers.data import decoding, load_images
from helpers.data.images import items_of
from helpers.network.probe import Probe
from helpers.network.reuse import reuse_key
from helpers.network.store import Store
from tests import toys
from tests.network.test_inputs import Two, dicts

pytestmark = [pytest.mark.filterwarnings("ignore:The model's accuracy"), pytest.mark.usefixtures("few_permutations")]
N_IMAGES = 20 + 26 + 4 * 12 + 14


@pytest.fixture
def passes(cnn, tmp_path, monkeypatch):
    """Runs a job with the store, checks it against the same without, and gives the number of images not served."""
    stores, begin = [], Store.__init__
    monkeypatch.setattr(Store, "__init__", lambda self, *a, **k: stores.append(self) or begin(self, *a, **k))

    def count(job):
        seen = []
        with cnn.one.register_forward_hook(lambda _, x, y: seen.append(len(y))):
            return helpers.tcav(cnn, **job).table, sum(seen)

    def run(job):
        (expected, n_without), (table, n_with) = count(job), count(job | {"path": tmp_path})
        pd.testing.assert_frame_equal(table, expected, atol=1e-5)
        n_checks = n_with - (n_without - stores[-1].n_served)
        assert 1 <= n_checks <= 3 * (1 + 3 * 4)  # for each folder that is tried, a witness and three images a set
        return n_without - 4 - 15 - stores[-1].n_served  # less the trial pass and the inputs

    return run


def files(folder):
    return sorted(path for path in folder.glob("activations/*/*") if path.name != "witness")


def test_a_small_store_says_nothing(passes, job, capsys):
    assert passes(job) == N_IMAGES and "on disk" not in capsys.readouterr().err


def test_a_second_question_runs_only_what_is_new(passes, job, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("helpers.network.store.ANNOUNCED_BYTES", 0)
    assert passes(job) == N_IMAGES
    size = sum(path.stat().st_size - 4 for path in files(tmp_path))
    assert f"up to {size / 1e6:.3g} MB for {N_IMAGES} images" in capsys.readouterr().err
    assert passes(job | {"target": 0, "layers": "two", "method": "ridge", "batch_size": 5}) == 0
    assert capsys.readouterr().err == ""
    assert passes(job | {"concepts": job["concepts"] | {"new": toys.noise(13, 9)}}) == 13


def test_nothing_stale_is_served(passes, cnn, job, tmp_path):
    scale = [1]
    pictures = toys.folder(tmp_path / "pictures", range(20))
    job |= {"concepts": {"c": pictures}, "preprocess": lambda image: scale[0] * toys.preprocess(image)}
    n = passes(job)
    scale[0] = 2  # the same function, by its name and its code
    assert passes(job) == 20
    toys.picture(99).save(pictures / "0003.png")
    assert passes(job) == 1
    cnn.one.bias.data += 1
    assert passes(job) == n
    cnn.two[1].forward = torch.sin  # neither the weights nor the printed architecture change
    assert passes(job) >= n
    assert [passes(job | change) for change in ({"pool": "mean"}, {"pool": "max"}, {"dtype": "bfloat16"})] == [n] * 3


def test_files_with_standard_preprocessing_are_not_even_decoded(passes, cnn, job, tmp_path, monkeypatch):
    def standard(mean):
        return transforms.Compose([transforms.ToTensor(), transforms.Normalize(torch.tensor([mean]), [0.5])])

    pictures = toys.folder(tmp_path / "c", range(20))
    job |= {"concepts": {"c": load_images(pictures)}, "random": toys.folder(tmp_path / "r", range(100, 170))}
    job["preprocess"], threads = standard(0.5), torch.get_num_threads()
    n, decoded, decode = passes(job), [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path: decoded.append(path) or decode(path))
    helpers.tcav(cnn, **job, path=tmp_path)
    assert len(decoded) == 1 + 2 * 3 and torch.get_num_threads() == threads
    for path in files(tmp_path)[:2]:
        path.write_bytes(b"damaged")
    assert passes(job) == 2
    toys.picture(99).save(pictures / "0003.png")
    assert passes(job) == 1
    assert passes(job | {"preprocess": standard(0.50001)}) == n


def test_a_setting_that_only_some_images_show_is_noticed(passes, cnn, job):
    cnn.relu.ceiling = 50.0
    cnn.relu.forward = lambda x: x.clamp(0, cnn.relu.ceiling)
    passes(job)
    cnn.relu.ceiling = 40.0
    assert passes(job) == N_IMAGES


@pytest.mark.parametrize(("concept", "has_grown"), [("dark", False), ("bright", True)])
def test_a_hook_that_acts_on_one_concept_alone_is_noticed(passes, cnn, job, concept, has_grown):
    images = job["concepts"][concept]
    passes(job | {"concepts": job["concepts"] | {concept: images[3:17] if has_grown else images}})

    def hook(module, inputs, output):
        is_member = torch.isin(inputs[0][:, 0, 0, 0], images[:, 0, 0, 0])
        return torch.where(is_member[:, None, None, None], -output, output)

    with cnn.one.register_forward_hook(hook):
        assert [passes(job), passes(job)] == [N_IMAGES, 0]
    assert passes(job) == (len(images) - 14 if has_grown else 0)


def test_a_folder_that_one_set_showed_to_be_stale_does_not_serve_the_next(cnn, tmp_path):
    def served():
        store = Store(tmp_path, Probe(cnn, "one"))
        return torch.cat([rows["one"].clone() for x in sets for _, rows in store.activations(items_of(x))])

    sets = toys.noise(9, 0), toys.noise(9, 1, shift=50), toys.noise(9, 2)
    sets[2][1] += 50  # not among the three that are run again
    served()
    cnn.one.register_forward_pre_hook(lambda _, inputs: torch.where(inputs[0] > 20, -inputs[0], inputs[0]))
    torch.testing.assert_close(served(), cnn.one(torch.cat(sets)), atol=1e-4, rtol=1e-4)


def test_a_key_shows_a_change_that_only_the_last_set_meets(cnn):
    def key():
        return reuse_key(Probe(cnn, "two"), [items_of(toys.noise(9, 0)), items_of(toys.noise(9, 1, shift=50))])

    before = json.loads(json.dumps(key()))
    assert differences(key(), before) == []
    cnn.one.register_forward_pre_hook(lambda _, inputs: torch.where(inputs[0] > 20, -inputs[0], inputs[0]))
    assert differences(key(), before) == ["activations at 'two'"]


def test_damaged_and_half_written_files_are_computed_again(passes, job, tmp_path):
    passes(job | {"layers": "two"})
    cut, zeroed, flipped, unfinished, *_ = files(tmp_path)
    cut.write_bytes(cut.read_bytes()[:50])
    zeroed.write_bytes(bytes(zeroed.stat().st_size))
    flipped.write_bytes(b"junk" + flipped.read_bytes()[4:])
    unfinished.rename(unfinished.with_name(".a.partial"))
    assert [passes(job | {"layers": "two"}) for _ in range(2)] == [4, 0]


def test_a_disk_that_fills_up_leaves_a_usable_store(passes, job, tmp_path, monkeypatch):
    job["layers"], replace, left = "two", Path.replace, [2 + 30]

    def fill(source, target):
        left[0] -= 1
        if left[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space left"):
        patch.setattr(Path, "replace", fill)
        passes(job)
    assert len(files(tmp_path)) == 30 and passes(job) == N_IMAGES - 30


def test_a_store_that_would_not_fit_is_not_begun(passes, job, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.warns(UserWarning, match="need up to .* MB"):
        passes(job)
    assert not files(tmp_path)


def test_a_later_format_is_refused(passes, job, tmp_path):
    passes(job)
    index = tmp_path / "activations/store.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        passes(job)


@pytest.mark.filterwarnings("error::UserWarning", "ignore:The model's accuracy")
@pytest.mark.parametrize("pool", [None, "mean"])
@pytest.mark.parametrize("kind", ["cnn", "vit", "two inputs"])
def test_a_compiled_pass_gives_the_same_table(kind, pool, job, tmp_path):
    model, layers = {"cnn": (toys.cnn, ["norm", "two"]), "vit": (toys.vit, "blocks.0"), "two inputs": (Two, "mix")}[
        kind
    ]
    model, job = model().train(), job | {"layers": layers, "pool": pool, "batch_size": 7}
    if kind == "two inputs":
        job |= {"concepts": {"c": dicts(20, 1)[0]}, "random": dicts(70, 2)[0], "inputs": dicts(9, 3)[0]}
    fast, plain = helpers.tcav(model, **job, compile=True, path=tmp_path if pool else None), helpers.tcav(model, **job)
    pd.testing.assert_frame_equal(fast.table, plain.table, atol=1e-3)
    assert fast.provenance["settings"]["compiled"] and all(module.training for module in model.modules())


class Branching(nn.Module):
    def forward(self, x):
        return x if x.mean() < 30 else -x


class Unexportable(nn.Module):
    def forward(self, x):
        return torch.special.i0e(x)


class Listing(nn.Module):
    def forward(self, x):
        return torch.stack(
            [-one if bright else one for one, bright in zip(x, (x.mean((1, 2, 3)) > 0.3).tolist(), strict=True)]
        )


@pytest.mark.parametrize(
    ("first", "dtype"), [(Branching, None), (Listing, None), (Unexportable, None), (nn.Identity, "float64")]
)
def test_a_model_that_cannot_be_compiled_runs_as_before(cnn, job, first, dtype):
    model, job = nn.Sequential(first(), cnn), job | {"layers": "1.two", "dtype": dtype}
    with pytest.warns(UserWarning, match="compile=True is not used"):
        result = helpers.tcav(model, **job, compile=True)
    np.testing.assert_array_equal(result.table.effect, helpers.tcav(model, **job).table.effect)
    assert not result.provenance["settings"]["compiled"]
