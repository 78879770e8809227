"""Tiny backbones of every kind, with random weights."""

import timm
import torch
import transformers
from torchvision.transforms.functional import to_tensor

import helpers
from helpers import acam

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 1, "num_heads": 2}
SMALL = {"image_size": 32, "patch_size": 8, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SWIN = {"patch_size": 4, "embed_dim": 16, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
NETWORKS = {
    "timm vit": lambda: timm.models.VisionTransformer(**VIT),
    "timm registers": lambda: timm.models.VisionTransformer(**VIT, reg_tokens=16),
    "timm deit": lambda: timm.models.deit.VisionTransformerDistilled(**VIT),
    "timm swin": lambda: timm.models.SwinTransformer(img_size=32, **SWIN),
    "hf vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL)),
    "hf deit": lambda: transformers.DeiTModel(transformers.DeiTConfig(**SMALL)),
    "hf dino": lambda: transformers.Dinov2WithRegistersModel(transformers.Dinov2WithRegistersConfig(**SMALL)),
    "hf swin": lambda: transformers.SwinModel(transformers.SwinConfig(image_size=32, **SWIN)),
}


def backbone(name="timm vit", size=32):
    torch.manual_seed(0)
    return acam.Backbone(helpers.load_model(NETWORKS[name](), preprocess=lambda x: 4 * to_tensor(x) - 2), size)
