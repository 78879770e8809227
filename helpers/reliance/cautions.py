"""Signs that an audit's question is badly put: examples that carry a class, or outputs on no scale."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from helpers.network.outputs import Output, Target, stands_alone
from helpers.reliance.summaries import Answers


def class_caution(
    examples: Answers, random: Answers, name: str | int, trial: Output, names: Sequence[str] | None
) -> str:
    """A caution if the model gives the examples another class than the random images, or else ""."""
    advice = "either it decides the answer, or its images carry that class too, and pairs or an edit would tell which"
    if examples.correct.mean() >= 0.5 and _is_commoner(examples.correct == 1, random.correct == 1, gap=0.25):
        return f"the model takes {examples.correct.mean():.0%} of its images for {name!r}: {advice}"

    gap = 0.25 if trial.logits.shape[1] <= 100 else 0.6  # among very many classes, any texture looks like one
    for answer in np.unique(examples.chosen).astype(int).tolist():
        in_examples = examples.chosen == answer
        in_random = random.chosen == answer
        if _is_commoner(in_examples, in_random, gap):
            label = repr(names[answer] if names and answer < len(names) else answer)
            if stands_alone(trial):  # such a logit says only whether it is the target
                label = "another"
            shares = f"{in_examples.mean():.0%} are called {label}, against {in_random.mean():.0%}"
            return f"its images differ from the random ones in class ({shares}): {advice}"
    return ""


def _is_commoner(in_concept: np.ndarray, in_random: np.ndarray, gap: float) -> bool:
    counts = [[hits.sum(), (~hits).sum()] for hits in (in_concept, in_random)]
    return bool(in_concept.mean() - in_random.mean() >= gap and stats.fisher_exact(counts).pvalue < 0.01)


def scale_doubt(target: Target, trial: Output, inputs: Answers, random: Answers) -> str:
    """The bound is meant for logits. Among probabilities, a deciding concept can seem negligible."""
    if trial.squash and not target.function:
        return ""
    values = np.concatenate([inputs.label_margins, random.label_margins])
    if not target.function:
        values = np.append(values, trial.logits.float().cpu())
    if values.min() < 0 or values.max() > 1:
        return ""
    if target.function:
        advice = "return a logit, or set bound= to suit these values"
    else:
        advice = "give the model without its calibration, ending in its logits or in nn.Sigmoid()"
    return f"the outputs all lie between 0 and 1, as probabilities do, so no concept can be cleared: {advice}"


def listed(names: list[str], most: int = 5) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return " and ".join(map(repr, names[:most])) + rest
