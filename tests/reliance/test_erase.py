"""Erasure, on features whose shortcut is planted."""

import copy
import io

import numpy as np
import pytest
import timm
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

import helpers
from helpers.data.images import items_of
from helpers.network.layers import choose_features
from helpers.reliance.erase import Features, fit_projection, load_sides
from tests import toys

pytestmark = pytest.mark.filterwarnings("ignore:Concept", "ignore:The model's accuracy", "ignore:With only")
CLASS, PLACE, OTHER = range(3)


def network():
    """Its margin for class 1 is the class's channel, plus twice the place's and the other's."""
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2))
    rows = torch.zeros(2, 8)
    rows[1, [CLASS, PLACE, OTHER]] = torch.tensor([1.0, 2, 2])
    state = {"0.weight": torch.eye(8)[..., None, None], "0.bias": torch.zeros(8), "3.weight": rows}
    model.load_state_dict(state | {"3.bias": torch.zeros(2)})
    return helpers.load_model(model, class_names=["no", "yes"])


def images(n, seed, place, y=None, other=0):
    x = 0.3 * toys.noise(n, seed, shape=(8, 4, 4))
    x[:, CLASS] += (torch.arange(n) % 2 * 2 - 1 if y is None else torch.full((n,), 2 * y - 1))[:, None, None]
    x[:, PLACE] += 2 * place - 1
    x[:, OTHER] += other
    return x


def by_group():
    names = {"land": 0, "water": 1}
    return {y: {name: images(20, 50 + 2 * y + x, x, y) for name, x in names.items()} for y in (0, 1)}


@given(st.integers(0, 99), st.sampled_from([3, 40]), st.integers(1, 3), st.floats(0, 1))
def test_the_projection_is_leace_with_a_shrunk_covariance(seed, width, k, share):
    rng = np.random.default_rng(seed)
    sets = [rng.normal(rng.normal(size=width), rng.uniform(0.5, 2, width), (7, width)) for _ in range(k + 1)]
    random, *own = (Features(torch.from_numpy(x), np.arange(7)) for x in sets)
    filters, offsets, patterns = (x.numpy() for x in fit_projection([(x, random) for x in own], share, 0.3))
    covariance = sum(np.cov(x.T) for x in sets)
    covariance = 0.7 * covariance + 0.3 * np.trace(covariance) / width * np.eye(width)
    gaps = np.array([x.mean(0) - sets[0].mean(0) for x in sets[1:]])
    expected = np.linalg.solve(covariance, gaps.T) @ np.linalg.inv(gaps @ np.linalg.solve(covariance, gaps.T))
    np.testing.assert_allclose(filters, expected, rtol=1e-4, atol=1e-6)
    for x in sets:
        erased = x - (x @ filters - offsets) @ patterns
        np.testing.assert_allclose(erased.mean(0), sets[0].mean(0) + share * gaps.sum(0), atol=1e-6)


def test_the_shortcut_goes_and_the_check_says_so():
    model = network()
    before = copy.deepcopy(model.state_dict())
    repaired = helpers.erase(model, images(40, 1, 1), images(40, 2, 0), share=0.5)
    torch.testing.assert_close(model.state_dict(), before)
    assert not any(x._forward_hooks for x in model.modules()) and repaired.card.class_names == ["no", "yes"]

    check = helpers.check_erasure(model, repaired, {"water": images(40, 3, 1)}, images(60, 4, 0), by_group())
    assert check.accuracy.before.tolist() == [0.5, 1, 0, 0, 1] and check.accuracy.after.tolist() == [1] * 5
    assert check.accuracy.change_low[0] > 0.3 and check.accuracy.change_low[1] < 0 < check.accuracy.change_high[1]
    reliance = check.reliance.set_index("target").loc[1]
    assert reliance.reliance_before == pytest.approx(2, rel=0.3) and abs(reliance.reliance_after) < 0.2
    assert check.probes.linear_before[0] == 1 and abs(check.probes.linear_after[0] - 0.5) < 0.2


