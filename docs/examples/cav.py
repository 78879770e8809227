"""Shows `fit_cav` and `CAV`."""

import numpy as np

import helpers

rng = np.random.default_rng(0)
random = rng.normal(size=(100, 8))  # stand-ins for a layer's activations
concept = rng.normal(size=(100, 8)) + 4 * np.eye(8)[2]  # the concept shifts the third of them

cav = helpers.fit_cav(concept, random)
assert cav.vector.argmax() == 2
assert cav.score(concept).mean() > 0 > cav.score(random).mean()

cav.save("concept.safetensors")
assert helpers.CAV.load("concept.safetensors").intercept == cav.intercept
