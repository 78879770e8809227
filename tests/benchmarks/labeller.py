"""The labeller on Open-i: agreement with the MeSH headings that people assigned, and speed."""

import hashlib
import os
import time
from pathlib import Path

import pandas as pd
from scipy.stats import bootstrap

import helpers
from helpers.medical.datasets import openi_reports
from tests.benchmarks.recording import record

# A heading, and a qualifier that it must have.
TRUTH = {
    "pleural_fluid": [("Pleural Effusion",)],
    "heart_size": [("Cardiomegaly",), ("Cardiac Shadow", "enlarged")],
    "blunt": [("Costophrenic Angle", "blunted")],
    "congestion": [("Pulmonary Congestion",)],
}


def reports(root):
    """The indexed reports. The rules were written against one half, chosen by a hash of the report's number."""
    table = openi_reports(Path(root, "openi")).dropna(subset="mesh")
    table["part"] = [("development", "held out")[hashlib.sha256(key.encode()).digest()[0] % 2] for key in table.index]
    for concept, wanted in TRUTH.items():
        table[concept] = [any(set(x) <= set(heading) for heading in mesh for x in wanted) for mesh in table.mesh]
    return table


def f1(found, truth, axis=0):
    return 2 * (found & truth).sum(axis) / (found.sum(axis) + truth.sum(axis))


def agreement(table):
    said, rows = helpers.label_reports(table.report), []
    for part, own in table.groupby("part"):
        for concept in TRUTH:
            found, truth = (said[concept][own.index].abs() == 1).to_numpy(), own[concept].to_numpy()
            low, high = bootstrap(
                (found, truth), f1, paired=True, method="percentile", n_resamples=2000, random_state=0
            ).confidence_interval
            row = {"part": part, "concept": concept, "reports": len(own), "positives": truth.sum()}
            row |= {"precision": truth[found].mean(), "recall": found[truth].mean(), "f1": f1(found, truth)}
            sure = (said[concept][own.index] == 1).to_numpy()
            clear = (said[concept][own.index] != -1).to_numpy()
            row |= {"low": low, "high": high, "uncertain": (~clear).sum()}
            # Uncertain reports count as found in `f1`, are left out in the next, and count as not found in the last.
            rows.append(
                row | {"f1_of_certain_reports": f1(sure[clear], truth[clear]), "f1_without_uncertain": f1(sure, truth)}
            )
    return pd.DataFrame(rows)


def speed(texts):
    """The same text as ever fewer and longer reports, and last as one sentence."""
    jobs = {f"{n} joined": [" ".join(texts[i : i + n]) for i in range(0, len(texts), n)] for n in (1, 10, 100, 1000)}
    jobs["one sentence"] = [" ".join(" ".join(texts).split()).replace(".", ",").replace(":", "")]
    rows = []
    for name, job in jobs.items():
        start = time.perf_counter()
        helpers.label_reports(job)
        seconds = time.perf_counter() - start
        rows.append(
            {"reports": name, "a_second": len(job) / seconds, "ns_a_character": 1e9 * seconds / sum(map(len, job))}
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    table = reports(os.environ["CONCEPTBOOK_DATA"])
    tables = {"agreement": agreement(table), "speed": speed(table.report.tolist())}
    record("labeller", tables, "Real reports: about half of Open-i's, with the MeSH headings that people assigned.")
