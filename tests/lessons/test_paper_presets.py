"""Every `paper` preset runs to the end, on a little data and with random weights."""

import pytest
import timm
import torchvision
from torchvision import transforms

import helpers
from helpers.runner.catalog import find_notebook, notebooks
from helpers.runner.parameters import resolve
from tests.lessons.running import run_lesson

SMALL_INPUT = transforms.Compose([transforms.Resize(96), transforms.CenterCrop(96), transforms.ToTensor()])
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
    | {"colours": {"red": "synthetic:red:16"}, "n_fakes": 2},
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
    "11": {"dataset": "synthetic", "backbone": "resnet18.a1_in1k", "penalty": 30, "n_shown": 40, "vocabulary": []}
    | {"n_concepts": 3, "n_discovery": 24, "n_examples": 16, "n_fresh": 8},
}


@pytest.fixture
def quick_networks(monkeypatch):
    """The papers' networks with random weights, on small inputs. SigLIP, from transformers, keeps its weights."""
    from_timm = timm.create_model
    from_torchvision = torchvision.models.get_model
    load_model = helpers.load_model

    def untrained_timm(name, pretrained=False, **options):
        return from_timm(name, **options)

    def untrained_torchvision(name, weights=None, **options):
        return from_torchvision(name, **options)

    def with_small_inputs(name, preprocess=None, **options):
        return load_model(name, preprocess=preprocess or SMALL_INPUT, **options)

    monkeypatch.setattr(timm, "create_model", untrained_timm)
    monkeypatch.setattr(torchvision.models, "get_model", untrained_torchvision)
    monkeypatch.setattr(helpers, "load_model", with_small_inputs)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")  # of sets this small
@pytest.mark.parametrize("notebook", notebooks(), ids=lambda notebook: notebook.name)
def test_the_paper_preset_runs(notebook, request, workspace):
    if notebook.name != "11_find_and_fix":  # `repair` refuses a network that sees only the shortcut
        request.getfixturevalue("quick_networks")
    run_lesson(notebook, "paper", SMALL[notebook.name[:2]], workspace / "out")
    assert list(workspace.glob("out/tables/*.csv"))
