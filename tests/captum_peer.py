"""TCAV by Captum: the independent reference for our scores, and the peer for our speed."""

import tempfile

import numpy as np
import torch
from captum.concept import TCAV, Classifier, Concept


class MeanDifference(Classifier):
    """FastCAV as a Captum plug-in, written without any of our code."""

    def __init__(self):
        self.ids, self.rows = [], None

    def train_and_eval(self, dataloader, **kwargs):
        x, y = (torch.cat(part) for part in zip(*dataloader, strict=True))
        self.ids = sorted(set(y.tolist()))
        self.rows = torch.stack([x[y == i].mean(0) - x[y != i].mean(0) for i in self.ids])
        return {}

    def weights(self):
        return self.rows

    def classes(self):
        return self.ids


def captum_scores(model, layers, concepts, randoms, inputs, target, classifier=None):
    """Scores by layer, concept and random set. A concept or random set is an iterable of batches."""
    sets = [Concept(i, f"set{i}", batches) for i, batches in enumerate([*concepts, *randoms])]
    pairs = [[c, r] for c in sets[: len(concepts)] for r in sets[len(concepts) :]]
    # Captum's cache ignores the classifier, so each call gets a folder of its own.
    with tempfile.TemporaryDirectory() as folder:
        found = TCAV(model, layers, classifier=classifier, save_path=folder).interpret(inputs, pairs, target)
    scores = [[float(found[f"{c.id}-{r.id}"][layer]["sign_count"][0]) for c, r in pairs] for layer in layers]
    return np.reshape(scores, (len(layers), len(concepts), len(randoms)))
