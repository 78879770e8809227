from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import helpers
from helpers import acam
from helpers.acam import fitting
from helpers.acam.annotations import ConceptData, Example, Vocabulary
from helpers.acam.lookalikes import lookalikes, warn_of_lookalikes
from helpers.acam.published import STROKES
from tests.acam.backbones import backbone


def described(classes):
    """Each class is a list of images, and an image is its global concepts a to c, and its masks x and y."""

    def example(label, letters):
        masks = {i: np.eye(4, dtype=bool) for i, name in enumerate("xy") if name in letters}
        return Example("", None, label, np.array([x in letters for x in "abc"]), masks=masks.copy if masks else None)

    examples = [example(label, letters) for label, images in enumerate(classes.values()) for letters in images]
    return ConceptData("", Vocabulary(tuple(classes), tuple("abc"), ("x", "y", "background")), examples)


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        (["a", "a"], ["a"], True),
        (["a"], ["ab"], False),
        (["a", "ac", "ac"], ["a", "a", "ac"], True),  # c comes and goes in both
        (["a", "b", "b"], ["a", "c", "c"], False),
        (["ax"], ["ay"], False),
        (["ax", "a", "a"], ["ay", "a", "a"], False),  # few images have masks, and those differ
        (["ax", "axy", "ax"], ["ax"], True),
        (["", "", "a"], ["", "", "b"], False),  # not annotated is not the same
        ([""], [""], True),  # no concept at all
        ([""], ["x"], False),
        ([], [], False),
        (["x"], ["x"], True),  # with no global concept, the masks decide
        (["x"], ["y"], False),
        ([], ["a"], False),
    ],
)
def test_two_classes(first, second, alike):
    data = described({"other": ["abc"], "first": first, "second": second})
    assert lookalikes(data) == ([["first", "second"]] if alike else [])


def test_classes_that_only_a_combination_separates_are_not_alike():
    table = np.array([[digit in digits for digits in STROKES.values()] for digit in range(10)])
    examples = [Example("", None, digit % 2, table[digit]) for digit in range(10)]
    assert not lookalikes(ConceptData("", Vocabulary(("even", "odd"), tuple(STROKES)), examples))


def test_masks_alone_can_separate_classes():
    data = described({"one": ["x"], "two": ["xy"], "three": ["x"], "unmarked": [""]})
    examples = [replace(x, present=np.zeros(0, bool)) for x in data.examples]
    data = replace(data, vocabulary=replace(data.vocabulary, global_concepts=()), examples=examples)
    assert lookalikes(data) == [["one", "three"]]


def test_the_warning_stays_short():
    with pytest.warns(UserWarning, match="'8' and '9'") as caught:
        warn_of_lookalikes(described({str(i): ["a"] for i in range(5000)}))
    assert len(str(caught[0].message)) < 1500


@pytest.mark.filterwarnings("error")
def test_fit_names_them_before_it_trains(monkeypatch):
    scenes = acam.load_dataset("scenes", n_images=24)
    assert not lookalikes(scenes)
    coats = [replace(x, present=x.present[:3], masks=None) for x in scenes.examples]
    names = Vocabulary(scenes.vocabulary.classes, scenes.vocabulary.global_concepts[:3])
    data = replace(scenes, vocabulary=names, examples=coats)
    monkeypatch.setattr(fitting, "train", lambda *arguments, **options: pd.DataFrame({"epoch": [0, 1]}))
    with pytest.raises(UserWarning, match="'striped, bare' and 'striped, saddled'; 'spotted, bare' and"):
        acam.fit(acam.ConceptModel(backbone(), data, "cram"), data, helpers.Recipe(epochs=1))
    assert len(acam.fit(acam.ConceptModel(backbone(), data, "linear"), data, helpers.Recipe(epochs=1))) == 2
