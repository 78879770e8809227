"""Linear heads on frozen backbones for Waterbirds, and the groups' accuracies."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

import helpers

BACKBONES = ["resnet18.a1_in1k", "resnet50.a1_in1k", "hf:facebook/dinov2-small"]
TRAIN, VALIDATION, TEST = 0, 1, 2


def metadata():
    root = Path(os.environ["CONCEPTBOOK_DATA"], "waterbirds")
    table = pd.read_csv(root / "metadata.csv")
    return table.assign(path=[root / name for name in table.img_filename])


def draw(table, n, seed):
    """`n` rows on water and `n` on land. Their class is not looked at."""
    return [table[table.place == place].sample(n, random_state=seed) for place in (1, 0)]


@dataclass(frozen=True)
class Frozen:
    """A model, and what its head reads for each row of the metadata."""

    model: torch.nn.Module
    head: torch.nn.Linear
    features: torch.Tensor

    @classmethod
    def of(cls, name, folder):
        model = helpers.load_model(name, n_classes=2, class_names=["landbird", "waterbird"])
        head = [x for x in model.modules() if isinstance(x, torch.nn.Linear)][-1]
        if not (path := Path(folder, f"{name.rpartition('/')[2]}.pt")).exists():
            rows, paths = [], metadata().path
            with head.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].cpu().clone())):
                helpers.predict(model, paths)
            torch.save(torch.cat(rows)[-len(paths) :], path)
        return cls(model, head, torch.load(path, weights_only=True))

    def fit_head(self, rows):
        fitted = LogisticRegression(class_weight="balanced", max_iter=2000).fit(self.features[rows.index], rows.y)
        both = torch.tensor([[-0.5], [0.5]])
        state = {"weight": both * torch.tensor(fitted.coef_), "bias": both[:, 0] * float(fitted.intercept_[0])}
        self.head.load_state_dict(state)

    @torch.no_grad()
    def accuracies(self, rows, projection=None):
        x = self.features[rows.index]
        if projection:
            filters, offsets, patterns = (part.to(x) for part in projection)
            x = x - (x @ filters - offsets) @ patterns
        by_group = (rows.y == self.head(x).argmax(1).numpy()).groupby([rows.y, rows.place]).mean()
        return {"worst_group": by_group.min(), "mean_group": by_group.mean()}


def training_sample(table, seed):
    """Nine tenths of the training split, so that the seed varies the head too."""
    train = table[table.split == TRAIN]
    return train.iloc[np.random.default_rng(seed).permutation(len(train))[: len(train) * 9 // 10]]
