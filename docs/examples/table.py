"""Shows `from_table`."""

import pandas as pd

from helpers import data

# Photos from two clinics. The first puts a ruler in most of its photos, and the second in few.
table = pd.DataFrame({"image": [f"{i}.jpg" for i in range(80)], "clinic": ["A"] * 40 + ["B"] * 40})
table["ruler"] = [1] * 30 + [0] * 10 + [1] * 10 + [0] * 30
table.to_csv("photos.csv", index=False)
for name, image in zip(table.image, data.load_images("synthetic:random:80"), strict=True):
    image.save(name)

concepts, random = data.from_table("photos.csv", "ruler", file="image", match="clinic")
assert len(concepts["ruler"]) == len(random) == 20  # ten from each clinic, so that the clinic cannot pass for the ruler
