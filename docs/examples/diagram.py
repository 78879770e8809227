"""Shows `diagram`."""

from helpers import data, plots

boxes = {"image": (0, 0, "an image $x$"), "layer": (1, 0, "activations $g(x)$"), "logit": (2, 0, "the zebra logit")}
arrows = [("image", "layer", "$g$"), ("layer", "logit", "$h$")]
zebra = data.load_images("synthetic:striped_horse:1")[0]

plots.diagram(boxes, arrows, pictures={"image": zebra}, stressed=["layer"]).savefig("network.pdf")
