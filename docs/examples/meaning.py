"""Shows `rank_images`, `concept_maps` and `heat_maps`."""

import helpers

model = helpers.load_model("resnet18.a1_in1k")
striped = helpers.activations(model, "layer3", "synthetic:striped:12", pool="mean")["layer3"]
random = helpers.activations(model, "layer3", "synthetic:random:12", pool="mean")["layer3"]
cav = helpers.fit_cav(striped, random, model=model, layer="layer3", pool="mean")

horses = helpers.data.load_images("synthetic:horse:6")  # striped, spotted and plain
print(helpers.rank_images(model, cav, horses))  # which look most striped to the network?

views, maps = helpers.concept_maps(model, cav, horses)  # and where?
helpers.plots.heat_maps(views, maps).savefig("where.pdf")
