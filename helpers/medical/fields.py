"""Where each "name: value" pair starts, when a template puts several on a line."""

from collections.abc import Sequence
from itertools import pairwise

from helpers.medical.lexicon import Span

_ANSWERS = ("no", "none", "yes", "absent", "present", "negative", "positive")


def field_starts(words: Sequence[str], written: Sequence[str], subjects: Sequence[Span]) -> set[int]:
    """The first word of each name but the first. `written` is `words` with their capitals.

    A name starts after the comma that ends a one-word answer, or else at its last capitalised word, or else at its
    last word; and it takes in the whole of a finding that it cuts.
    """
    colons = [i for i, word in enumerate(words) if word == ":" and not "".join(words[i - 1 : i + 2 : 2]).isdecimal()]
    first_word = {i: span.start for span in sorted(subjects, reverse=True) for i in range(span.start, span.stop)}
    starts = set()
    for previous, colon in pairwise(colons):
        if colon - previous < 3:  # "Chest: Effusion: no" has no value between its names
            continue
        if words[previous + 1] in _ANSWERS and words[previous + 2] == ",":
            starts.add(previous + 3)
            continue
        name = range(max(previous + 2, colon - 4), colon)
        start = max((i for i in name if written[i].istitle()), default=colon - 1)
        if "," in words[start:colon]:
            start = colon - 1
        starts.add(first_word.get(start, start))
    return starts
