"""From ticked counterexamples to a projection, on features alone.

Within one class, the FastCAV from the ticked images to the rest is the shortcut's *pattern*, since the class is the
same on both sides. The classes' patterns are combined, and erased as in erase.py. The *level* at which every image is
left is the one at which the model tells the classes apart best.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import optimize, special, stats

from helpers.base.messages import LIMITS
from helpers.data.sampling import folds_of
from helpers.reliance.erase import N_FOLDS, SHRINKAGE, Projection, solve_covariance
from helpers.reliance.hard import class_means, typicality
from helpers.reliance.samples import are_separated, auc

MIN_TICKS = 8
MIN_UNTICKED = 10  # of each class
MIN_PEERS = 10  # unticked images that are as untypical as the ticked ones
N_COVARIANCE = 1000  # images, from which the covariance is estimated
ALIKE = 0.6  # of the ticked images' mean oddness
APART = 5  # standard deviations
MAX_STRENGTH = 1.25
MIN_GAIN = 0.2  # in the ticked images' accuracy, where nothing else can vouch for them
ADVICE = "Tick every picture that breaks one pattern, such as its class's usual background, and no others."


@dataclass(frozen=True, eq=False)
class Examples:
    """A row for each training image."""

    features: torch.Tensor  # (images, width)
    logits: torch.Tensor  # (images, outputs)
    labels: np.ndarray  # its class, counted from 0
    targets: np.ndarray  # that class's place among the logits
    keys: np.ndarray  # of its group
    is_ticked: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(**{name: values[rows] for name, values in vars(self).items()})

    def accuracy(self, logits: torch.Tensor, *, of_ticked: bool) -> float:
        """On the ticked images, or on the rest, where every class has the same weight."""
        is_right = logits.argmax(1).numpy() == self.targets
        if of_ticked:
            return float(is_right[self.is_ticked].mean())
        return float(np.average(is_right[~self.is_ticked], weights=_class_weights(self.labels[~self.is_ticked])))


@dataclass(frozen=True)
class Shortcut:
    """Its directions, the strongest first."""

    patterns: torch.Tensor  # (directions, width), each of length 1
    whitened: torch.Tensor  # (directions, width): the patterns times the inverse covariance
    effects: torch.Tensor  # (directions, outputs): what each pattern adds to the logits
    usual: torch.Tensor  # (classes, width): the mean features of the unticked images

    def first(self, n: int) -> "Shortcut":
        return Shortcut(self.patterns[:n], self.whitened[:n], self.effects[:n], self.usual)

    @property
    def filters(self) -> torch.Tensor:
        """(width, directions). Each reads 1 for its own pattern, and 0 for the others."""
        return self.whitened.T @ torch.linalg.pinv(self.patterns @ self.whitened.T)

    def oddness(self, examples: Examples) -> np.ndarray:
        """How far each image reads from what is usual in its class, towards the class that is least like it."""
        usual = self.usual @ self.filters  # (classes, directions)
        # Towards the mean of many classes would be no direction at all, where only one of them has a mark.
        furthest = usual[torch.cdist(usual, usual).argmax(1)]
        towards_others = torch.nn.functional.normalize(furthest - usual)
        departures = examples.features @ self.filters - usual[examples.labels]  # (images, directions)
        return (departures * towards_others[examples.labels]).sum(1).numpy()


@dataclass(frozen=True)
class Erasure:
    projection: Projection
    effects: torch.Tensor

    def logits(self, features: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """What the logits become. That is exact if the head is linear, and needs no pass through the network."""
        return logits - (features @ self.projection.filters - self.projection.offsets) @ self.effects


@dataclass(frozen=True)
class Fit:
    erasure: Erasure  # from all the images
    folds: list[tuple[np.ndarray, Erasure]]  # some rows, and an erasure that was fitted without them
    oddness: np.ndarray  # of each image, held out
    logits: torch.Tensor  # of each image, held out


def fit_repair(examples: Examples) -> Fit:
    """Fit the erasure, cross-validate it, and refuse ticks that show no shortcut."""
    # Find the shortcut without each fold in turn. The ticked images are spread evenly over the folds.
    ticked = examples.is_ticked
    has_tick = np.isin(examples.keys, examples.keys[ticked])
    fold_of = folds_of(examples.keys, N_FOLDS)
    fold_of[has_tick] = folds_of(examples.keys[has_tick], N_FOLDS)
    folds = [fold_of == fold for fold in range(N_FOLDS)]
    drafts = [find_shortcut(examples[~rows]) for rows in folds]

    def held_out_oddness(shortcuts: list[Shortcut]) -> np.ndarray:
        oddness = np.empty(len(ticked))
        for rows, shortcut in zip(folds, shortcuts, strict=True):
            oddness[rows] = shortcut.oddness(examples[rows])
        return oddness

    # One mark is one direction, however many classes there are. A background for each class needs more.
    most = max(len(draft.patterns) for draft in drafts)
    counts = sorted({min(2**i, most) for i in range(6)})
    candidates = {n: held_out_oddness([draft.first(n) for draft in drafts]) for n in counts}
    passed_over = _passed_over(examples)
    scores = {n: _separation(oddness, ticked, passed_over) for n, oddness in candidates.items()}
    n_directions = next(n for n in counts if scores[n] >= max(scores.values()) - 0.02)
    is_verified = _check_shared(candidates[n_directions], ticked, passed_over)

    # Find it again, with the counterexamples that nobody was shown.
    shortcuts = [_refined(x.first(n_directions), examples[~rows]) for rows, x in zip(folds, drafts, strict=True)]
    shortcut = _refined(find_shortcut(examples).first(n_directions), examples)

    # A filter reads less in new images than in those that it was fitted on, so it is made that much stronger.
    oddness = held_out_oddness(shortcuts)
    strength = float(np.clip(shortcut.oddness(examples[ticked]).mean() / oddness[ticked].mean(), 1, MAX_STRENGTH))

    # See what the erasure does to images that it was not fitted on.
    erasures = []
    logits = torch.empty_like(examples.logits)
    for rows, own in zip(folds, shortcuts, strict=True):
        erasure = _erasure(own, strength, examples[~rows])
        logits[rows] = erasure.logits(examples.features[rows], examples.logits[rows])
        erasures.append((np.flatnonzero(rows), erasure))
    if not is_verified:
        _check_gain(examples, logits)
    return Fit(_erasure(shortcut, strength, examples), erasures, oddness, logits)


def find_shortcut(examples: Examples) -> Shortcut:
    # The logits ride along with the features, so that each difference of means has its effect beside it.
    width = examples.features.shape[1]
    values = torch.cat([examples.features, examples.logits], 1)
    ticked = examples.is_ticked
    usual = class_means(values[~ticked], examples.labels[~ticked])
    classes, counts = np.unique(examples.labels[ticked], return_counts=True)
    gaps = usual[classes] - class_means(values[ticked], examples.labels[ticked])  # a FastCAV for each class

    # Their leading singular vectors are what they share, whatever their signs. More ticks give more weight.
    gaps = gaps * torch.from_numpy(counts).sqrt()[:, None]
    mixtures, sizes, _ = torch.linalg.svd(gaps[:, :width], full_matrices=False)
    n_directions = min(len(usual) - 1, LIMITS["concepts to erase"], max(int((sizes > 1e-4 * sizes[0]).sum()), 1))
    directions = (mixtures.T @ gaps / sizes[:, None].clamp(min=1e-12))[:n_directions]
    patterns = directions[:, :width]

    # A filter turns down the directions in which the images of a class vary anyway.
    sample = np.argsort(examples.keys, kind="stable")[:N_COVARIANCE]
    deviations = examples.features[sample] - usual[examples.labels[sample], :width]
    whitened = solve_covariance(deviations, patterns.T, SHRINKAGE).T
    return Shortcut(patterns, whitened, directions[:, width:], usual[:, :width])


def _refined(draft: Shortcut, examples: Examples) -> Shortcut:
    """Images that read nearly as odd as the ticked ones count as ticked too."""
    oddness = draft.oddness(examples)
    is_alike = oddness > ALIKE * abs(oddness[examples.is_ticked].mean())
    return find_shortcut(replace(examples, is_ticked=examples.is_ticked | is_alike)).first(len(draft.patterns))


def _erasure(shortcut: Shortcut, strength: float, examples: Examples) -> Erasure:
    """At the level with the least cross-entropy, where every class has the same weight."""
    filters = strength * shortcut.filters
    readings = examples.features @ filters  # (images, directions)
    centre = readings.mean(0)
    spread = readings.std(0)
    at_centre = (examples.logits - (readings - centre) @ shortcut.effects).double().numpy()
    slopes = (spread[:, None] * shortcut.effects).double().numpy()
    weights = _class_weights(examples.labels)
    is_target = examples.targets[:, None] == np.arange(at_centre.shape[1])

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = special.log_softmax(at_centre + steps @ slopes, 1)
        loss = 1e-12 - weights @ log_p[is_target]
        gradient = slopes @ (weights @ (np.exp(log_p) - is_target))
        # The logarithm keeps a tiny loss from ending the search. The penalty holds a level that hardly matters.
        return np.log(loss) + 0.005 * steps @ steps, gradient / loss + 0.01 * steps

    steps = optimize.minimize(loss_and_gradient, np.zeros(len(slopes)), jac=True).x
    level = centre + spread * torch.from_numpy(steps).float()
    return Erasure(Projection(filters, level, shortcut.patterns), shortcut.effects)


def _class_weights(labels: np.ndarray) -> np.ndarray:
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


# Do the ticks show a shortcut?


def _passed_over(examples: Examples) -> np.ndarray:
    """Whether each image is unticked, although it is less typical than a ticked one of its class."""
    scores = typicality(examples.features, examples.labels)
    last_ticked = np.full(examples.labels.max() + 1, -np.inf)
    np.maximum.at(last_ticked, examples.labels[examples.is_ticked], scores[examples.is_ticked])
    return ~examples.is_ticked & (scores < last_ticked[examples.labels])


def _separation(oddness: np.ndarray, is_ticked: np.ndarray, passed_over: np.ndarray) -> float:
    others = [~is_ticked, passed_over] if passed_over.sum() >= MIN_PEERS else [~is_ticked]
    return float(np.mean([auc(oddness[is_ticked], oddness[rows]) for rows in others]))


def _check_shared(oddness: np.ndarray, is_ticked: np.ndarray, passed_over: np.ndarray) -> bool:
    """Any hard images differ from the rest, so the ticked ones must also differ from other hard ones.

    It returns False if too few were passed over to tell, as happens in a large set.
    """
    ticked = oddness[is_ticked]
    rest = oddness[~is_ticked]
    peers = oddness[passed_over]
    if not are_separated(ticked, rest):
        raise ValueError(
            "The ticked images share nothing that sets them apart from their classes: the held-out AUC is "
            f"{auc(ticked, rest):.2f}, and 0.7 is needed, at p < 0.01. {ADVICE}"
        )
    if ticked.mean() - rest.mean() > APART * rest.std():  # a cluster of their own, and no mere tail
        return True
    if len(peers) and stats.mannwhitneyu(ticked, peers, alternative="greater").pvalue < 0.01:
        return True
    if len(peers) >= max(len(ticked) / 2, MIN_PEERS):
        raise ValueError(
            f"The ticked images share nothing that {len(peers)} unticked ones, which are as untypical, clearly lack: "
            f"the held-out AUC is {auc(ticked, peers):.2f}. {ADVICE}"
        )
    return False


def _check_gain(examples: Examples, logits: torch.Tensor) -> None:
    gain = examples.accuracy(logits, of_ticked=True) - examples.accuracy(examples.logits, of_ticked=True)
    cost = examples.accuracy(examples.logits, of_ticked=False) - examples.accuracy(logits, of_ticked=False)
    doubt = "Most of the least typical images are ticked, so nothing shows that they are more than just hard"
    if gain < max(MIN_GAIN, 2 * cost):
        raise ValueError(f"{doubt}, and erasing what they share would gain little. Show more with a larger n. {ADVICE}")
    warnings.warn(f"{doubt}. Look at the report's pictures, or show more with a larger n.", stacklevel=4)
