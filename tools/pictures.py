"""Draw the manual's diagrams and example pictures into docs/. All the images in them are synthetic.

python -m tools.pictures
"""

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import ttest_ind

from helpers import plots
from helpers.base.files import PROJECT
from helpers.data import from_masks, load_images


def questions() -> Figure:
    boxes = {
        "sees": (0, 0, "Sees\n(a CAV's accuracy)"),
        "responds": (1, 0, "Responds\n(TCAV)"),
        "relies": (2, 0, "Relies\n(the audit)"),
        "layer": (0, 0.65, "Can a layer tell\nstripes from\nother images?"),
        "more": (1, 0.65, 'Would more\nstripes raise\n"zebra"?'),
        "without": (2, 0.65, 'Does "zebra" fall\nwithout the stripes\nthat are there?'),
    }
    return plots.diagram(boxes, [], stressed=["sees", "responds", "relies"])


def cav() -> Figure:
    rng = np.random.default_rng(0)
    random, concept = rng.normal((0, 0), 0.7, (60, 2)), rng.normal((3.2, 1.2), 0.7, (60, 2))
    start, end = random.mean(0), concept.mean(0)
    middle, (dx, dy) = (start + end) / 2, end - start

    figure, ax = plt.subplots(figsize=(6.2, 3), layout="constrained")
    ax.scatter(random[:, 0], random[:, 1], s=14, color="0.65", label="random images")
    colour = plots.method_colours(["fastcav"])["fastcav"]
    ax.scatter(concept[:, 0], concept[:, 1], s=14, color=colour, label="concept images")
    ax.axline(tuple(middle), tuple(middle + (-dy, dx)), color="0.3", linestyle="--", label="boundary")
    ax.annotate("", tuple(end), tuple(start), arrowprops={"arrowstyle": "-|>", "color": "#c45000", "linewidth": 2.5})
    ax.plot([], [], color="#c45000", linewidth=2.5, label="FastCAV")
    ax.set(xlabel="one activation", ylabel="another", xticks=[], yticks=[], aspect="equal", ylim=(-2, 3))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def permutation() -> Figure:
    rng = np.random.default_rng(0)
    concept, random = rng.normal(0.8, 1, 30), rng.normal(0, 1, 60)
    real = ttest_ind(concept, random, equal_var=False).statistic
    shuffled = rng.permuted(np.tile(np.concatenate([concept, random]), (9999, 1)), axis=1)
    by_chance = ttest_ind(shuffled[:, :30], shuffled[:, 30:], axis=1, equal_var=False).statistic

    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 2.3), layout="constrained")
    for row, (values, colour) in enumerate([(random, "0.65"), (concept, "C0")]):
        left.scatter(values, row + rng.uniform(-0.2, 0.2, len(values)), s=12, color=colour)
    left.set(title="One number for each image", xlabel="projection on the gradient")
    left.set_yticks([0, 1], ["random", "concept"])
    right.hist(by_chance, 50, color="0.65", linewidth=0)
    right.axvline(real, color="#c45000", linewidth=2, label="real labels")
    right.set(title="With the labels shuffled", xlabel="difference (Welch's t)", ylabel="shuffles")
    right.legend(loc="upper left", frameon=False, handlelength=1, fontsize="small")
    return figure


def acam() -> Figure:
    boxes = {
        "image": (0, 0, "image"),
        "backbone": (1, 0, "backbone:\na token for\neach patch"),
        "mse": (1, 1, "MSE:\na pyramid of maps"),
        "dmsf": (2, 0, "DMSF:\neach token reads\nthe pyramid"),
        "cram": (3, 0, "CRAM:\neach token names\nits concepts"),
        "logits": (4, 0, "the concepts vote\nfor the classes"),
    }
    steps = [("image", "backbone"), ("image", "mse"), ("backbone", "dmsf"), ("mse", "dmsf"), ("dmsf", "cram")]
    zebra = load_images("synthetic:striped_horse:1")[0]
    return plots.diagram(
        boxes, [*steps, ("cram", "logits")], pictures={"image": zebra}, stressed=["mse", "dmsf", "cram"]
    )


def synthetic() -> Figure:
    names = ["striped", "dotted", "red", "random", "horse", "tagged_horse"]
    return plots.gallery({name: f"synthetic:{name}:5" for name in names}, 5)


def twins() -> Figure:
    horses = load_images("synthetic:tagged_plain_horse:6")
    masks = [(np.asarray(horses[i]) == (235, 30, 215)).all(2) for i in range(len(horses))]
    concepts, random = from_masks("tag", horses, masks)
    shown = [Image.fromarray(mask).convert("RGB") for mask in masks]
    return plots.gallery({"concept": concepts["tag"], "your masks": shown, "random": random}, 6)


def main() -> None:
    sns.set_theme(style="white", palette="colorblind", font_scale=0.9)
    drawn = {"png": [questions, cav, permutation, acam], "jpg": [synthetic, twins]}
    for kind, functions in drawn.items():
        for draw in functions:
            options = {"quality": 75} if kind == "jpg" else {"optimize": True}
            draw().savefig(PROJECT / f"docs/{draw.__name__}.{kind}", dpi=110, bbox_inches="tight", pil_kwargs=options)


if __name__ == "__main__":
    main()
