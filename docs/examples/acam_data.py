"""Shows `load_dataset`, `ConceptData` and `View`."""

from helpers import acam

data: acam.ConceptData = acam.load_dataset("scenes", n_images=48)
print(data.description, data.vocabulary)

present, maps = data.truth(0, grid=(8, 8))  # the first image's concepts, and where its parts are
print(present, {name: int(cells.sum()) for name, cells in maps.items()})

turned = data.test_set(acam.View(angle=30, zoom=1.2))  # give it to acam.evaluate, to test robustness
assert len(turned.images) == len(data.rows("test"))
