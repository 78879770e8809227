"""Shows `load_images`, `load_concepts`, `ImageSet` and `gallery`."""

from helpers import data, plots

horses: data.ImageSet = data.load_images("synthetic:horse:10")  # or a folder, or a list of paths
print(horses.names[0], horses[0].size)

mixed = horses.shuffled(seed=0)
first, rest = mixed[:6], mixed[6:]
assert (len(first), len(rest)) == (6, 4)

concepts = data.load_concepts({"striped": "synthetic:striped:4", "dotted": "synthetic:dotted:4"})
plots.gallery(concepts, n=4).savefig("concepts.pdf")
