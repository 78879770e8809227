"""Every `paper` preset runs to the end, on a little data and with random weights."""

import json

import nbformat
import pytest

from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.cli import main
from helpers.runner.parameters import resolve

RANDOM_WEIGHTS = """
from helpers.network import models

for library, build in dict(models._LIBRARIES).items():
    # The model that matches words to images keeps its weights, or every word would pick the same ones.
    models._LIBRARIES[library] = lambda name, pretrained, *rest, build=build: build(name, "siglip" in name, *rest)
models._from_timm = models._LIBRARIES["timm"]
"""
PHOTOS = {"random": "synthetic:random:60", "n_sets": 3, "set_size": 10}
TEXTURES = {name: f"synthetic:{name}:16" for name in ("striped", "dotted")}
CONCEPTS = PHOTOS | {"concepts": TEXTURES}
TRAINING = {"epochs": 2, "batch_size": 8, "workers": 0}
SCENES = TRAINING | {"dataset": "scenes", "n_images": 36, "image_size": 32, "warmup_epochs": 1, "dtype": "float32"}


def one_model(number, name):
    return {"models": {name: resolve(find_notebook(number), "paper", [])["models"][name]}}


def animals(*names, n):
    coats = ("striped", "spotted", "plain")
    return {"class_images": {name: f"synthetic:{coat}_horse:{n}" for name, coat in zip(names, coats, strict=False)}}


# The data and the amounts change, and notebooks 08 to 10 get tiny backbones and float32. test_notebooks.py checks the
# layers of the FastCAV models that are left out here.
SMALL = {
    "00": CONCEPTS | {"inputs": "synthetic:striped_horse:6", "n_random_cavs": 2},
    "01": CONCEPTS | one_model("01", "resnet50.a1_in1k") | {"largest_n": 300, "largest_d": 1000, "n_trials": 4},
    "02": CONCEPTS | one_model("02", "inception_v3.tv_in1k") | {"baseline_sets": 2, "set_size": 6, "n_random": 24},
    "03": TRAINING
    | {"dataset": "phantoms", "n_patients": 150, "image_size": 32, "n_sets": 3, "baseline_sets": 2}
    | {"set_size": 6, "n_examples": 12, "n_inputs": 4},
    "04": PHOTOS
    | animals("ladybug", "zebra", n=4)
    | {"other_targets": ["zebra"], "textures": TEXTURES}
    | {"colours": {"red": "synthetic:red:16"}, "n_fakes": 2, "n_random_cavs": 2},
    "05": PHOTOS
    | animals("lionfish", n=10)
    | {"other_targets": [], "n_discovery": 6, "resolutions": [15]}
    | {"n_clusters": 3, "set_size": 6, "random": "synthetic:random:24", "n_removed": 2, "n_orders": 2, "n_painted": 2},
    "06": CONCEPTS
    | one_model("06", "resnet50.a1_in1k")
    | {"n_random": 60, "set_sizes": [2, 5, 10], "set_counts": [1, 2]},
    "07": CONCEPTS
    | TRAINING
    | animals("zebra", "dalmatian", n=20)
    | {"validation": None, "resize": 40, "image_size": 32, "step_epochs": 1},
    "08": SCENES | {"n_seeds": 1, "backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"},
    "09": SCENES
    | {"n_seeds": 1, "attention_heads": [2], "psis": [2]}
    | {"backbones": ["vit_tiny_patch16_224.augreg_in21k_ft_in1k", "deit_tiny_distilled_patch16_224.fb_in1k"]},
    "10": SCENES
    | {"n_images": 120, "n_concepts": 3, "n_targets": 2, "n_inputs": 4, "n_sets": 2, "set_size": 6}
    | {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k"},
    "11": {"dataset": "synthetic", "n_concepts": 3, "n_discovery": 24, "n_examples": 16, "n_fresh": 8},
}


@pytest.mark.slow
@pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)
def test_the_paper_preset_runs(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = nbformat.read(notebook.path, 4)
    content.cells.insert(0, nbformat.v4.new_code_cell(RANDOM_WEIGHTS))
    nbformat.write(content, notebook.path.name)
    flags = [word for name, value in SMALL[notebook.name[:2]].items() for word in ("-p", name, as_flag(value))]
    assert main(["run", notebook.path.name, "--preset", str(notebook.presets["paper"]), "--out", "out", *flags]) == 0
    assert list(tmp_path.glob("out/tables/*.csv"))


def as_flag(value):
    return value if isinstance(value, str) else json.dumps(value)
