"""The jobs behind stored/. Their inputs are exact fractions, so that their digests are the same on every machine.

A release writes one file of each format with: python -m tests.promises.jobs FOLDER
Those of a new format version are then copied into stored/, once, with the version in their names.
"""

import contextlib
import sys
from collections import OrderedDict
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.transforms.functional import to_pil_image, to_tensor

import helpers
from helpers import acam
from helpers.runner.cli import main
from tests.runner import toys

PARAMETERS = 'seed: int = 0\ncheckpoint_dir: str = ""\noutput_dir: str = ""'
BODY = "import pathlib\npathlib.Path(output_dir, 'tables/summary.csv').write_text(f'twice\\n{2 * seed}\\n')"
SWEEP = "notebook: toy.ipynb\ngrid: {seed: [1, 2]}\n"


def fractions(*shape, seed=0):
    return torch.randint(-64, 64, shape, generator=torch.Generator().manual_seed(seed)) / 64


def network():
    model = nn.Sequential(OrderedDict(one=nn.Conv2d(3, 2, 3), act=nn.Tanh(), flat=nn.Flatten(), head=nn.Linear(8, 2)))
    model.load_state_dict({name: fractions(*value.shape) / 4 for name, value in model.state_dict().items()})
    return model


def sets():
    return {"bright": fractions(12, 3, 4, 4, seed=1) + 0.25}, fractions(40, 3, 4, 4, seed=2)


def train(model, epochs, path=None):
    data = list(zip(fractions(16, 3, 4, 4, seed=3), [0, 1] * 8, strict=True))
    recipe = helpers.Recipe(epochs=epochs, batch_size=8, learning_rate=0.05)
    return helpers.train(model, data, recipe, path=path, device="cpu")


def tracker(model, path=None):
    return helpers.ConceptTracker(model, "act", *sets(), 3, 8, path)


def grid(path=None):
    return helpers.cav_grid(network(), "act", *sets(), methods="fastcav", n_sets=3, set_size=8, path=path, device="cpu")


def marked(n, seed):
    """Inputs with a mark, which raises their first channel."""
    return fractions(n, 3, 4, 4, seed=seed) + torch.tensor([2.0, 0, 0]).view(3, 1, 1)


def tcav():
    concepts, random = sets()
    concepts["dark"] = fractions(12, 3, 4, 4, seed=4) - 0.25
    inputs = fractions(6, 3, 4, 4, seed=5)
    return helpers.tcav(network(), "act", concepts, random, inputs, 1, n_sets=3, set_size=8, device="cpu")


def activations(path=None):
    concepts, random = {"bright": fractions(4, 3, 4, 4, seed=1) + 0.25}, fractions(8, 3, 4, 4, seed=2)
    inputs = fractions(2, 3, 4, 4, seed=5)
    return helpers.tcav(network(), "act", concepts, random, inputs, 1, n_sets=2, set_size=3, path=path, device="cpu")


def audit():
    """On pictures, so that the report holds some."""

    def pictures(values):
        return [to_pil_image((x + 1) / 4) for x in values]

    model = helpers.load_model(network(), preprocess=lambda image: 4 * to_tensor(image) - 1, class_names=["no", "yes"])
    concepts, random = {"mark": pictures(marked(16, seed=6))}, pictures(fractions(60, 3, 4, 4, seed=2))
    edits = {"go grey": lambda image: image.convert("L")}
    return helpers.audit(model, concepts, random, pictures(marked(6, seed=7)), "yes", layers="act", edits=edits)


def erased():
    return helpers.erase(network(), marked(24, seed=6), sets()[1], layer="act", share=0, device="cpu")


def backbone():
    vit = timm.models.VisionTransformer(16, 8, embed_dim=4, depth=1, num_heads=1, num_classes=0)
    return acam.Backbone(helpers.load_model(vit, preprocess=to_tensor), 16)


def write(folder):
    folder.mkdir()
    with contextlib.chdir(folder):
        train(network(), 2, "training")
        tracker(network(), "history").record(0)
        grid("grid")
        tcav().save("result")
        tcav().cavs["bright", "act"].save("cav.safetensors")
        activations("store")
        audit().save("audit.json")
        save_file(erased().state_dict(), "erasure.safetensors")
        model = acam.ConceptModel(backbone(), acam.load_dataset("scenes", n_images=36), "cram")
        model.save("concept_model.safetensors")
        print(model(fractions(1, 3, 16, 16))["logits"])
        toys.write("toy.ipynb", PARAMETERS, BODY)
        Path("sweep.yaml").write_text(SWEEP)
        main(["run", "toy.ipynb", "-p", "seed", "3", "--out", "run"])
        main(["sweep", "sweep.yaml", "--out", "sweep", "--workers", "1"])
        for path in [*Path().rglob("toy.*"), Path("sweep.yaml")]:  # large, and never read back
            path.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
