"""Shows `ace`, `ACEResult` and `outlines`."""

import helpers

model = helpers.load_model("resnet18.a1_in1k")
small = {"resolutions": [15], "n_clusters": 3, "n_sets": 3, "set_size": 8}  # leave these out for a real run

found: helpers.ACEResult = helpers.ace(
    model, "layer3", "synthetic:striped_horse:18", "synthetic:random:60", "zebra", **small
)
print(found.table)

best = found.table.concept[0]
helpers.plots.gallery({best: found.patches(best)}).savefig("patches.pdf")
helpers.plots.outlines(found.images, {best: found.masks(best)}).savefig("places.pdf")
