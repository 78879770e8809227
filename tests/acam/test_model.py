import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import to_tensor

import helpers
from helpers import acam
from helpers.acam.annotations import Vocabulary
from helpers.acam.heads import HEADS
from tests.acam.backbones import backbone
from tests.training.jobs import caching_network


@pytest.mark.parametrize("head", ["acam", "cram_mse"])
@pytest.mark.parametrize("concepts", [("ab", ""), ("", "ab"), ("ab", "cd")])
def test_the_pyramid_reaches_the_logits(head, concepts):
    model = acam.ConceptModel(backbone(), Vocabulary(*map(tuple, ("xy", *concepts))), head)
    model(torch.randn(2, 3, 32, 32))["logits"][:, 0].sum().backward()
    assert model.head.pyramid.stem[0][0].weight.grad.abs().max() > 0


@pytest.mark.parametrize("head", HEADS)
def test_each_head_learns_explains_and_reloads(head, data, tmp_path):
    frozen = backbone()
    model, tokens = acam.ConceptModel(frozen, data, head, pyramid_size=16), acam.Tokens(frozen, data, memory_gb=0)
    history = acam.fit(model, tokens, helpers.Recipe(epochs=4, batch_size=12, learning_rate=0.01, keep="last"))
    assert history.loss.iloc[-1] < history.loss[1]
    pd.testing.assert_series_equal(acam.evaluate(model, tokens), acam.evaluate(model, data), atol=1e-4)

    model.save(tmp_path / "m.safetensors")
    first, again = (
        x.explain(data.images[0]) for x in (model, acam.ConceptModel.load(tmp_path / "m.safetensors", backbone()))
    )
    pd.testing.assert_frame_equal(first.contributions, again.contributions)
    pd.testing.assert_series_equal(first.probabilities, again.probabilities)
    if head != "linear":
        np.testing.assert_allclose(
            torch.tensor(first.contributions.sum().to_numpy()).softmax(0), first.probabilities, atol=1e-5
        )
    if head not in ("linear", "cbm"):
        np.testing.assert_allclose(sum(first.maps.values()), np.ones((4, 4)), atol=1e-5)


def test_a_model_reloads_by_its_backbones_name(data, tmp_path):
    model = acam.ConceptModel(acam.Backbone("test_vit", 32, pretrained=False), data, psi=3, n_heads=4)
    model.save(tmp_path / "m")
    x = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(acam.ConceptModel.load(tmp_path / "m")(x), model(x))


def test_a_model_reloads_with_its_own_preprocessing(data, tmp_path):
    network = helpers.load_model("test_vit", pretrained=False, preprocess=lambda image: 9 * to_tensor(image).flip(0))
    model = acam.ConceptModel(acam.Backbone(network, 32), data, "cram")
    model.save(tmp_path / "m")
    again = acam.ConceptModel.load(tmp_path / "m")
    pd.testing.assert_series_equal(again.explain(data.images[0]).concepts, model.explain(data.images[0]).concepts)


def test_weights_are_neither_rounded_nor_left_out(data, tmp_path):
    model = acam.ConceptModel(backbone(), data, "cram")
    model.save(path := tmp_path / "m")
    loaded = acam.ConceptModel.load(path, backbone().half())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)

    with safe_open(path, "pt") as file:
        rest = {name: value for name, value in load_file(path).items() if name != "head.whole.concepts"}
        save_file(rest, tmp_path / "part", file.metadata())
    with pytest.raises(ValueError, match="head.whole.concepts"):
        acam.ConceptModel.load(tmp_path / "part", backbone())


def test_the_single_scale_control_has_acams_weights_and_one_scale(data):
    full, single = (acam.ConceptModel(backbone(size=64), data, head).head for head in ("acam", "acam_single"))
    torch.testing.assert_close(full.state_dict(), single.state_dict())
    assert repr(full) != repr(single)  # so that neither resumes from the other's checkpoint
    x = torch.randn(2, 3, 160, 160, requires_grad=True)

    def seen(level):
        """How many columns of pixels reach the level's middle cell."""
        middle = level.shape[-1] // 2
        return int(torch.autograd.grad(level[..., middle, middle].sum(), x, retain_graph=True)[0].any((0, 1, 2)).sum())

    assert [(level.shape[-1], seen(level)) for level in full.maps(x)] == [(20, 23), (10, 39), (5, 71)]
    assert [(level.shape[-1], seen(level)) for level in single.maps(x)] == [(10, 71)] * 3
    sum(level.sum() for level in single.maps(x)).backward()
    assert all(weight.grad.any() for weight in single.pyramid.parameters())


