"""Shows `from_words`."""

from helpers import data, plots

pool = [*data.load_images("synthetic:striped_horse:2"), *data.load_images("synthetic:dotted:3")]

concepts = data.from_words("a zebra", pool, n=2)  # the first call downloads SigLIP, 0.8 GB
plots.gallery(concepts, n=2).savefig("picked.pdf")  # a model chose them, so look
