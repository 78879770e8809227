"""Which concepts a pretrained ResNet-50 separates, against an untrained one. Notebook 07 shows the result.

python -m tests.benchmarks.untrained

The concepts are 13 textures, 5 colours and 8 objects. So many can tell a rank correlation of about 0.4 from none.
"""

import pandas as pd
import torch

import helpers
from helpers.base.files import data_root
from helpers.data import load_images
from tests.benchmarks.recording import record

MODEL, LAYERS = "resnet50.a1_in1k", ["layer1", "layer2", "layer3", "layer4"]


def main():
    paths = [path for kind in ("dtd/images", "colours", "photos") for path in sorted((data_root() / kind).iterdir())]
    folders = {path.name.replace("_", " "): path.relative_to(data_root()).as_posix() for path in paths}
    del folders["blue"]  # it has fewer images than a set
    concepts = {name: load_images(folder).shuffled(0)[:45] for name, folder in folders.items()}
    pool, tables = load_images("imagenet/random").shuffled(0)[:240], []
    for name, pretrained in {"untrained": False, "pretrained": True}.items():
        torch.manual_seed(0)
        model = helpers.load_model(MODEL, pretrained=pretrained)
        if not pretrained:  # timm starts each residual branch at zero, which would leave a network of five layers
            for module in model.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.reset_parameters()
        grid = helpers.cav_grid(model, LAYERS, concepts, pool, methods="fastcav", n_sets=10, set_size=18)
        tables.append(grid.groupby(["layer", "concept"]).accuracy.mean().reset_index().assign(network=name))
    table = pd.concat(tables)
    table["folder"] = table.concept.map(folders).str.partition("/")[0]
    record("untrained_resnet50", {"accuracy": table}, "Real photos: DTD textures, colours, objects and ImageNet.")


if __name__ == "__main__":
    main()
