"""What the audit learns of each concept from the examples and the random images, and what it then reads in inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from helpers.base.randomness import Stream
from helpers.network.outputs import Target
from helpers.reliance.clouds import Cloud
from helpers.reliance.detectors import Detector, fit_detectors
from helpers.reliance.effects import Content, Pattern, Removal, cosines, paired_effect, unpaired_effect
from helpers.reliance.samples import Sample
from helpers.reliance.summaries import Answers, Features, Standard, Summaries
from helpers.reliance.verdicts import Found, Reliance, estimate, is_faint, lower_bound

N_PLACEBOS = 3
PLACEBO_SIZE = 30
SAME_AMOUNT = 0.7  # two concepts are nearly the same if each one's examples hold this much of the other
LACKING = 0.5  # the inputs lack a concept whose mean amount is below this
N_COMPARED = 16  # inputs that are compared with other images
N_NEIGHBOURS = 3
MIN_CLOSENESS = 0.7  # from which other images are like the inputs
CLOSER = 1.1  # by this factor, one set is closer to the inputs than another


@dataclass(frozen=True)
class Images:
    """A sample, with its standard features and the model's answers."""

    sample: Sample
    features: Features
    answers: Mapping[Target, Answers]
    cloud: Cloud | None  # at the first layer

    @classmethod
    def of(cls, sample: Sample, summaries: Summaries, standard: Standard) -> "Images":
        cloud = None
        if summaries.covariance is not None and summaries.covariance.any():
            first, *_ = summaries.features.values()
            cloud = Cloud.of(sample, torch.from_numpy(first), summaries.covariance)
        return cls(sample, standard(summaries.features), summaries.answers, cloud)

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

    @property
    def detecting_layers(self) -> list[str]:
        return [layer for layer, detector in self.by_layer.items() if detector.is_detected]


@dataclass(frozen=True)
class Reading:
    """What the detectors find in one target's inputs."""

    target: Target
    inputs: Images
    amounts: Mapping[str, np.ndarray]  # by concept
    likeness: np.ndarray  # (inputs, random images), of the inputs' content
    is_calibrated: bool  # whether the known images are like the inputs
    is_confounded: bool  # whether the examples share the inputs' collection, and the random images do not

    @property
    def answers(self) -> Answers:
        return self.inputs.answers[self.target]


