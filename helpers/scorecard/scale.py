"""Whether a run with the paper's settings also had all its data, since a partial copy of a data set runs too."""

from helpers.scorecard import acam
from helpers.scorecard.runs import Run


def had_all_the_data(run: Run) -> bool:
    match run.notebook:
        case "02" | "06":
            return _n_concepts(run, "grid" if run.notebook == "02" else "sizes") >= 47
        case "03":
            return run.table("auroc", "positives").positives.max() >= 500
        case "04":
            return run.table("tcav", "n_inputs").n_inputs.min() >= 50
        case "05":
            return run.table("ace", "n_inputs").n_inputs.min() >= 30
        case "07":
            return _n_concepts(run, "history") >= 47 and run.table("training", "score").score.max() > 0.7
        case "08" | "09":
            return acam.heads(run, "n_test").n_test.min() >= 1900
    return True


def _n_concepts(run: Run, table: str) -> int:
    return run.table(table, "concept").concept.nunique()
