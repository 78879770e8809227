"""Classifiers of real photos that are taught to lean on shortcuts, and questions about them with known answers."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torchvision.transforms import functional

import helpers
from helpers.data import Labelled, load_images, pairs
from tests.benchmarks.shortcuts import SIZE, planted, square

# How often a shortcut is on training photos of class 1, and of class 0.
RATES = {"strong": (0.8, 0), "weak": (0.4, 0.04), "even": (0.3, 0.3), "unseen": (0, 0)}
TUNED = {"ResNet-18": ("resnet18.a1_in1k", SIZE, 1e-3), "DINOv2-S": ("hf:facebook/dinov2-small", 112, 2e-5)}
FROZEN = {
    "ResNet-50": ("resnet50.a1_in1k", SIZE, {}),
    "ConvNeXt-T": ("convnext_tiny.fb_in1k", SIZE, {}),
    "Swin-T": ("swin_tiny_patch4_window7_224.ms_in1k", 112, {"img_size": 112}),
    "ViT-S": ("vit_small_patch16_224.augreg_in21k_ft_in1k", SIZE, {"img_size": SIZE}),
}
N_EXAMPLES = 30
N_INPUTS = 16


def photos(task):
    """For each of two classes, 400 photos: 240 to train on, 20 to explain, and 140 for concepts and negatives."""
    root, rng = Path(os.environ["CONCEPTBOOK_DATA"]), np.random.default_rng(0)
    if task.startswith("imagenette") or task == "cub":  # the first half of the classes against the rest
        folders = sorted((root / ("cub/CUB_200_2011/images" if task == "cub" else "imagenette/train")).iterdir())
        halves = folders[: len(folders) // 2], folders[len(folders) // 2 :]
        classes = [[path for x in half for path in sorted(x.iterdir())] for half in halves]
    else:  # land against water birds, from the training split or from the other two
        table = pd.read_csv(root / "waterbirds/metadata.csv")
        table = table[(table.split == 0) == (task == "birds_development")]
        classes = [[root / "waterbirds" / name for name in table.img_filename[table.y == y]] for y in (0, 1)]
    first = 400 if task == "imagenette_unseen" else 0
    return [square([paths[i] for i in rng.permutation(len(paths))[first : first + 400]]) for paths in classes]


def preprocess(size, image):
    tensor = functional.to_tensor(image.resize((size, size), Image.Resampling.BILINEAR))
    return functional.normalize(tensor, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def classifier(network, classes, rates, seed):
    """It is trained on photos that bear each shortcut at its rates."""
    rng = np.random.default_rng(seed)
    images = []
    labels = []
    for label, own in enumerate(classes):
        for photo in own[:240]:
            borne = [x for x, (ones, zeros) in rates.items() if rng.random() < (ones if label else zeros)]
            images.append(planted(photo, borne, len(images)))
            labels.append(label)
    torch.manual_seed(seed)
    return fine_tuned(network, images, labels, seed) if network in TUNED else with_linear_head(network, images, labels)


def fine_tuned(network, images, labels, seed):
    name, size, rate = TUNED[network]
    model = helpers.load_model(name, n_classes=2, preprocess=partial(preprocess, size))
    recipe = helpers.Recipe(epochs=2, batch_size=16, learning_rate=rate, schedule="cosine")
    helpers.train(model, Labelled(images, labels, model.card.preprocess), recipe, seed=seed)
    return model


def with_linear_head(network, images, labels):
    name, size, options = FROZEN[network]
    backbone = timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
    features = helpers.predict(backbone, images, preprocess=partial(preprocess, size)).numpy()
    centre = features.mean(0)
    scale = features.std(0).mean()
    head = LogisticRegression(C=50 / len(centre), max_iter=1000).fit((features - centre) / scale, labels)
    weight = head.coef_[0] / scale
    bias = head.intercept_[0] - weight @ centre

    backbone.reset_classifier(2)
    sides = torch.tensor([-0.5, 0.5])
    backbone.get_classifier().weight.data = sides[:, None] * torch.tensor(weight).float()
    backbone.get_classifier().bias.data = sides * float(bias)
    return helpers.load_model(backbone, preprocess=partial(preprocess, size))


def sources(classes, shortcuts):
    """The concepts and the random images, as a user might have collected them."""
    spare = [photo for pair in zip(*(own[260:] for own in classes), strict=True) for photo in pair]
    spare = [spare[i] for i in np.random.default_rng(1).permutation(len(spare))]
    unrelated = square(load_images("imagenet/random").shuffled()[:240])

    def concepts(photos):
        return {
            shortcut.__name__: [
                planted(photos[i], [shortcut], 1000 + i) for i in N_EXAMPLES * k + np.arange(N_EXAMPLES)
            ]
            for k, shortcut in enumerate(shortcuts)
        }

    own = concepts(spare)
    paired = {name: pairs(own[name], spare[N_EXAMPLES * k :][:N_EXAMPLES]) for k, name in enumerate(own)}
    return {
        "same": (own, spare[120:]),
        "pairs": (paired, spare[120:]),
        "other random": (own, unrelated[120:]),
        "both other": (concepts(unrelated), unrelated[120:]),
    }


def questions(model, classes, shortcuts):
    """Inputs of class 1, by name, and the truth: the margin's mean fall when a shortcut is left out of the pixels."""
    rng = np.random.default_rng(2)
    borne = {shortcut.__name__: [[shortcut]] * N_INPUTS for shortcut in shortcuts}
    borne["together"] = [[x for x in shortcuts if rng.random() < 0.75] for _ in range(N_INPUTS)]

    def drawn(name, without=None):
        kept = [[x for x in own if x != without] for own in borne[name]]
        return [planted(classes[1][240 + i], own, 2000 + i) for i, own in enumerate(kept)]

    def margin(images):
        logits = helpers.predict(model, images)
        return float((logits[:, 1] - logits[:, 0]).mean())

    inputs = {name: drawn(name) for name in borne}
    truth = {}
    for name, own in borne.items():
        whole = margin(inputs[name])
        truth |= {(name, x.__name__): whole - margin(drawn(name, x)) for x in shortcuts if any(x in y for y in own)}
    return inputs, truth


def rates_for(shortcuts, turn):
    """Each turn hands the rates on by one shortcut."""
    return {x: list(RATES.values())[(i + turn) % len(RATES)] for i, x in enumerate(shortcuts)}
