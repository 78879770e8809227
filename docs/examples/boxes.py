"""Shows `from_boxes`."""

from pathlib import Path

import pandas as pd

from helpers import data, plots

Path("photos").mkdir()
names = [f"{i}.jpg" for i in range(20)]
for name, image in zip(names, data.load_images("synthetic:horse:20"), strict=True):
    image.save(f"photos/{name}")
pd.DataFrame({"image": names, "xmin": 0, "ymin": 0, "xmax": 80, "ymax": 60}).to_csv("boxes.csv", index=False)

concepts, random = data.from_boxes("corner", "photos", "boxes.csv", file="image")
plots.gallery({"as it was": concepts["corner"], "painted over": random}, n=4).savefig("twins.pdf")
