from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import helpers
from helpers.data.images import ImageSet, items_of
from tests import toys


def test_ablation_matches_editing_by_hand(cnn, job):
    randoms = {"r0": toys.noise(12, 7), "r1": toys.noise(12, 8)}
    result = helpers.tcav(cnn, **job | {"random": randoms})
    row = helpers.ablate(cnn, result, job["inputs"], 1, layers="two").iloc[0]
    means = [toys.naive(cnn, "two", x)[0].mean(0) for x in randoms.values()]
    x = toys.naive(cnn, "two", job["inputs"])[0]

    def change(direction):
        direction = direction / np.linalg.norm(direction)
        edited = x - np.outer((x - np.mean(means, 0)) @ direction, direction)
        before, after = (cnn[4:](torch.tensor(a).float().reshape(-1, 8, 4, 4))[:, 1].mean().item() for a in (x, edited))
        return after - before

    assert row.change == pytest.approx(change(result.cavs["bright", "two"].vector.numpy()), abs=1e-5)
    assert row.random_mean == pytest.approx(change(means[0] - means[1]), abs=1e-5) and row.n_random == 1
    cnn.one.bias.data += 1
    with pytest.raises(ValueError, match="other weights"):
        helpers.ablate(cnn, result, job["inputs"], 1)


@pytest.mark.parametrize("pool", [None, "mean"])
def test_ablation_tells_a_used_concept_from_an_ignored_one(pool):
    model, (red, green, _) = torch.nn.Sequential(torch.nn.Identity()), torch.eye(3).reshape(3, 3, 1, 1)
    concepts = {"used": toys.noise(70, 1, 2 * red), "ignored": toys.noise(70, 2, 2 * green)}
    job = (toys.noise(20, 3, 2 * (red + green)), lambda x: x[:, 0].mean((1, 2)))
    result = helpers.tcav(model, "0", concepts, toys.noise(400, 4), *job, n_sets=5, pool=pool)
    change = helpers.ablate(model, result, *job).set_index("concept").change
    assert change["used"] == pytest.approx(-2, abs=0.15) and abs(change["ignored"]) < 0.15


def test_the_interval_counts_groups_and_not_their_images(cnn, job, tmp_path):
    job["concepts"] = {"c": toys.folder(tmp_path / "concept", range(0, 60, 3))}
    job["random"] = toys.folder(tmp_path / "random", range(300, 510, 3))
    inputs = sorted(toys.folder(tmp_path / "inputs", range(600, 612)).iterdir())
    options = {"layers": "two", "preprocess": toys.preprocess}

    def patient(path):
        return int(path.stem) // 3

    def row(result, images, **more):
        return helpers.ablate(cnn, result, images, 1, n_random=0, **options, **more).iloc[0]

    def t_interval(values):
        return pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()), abs=1e-5)

    plain = helpers.tcav(cnn, **job | options)
    changes = np.array([row(plain, [image]).change for image in inputs])
    found = row(plain, inputs)
    assert (found.change_low, found.change_high) == t_interval(changes)

    found = row(plain, inputs, groups=patient)
    assert (found.change_low, found.change_high) == t_interval(changes.reshape(4, 3).mean(1))
    assert np.isnan(row(plain, inputs[:3], groups=patient).change_low)  # one patient gives no interval
    grouped = helpers.tcav(cnn, **job | options | {"inputs": inputs}, groups=patient)
    in_memory = items_of([toys.picture(seed) for seed in range(600, 612)])
    edited = ImageSet("edited", [replace(item, made_from=path) for item, path in zip(in_memory, inputs, strict=True)])
    for images in inputs, edited:  # an edit of a file has that file's group
        with pytest.raises(ValueError, match="computed with groups="):
            row(grouped, images)
