"""Shows `Backbone`, `Tokens`, `ConceptModel`, `fit`, `evaluate`, `Explanation`, `explanation` and `concept_grids`."""

import helpers
from helpers import acam, plots

# All of this is tiny, to be quick, so the head learns little. Notebook 08 has settings that work.
data = acam.load_dataset("scenes", n_images=48)
backbone = acam.Backbone("hf:facebook/dinov2-small", size=56)
tokens = acam.Tokens(backbone, data)  # the backbone runs once, and stays frozen

model = acam.ConceptModel(backbone, data, "acam", pyramid_size=32)
acam.fit(model, tokens, helpers.Recipe(epochs=2, batch_size=16), concept_weight=10)
print(acam.evaluate(model, tokens))

image = data.images[0]
found: acam.Explanation = model.explain(image)
print(found.prediction, found.concepts)
plots.explanation(image, found).savefig("explanation.pdf")
plots.concept_grids([image], {"ACAM": [found.maps]}).savefig("maps.pdf")