def test_a_probe_finds_what_a_projection_cannot_remove():
    def loud(seed):  # the concept also widens another channel, which no mean shows
        x = images(60, seed, 1)
        x[:, 5] += 3 * (torch.arange(60) // 2 % 2 * 2 - 1)[:, None, None]
        return x

    model = network()
    repaired = helpers.erase(model, loud(1), images(60, 2, 0), share=0.5)
    probes = helpers.check_erasure(model, repaired, loud(3), images(60, 4, 0), by_group()).probes
    assert probes.nonlinear_after[0] > 0.95 and probes.linear_after[0] < 0.75


def test_no_probe_is_trusted_on_the_images_that_were_erased():
    model, sets = network(), (images(20, 1, 1), images(20, 2, 0))
    repaired = helpers.erase(model, *sets, share=0.5)
    with pytest.warns(UserWarning, match="that erase never saw"):
        assert helpers.check_erasure(model, repaired, *sets, by_group()).probes.linear_after.isna().all()
    with pytest.raises(ValueError, match="original model first"):
        helpers.check_erasure(repaired, model, *sets, by_group())


def test_several_concepts_together_or_in_turn(tmp_path):
    concepts, random = {"place": images(40, 1, 1), "other": images(40, 2, 0, other=2)}, images(40, 3, 0)
    together = helpers.erase(network(), concepts, random, share=0)
    in_turn = helpers.erase(
        helpers.erase(network(), concepts["place"], random, share=0), concepts["other"], random, share=0
    )
    save_file(in_turn.state_dict(), tmp_path / "two.safetensors")
    expected = network()(images(9, 4, 0))
    for model in together, in_turn, helpers.load_model(network(), weights=tmp_path / "two.safetensors"):
        torch.testing.assert_close(model(images(9, 4, 1, other=2)), expected, atol=0.5, rtol=0)


def test_pairs_need_no_random_images_and_carry_no_class():
    plain = images(20, 1, 0, y=1)
    repaired = helpers.erase(network(), helpers.data.pairs(images(20, 1, 1, y=1), plain), share=0)
    torch.testing.assert_close(repaired(images(20, 1, 1, y=1)), repaired(plain), atol=1e-4, rtol=0)
    torch.testing.assert_close(repaired(plain).mean(0), network()(plain).mean(0), atol=1e-4, rtol=0)


class StepsFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Linear(3, 6), nn.GRU(6, 7), nn.Linear(7, 2)

    def forward(self, x):
        return self.head(self.mix(self.embed(x.flatten(2).permute(2, 0, 1)))[0].mean(0))


def dinov2():
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=12, num_hidden_layers=2, num_attention_heads=2, image_size=8, patch_size=2
    )
    return transformers.Dinov2ForImageClassification(config).eval()


@pytest.mark.parametrize(
    ("make", "layer"), [(toys.cnn, "three"), (toys.vit, "fc_norm"), (dinov2, "dinov2.layernorm"), (StepsFirst, "mix")]
)
def test_any_layout_is_erased_and_travels_in_the_state_dict(make, layer, tmp_path):
    model, own, random = make(), toys.noise(30, 1, 1), toys.noise(30, 2)
    assert choose_features(model, items_of(own)) == layer
    repaired = helpers.erase(model, own, random, share=0.5)
    gaps = [(helpers.predict(x, own) - helpers.predict(x, random)).mean(0).abs().max() for x in (model, repaired)]
    assert gaps[1] < 1e-3 * gaps[0]
    assert helpers.list_layers(repaired, own).equals(helpers.list_layers(model, own))

    save_file(repaired.state_dict(), tmp_path / "a.safetensors")
    torch.save({"state_dict": nn.DataParallel(repaired).state_dict()}, tmp_path / "a.pt")
    copies = [helpers.load_model(model, weights=path) for path in tmp_path.iterdir()] + [copy.deepcopy(repaired)]
    for other in copies:
        torch.testing.assert_close(helpers.predict(other, own), helpers.predict(repaired, own))
    torch.testing.assert_close(
        helpers.predict(repaired.double(), own), helpers.predict(copies[0], own), atol=1e-4, rtol=0
    )


def test_it_is_a_plain_module_for_other_methods(tmp_path):
    model, own, random = toys.cnn(), toys.noise(30, 1, 1), toys.noise(30, 2)
    repaired = helpers.erase(model, own, random, layer="two", share=0.5)
    means = [helpers.activations(repaired, "two", x, pool="mean")["two"].mean(0) for x in (own, random)]
    torch.testing.assert_close(*means, atol=1e-5, rtol=0)
    helpers.tcav(model, **toys.job(), path=tmp_path)
    assert helpers.tcav(repaired, **toys.job(), path=tmp_path).table.equals(helpers.tcav(repaired, **toys.job()).table)
    repaired(own).sum().backward()
    assert repaired.one.weight.grad.any() and model.one.weight.grad is None
    torch.save(repaired, io.BytesIO())


