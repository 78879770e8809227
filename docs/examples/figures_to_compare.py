"""Shows `published`, `recorded`, `claims` and `method_colours`."""

import seaborn as sns

from helpers import notebook, plots

print(notebook.published("fastcav_table1").head())  # the paper's figures
print(notebook.claims("02"))  # the scorecard's verdicts on them

ours = notebook.recorded("row13_", "grid")  # every CAV of our recorded runs on real data
sns.boxplot(ours, x="run", y="accuracy", hue="method", palette=plots.method_colours(ours.method))
