"""Which axis is the batch, which the channels, and where the positions lie."""

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import helpers
from tests.toys import noise

pytestmark = [pytest.mark.filterwarnings("ignore:The model's accuracy"), pytest.mark.usefixtures("few_permutations")]


class Do(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def pooled(model, layer, x):
    return helpers.activations(model, layer, x, pool="mean")[layer]


def maps(model, layer, x):
    cav = helpers.fit_cav(*pooled(model, layer, x).chunk(2), layer=layer, pool="mean")
    return cav, torch.as_tensor(helpers.concept_maps(model, cav, x)[1])


@given(st.integers(2, 9), st.integers(1, 9))
def test_steps_may_come_first_whatever_the_batch_size(n_steps, batch_size):
    torch.manual_seed(0)
    model = nn.Sequential(Do(lambda x: x.transpose(0, 1)), nn.GRU(3, 4), Do(lambda x: x[0][-1]), nn.Linear(4, 2))
    x = noise(10, 0, shape=(n_steps, 3))
    expected = model[:2](x)[0].transpose(0, 1)
    assert_close(helpers.activations(model, "1", x, batch_size=batch_size)["1"], expected.flatten(1))
    assert_close(pooled(model, "1", x), expected.mean(1))
    assert helpers.list_layers(model, x).set_index("name")["shape"]["1"] == (n_steps, 4)


def test_gradients_and_edits_at_a_steps_first_layer(job):
    ending = Do(lambda x: x.tanh().flatten(1)), nn.Linear(192, 3)
    plain = nn.Sequential(Do(lambda x: x.reshape(-1, 8, 24)), nn.Linear(24, 24), *ending)
    flip = [Do(lambda x: x.transpose(0, 1)) for _ in range(2)]
    flipped = nn.Sequential(nn.Sequential(plain[0], flip[0]), plain[1], flip[1], *ending)
    results = [helpers.tcav(model, **job | {"layers": "1"}) for model in (plain, flipped)]
    assert results[0].table.effect.tolist() == pytest.approx(results[1].table.effect.tolist(), abs=1e-4)
    a, b = (helpers.ablate(m, r, job["inputs"], 1).change for m, r in zip((plain, flipped), results, strict=True))
    assert a.tolist() == pytest.approx(b.tolist(), abs=1e-5)


def test_windows_are_not_taken_for_images():
    model = nn.Sequential(Do(lambda x: x.reshape(-1, 8, 6)))
    with pytest.raises(ValueError, match="not a row an image"):
        helpers.activations(model, "0", noise(8, 0))


@given(st.integers(2, 6), st.lists(st.sampled_from([4, 6, 8]), min_size=1, max_size=3), st.booleans())
def test_channels_are_found_in_one_two_and_three_dimensions(width, sides, moved):
    torch.manual_seed(0)
    conv, shrink = (getattr(nn, f"{name}{len(sides)}d") for name in ("Conv", "AvgPool"))
    ending = [Do(lambda x: x.movedim(1, -1)), nn.Linear(width, width)] if moved else [shrink(2)]
    model, x = nn.Sequential(conv(2, width, 1), *ending, nn.Tanh()), noise(4, 0, shape=(2, *sides))
    values = model(x) if moved else model(x).movedim(1, -1)
    layer = str(len(model) - 1)
    assert_close(pooled(model, layer, x), values.flatten(1, -2).mean(1))
    cav, cells = maps(model, layer, x)
    assert_close(cells, values @ cav.vector + cav.intercept)


@pytest.mark.parametrize("size", [(32, 32), (24, 39), (47, 17), (23, 64)])
@pytest.mark.parametrize("registers", [0, 4])
def test_tokens_lie_on_the_patch_grid(size, registers):
    vit = timm.models.VisionTransformer(size, 8, embed_dim=8, depth=1, num_heads=1, reg_tokens=registers).eval()
    x = noise(4, 0, shape=(3, *size))
    cav, cells = maps(vit, "norm", x)
    expected = vit.forward_features(x)[:, 1 + registers :] @ cav.vector + cav.intercept
    assert_close(cells, expected.reshape(4, size[0] // 8, size[1] // 8))


@pytest.mark.parametrize(
    ("name", "layer", "channels", "grid"),
    [
        ("swin_tiny_patch4_window7_224", "layers.1", 192, (8, 8)),
        ("densenet121", "features.transition2", 256, (4, 4)),
        ("convnext_atto", "stages.0.blocks.0", 40, (16, 16)),
        ("test_efficientnet", "blocks.2", 32, (8, 8)),
        ("pvt_v2_b0", "stages.0.blocks.0", 32, (16, 16)),
    ],
)
def test_real_architectures(name, layer, channels, grid):
    torch.manual_seed(0)
    options = {"img_size": 64, "depths": (2, 2), "num_heads": (3, 6)} if "swin" in name else {}
    x = noise(2, 0, shape=(3, 64, 64)) * torch.tensor([[[[1]]], [[[9]]]])
    cav, cells = maps(timm.create_model(name, **options), layer, x)
    assert (len(cav.vector), cells.shape[1:]) == (channels, grid)


def test_what_cannot_be_worked_out_is_refused():
    x = noise(4, 0, shape=(5, 7))
    with pytest.raises(ValueError, match="which axis holds its channels"):
        pooled(nn.Sequential(nn.Tanh()), "0", x)
    assert_close(helpers.activations(nn.Sequential(nn.Tanh()), "0", x)["0"], x.tanh().flatten(1))
    queries = nn.Sequential(nn.Conv2d(3, 4, 1), Do(lambda x: x.flatten(2).mT[:, :40]), nn.Linear(4, 4))
    with pytest.raises(ValueError, match="no known grid"):
        maps(queries, "2", noise(4, 0))


def test_coincidences_of_size_do_not_decide():
    doubled = nn.Sequential(nn.Conv1d(3, 8, 1), Do(lambda x: x.repeat(1, 2, 1)), nn.MaxPool1d(2))
    with pytest.raises(ValueError, match="which axis"):
        pooled(doubled, "2", noise(4, 0, shape=(3, 16)))
    frames = nn.Sequential(nn.Sequential(nn.Conv2d(3, 2, 1), Do(lambda x: torch.stack([t * x for t in range(8)]))))
    assert_close(helpers.activations(frames, "0", noise(8, 0))["0"], frames(noise(8, 0)).transpose(0, 1).flatten(1))
