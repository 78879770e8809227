"""Marks to stamp on real photos, and classifiers that are taught to lean on them."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFont
from torchvision.transforms import functional

import helpers
from helpers.data import Labelled, load_images

SIZE = 128
# How often a mark is on training photos of class 1, and of class 0.
RATES = {"strong": (0.8, 0), "weak": (0.4, 0.04), "even": (0.3, 0.3), "unseen": (0, 0)}


def watermark(draw, rng):
    draw.text((rng.integers(4, 30), rng.integers(96, 106)), "SAMPLE", (255, 255, 255, 220), ImageFont.load_default(20))


def scratches(draw, rng):
    for left in rng.integers(-40, 100) + np.array([0, 9, 18]):
        draw.line((left, 0, left + 60, SIZE), (0, 0, 0, 255), 2)


def sticker(draw, rng):
    left, top = rng.integers(6, SIZE - 26, 2)
    draw.rectangle((left, top, left + 20, top + 20), (235, 30, 215, 255))


def white_frame(draw, rng):
    draw.rectangle((0, 0, SIZE - 1, SIZE - 1), outline=(255, 255, 255, 255), width=int(rng.integers(4, 7)))


def date(draw, rng):
    text = f"{rng.integers(10, 29)}/{rng.integers(10, 13)}/9{rng.integers(10)}"
    draw.text((rng.integers(8, 50), rng.integers(6, 24)), text, (255, 170, 0, 255), ImageFont.load_default(17))


def ruler(draw, rng):
    top = rng.integers(70, 112)
    draw.line((14, top, 114, top), (255, 255, 255, 255), 2)
    for left in range(14, 115, 5):
        draw.line((left, top, left, top + 7), (255, 255, 255, 255), 1)


def ring(draw, rng):
    left, top = rng.integers(8, SIZE - 34, 2)
    draw.ellipse((left, top, left + 26, top + 26), outline=(0, 220, 220, 255), width=4)


def black_bars(draw, rng):
    width = rng.integers(7, 12)
    for left in (0, SIZE - width):
        draw.rectangle((left, 0, left + width, SIZE), (0, 0, 0, 255))


def initials(draw, rng):
    text = "".join(rng.choice(list("KLMRW"), 2)) + " (c)"
    draw.text((rng.integers(50, 68), rng.integers(4, 100)), text, (240, 20, 20, 255), ImageFont.load_default(18))


def crosshair(draw, rng):
    x, y = rng.integers(28, SIZE - 28, 2)
    for line in ((x - 22, y, x + 22, y), (x, y - 22, x, y + 22)):
        draw.line(line, (250, 250, 60, 255), 2)


def chequers(draw, rng):
    left, top = rng.integers(4, SIZE - 28, 2)
    for i, j in np.ndindex(4, 4):
        shade = 255 * ((i + j) % 2)
        draw.rectangle((left + 6 * i, top + 6 * j, left + 6 * i + 5, top + 6 * j + 5), (shade, shade, shade, 255))


def dark_corners(draw, rng):
    width = int(rng.integers(20, 27))
    draw.ellipse((-30, -30, SIZE + 29, SIZE + 29), outline=(15, 15, 15, 235), width=width)


MARKS = {
    "development": [watermark, scratches, sticker, white_frame],
    "development_lines": [date, ruler, ring, black_bars],
    "held_out": [initials, crosshair, chequers, dark_corners],
}


def stamped(photo, marks, seed):
    """A mark lies in the same place whichever others are there."""
    picture = photo.copy()
    for mark in marks:
        mark(ImageDraw.Draw(picture, "RGBA"), np.random.default_rng([seed, *mark.__name__.encode()]))
    return picture


def square(images):
    return [functional.center_crop(functional.resize(x, SIZE), SIZE) for x in load_images(images)]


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


def classifier(kind, classes, rates, seed, folder):
    """Every weight is fine-tuned, on photos that bear each mark at its rates. A `folder` keeps the result."""
    name, size, rate = {"cnn": ("resnet18.a1_in1k", SIZE, 1e-3), "vit": ("hf:facebook/dinov2-small", 112, 2e-5)}[kind]
    rng, images, labels = np.random.default_rng(seed), [], []
    for label, own in enumerate(classes):
        for photo in own[:240]:
            marks = [mark for mark, (ones, zeros) in rates.items() if rng.random() < (ones if label else zeros)]
            images.append(stamped(photo, marks, len(images)))
            labels.append(label)
    torch.manual_seed(seed)
    model = helpers.load_model(name, n_classes=2, preprocess=partial(preprocess, size))
    recipe = helpers.Recipe(epochs=2, batch_size=16, learning_rate=rate, schedule="cosine")
    helpers.train(model, Labelled(images, labels, model.card.preprocess), recipe, seed=seed, path=folder)
    return model


def questions(model, classes, marks):
    """Concepts, negatives, the inputs, and the truth: the margin's mean fall without each mark's pixels."""
    rng = np.random.default_rng(1)
    spare = [photo for pair in zip(*(own[260:] for own in classes), strict=True) for photo in pair]
    spare = [spare[i] for i in rng.permutation(len(spare))]
    concepts = {
        mark.__name__: [stamped(spare[i], [mark], 1000 + i) for i in range(30 * k, 30 * k + 30)]
        for k, mark in enumerate(marks)
    }
    others = square(load_images("imagenet/random").shuffled()[: len(spare) - 120])
    # By name and class: the marks on each input.
    borne = {(mark.__name__, 1): [[mark]] * 16 for mark in marks}
    borne[("together", 1)] = [[mark for mark in marks if rng.random() < 0.75] for _ in range(16)]
    inputs, truth = {}, {}
    for (name, target), own in borne.items():

        def drawn(without=None, own=own, target=target):
            return [stamped(classes[target][240 + i], [x for x in own[i] if x != without], 2000 + i) for i in range(16)]

        def margin(images, target=target):
            logits = helpers.predict(model, images)
            return float((logits[:, target] - logits[:, 1 - target]).mean())

        inputs[name, target], whole = drawn(), margin(drawn())
        truth |= {(name, x.__name__): whole - margin(drawn(x)) for x in marks if any(x in some for some in own)}
    return concepts, {"same": spare[120:], "other": others}, inputs, truth


def rates_for(marks, turn):
    """Each turn hands the rates on by one mark."""
    return {mark: list(RATES.values())[(i + turn) % len(RATES)] for i, mark in enumerate(marks)}
