"""A small classifier that is taught a shortcut, for an audit to catch."""

from collections import OrderedDict

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import functional

from helpers.base.randomness import Stream
from helpers.data.synthetic import render_scene, tag
from helpers.network.models import load_model

CLASSES = ("dalmatian", "zebra")
N_TRAINING = 320
N_EPOCHS = 24


def shortcut_classifier(seed: int = 0) -> nn.Module:
    """A CNN trained in seconds on synthetic scenes, in which every zebra, and no dalmatian, bears a magenta tag.

    Three animals in four have a plain coat, so the tag is all that it needs to learn.
    """
    rng = np.random.default_rng([seed, Stream.SHORTCUT])
    labels = torch.arange(N_TRAINING) % 2
    images = []
    for label in labels.tolist():
        coat = "plain" if rng.random() < 0.75 else ("spotted", "striped")[label]
        image = render_scene(rng, coat).image
        images.append(_preprocess(tag(rng, image) if label else image))
    inputs = torch.stack(images).contiguous(memory_format=torch.channels_last)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _network()
        optimiser = torch.optim.Adam(network.parameters(), 3e-3)
        for _ in range(N_EPOCHS):
            for batch in torch.randperm(N_TRAINING).split(32):
                optimiser.zero_grad()
                loss = nn.functional.cross_entropy(network(inputs[batch]), labels[batch], label_smoothing=0.02)
                loss.backward()
                optimiser.step()
    return load_model(network.eval(), preprocess=_preprocess, class_names=CLASSES)


def _preprocess(image: Image.Image) -> torch.Tensor:
    return functional.to_tensor(image.resize((96, 96), Image.Resampling.BILINEAR)) * 4 - 2


def _network() -> nn.Module:
    widths = (3, 16, 32, 32, 32)
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for i in range(1, len(widths)):
        layers[f"block{i}"] = nn.Sequential(nn.Conv2d(widths[i - 1], widths[i], 3, stride=2, padding=1), nn.ReLU())
    layers["head"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], len(CLASSES)))
    return nn.Sequential(layers)
