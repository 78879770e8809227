"""Shows `discover`."""

import helpers

model = helpers.load_model("resnet18.a1_in1k")
found = helpers.discover(model, "synthetic:striped_horse:24", "zebra", n_concepts=3)  # give about 200 real images

print(found.table)
helpers.plots.gallery(found.crops).savefig("concepts.pdf")  # look, to learn what each concept is
print(found.presence("synthetic:plain_horse:2"))  # how much of each do other images hold?
