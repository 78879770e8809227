"""Where each "name: value" pair starts, when a template puts several on a line."""

import re
from collections.abc import Sequence
from itertools import pairwise

from helpers.medical.lexicon import Span

_YES = ("yes", "present", "positive")
_ANSWERS = (*_YES, "no", "none", "absent", "negative")
_GRADES = "possible|probable|likely|trace|small|large|mild|moderate|severe|enlarged|not seen|not present"
_MARK = re.compile(r"(?<=[^\W\d])( ?(?:[–—]|--|\?)| -|-(?= ))(?= ?[^\W\d])")
_WHOLE_VALUE = re.compile(rf"{_MARK.pattern} ?(?:{'|'.join(_ANSWERS)}|{_GRADES}) ?(?:[,|/]|$)", re.IGNORECASE)
_IN_BRACKETS = re.compile(r"\((yes|no)\)", re.IGNORECASE)


def with_colons(sentence: str) -> str:
    """Fields written "Edema - no", "Edema? No" or "Edema (no)" get a colon, and every word keeps its place.

    Prose has dashes too, as in "cardiomegaly - no edema", so some dash must lead to a value and nothing more.
    """
    if _WHOLE_VALUE.search(sentence):
        sentence = _MARK.sub(lambda mark: ":".ljust(len(mark[0])), sentence)
    return _IN_BRACKETS.sub(r":\1 ", sentence)


def field_starts(words: Sequence[str], written: Sequence[str], subjects: Sequence[Span]) -> set[int]:
    """The first word of each name that follows other text. `written` is `words` with their capitals."""
    colons = [i for i, word in enumerate(words) if word == ":" and not "".join(words[i - 1 : i + 2 : 2]).isdecimal()]
    subject_at = {i: span for span in sorted(subjects, reverse=True) for i in range(span.start, span.stop)}
    starts = set()
    for previous, colon in pairwise([-1, *colons]):
        if colon - previous < 3:  # "Chest: Effusion: no" has no value between its names
            continue
        if previous < 0:  # "No edema Effusion: yes"
            value = "".join(words[colon + 1 : colon + 2])
            if colon - 1 in subject_at and subject_at[colon - 1].start > 1 and value in _YES:
                starts.add(subject_at[colon - 1].start)
        elif words[previous + 1] in _ANSWERS and words[previous + 2] == ",":
            starts.add(previous + 3)
        else:
            start = _name(range(max(previous + 2, colon - 4), colon), written, subject_at)
            starts.add(subject_at[start].start if start in subject_at else start)
    return starts


def _name(window: range, written: Sequence[str], subject_at: dict[int, Span]) -> int:
    """A name starts at its part, as "heart enlarged" does, or else at its last capital, or else at its last word."""
    if (part := subject_at.get(window[-1] - 1)) and part.kind[1] == "parts" and part.start >= window.start:
        return part.start
    for i in reversed(window):
        if written[i] == ",":
            break
        if written[i].istitle():
            return i
    return window[-1]
