from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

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


@pytest.mark.parametrize("use", [helpers.rank_images, helpers.concept_maps])
def test_a_saved_cav_is_refused_on_other_weights(cnn, job, use, tmp_path):
    rows = [helpers.activations(cnn, "two", images)["two"] for images in (job["inputs"], job["random"])]
    tuned = toys.cnn()
    tuned.one.bias.data += 0.01
    for cav in helpers.tcav(cnn, **job).cavs["dark", "two"], helpers.fit_cav(*rows, model=cnn, layer="two"):
        cav.save(tmp_path / "cav")
        loaded = helpers.CAV.load(tmp_path / "cav")
        use(cnn, loaded, job["inputs"])
        with pytest.raises(ValueError, match="other weights"):
            use(tuned, loaded, job["inputs"])
        use(tuned, replace(loaded, weights=None), job["inputs"])  # as the message advises


class Tokens(nn.Module):
    """The 16 patches of an image as tokens, in a given order."""

    def __init__(self, order):
        super().__init__()
        self.order = order
        self.embed = nn.Conv2d(3, 5, 2, stride=2)
        self.block = nn.Linear(5, 5)

    def forward(self, images):
        tokens = self.embed(images).flatten(2).transpose(1, 2)
        return self.block(tokens[:, self.order]).mean(1)


def test_tokens_out_of_reading_order_are_not_mapped():
    torch.manual_seed(0)
    cav = helpers.CAV(torch.eye(5)[0], 0, layer="block", pool="mean")
    images = toys.noise(2, 0)
    in_order = torch.arange(16)
    assert helpers.concept_maps(Tokens(in_order), cav, images)[1].shape == (2, 4, 4)
    by_columns = in_order.reshape(4, 4).T.flatten()
    interleaved = in_order.reshape(2, 2, 2, 2).permute(1, 3, 0, 2).flatten()
    for order in by_columns, interleaved:
        with pytest.raises(ValueError, match="not in the image's order"):
            helpers.concept_maps(Tokens(order), cav, images)
