import json

import pytest
import timm
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import to_tensor

import helpers
from helpers import acam
from tests import toys
from tests.acam.backbones import NETWORKS, SMALL, SWIN, backbone


@pytest.mark.parametrize("name", NETWORKS)
def test_any_backbone_at_another_size(name, data):
    model = acam.ConceptModel(backbone(name, 48), data)
    assert (model.backbone.grid, model.backbone.width) == ((6, 6), 32)
    assert model(torch.randn(2, 3, 48, 48))["spatial"].shape == (2, 36, 6)


def test_prefix_tokens_are_dropped_and_a_cnns_map_serves_too():
    own, x = backbone("timm registers"), torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(own(x), own.network.forward_features(x)[:, [0, *range(17, 33)]])
    torch.testing.assert_close(own.preprocess(picture := toys.picture(0, (32, 32))), 4 * to_tensor(picture) - 2)
    cnn = acam.Backbone("resnet10t", 64, pretrained=False)
    features = cnn.network.forward_features(x := torch.randn(1, 3, 64, 64))
    torch.testing.assert_close(cnn(x)[0, [0, 2]], torch.stack([features[0].mean((1, 2)), features[0, :, 0, 1]]))


@pytest.mark.parametrize("name", ["timm vit", "hf vit"])
def test_the_patches_cover_an_image_of_any_size(name):
    vit, images = backbone(name, 39), torch.randn(1, 3, 39, 39, requires_grad=True)
    vit(images)[..., 0].sum().backward()
    assert vit.grid == (4, 4) and images.grad[..., -3:, -3:].any()


BY_STAGE = {"depths": [2, 2, 1], "num_heads": [1, 1, 1], "window_size": (2, 4, 2)}
SWINS = {
    "first": lambda size: timm.models.SwinTransformer(img_size=size, **SWIN | {"window_size": 4}),
    "by stage": lambda size: timm.models.SwinTransformer(img_size=size, **SWIN | BY_STAGE),
    "second": lambda size: timm.models.SwinTransformerV2(img_size=size, **SWIN | {"window_size": 4}),
    "second, cr": lambda size: timm.models.SwinTransformerV2Cr(img_size=(size, size), **SWIN | {"window_size": 4}),
}


def swin(name, size):
    torch.manual_seed(0)
    network = SWINS[name](32).eval()
    for weight in network.parameters():  # some blocks start as the identity, whatever their window
        torch.nn.init.normal_(weight, std=0.3)
    return acam.Backbone(helpers.load_model(network, preprocess=to_tensor), size)


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("name", SWINS)
def test_a_swin_keeps_its_windows(name, size):
    ours, built_for_it, x = swin(name, size), SWINS[name](size).eval(), torch.randn(1, 3, size, size)
    built_for_it.load_state_dict(swin(name, 32).network.state_dict())
    torch.testing.assert_close(ours.network.forward_features(x), built_for_it.forward_features(x))


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_swin_that_was_saved_with_scaled_windows_gets_them_back(name, data, tmp_path):
    model, path, x = acam.ConceptModel(swin(name, 64), data, "cram"), tmp_path / "m", torch.randn(1, 3, 64, 64)
    model.save(path)
    torch.testing.assert_close(acam.ConceptModel.load(path, swin(name, 64))(x), model(x))

    model.backbone.network.set_input_size(img_size=(64, 64))
    model.save(path)
    with safe_open(path, "pt") as file:
        header = file.metadata()
    content = {key: value for key, value in json.loads(header["model"]).items() if key != "own_windows"}
    save_file(load_file(path), tmp_path / "old", header | {"model": json.dumps(content)})
    acam.ConceptModel.load(tmp_path / "old", swin(name, 64)).save(path)
    torch.testing.assert_close(acam.ConceptModel.load(path, swin(name, 64))(x), model(x))


def test_a_bare_model_whose_base_model_is_only_its_encoder():
    network = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**SMALL, num_register_tokens=2))
    dino, x = acam.Backbone(helpers.load_model(network, preprocess=to_tensor), 32), torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(dino(x), network(x).last_hidden_state[:, [0, *range(3, 19)]])


@pytest.mark.parametrize("order", [[2, 1, 0], [1, 2, 0]])
def test_colours_keep_the_models_own_order(order):
    def preprocess(image):
        return to_tensor(image)[order] * torch.tensor([1.0, -2, 3])[:, None, None] - 1

    vit = acam.Backbone(helpers.load_model(NETWORKS["timm vit"](), preprocess=preprocess), 32)
    picture = toys.picture(0, (32, 32))
    torch.testing.assert_close(vit.preprocess(picture), preprocess(picture))
