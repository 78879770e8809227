"""Run folders with made-up tables."""

import json

import pandas as pd

from helpers.runner.catalog import find_notebook
from helpers.runner.parameters import resolve

CLAIM = "ACAM classifies CUB better than CRAM"


def find(claims, words):
    [claim] = [claim for claim in claims if words in claim.entry["claim"]]
    return claim


def write_run(
    folder, preset, acam=0.9, cram=0.8, n_seeds=3, paired=True, n_test=5794, status="completed", record=(), **flags
):
    (folder / "tables").mkdir(parents=True)
    parameters = resolve(find_notebook("08"), preset, flags.items())
    header = {"format": "conceptbook run", "format_version": 1, "notebook": "08_acam", "status": status}
    (folder / "run.json").write_text(json.dumps(header | {"parameters": parameters} | dict(record)))
    rows = [(head, seed, x) for head, x in {"cram": cram, "acam": acam}.items() for seed in range(n_seeds)]
    table = pd.DataFrame(rows, columns=["head", "seed", "accuracy"])
    if paired:
        images = table.merge(pd.DataFrame({"image": range(500)}), how="cross")
        images.eval("right = image < 500 * accuracy").astype({"right": int}).to_csv(folder / "tables/by_image.csv")
    table = table.assign(n_test=n_test, px_tpr=None, errors_repaired=None, parameter_share=0.08)
    table.to_csv(folder / "tables/heads.csv", index=False)
