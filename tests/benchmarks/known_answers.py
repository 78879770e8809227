"""The audit against the truth from the pixels, beside the TCAV score, `effect` and `ablate`.

python -m tests.benchmarks.known_answers [development | development_lines]

Development has other marks and other photos than the recorded run. BENCHMARK_PARTS may name a folder, which keeps
the trained models and each one's finished rows. Empty it when the code changes.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import helpers
from tests.benchmarks import marks
from tests.benchmarks.recording import record

RUNS = {  # the photos, the network, and the turn of the marks' rates
    "development": [("birds_development", kind, turn) for turn, kind in enumerate(["cnn", "vit"] * 2)],
    "development_lines": [("birds", "cnn", 0), ("imagenette", "cnn", 3), ("birds", "vit", 3)],
    "held_out": [("cub", "cnn", 0), ("imagenette_unseen", "cnn", 1), ("cub", "cnn", 2), ("imagenette_unseen", "cnn", 3)]
    + [("cub", "vit", 1), ("imagenette_unseen", "vit", 2), ("cub", "vit", 3)],
}
DATA = (
    "Real photos (CUB and Imagenette) with synthetic marks. ResNet-18 and "
    "DINOv2-small, fine-tuned. 30 images a concept, 160 negatives, 16 inputs a case."
)


def margin_of(target, name):
    def margin(output):
        logits = getattr(output, "logits", output)
        return logits[:, target] - logits[:, 1 - target]

    margin.__name__ = name
    return margin


def cases(model, classes, stamps, peers=True):
    """Each mark by itself on photos of the class that it speaks for, and then the marks together."""
    concepts, negatives, inputs, truth = marks.questions(model, classes, stamps)
    targets = {margin_of(target, name): images for (name, target), images in inputs.items()}
    tables = []
    for source, random in negatives.items():
        with tempfile.TemporaryDirectory() as store:
            report = helpers.audit(model, concepts, random, targets, path=store)
            table = report.table.drop(columns=["flipped", "input_accuracy", "note"]).assign(negatives=source)
            if peers:  # at the middle one of the audit's layers, each mark on its own inputs
                layer, parts = report.provenance["settings"]["layers"][1], []
                for target in (x for x in targets if x.__name__ in concepts):
                    job = {target.__name__: concepts[target.__name__]}, random, targets[target], target
                    result = helpers.tcav(model, layer, *job, n_sets=5, set_size=24, path=store)
                    removal = helpers.ablate(model, result, targets[target], target, n_random=0)
                    parts.append(result.table.assign(ablate=-removal.change))
                columns = ["target", "concept", "score", "effect", "significant", "ablate"]
                table = table.merge(pd.concat(parts)[columns], "left")
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    together = table.target.str.startswith("together")
    kinds = np.select([together, table.target == table.concept], ["together", "alone"], "absent")
    return table.assign(
        truth=[truth.get(key, 0.0) for key in zip(table.target, table.concept, strict=True)], case=kinds
    )


def summary(rows):
    strong, nil = rows[rows.truth >= 0.6], rows[rows.truth.abs() <= 0.15]
    figures = {
        "cases": len(rows),
        "error": (rows.reliance - rows.truth).abs().sum() / (rows.truth.abs().sum() or np.nan),
        "coverage": rows.truth.between(rows.reliance_low, rows.reliance_high).mean(),
        "strong": len(strong),
        "strong_covered": strong.truth.between(strong.reliance_low, strong.reliance_high).sum(),
        "strong_relies": (strong.verdict == "relies").sum(),
        "strong_negligible": (strong.verdict == "negligible").sum(),
        "near_zero": len(nil),
        "near_zero_relies": (nil.verdict == "relies").sum(),
        "near_zero_negligible": (nil.verdict == "negligible").sum(),
    }
    return pd.Series(figures)


def beside_peers(rows):
    """For marks by themselves: each measure's correlation with the truth, and its error if it has the same units."""
    rows, table = rows[rows.case == "alone"], []
    for source, own in rows.groupby("negatives"):
        flagged = {"reliance": own.verdict == "relies", "effect": own.significant.astype(bool) & (own.effect > 0)}
        for name in ("reliance", "ablate", "effect", "score"):
            row = {"negatives": source, "measure": name, "correlation": own[name].corr(own.truth)}
            if name in ("reliance", "ablate"):
                row["error"] = (own[name] - own.truth).abs().sum() / own.truth.abs().sum()
            if name in flagged:
                row["strong_flagged"] = flagged[name][own.truth >= 0.6].mean()
                row["near_zero_flagged"] = flagged[name][own.truth.abs() <= 0.15].mean()
            table.append(row)
    return pd.DataFrame(table)


def one_model(part, task, kind, turn, folder):
    out = Path(folder, f"{task}-{kind}-{turn}.csv")
    if not out.exists():
        classes, stamps = marks.photos(task), marks.MARKS[part]
        rates = marks.rates_for(stamps, turn)
        model = marks.classifier(kind, classes, rates, turn, out.with_suffix(""))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # marks that are absent, as many are meant to be
            table = cases(model, classes, stamps)
        rate = {mark.__name__: name for mark, own in rates.items() for name, x in marks.RATES.items() if x == own}
        table.assign(photos=task, network=kind, turn=turn, rate=table.concept.map(rate)).to_csv(out, index=False)
    return pd.read_csv(out)


def main(part="held_out"):
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("BENCHMARK_PARTS", scratch)
        rows = pd.concat([one_model(part, *run, folder) for run in RUNS[part]], ignore_index=True)
    tables = {
        "summary": rows.groupby(["case", "negatives"]).apply(summary, include_groups=False).reset_index(),
        "stamped": rows[rows.case != "absent"].groupby("negatives").apply(summary, include_groups=False).reset_index(),
        "networks": rows.groupby(["case", "network"]).apply(summary, include_groups=False).reset_index(),
        "peers": beside_peers(rows),
    }
    if part == "held_out":
        record("known_answers", {"cases": rows} | tables, DATA)
    else:
        print(*(table.to_string() for table in tables.values()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
