"""What the benchmarks of the heads' accuracy share: notebook 08's `open` training, and data with fewer concepts."""

import copy
import warnings
from dataclasses import replace

import numpy as np

import helpers
from helpers import acam

BACKBONE = "hf:facebook/dinov2-small"


def marked(backbone, tokens, head, seed, epochs=16):
    """`evaluate`'s figures for a newly trained head. Any pyramid is at half size, to save time."""
    model = acam.ConceptModel(backbone, tokens.data, head, pyramid_size=112, seed=seed)
    schedule = {"schedule": "cosine", "warmup_epochs": 1, "learning_rate": 7e-4, "keep": "last"}
    recipe = helpers.Recipe(epochs=epochs, batch_size=16, weight_decay=1e-3, **schedule)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The concepts do not tell")
        history = acam.fit(model, tokens, recipe, concept_weight=10, converge=head in ("linear", "cbm"), seed=seed)
    figures = acam.evaluate(model, tokens)
    figures["epochs"], figures["converged"] = history.epoch.max(), history.attrs["converged"]
    print(head, seed, figures[["accuracy", "px_tpr", "epochs"]].to_dict(), flush=True)
    return figures


def with_data(tokens, data):
    """The same images' tokens, under other annotations or splits."""
    other = copy.copy(tokens)
    other.data = data
    return other


def with_concepts(data, whole, placed):
    """Only the global and the spatial concepts at these positions."""
    names = data.vocabulary
    kept = replace(
        names,
        global_concepts=tuple(names.global_concepts[i] for i in whole),
        spatial_concepts=tuple(names.spatial_concepts[i] for i in placed),
    )
    examples = [replace(x, present=x.present[whole], marks=x.marks[:, placed]) for x in data.examples]
    return replace(data, vocabulary=kept, examples=examples)


def by_class(data):
    """(classes, concepts): which of them each class has."""
    flags = np.array([np.concatenate([x.present, x.marks.any(0)]) for x in data.examples])
    return np.array([flags[data.labels == k].any(0) for k in range(len(data.vocabulary.classes))])
