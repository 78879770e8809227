"""Shows `hard_examples` and `repair`."""

import torch

import helpers

# A classifier that takes brightness for the class, since the first class is nearly always dark.
torch.manual_seed(0)
kind = torch.arange(200) % 2
is_unusual = torch.arange(200) < 16
is_bright = (kind == 1) != is_unusual
inputs = 0.3 * torch.randn(200, 8)
inputs[:, 0] += 2 * kind - 1  # what the classes really differ in
inputs[:, 1] += 4 * is_bright - 2
model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(8, 2, bias=False))
model[1].weight.data = torch.stack([inputs[kind == 0].mean(0), inputs[kind == 1].mean(0)])

classes = {0: inputs[kind == 0], 1: inputs[kind == 1]}  # or a folder of class folders
hard = helpers.hard_examples(model, classes, n=40)  # in a notebook, it shows the pictures to tick
hard.ticked = inputs[is_unusual]  # without a browser, give the images or their paths

repaired = helpers.repair(model, classes, hard.ticked)
print(repaired.repair_report.accuracy)