class Learned:
    """Learns all the concepts together, and then reads them in any inputs."""

    def __init__(self, examples: Mapping[str, Images], twins: Mapping[str, Images], random: Images) -> None:
        self.random = random
        self._content = Content(random.last, random.sample.keys)
        negatives = [random, *twins.values()]
        self._negatives = np.concatenate([images.last for images in negatives])

        # One fit gives every concept's detector. It is made on all the layers together, and on each alone.
        sets = [*examples.values(), *negatives]
        set_of = np.repeat(np.arange(len(sets)), [len(images.sample) for images in sets])
        is_example = set_of[:, None] == np.arange(len(examples))  # (images, concepts)
        # An amount is counted from the images that the effect is counted from: the twins, or else the random ones.
        baselines = [twins.get(name, random) for name in examples]
        is_zero = np.array([[images is baseline for baseline in baselines] for images in sets])[set_of]
        groups = np.concatenate([images.sample.keys for images in sets])
        features = {layer: np.concatenate([images.features[layer] for images in sets]) for layer in random.features}
        together = fit_detectors(features, is_example, is_zero, groups)
        by_layer = {
            layer: fit_detectors({layer: rows}, is_example, is_zero, groups) for layer, rows in features.items()
        }

        self.by_name = {}
        for i, (name, own) in enumerate(examples.items()):
            if name in twins:
                pattern = Pattern((own.last - twins[name].last).mean(0), share=1)
            else:
                pattern = Pattern.of(own.last, random.last, own.sample.n_groups)
            detectors = {layer: fitted[i] for layer, fitted in by_layer.items()}
            self.by_name[name] = Concept(own, twins.get(name), together[i], detectors, pattern)
        self.similar = _similar(list(examples), together)

    def read(self, target: Target, inputs: Images) -> Reading:
        amounts = {}
        for name, concept in self.by_name.items():
            read = concept.detector.amounts(inputs.features)
            amounts[name] = read - min(read.mean(), 0)  # on average, inputs cannot hold less than none
        content = self._without_concepts(inputs, amounts)

        # How close are the inputs to the negatives, and to each concept's examples?
        groups = inputs.sample.keys
        to_negatives = closeness(inputs.last, groups, self._negatives)
        most = len(self._negatives) // 2  # a larger set has closer neighbours by its size alone
        to_examples = {
            name: closeness(inputs.last, groups, concept.examples.last[:most]) for name, concept in self.by_name.items()
        }

        # Examples of concepts that the inputs lack have no reason to resemble them more than random images do.
        to_lacking = [to_examples[name] for name in amounts if amounts[name].mean() < LACKING]
        is_confounded = len(to_lacking) >= 2 and min(to_lacking) > CLOSER * to_negatives

        # An effect carries over to inputs that are like the negatives, or like the examples of what they show in full.
        closenesses = [to_examples[name] for name in amounts if not is_faint(amounts[name])]
        closenesses.append(closeness(content, groups, self._negatives))
        return Reading(
            target=target,
            inputs=inputs,
            amounts=amounts,
            likeness=self._content.likeness(content),
            is_calibrated=max(closenesses) >= MIN_CLOSENESS and not is_confounded,
            is_confounded=is_confounded,
        )

    def _without_concepts(self, inputs: Images, amounts: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inputs' last features with every detected concept taken out, which leaves their content."""
        content = inputs.last.copy()
        for name, concept in self.by_name.items():
            if concept.detector.is_detected:
                n_alike = 1 + len(self.similar[name])  # which would each take out the same thing
                content -= np.outer(amounts[name], concept.pattern.vector) / n_alike
        return content

    def baseline(self, name: str) -> Images:
        """The images that a concept is counted from."""
        return self.by_name[name].twins or self.random

    def found(self, name: str, reading: Reading) -> Found:
        concept = self.by_name[name]
        amounts = reading.amounts[name]
        others = np.sum(list(reading.amounts.values()), axis=0) - amounts
        groups = reading.inputs.sample.keys
        return Found(amounts, others >= LACKING, concept.detector, groups, concept.examples.sample.n_groups)

    def reliance(self, name: str, reading: Reading, removal: Removal | None, as_labels: bool = False) -> Reliance:
        """With `as_labels`, the outputs are taken for separate labels, and not for rival classes."""

        def margins_of(images: Images) -> np.ndarray:
            answers = images.answers[reading.target]
            return answers.label_margins if as_labels else answers.margins

        concept = self.by_name[name]
        margins = margins_of(concept.examples)
        random_margins = margins_of(self.random)
        n_groups = concept.examples.sample.n_groups

        # The concept's effect, from its examples.
        likeness = self._content.likeness(concept.examples.last - concept.pattern.vector)
        contents = self._content.predict(likeness, random_margins)
        if concept.twins:
            effect = paired_effect(margins, margins_of(concept.twins), contents, n_groups)
        else:
            effect = unpaired_effect(margins, contents, n_groups, random_margins, self._content, concept.pattern.share)

        # That effect, times its amount in each input.
        found = self.found(name, reading)
        if reading.is_calibrated:
            if removal and as_labels:
                removal = replace(removal, falls=removal.label_falls)
            return estimate(found, effect, self._content.predict(reading.likeness, random_margins), removal)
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


def _similar(names: list[str], detectors: list[Detector]) -> dict[str, list[str]]:
    """For each concept, the others that are nearly the same: each is found in the other's examples."""
    found = np.stack([detector.is_detected * detector.in_concepts for detector in detectors])  # (detectors, concepts)
    are_alike = np.minimum(found, found.T) >= SAME_AMOUNT
    np.fill_diagonal(are_alike, False)
    return {name: [names[i] for i in np.flatnonzero(row)] for name, row in zip(names, are_alike, strict=True)}


def closeness(inputs: np.ndarray, groups: np.ndarray, others: np.ndarray) -> float:
    """How close the inputs are to their neighbours among other images, over how close they are to each other."""
    _, rows = np.unique(groups, return_index=True)
    some = inputs[rows[:N_COMPARED]]
    if len(some) <= N_NEIGHBOURS:  # too few to tell
        return 1.0
    to_others = np.sort(cosines(some, others))[:, -N_NEIGHBOURS:]
    to_each_other = np.sort(cosines(some, some))[:, -N_NEIGHBOURS - 1 : -1]  # the closest is the image itself
    return float(to_others.mean() / max(to_each_other.mean(), 1e-6))
