"""Shows `load_places`."""

import pandas as pd

from helpers import notebook

images, table = notebook.load_places("synthetic")
assert len(images) == len(table)
print(pd.crosstab([table.split, table.y], table.place))  # how far does the place give the class away?
