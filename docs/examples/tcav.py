"""Shows `tcav`, `TCAVResult`, `ablate`, `scores`, `effects` and `ablation`."""

import helpers

model = helpers.load_model("resnet18.a1_in1k")
concepts = {"striped": "synthetic:striped:20", "dotted": "synthetic:dotted:20"}
zebras = "synthetic:striped_horse:6"
small = {"n_sets": 3, "set_size": 12}  # leave these out for a real run

result = helpers.tcav(model, "layer3", concepts, "synthetic:random:60", zebras, "zebra", **small)
print(result.table)
print(result.compare("striped", "dotted"))  # is one effect larger than the other?
helpers.plots.scores(result.table).savefig("scores.pdf")
helpers.plots.effects(result.table).savefig("effects.pdf")

removal = helpers.ablate(model, result, zebras, "zebra")  # does the logit fall without the concept?
helpers.plots.ablation(removal).savefig("removal.pdf")

result.save("zebra")
assert helpers.TCAVResult.load("zebra").table.equals(result.table)
