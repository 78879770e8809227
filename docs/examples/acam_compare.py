"""Shows `compare`."""

import pandas as pd

import helpers
from helpers import acam

# All of this is tiny, to be quick, so the interval is wide.
data = acam.load_dataset("scenes", n_images=48)
backbone = acam.Backbone("hf:facebook/dinov2-small", size=56)
tokens, marks = acam.Tokens(backbone, data), []

for head in "linear", "cram":
    for seed in 0, 1:
        model = acam.ConceptModel(backbone, data, head, seed=seed)
        recipe = helpers.Recipe(epochs=2, batch_size=16)
        acam.fit(model, tokens, recipe, concept_weight=10, converge=head == "linear", seed=seed)
        marks.append(pd.DataFrame(acam.evaluate(model, tokens).attrs["images"]).assign(head=head, seed=seed))

print(acam.compare(pd.concat(marks), "cram", "linear"))  # the gain in accuracy, over test images and seeds
