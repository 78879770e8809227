"""Tiny models and data."""

import copy
from collections import OrderedDict

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn


def cnn():
    torch.manual_seed(0)
    layers = OrderedDict(
        one=nn.Conv2d(3, 6, 3, padding=1),
        norm=nn.BatchNorm2d(6),
        relu=nn.ReLU(inplace=True),
        two=nn.Sequential(nn.Conv2d(6, 8, 3, stride=2, padding=1), nn.Tanh()),
        three=nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Tanh()),
        head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)),
    )
    model = nn.Sequential(layers).eval()
    with torch.no_grad():
        model.three[0].weight *= 8  # so that gradients differ from input to input
        model.head[2].bias[1] += 10  # so that class 1 is always chosen
    return model


def vit():
    torch.manual_seed(0)
    return timm.models.VisionTransformer(
        img_size=8, patch_size=2, embed_dim=12, depth=2, num_heads=2, num_classes=3
    ).eval()


def noise(n, seed, shift=0.0, shape=(3, 8, 8)):
    return torch.randn(n, *shape, generator=torch.Generator().manual_seed(seed)) + shift


def job(**changes):
    """Arguments for `tcav`."""
    concepts = {"bright": noise(20, 1, 0.5), "dark": noise(26, 2, -0.5)}
    arguments = {"layers": ["one", "two"], "concepts": concepts, "random": noise(70, 3), "inputs": noise(15, 4)}
    return arguments | {"target": 1, "n_sets": 4, "set_size": 12} | changes


def picture(seed, size=(8, 8)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def preprocess(image):
    return torch.from_numpy(np.array(image.resize((8, 8)))).permute(2, 0, 1) / 128 - 1


def folder(path, seeds):
    path.mkdir(parents=True)
    for seed in seeds:
        picture(seed).save(path / f"{seed:04}.png")
    return path


def naive(model, layer, x, target=1):
    """Flat activations and gradients of a top-level layer of a Sequential, in float64, with no hook."""
    model = copy.deepcopy(model).double()
    cut = [name for name, _ in model.named_children()].index(layer) + 1
    values = model[:cut](x.double()).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(model[cut:](values.clone())[:, target].sum(), values)
    return values.detach().flatten(1).numpy(), gradient.flatten(1).numpy()
