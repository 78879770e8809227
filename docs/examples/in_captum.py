"""Shows `CaptumFastCAV`."""

import torch
from captum.concept import TCAV, Concept

import helpers
from helpers.integrations import CaptumFastCAV

model = helpers.load_model("resnet18.a1_in1k")


def batch(source):
    return torch.stack([model.card.preprocess(image) for image in helpers.data.load_images(source)])


striped = Concept(0, "striped", [batch("synthetic:striped:8")])
random = Concept(1, "random", [batch("synthetic:random:8")])

tcav = TCAV(model, ["layer3"], classifier=CaptumFastCAV(), save_path="cavs")
found = tcav.interpret(batch("synthetic:striped_horse:4"), [[striped, random]], target=340)  # ImageNet's zebra
print(found["0-1"]["layer3"]["sign_count"])  # the TCAV scores of striped and of random
