"""Shows `Run`."""

from pathlib import Path

import pandas as pd

from helpers import notebook

run = notebook.Run("my_run")  # with None, nothing is saved
run.table("summary", pd.DataFrame({"concept": ["striped", "dotted"], "n_images": [120, 120]}))
assert Path("my_run/tables/summary.csv").exists()
