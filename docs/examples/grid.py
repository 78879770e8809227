"""Shows `cav_grid`."""

import helpers

model = helpers.load_model("resnet18.a1_in1k")
concepts = {"striped": "synthetic:striped:20"}
small = {"n_sets": 2, "set_size": 10, "pool": "mean"}  # leave these out for a real run

grid = helpers.cav_grid(model, "layer2", concepts, "synthetic:random:40", methods=["fastcav", "ridge"], **small)
print(grid.groupby("method").accuracy.mean())  # on held-out images