def test_an_erasure_is_never_dropped_in_silence(tmp_path):
    repaired = helpers.erase(dinov2(), toys.noise(30, 1, 1), toys.noise(30, 2), share=0.5)
    repaired.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="holds an erasure"):
        helpers.load_model(f"hf:{tmp_path}")
    state = load_file(tmp_path / "model.safetensors")
    state["dinov2.layernorm.erasure0_header"][0] += 1
    save_file(state, tmp_path / "later.safetensors")
    with pytest.raises(ValueError, match="Upgrade"):
        helpers.load_model(dinov2(), weights=tmp_path / "later.safetensors")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"concept": images(40, 1, 0)}, "cannot be told from its negatives"),
        ({"concept": images(3, 1, 1)}, "Each side needs 5"),
        ({"random": None}, "Give random="),
        ({"share": None}, "share=0 for a mark.*share=0.5 for one of two sides"),
        ({"share": 50}, "from 0 to 1"),
        ({"layer": ["0"]}, "one layer"),
        ({"layer": "nine"}, "no layer 'nine'"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        helpers.erase(network(), **{"concept": images(40, 1, 1), "random": images(40, 2, 0), "share": 0} | changes)


class Branches(nn.Module):
    """A side head runs first, and the main one pools in two ways."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
        self.side = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
        self.mean, self.most, self.head = nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1), nn.Linear(16, 3)

    def forward(self, x):
        self.side(x := self.body(x))
        return self.head(torch.cat([self.mean(x), self.most(x)], 1).flatten(1))


def test_the_chosen_layer_carries_all_of_the_answer_and_a_poor_one_gets_a_warning():
    own, random = toys.noise(30, 1, 1), toys.noise(30, 2)
    pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    models = {"body": Branches(), "layernorm": dinov2().dinov2}
    models["1"] = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1), *pool)
    models["2"] = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), *pool, nn.Linear(8, 2), nn.Softmax(1))
    assert [choose_features(model, items_of(own)) for model in models.values()] == list(models)
    with pytest.warns(UserWarning, match="leaves 100% of the gap"):
        helpers.erase(Branches(), own, random, layer="side", share=0.5)


def test_share_has_no_default():
    with pytest.raises(ValueError, match="Give share="):
        helpers.erase(network(), images(40, 1, 1), images(40, 2, 0))


def test_a_default_layer_that_leaves_the_concept_is_refused():
    class Peaks(nn.Module):
        """Equal means leave a mark's peak in place."""

        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Conv2d(8, 8, 1), nn.Linear(8, 2)
            self.body.load_state_dict(network()[0].state_dict())
            self.head.load_state_dict(network()[3].state_dict())

        def forward(self, x):
            return self.head(self.body(x).amax((2, 3)))

    marked = images(40, 1, 1)
    marked[:, OTHER, 0, :2] += torch.tensor([8, -8])
    with pytest.raises(ValueError, match="give layer='body' to accept"):
        helpers.erase(Peaks(), marked, images(40, 2, 0), share=0)


def test_the_check_passes_on_what_is_new_in_the_second_audit():
    model = network()
    repaired = helpers.erase(model, images(40, 1, 1), images(40, 2, 0), share=0)
    inputs = {"yes": images(20, 5, 1, y=0)}  # only their place makes them a "yes"
    with pytest.warns(UserWarning) as caught:
        helpers.check_erasure(model, repaired, images(20, 3, 1), images(30, 4, 0), inputs)
    said = [str(warning.message) for warning in caught]
    assert sum(text.startswith("In the repaired model: The model's accuracy") for text in said) == 1
    assert sum("With only 30 random" in text for text in said) == 1


def test_every_leading_token_is_erased():
    torch.manual_seed(0)
    model = timm.models.VisionTransformerDistilled(img_size=8, patch_size=2, embed_dim=12, depth=1, num_heads=2).eval()
    own, random = toys.noise(30, 1, 1), toys.noise(30, 2)
    gaps = [(x(own) - x(random)).mean(0).norm() for x in (model, helpers.erase(model, own, random, share=0.5))]
    assert gaps[1] < 1e-3 * gaps[0]


def test_subfolders_are_not_merged_in_silence(tmp_path):
    for i, name in enumerate(("a", "b")):
        toys.folder(tmp_path / name, range(10 * i, 10 * i + 10))
    with pytest.warns(UserWarning, match="count as one concept"):
        load_sides(tmp_path, toys.noise(9, 0), None, 0)


def test_a_compiled_pass_keeps_the_erasure():
    repaired = helpers.erase(network(), images(30, 0, 1), images(30, 1, 0), layer="0", share=0.5)
    job = "0", {"water": images(20, 2, 1)}, images(60, 3, 0), images(8, 4, 1, y=1), "yes"
    fast, plain = (helpers.tcav(repaired, *job, n_sets=3, set_size=10, compile=x) for x in (True, False))
    assert fast.provenance["settings"]["compiled"]
    torch.testing.assert_close(fast.cavs["water", "0"].vector, plain.cavs["water", "0"].vector, atol=1e-3, rtol=0)
    assert fast.table.accuracy[0] < 0.8 < helpers.tcav(network(), *job, n_sets=3, set_size=10).table.accuracy[0]


@pytest.mark.slow
def test_a_repaired_zero_shot_model_loads_again(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(text_config=sizes, vision_config=sizes | {"image_size": 8, "patch_size": 4})
    transformers.SiglipModel(config).save_pretrained(tmp_path / "siglip")
    transformers.SiglipImageProcessor(size={"height": 8, "width": 8}).save_pretrained(tmp_path / "siglip")
    transformers.AutoTokenizer.from_pretrained("google/siglip-base-patch16-224").save_pretrained(tmp_path / "siglip")

    name, prompts = f"hf:{tmp_path / 'siglip'}", ["a zebra", "a brown horse"]
    model, own, random = helpers.load_model(name, class_names=prompts), toys.noise(30, 1, 1), toys.noise(30, 2)
    repaired = helpers.erase(model, own, random, share=0)
    save_file(repaired.state_dict(), tmp_path / "repaired.safetensors")
    again = helpers.load_model(
        name, weights=tmp_path / "repaired.safetensors", class_names=prompts, preprocess="default"
    )
    torch.testing.assert_close(helpers.predict(again, own), helpers.predict(repaired, own))
    before, after = ((helpers.predict(x, own) - helpers.predict(x, random)).mean(0).norm() for x in (model, again))
    assert after < 0.2 * before
