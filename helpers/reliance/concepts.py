"""What the audit learns of each concept from the examples and the random images, and what it then reads in inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from helpers.base.randomness import Stream
from helpers.network.outputs import Target
from helpers.reliance.detectors import Detector, fit_detectors
from helpers.reliance.effects import Content, Pattern, cosines, paired_effect, unpaired_effect
from helpers.reliance.samples import Sample
from helpers.reliance.summaries import Answers, Features
from helpers.reliance.verdicts import Found, Reliance, estimate, lower_bound

N_PLACEBOS = 3
PLACEBO_SIZE = 30
SAME_AMOUNT = 0.7
N_COMPARED = 16  # inputs
N_NEIGHBOURS = 3
MIN_LIKENESS = 0.7
CLOSER = 1.1


@dataclass(frozen=True)
class Images:
    """A sample, with its standard features and the model's answers."""

    sample: Sample
    features: Features
    answers: Mapping[Target, Answers]

    @property
    def last(self) -> np.ndarray:
        """The features of the last layer, which knows most about the content."""
        return list(self.features.values())[-1]


@dataclass(frozen=True)
class Concept:
    examples: Images
    twins: Images | None  # the same images without the concept, if they came in pairs
    detector: Detector  # of all the layers together
    by_layer: Mapping[str, Detector]
    pattern: Pattern

    @property
    def clearest_layer(self) -> str:
        return min(self.by_layer, key=lambda layer: self.by_layer[layer].noise)


@dataclass(frozen=True)
class Reading:
    """What the detectors find in one target's inputs."""

    inputs: Images
    amounts: Mapping[str, np.ndarray]  # by concept
    bare: np.ndarray  # the inputs' last features with every concept taken out, which leaves their content
    is_calibrated: bool  # whether the random images are like those
    is_confounded: bool  # whether they are not, while most concepts' examples are like the inputs


class Learned:
    """Learns all the concepts together, and then reads them in any inputs."""

    def __init__(self, examples: Mapping[str, Images], twins: Mapping[str, Images], random: Images) -> None:
        self.random = random
        self._content = Content(random.last, random.sample.keys)
        self._negatives = [random, *twins.values()]

        sets = [*examples.values(), *self._negatives]
        numbers = [*range(len(examples)), *[-1] * len(self._negatives)]
        concept_of = np.repeat(numbers, [len(images.sample) for images in sets])
        groups = np.concatenate([images.sample.keys for images in sets])
        features = {layer: np.concatenate([images.features[layer] for images in sets]) for layer in random.features}
        together = fit_detectors(features, concept_of, groups)
        by_layer = {layer: fit_detectors({layer: rows}, concept_of, groups) for layer, rows in features.items()}

        self.by_name = {}
        for i, (name, own) in enumerate(examples.items()):
            if name in twins:
                pattern = Pattern((own.last - twins[name].last).mean(0), share=1)
            else:
                pattern = Pattern.of(own.last, random.last, own.sample.n_groups)
            detectors = {layer: fitted[i] for layer, fitted in by_layer.items()}
            self.by_name[name] = Concept(own, twins.get(name), together[i], detectors, pattern)

        # Two concepts are nearly the same if each is found in the other's examples.
        names = list(examples)
        found = np.stack([detector.is_detected * detector.in_concepts for detector in together])
        are_alike = np.minimum(found, found.T) >= SAME_AMOUNT
        np.fill_diagonal(are_alike, False)
        self.similar = {
            name: [names[i] for i in np.flatnonzero(row)] for name, row in zip(names, are_alike, strict=True)
        }

    def read(self, inputs: Images) -> Reading:
        amounts = {name: concept.detector.amounts(inputs.features) for name, concept in self.by_name.items()}
        bare = inputs.last.copy()
        for name, concept in self.by_name.items():
            if concept.detector.is_detected:
                bare -= np.outer(amounts[name], concept.pattern.vector) / (1 + len(self.similar[name]))

        # Examples of a concept that the inputs lack have no reason to resemble them more than random images do.
        negatives = np.concatenate([images.last for images in self._negatives])
        to_inputs = partial(likeness, inputs.last, inputs.sample.keys)
        most = len(negatives) // 2  # a larger set has closer neighbours by its size alone
        to_examples = np.array([to_inputs(concept.examples.last[:most]) for concept in self.by_name.values()])
        of_lacking = to_examples[[own.mean() < 0.5 for own in amounts.values()]]
        is_confounded = len(of_lacking) > 0 and np.median(of_lacking) > CLOSER * to_inputs(negatives)

        is_calibrated = not is_confounded and likeness(bare, inputs.sample.keys, negatives) >= MIN_LIKENESS
        is_confounded |= not is_calibrated and np.median(to_examples) >= MIN_LIKENESS
        return Reading(inputs, amounts, bare, is_calibrated, bool(is_confounded))

    def reliance(self, name: str, target: Target, reading: Reading, of: str = "margins") -> Reliance:
        """`of` names the field of `Answers` that is explained."""
        concept = self.by_name[name]
        examples = concept.examples
        inputs = reading.inputs
        margins = getattr(examples.answers[target], of)
        random_margins = getattr(self.random.answers[target], of)
        n_groups = examples.sample.n_groups

        contents = self._content.predict(examples.last - concept.pattern.vector, random_margins)
        if concept.twins:
            effect = paired_effect(margins, getattr(concept.twins.answers[target], of), contents, n_groups)
        else:
            effect = unpaired_effect(margins, contents, n_groups, random_margins, self._content, concept.pattern.share)

        found = Found(reading.amounts[name], concept.detector, inputs.sample.keys, n_groups)
        if reading.is_calibrated:
            return estimate(found, effect, self._content.predict(reading.bare, random_margins))
        return lower_bound(found, effect, is_confounded=reading.is_confounded and not concept.twins)

    def placebo(self, target: Target, seed: int) -> float:
        """The largest gap in mean margin between a set of the random images and the rest: the luck of such a set."""
        margins = self.random.answers[target].margins
        rng = np.random.default_rng([seed, Stream.PLACEBOS])
        gaps = []
        for _ in range(N_PLACEBOS):
            chosen, rest = np.split(rng.permutation(margins), [min(PLACEBO_SIZE, len(margins) // 2)])
            gaps.append(abs(chosen.mean() - rest.mean()))
        return float(max(gaps))


def likeness(inputs: np.ndarray, groups: np.ndarray, others: np.ndarray) -> float:
    """How close the inputs are to their neighbours among other images, over how close they are to each other."""
    _, rows = np.unique(groups, return_index=True)
    some = inputs[rows[:N_COMPARED]]
    if len(some) <= N_NEIGHBOURS:  # too few to tell
        return 1.0
    to_others = np.sort(cosines(some, others))[:, -N_NEIGHBOURS:]
    to_each_other = np.sort(cosines(some, some))[:, -N_NEIGHBOURS - 1 : -1]  # the closest is the image itself
    return float(to_others.mean() / max(to_each_other.mean(), 1e-6))
