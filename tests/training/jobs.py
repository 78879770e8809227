"""A small training job. As a program: python -m tests.training.jobs FOLDER [CALL_TO_DIE_AT [FOLDER ...]]"""

import os
import random
import sys

import numpy as np
import timm
import torch
from torch import nn

import helpers
from helpers.data import Labelled
from tests import toys


def network(noisy=True):
    torch.manual_seed(0)
    extras = [nn.BatchNorm2d(4), nn.Dropout(0.2)] if noisy else []
    return nn.Sequential(nn.Conv2d(3, 4, 3), *extras, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


def caching_network(seed):
    """A TinyViT, which in evaluation mode keeps its attention biases until `train(True)` is called."""
    torch.manual_seed(seed)
    sizes = {"embed_dims": (8,) * 4, "depths": (1,) * 4, "num_heads": (1,) * 4, "window_sizes": (4, 4, 4, 2)}
    model = timm.models.TinyVit(num_classes=2, drop_path_rate=0.0, **sizes)
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            nn.init.normal_(weight, std=3 if "attention_biases" in name else 0.5)
    return model


def jitter(x):
    return x + 0.1 * (torch.randn(()) + random.random() + np.random.rand())  # noqa: NPY002


def examples(n, seed, transform=jitter):
    labels = torch.arange(n) % 2
    return Labelled(toys.noise(n, seed) + labels[:, None, None, None], labels.numpy(), transform)


def recipe(**changes):
    settings = {"epochs": 4, "batch_size": 8, "learning_rate": 0.05, "schedule": "cosine", "warmup_epochs": 1}
    return helpers.Recipe(**settings | changes)


def fit(model, settings=None, **options):
    return helpers.train(model, examples(36, 1), settings or recipe(), examples(11, 2), **{"device": "cpu"} | options)


if __name__ == "__main__":
    calls = []

    def loss(output, targets):
        calls.append(None)
        if [str(len(calls))] == sys.argv[2:3]:
            os._exit(9)
        return nn.functional.cross_entropy(output, targets)

    for folder in [sys.argv[1], *sys.argv[3:]]:
        fit(network(noisy="WORLD_SIZE" not in os.environ), loss=loss, path=folder, save_epochs=True)
