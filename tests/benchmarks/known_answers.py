"""The audit against the truth from the pixels, beside the TCAV score, `effect` and `ablate`.

python -m tests.benchmarks.known_answers [development]

The audit was developed on other shortcuts and photos than the recorded run's, and without ResNet-50, Swin, ViT-S or any
compression. Its constants come from those development cases. But this run is not a first look: earlier results of its
models showed that the estimate was noisy, and that intervals were too narrow where shortcuts share a picture.
BENCHMARK_PARTS may name a folder, which keeps each model's finished rows. Empty it when the code changes.
"""

import os
import sys
import tempfile
import warnings
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd

import helpers
from tests.benchmarks import shortcuts as s
from tests.benchmarks import taught
from tests.benchmarks.recording import record

FIRST = [s.chequers, s.green, s.motion, s.initials]
SECOND = [s.on_cracks, s.jpeg, s.grain, s.crosshair]
THIRD = [s.faded, s.pixelated, s.scan_lines, s.ring]
RUNS = {  # the photos, the network, its four shortcuts, and the turn of their rates
    "development": [
        ("birds_development", "ResNet-18", [s.on_bubbles, s.warm, s.ruler, s.sticker], 0),
        ("imagenette", "ConvNeXt-T", [s.stripes, s.cobwebs, s.defocus, s.watermark], 0),
    ],
    "held_out": [
        ("cub", "ResNet-50", FIRST, 0),
        ("imagenette_unseen", "ResNet-50", SECOND, 1),
        ("imagenette_unseen", "ConvNeXt-T", FIRST, 3),
        ("cub", "ConvNeXt-T", SECOND, 2),
        ("cub", "Swin-T", FIRST, 2),
        ("imagenette_unseen", "Swin-T", SECOND, 0),
        ("imagenette_unseen", "ViT-S", FIRST, 1),
        ("cub", "ViT-S", SECOND, 3),
        ("cub", "ResNet-18", FIRST, 1),
        ("imagenette_unseen", "ResNet-18", SECOND, 2),
        ("imagenette_unseen", "ResNet-18", FIRST, 3),
        ("cub", "DINOv2-S", SECOND, 1),
        ("cub", "ViT-S", THIRD, 0),
        ("imagenette_unseen", "ResNet-50", THIRD, 2),
        ("cub", "ResNet-18", THIRD, 1),
    ],
}
OTHER_SOURCES = ["pairs", "other random", "both other"]  # each model is audited with "same", and one of these in turn
DATA = (
    "Real photos (CUB and Imagenette) with synthetic shortcuts. ResNet-18 and DINOv2-S are fine-tuned, and the other "
    "networks have a linear head. 30 examples a concept, 160 random images (120 if unrelated), and 16 inputs a case."
)


def margin_named(name):
    def margin(output):
        logits = getattr(output, "logits", output)
        return logits[:, 1] - logits[:, 0]

    margin.__name__ = name
    return margin


def cases(model, classes, shortcuts, other_source, with_peers):
    """Each shortcut by itself on photos of the class that it speaks for, and then the shortcuts together."""
    inputs, truth = taught.questions(model, classes, shortcuts)
    targets = {margin_named(name): images for name, images in inputs.items()}
    tables = []
    sources = taught.sources(classes, shortcuts)
    for source in ("same", other_source):
        concepts, random = sources[source]
        report = helpers.audit(model, concepts, random, targets)
        table = report.table.drop(columns=["flipped", "input_accuracy", "note"]).assign(source=source)
        if with_peers and source == "same":
            layer = report.provenance["settings"]["layers"][1]
            table = table.merge(peers(model, layer, concepts, random, targets), "left")
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    case = np.select([table.target == "together", table.target == table.concept], ["together", "alone"], "absent")
    return table.assign(truth=[truth.get(key, 0.0) for key in zip(table.target, table.concept, strict=True)], case=case)


def peers(model, layer, concepts, random, targets):
    """Each shortcut on its own inputs."""
    parts = []
    with tempfile.TemporaryDirectory() as store:
        for target in (x for x in targets if x.__name__ in concepts):
            job = {target.__name__: concepts[target.__name__]}, random, targets[target], target
            result = helpers.tcav(model, layer, *job, n_sets=5, set_size=24, path=store)
            removal = helpers.ablate(model, result, targets[target], target, n_random=0)
            parts.append(result.table.assign(ablate=-removal.change))
    return pd.concat(parts)[["target", "concept", "score", "effect", "ablate"]]


def summary(rows):
    strong = rows[rows.truth >= 0.6]
    nil = rows[rows.truth.abs() <= 0.15]
    figures = {
        "cases": len(rows),
        "error": (rows.reliance - rows.truth).abs().sum() / (rows.truth.abs().sum() or np.nan),
        "coverage": rows.truth.between(rows.reliance_low, rows.reliance_high).mean(),
        "one_sided": np.isinf(rows.reliance_high - rows.reliance_low).sum(),
        "strong": len(strong),
        "strong_width": ((strong.reliance_high - strong.reliance_low) / strong.truth).median(),
        "strong_relies": (strong.verdict == "relies").sum(),
        "strong_negligible": (strong.verdict == "negligible").sum(),
        "near_zero": len(nil),
        "near_zero_relies": (nil.verdict == "relies").sum(),
        "near_zero_negligible": (nil.verdict == "negligible").sum(),
    }
    return pd.Series(figures)


def summaries(rows, *by):
    return rows.groupby(list(by), sort=False).apply(summary, include_groups=False).reset_index()


def one_model(task, network, shortcuts, turn, other_source, folder):
    out = Path(folder, f"{task}-{network}-{shortcuts[0].__name__}-{turn}.csv")
    if not out.exists():
        classes = taught.photos(task)
        rates = taught.rates_for(shortcuts, turn)
        model = taught.classifier(network, classes, rates, turn)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # shortcuts that are absent, as many are meant to be
            table = cases(model, classes, shortcuts, other_source, with_peers=network in taught.TUNED)
        rate_names = {rate: name for name, rate in taught.RATES.items()}
        table["rate"] = table.concept.map({x.__name__: rate_names[rate] for x, rate in rates.items()})
        table["kind"] = table.concept.map({x.__name__: kind for kind, own in s.KINDS.items() for x in own})
        table.assign(photos=task, network=network, turn=turn).to_csv(out, index=False)
    return pd.read_csv(out)


def main(part="held_out"):
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("BENCHMARK_PARTS", scratch)
        runs = zip(RUNS[part], cycle(OTHER_SOURCES))
        rows = pd.concat([one_model(*run, source, folder) for run, source in runs], ignore_index=True)
    present = rows[rows.case != "absent"]
    compared = rows.dropna(subset="ablate")
    correlations = compared[["reliance", "ablate", "effect", "score"]].corrwith(compared.truth)
    tables = {
        "summary": summaries(rows, "source", "case"),
        "present": summaries(present, "source"),
        "kinds": summaries(present[present.source == "same"], "kind"),
        "networks": summaries(present[present.source == "same"], "network"),
        "peers": correlations.rename_axis("measure").reset_index(name="correlation"),
    }
    if part == "held_out":
        record("known_answers", {"cases": rows} | tables, DATA)
    else:
        print(*(table.round(2).to_string() for table in tables.values()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
