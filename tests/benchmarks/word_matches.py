"""How the prompt and the threshold of `from_words` were chosen: python -m tests.benchmarks.word_matches

The prompt is the one with the best mean average precision. The threshold is the whole logit with the best mean F1.
Each of the three kinds of phrase has the same weight. Waterbirds' test split is never read.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import helpers
from helpers.base.files import data_root
from helpers.data.images import items_of, load_concepts, load_images
from helpers.data.words import MODEL

PROMPTS = ["{}", "a photo of {}.", "this is a photo of {}."]
ABSENT = [
    *("a submarine", "a pizza", "a chest X-ray", "a ruler", "a keyboard", "a wedding", "a traffic light", "a piano"),
    *("a kitchen", "an elephant", "a bicycle", "a football match", "a city street", "a desert", "a cat", "a fire"),
]


def photos() -> pd.DataFrame:
    """A row an image: its path, its kind, and the phrase that is true of it."""
    birds = pd.read_csv(data_root() / "waterbirds/metadata.csv").query("split == 1")
    rows = [
        (data_root() / "waterbirds" / x.img_filename, "background", "a lake or the sea" if x.place else "a forest")
        for x in birds.groupby(["y", "place"]).sample(40, random_state=0).itertuples()
    ]
    for kind, folder, phrase in ("object", "photos", "a {}"), ("texture", "dtd/images", "a {} texture"):
        for name, images in load_concepts(folder).items():
            rows += [(x.path, kind, phrase.format(name.replace("_", " "))) for x in items_of(images.shuffled()[:6])]
    rows += [(x.path, "other", None) for x in items_of(load_images("imagenet/random").shuffled()[:100])]
    return pd.DataFrame(rows, columns=["path", "kind", "phrase"])


def measure(images: pd.DataFrame) -> pd.DataFrame:
    """The logits, with a column for each prompt and phrase."""
    columns = pd.MultiIndex.from_product([PROMPTS, [*images.phrase.dropna().unique(), *ABSENT]])
    model = helpers.load_model(f"hf:{MODEL}", class_names=[prompt.format(phrase) for prompt, phrase in columns])
    return pd.DataFrame(helpers.predict(model, list(images.path)).numpy(), columns=columns)


def report(images: pd.DataFrame, logits: pd.DataFrame) -> None:
    rows = []
    for (prompt, phrase), own in logits.items():
        kind = "absent" if phrase in ABSENT else images.kind[images.phrase == phrase].iloc[0]
        pool = images.kind.isin(["background"] if kind in ("background", "absent") else [kind, "other"])
        scores, truth = own[pool], (images.phrase == phrase)[pool]
        ranking = average_precision_score(truth, scores) if truth.any() else np.nan
        for threshold in range(-16, -2):
            found, hits = (scores >= threshold).sum(), (truth & (scores >= threshold)).sum()
            row = {"prompt": prompt, "kind": kind, "threshold": threshold, "nothing matches": float(not found)}
            if truth.any():
                row |= {"ranking": ranking, "f1": 2 * hits / (found + truth.sum()), "recall": hits / truth.sum()}
                row |= {"precision": hits / found if found else np.nan}
            rows.append(row)
    table = pd.DataFrame(rows).groupby(["prompt", "threshold", "kind"]).mean()
    rankings = table.ranking.groupby("prompt").mean()
    table = table.loc[rankings.idxmax()]
    f1 = table.f1.groupby("threshold").mean()
    print(rankings.round(3), f1.round(3), f"At {f1.idxmax()}:", table.loc[f1.idxmax()].round(2), sep="\n\n")


if __name__ == "__main__":
    images = photos()
    report(images, measure(images))
