"""Shows `from_masks` and `scene_masks`."""

from helpers import data, notebook, plots

source = "synthetic:striped_horse:20"
zebras, regions = data.load_images(source), notebook.scene_masks(source)
coats = [regions[name]["coat"] for name in zebras.names]  # a boolean array an image

concepts, random = data.from_masks("coat", zebras, coats)
plots.gallery({"with the coat": concepts["coat"], "painted over": random}, n=4).savefig("twins.pdf")
