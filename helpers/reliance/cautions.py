"""Signs that an audit's question is badly put: examples that carry a class, few inputs, or outputs on no scale."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from helpers.network.outputs import Output, Target, stands_alone
from helpers.reliance.concepts import N_NEIGHBOURS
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
                label = repr(name) if answer else "another"
            shares = f"{in_examples.mean():.0%} are called {label}, against {in_random.mean():.0%}"
            return f"its images differ from the random ones in class ({shares}): {advice}"
    return ""


def _is_commoner(in_concept: np.ndarray, in_random: np.ndarray, gap: float) -> bool:
    counts = [[hits.sum(), (~hits).sum()] for hits in (in_concept, in_random)]
    return bool(in_concept.mean() - in_random.mean() >= gap and stats.fisher_exact(counts).pvalue < 0.01)


def absence_caution(name: str | int, n_present: int) -> str:
    which = f"all but {n_present} of the" if n_present else "the"
    how_much = "little" if n_present else "nothing"
    return f"it seems absent from {which} inputs of {name!r}, so this says {how_much} of images that show it"


def few_inputs_caution(n_groups: int) -> str:
    """With enough inputs, it is ""."""
    if n_groups > N_NEIGHBOURS:
        return ""
    unchecked = "are too few to show whether the random images are like them, which the size depends on"
    if n_groups <= 2:
        return f"the interval holds for these inputs alone, and they {unchecked}"
    return f"the inputs {unchecked}"


def scale_doubt(target: Target, trial: Output, inputs: Answers, random: Answers) -> str:
    """The bound is meant for logits. Among probabilities, a deciding concept can seem negligible."""
    if trial.squash and not target.function:
        return ""
    values = np.concatenate([inputs.label_margins, random.label_margins])
    if not target.function:
        is_negated = (trial.logits.shape[1], target.n_names, target.index) == (1, 2, 0)  # a lone output's other side
        values = np.append(-values if is_negated else values, trial.logits.float().cpu())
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
