"""Shows `FastCAVClassifier`."""

import numpy as np
from sklearn.model_selection import cross_val_score

from helpers.integrations import FastCAVClassifier

y = np.arange(100) % 2
x = np.random.default_rng(0).normal(size=(100, 50)) + y[:, None]  # stand-ins for activations
assert cross_val_score(FastCAVClassifier(), x, y).mean() > 0.9