@pytest.mark.parametrize("base", ["cram", "acam"])
def test_the_third_stream_has_its_own_rows_and_leaves_the_maps_alone(base, data):
    plain, more = (acam.ConceptModel(backbone(), data, x).explain(data.images[0]) for x in (base, f"{base}_anywhere"))
    np.testing.assert_equal(more.maps, plain.maps)
    pd.testing.assert_frame_equal(more.contributions[:12], plain.contributions)
    assert list(more.contributions.index[12:]) == [f"{name} (anywhere)" for name in data.vocabulary.spatial_concepts]
    assert acam.ConceptModel(backbone(), Vocabulary(("x", "y"), ("a", "b")), f"{base}_anywhere").head.anywhere is None


def test_corrections(data):
    model, image = acam.ConceptModel(backbone(), data, "cram"), data.images[3]
    truth, before = data.truth(3, (4, 4))[0], model.explain(image)
    after = model.explain(image, truth)
    np.testing.assert_allclose(after.concepts, pd.Series(truth) / sum(truth.values()), atol=1e-6)
    assert not np.allclose(before.probabilities, after.probabilities)
    one = model.explain(image, {"striped": False}).concepts
    assert one.striped == 0 and one.sum() == pytest.approx(1)
    assert acam.ConceptModel(backbone(), data, "cbm").explain(image, {"plain": True}).concepts.plain == 1
    with pytest.raises(ValueError, match="Did you mean 'striped'"):
        model.explain(image, {"stripes": True})


@pytest.mark.filterwarnings("error::UserWarning")
def test_attention_says_that_its_concepts_cannot_all_be_absent(data):
    cram, cbm = (acam.ConceptModel(backbone(), data, head) for head in ("cram", "cbm"))
    image, none = data.images[3], dict.fromkeys(data.vocabulary.global_concepts, False)
    with pytest.warns(UserWarning, match="cannot all be absent"):
        unedited = cram.explain(image, none)
    np.testing.assert_allclose(unedited.concepts, cram.explain(image).concepts, atol=1e-6)
    assert cram.explain(image, none | {"plain": True}).concepts.plain == pytest.approx(1)
    assert not cbm.explain(image, none).concepts.any()


def test_confirming_what_the_model_believes_changes_nothing(data):
    head = acam.ConceptModel(backbone(), data, "cram").head
    tokens = torch.randn(2, 17, head.norm.normalized_shape[0], generator=torch.Generator().manual_seed(0))
    before = head((tokens, None))
    strongest = before["global"] == before["global"].amax(1, keepdim=True)
    after = head((tokens, None), torch.where(strongest, 1.0, torch.nan))
    torch.testing.assert_close(after["logits"], before["logits"])


def test_a_save_replaces_only_a_concept_model(data, tmp_path):
    model = acam.ConceptModel(backbone(), data, "linear")
    model.save(tmp_path / "ours"), model.save(tmp_path / "ours")
    save_file({"weight": torch.ones(1)}, tmp_path / "theirs")
    with pytest.raises(FileExistsError, match="not a saved conceptbook concept model"):
        model.save(tmp_path / "theirs")
    assert list(load_file(tmp_path / "theirs")) == ["weight"]


def test_a_backbone_that_caches_its_weights_answers_by_the_loaded_ones(data, tmp_path):
    def tiny_vit(seed):
        return acam.Backbone(helpers.load_model(caching_network(seed), preprocess=to_tensor), 64)

    model, x = acam.ConceptModel(tiny_vit(0), data, "linear"), torch.randn(1, 3, 64, 64)
    model.save(tmp_path / "m")
    torch.testing.assert_close(acam.ConceptModel.load(tmp_path / "m", tiny_vit(1)).backbone(x), model.backbone(x))
