"""Tuning from what enters the last blocks, against the whole network on the images."""

import copy

import pandas as pd
import pytest
import timm
import torch
import transformers
from torchvision.transforms.functional import to_tensor

import helpers
from helpers import acam
from helpers.acam import fitting
from helpers.acam.last_blocks import LastBlocks, block_inputs
from tests.acam.backbones import SMALL, SWIN, VIT

DEEP_VIT = VIT | {"depth": 3}
DEEP = SMALL | {"num_hidden_layers": 3, "intermediate_size": 32}
DEEP_SWIN = SWIN | {"depths": [2, 1], "drop_path_rate": 0.0}  # its last two blocks lie in two stages
NETWORKS = {
    "timm vit": lambda: timm.models.VisionTransformer(**DEEP_VIT),
    "timm deit": lambda: timm.models.deit.VisionTransformerDistilled(**DEEP_VIT),
    "timm swin": lambda: timm.models.SwinTransformer(img_size=32, **DEEP_SWIN),
    "timm convnext": lambda: timm.models.ConvNeXt(depths=(1, 1, 1, 1), dims=(8, 8, 16, 16), ls_init_value=1.0),
    "hf vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**DEEP)),
    "hf dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**DEEP)),
    "hf dinov3": lambda: transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**DEEP, pos_embed_rescale=None)),
    "hf swin": lambda: transformers.SwinModel(transformers.SwinConfig(image_size=32, **DEEP_SWIN)),
}
RECIPE = helpers.Recipe(epochs=2, batch_size=12, optimiser="sgd", learning_rate=0.05, keep="last")


def deep_backbone(build=NETWORKS["timm vit"]):
    torch.manual_seed(0)
    return acam.Backbone(helpers.load_model(build(), preprocess=lambda x: 4 * to_tensor(x) - 2), 32)


@pytest.mark.parametrize(("name", "head"), [(name, "cram") for name in NETWORKS] + [("timm vit", "acam")])
def test_tuning_equals_that_on_the_images_without_augmentation(name, head, data, monkeypatch):
    monkeypatch.setattr(acam.View, "random", lambda mirrors: acam.View())
    shared = deep_backbone(NETWORKS[name])
    before = copy.deepcopy(shared.state_dict())
    tokens = acam.Tokens(shared, data, n_blocks=2, memory_gb=0)
    cached, uncached = (acam.ConceptModel(shared, data, head) for _ in range(2))
    history = acam.fit(cached, tokens, RECIPE, n_blocks=2)

    pd.testing.assert_frame_equal(history, acam.fit(uncached, data, RECIPE, n_blocks=2), rtol=1e-3)
    torch.testing.assert_close(cached.state_dict(), uncached.state_dict(), atol=2e-5, rtol=1e-4)
    pd.testing.assert_series_equal(acam.evaluate(cached, tokens), acam.evaluate(cached, data), rtol=1e-4)
    assert not all(x.allclose(before[key], atol=2e-3) for key, x in cached.backbone.state_dict().items())
    torch.testing.assert_close(shared.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("n_blocks", [1, 2, 3])
def test_the_earlier_blocks_do_no_work(n_blocks):
    vit, images, ran = deep_backbone(), torch.randn(5, 3, 32, 32), []
    with block_inputs(vit, n_blocks) as found:
        whole = vit(images)
    last_blocks = LastBlocks(vit, n_blocks)
    for i, block in enumerate(vit.network.blocks):
        block.mlp.register_forward_hook(lambda *_, i=i: ran.append(i))
    torch.testing.assert_close(last_blocks(found[0]), whole)
    assert ran == [0, 1, 2][-n_blocks:]
    torch.testing.assert_close(vit(images), whole)  # it is left as it was


def test_a_cnns_frozen_statistics_stay(data):
    cnn = deep_backbone(lambda: timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), channels=(8, 8, 8, 8)))
    model, tokens = acam.ConceptModel(cnn, data, "cram"), acam.Tokens(cnn, data, n_blocks=1)
    acam.fit(model, tokens, RECIPE, n_blocks=1)
    changed = [key for key, x in model.backbone.state_dict().items() if not x.equal(cnn.state_dict()[key])]
    assert {key.split(".")[1] for key in changed} == {"layer4"}
    pd.testing.assert_series_equal(acam.evaluate(model, tokens), acam.evaluate(model, data), rtol=1e-4)


def test_the_same_tokens_serve_the_head_alone_and_fewer_blocks(data):
    vit = deep_backbone()
    tokens = acam.Tokens(vit, data, n_blocks=2)
    model, reference = (acam.ConceptModel(vit, data, "cram") for _ in range(2))
    acam.fit(model, tokens, RECIPE)
    acam.fit(reference, acam.Tokens(vit, data), RECIPE)
    assert model.backbone is vit
    torch.testing.assert_close(model.head.state_dict(), reference.head.state_dict(), atol=0, rtol=0)

    acam.fit(model, tokens, RECIPE, n_blocks=1)
    changed = [key for key, x in model.backbone.named_parameters() if not x.equal(vit.get_parameter(key))]
    assert {key.split(".")[2] for key in changed if "blocks" in key} == {"2"}


def test_a_killed_tuning_resumes(data, tmp_path, monkeypatch):
    vit = deep_backbone()
    unbroken, killed, resumed = (acam.ConceptModel(vit, data, "cram") for _ in range(3))
    acam.fit(unbroken, acam.Tokens(vit, data, n_blocks=2), RECIPE, n_blocks=2)

    def kill(epoch):
        if epoch == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(fitting, "train", lambda *given, **options: helpers.train(*given, **options, after_epoch=kill))
        acam.fit(killed, acam.Tokens(vit, data, n_blocks=2), RECIPE, n_blocks=2, path=tmp_path)
    epochs = []
    monkeypatch.setattr(fitting, "train", lambda *x, **options: helpers.train(*x, **options, after_epoch=epochs.append))
    acam.fit(resumed, acam.Tokens(vit, data, n_blocks=2), RECIPE, n_blocks=2, path=tmp_path)
    assert epochs == [2]
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_a_model_whose_frozen_part_differs_is_refused(data):
    vit = deep_backbone()
    model, tokens = acam.ConceptModel(vit, data, "cram"), acam.Tokens(vit, data, n_blocks=1)
    with pytest.raises(ValueError, match="made with n_blocks=1. To fine-tune 2"):
        acam.fit(model, tokens, RECIPE, n_blocks=2)
    acam.fit(model, tokens, RECIPE, n_blocks=1)
    with pytest.raises(ValueError, match="differ in the weights"):
        acam.fit(model, tokens, RECIPE)  # the tokens themselves are from before the tuning
    hook = model.backbone.network.blocks[1].register_forward_hook(lambda module, inputs, output: output.relu())
    with hook, pytest.raises(ValueError, match="differ in the outputs"):
        acam.evaluate(model, tokens)
    acam.fit(model, data, RECIPE, n_blocks=2)
    with pytest.raises(ValueError, match="differ in the weights"):
        acam.evaluate(model, tokens)
    with pytest.raises(ValueError, match="n_blocks is 4, and the limit is 3"):
        acam.Tokens(vit, data, n_blocks=4)


class WithAShortcut(timm.models.VisionTransformer):
    def forward_features(self, x):
        return super().forward_features(x) + x[:, :1, 0]


def test_a_network_with_a_way_round_its_blocks_is_refused(data):
    vit = deep_backbone(lambda: WithAShortcut(**DEEP_VIT))
    with pytest.raises(ValueError, match="WithAShortcut cannot be run from its block 'network.blocks.2' alone"):
        acam.Tokens(vit, data, n_blocks=1)
