"""Ranking, heat maps and ablation."""

import numpy as np
import pytest
import torch

import helpers
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:The model's accuracy")


def test_images_are_ranked_by_their_score(cnn, job):
    cav = helpers.tcav(cnn, **job).cavs["bright", "two"]
    images = toys.noise(3, 9) + torch.tensor([0, 1, -1]).reshape(3, 1, 1, 1)
    ranking = helpers.rank_images(cnn, cav, images)
    assert list(ranking.index) == [1, 0, 2] and ranking.image[1] == "images[1]"
    expected = toys.naive(cnn, "two", images)[0] @ cav.vector.numpy() + cav.intercept
    np.testing.assert_allclose(ranking.score.sort_index(), expected, atol=1e-5)
    with pytest.raises(ValueError, match="fitted on 'Sequential'"):
        helpers.rank_images(toys.vit(), cav, images)


@pytest.mark.parametrize("pool", [None, "mean"])
@pytest.mark.parametrize(("model", "layer"), [(toys.cnn, "two"), (toys.vit, "blocks.0")])
def test_a_cell_is_the_score_of_an_image_that_looks_like_it_everywhere(job, model, layer, pool):
    model, image = model(), toys.noise(1, 9)
    cav = helpers.tcav(model, **job | {"layers": layer}, pool=pool).cavs["bright", layer]
    views, maps = helpers.concept_maps(model, cav, image)
    assert views.shape == (1, 8, 8, 3) and maps.shape == (1, 4, 4)
    x = helpers.activations(model, layer, image)[layer]
    if layer == "two":
        tiled = x.reshape(1, 8, 4, 4)[:, :, 1, 3, None].expand(1, 8, 16)
        tiled = tiled.mean(2) if pool else tiled
    else:
        tiled = x.reshape(1, 17, 12)
        tiled[:, 1:] = tiled[:, 1 + 4 * 1 + 3].clone()
        tiled = tiled[:, 1] if pool else tiled
    assert maps[0, 1, 3] == pytest.approx(cav.score(tiled).item(), abs=1e-5)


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
