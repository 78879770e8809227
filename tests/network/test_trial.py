"""A model runs as its makers meant, or is refused."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import helpers
from helpers.data.images import items_of
from helpers.network.probe import Probe
from tests.network.test_axes import Do, maps
from tests.toys import noise

pytestmark = [pytest.mark.filterwarnings("ignore:The model's accuracy"), pytest.mark.usefixtures("few_permutations")]


class Caching(nn.Linear):
    """Keeps a value made from its weights while it is in evaluation mode, as TinyViT does."""

    cache = None

    def train(self, mode=True):
        self.cache = None if mode else self.cache
        return super().train(mode)

    def forward(self, x):
        if self.cache is None:
            self.cache = 2 * self.weight.detach()
        return x @ self.cache.T


def test_a_cache_never_outlives_its_weights(tmp_path):
    model, x = Caching(4, 2), noise(3, 0, shape=(4,))
    helpers.predict(model, x)
    assert model.training and model.cache is None
    helpers.predict(model.eval(), x)
    torch.save((new := Caching(4, 2)).state_dict(), tmp_path / "w.pt")
    assert_close(helpers.predict(helpers.load_model(model, weights=tmp_path / "w.pt"), x), new(x))


def test_evaluation_mode_lasts_through_the_backward_pass(cnn, job):
    job["layers"] = "one"
    expected, before = helpers.tcav(cnn, **job).table.effect, copy.deepcopy(cnn.state_dict())
    cnn.norm.forward = lambda x: checkpoint(nn.BatchNorm2d.forward, cnn.norm, x, use_reentrant=False).clone()
    assert helpers.tcav(cnn.train(), **job).table.effect.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    assert_close(cnn.state_dict(), before)


def test_randomness_is_refused_only_where_it_reaches(cnn):
    cnn.two.append(Do(nn.functional.dropout))
    assert len(helpers.activations(cnn, "one", noise(3, 0))["one"]) == 3
    with pytest.raises(ValueError, match="differs from one pass"):
        helpers.predict(cnn, noise(3, 0))


def test_batch_statistics_are_refused_even_after_a_first_pass_of_one_image(cnn):
    cnn.norm = nn.BatchNorm2d(6, track_running_stats=False)
    probe, items = Probe(cnn, "two"), items_of(noise(4, 0))
    list(probe.activations(items[:1]))
    with pytest.raises(ValueError, match="other images in its batch"):
        list(probe.activations(items))


def test_shuffled_positions_give_no_map():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), Do(lambda x: x.flip(2)))
    assert maps(model, "0", noise(4, 0))[1].shape == (4, 8, 8)
    with pytest.raises(ValueError, match="not in the image's order"):
        maps(model, "1", noise(4, 0))


def test_a_copy_that_would_call_the_original_is_refused(cnn):
    forward = cnn.two.forward
    cnn.two.forward = lambda x: forward(x)
    with pytest.raises(ValueError, match="copy of 'two' would still call"):
        helpers.predict(cnn, noise(2, 0), dtype="float64")
