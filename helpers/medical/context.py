"""What the cues of one sentence say of each of its words. Two sweeps settle it, so the time is linear."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from helpers.medical.lexicon import Phrases, Span
from helpers.yamls import load_yaml

_JOINS = (",", "and", "or", "/")
# After these, a word such as "enlarged" or "resolved" has no noun of its own to describe.
_CLOSERS = frozenset(
    [*_JOINS, ")", "(", ":", "in", "on", "for", "as", "at", "to", "by", "from", "compared", "when", "than", "now"]
    + ["again", "today", "bilaterally", "size", "appearing", "similar", "unchanged", "stable", "given", "after"]
)
_LEADS_TO_CUE = (":", "(", "been", "now", "also", "since")


@cache
def _cues() -> Phrases:
    content = load_yaml(Path(__file__).with_name("cues.yaml"))
    return Phrases((kind, phrase) for kind, phrases in content.items() for phrase in phrases)


class Context:
    """`cue[i]` is the cue that word i belongs to. `before[i]` and `after[i]` reach it from the left and the right."""

    def __init__(self, words: Sequence[str], mentioned: set[int]) -> None:
        self.words = words
        self.cue: list[Span | None] = [None] * len(words)
        for span in sorted(_cues().find(words), key=lambda span: (span.start, -span.stop)):
            # "Free" in a user's "free air" is part of the finding, and no cue.
            within = span.kind != "ends" and mentioned.issuperset(range(span.start, span.stop))
            if not (within or any(self.cue[span.start : span.stop])):
                self.cue[span.start : span.stop] = [span] * (span.stop - span.start)
        self.before, self.after = self._sweep_right(), self._sweep_left()

    def kind(self, i: int) -> str:
        return cue.kind if 0 <= i < len(self.words) and (cue := self.cue[i]) else ""

    def closes(self, i: int) -> bool:
        """Whether the phrase that ends before word i stands by itself."""
        return (
            i >= len(self.words)
            or self.words[i] in _CLOSERS
            or self.kind(i) not in ("", "affirms", "affirms_last", "normal")
        )

    def _reach(self, cue: Span) -> str:
        reach = cue.kind.partition("_")[2]
        is_answer = self.words[cue.start - 1 : cue.start] == [":"] or cue.stop == len(self.words)  # "effusion: no"
        if reach == "either" or reach == "next" and is_answer:
            return "previous" if self.closes(cue.stop) and cue.start else "next"
        return reach

    def _breaks(self) -> list[int]:
        """For each comma or "and": 2 if a new statement starts there, and 1 if it does when the last had a verb.

        "No effusion, small pneumothorax" is two statements. "No effusion, large mass or edema" is one list.
        """
        found, or_ahead, comma_ahead, verb = [0] * len(self.words), False, False, 0
        for i, word in reversed(list(enumerate(self.words))):
            following = self.kind(i + 1)
            if word in (",", "and") and not or_ahead:
                opens = following == "affirms" or not comma_ahead and following.startswith(("affirms", "doubts"))
                found[i] = 2 if opens else verb
            if self.kind(i) in ("ends", "denies_next"):
                or_ahead, comma_ahead, verb = False, False, 0
            elif word in _JOINS:
                or_ahead, comma_ahead, verb = or_ahead or word == "or", comma_ahead or word in (",", "and"), 0
            elif self.kind(i) == "verb":  # "is seen" may close a denied list, but "is unchanged" and "persists" do not
                verb = 2 if following.startswith("affirms") or word.startswith(("persist", "remain")) else 1
        return found

    def _sweep_right(self) -> list[Span | None]:
        found: list[Span | None] = []
        active, outside, had_verb, breaks = None, None, False, self._breaks()
        for i, word in enumerate(self.words):
            cue = self.cue[i]
            if self.kind(i) == "ends" or breaks[i] > (not had_verb):
                active, had_verb = None, False
            elif word in ("(", ")"):  # a cue in brackets stays in them
                active, outside = (active, active) if word == "(" else (outside, None)
            elif cue and cue.start == i and self._reach(cue) in ("next", "both"):
                # In "no opacity to suggest effusion", the denial stands.
                active = active if active and verdict(active) == "denies" and verdict(cue) == "doubts" else cue
            had_verb = had_verb or self.kind(i) == "verb"
            found.append(active)
        return found

    def _sweep_left(self) -> list[Span | None]:
        found: list[Span | None] = [None] * len(self.words)
        active, is_list, at_cue = None, False, False
        for i in reversed(range(len(self.words))):
            cue, kind, word = self.cue[i], self.kind(i), self.words[i]
            if cue and self._reach(cue) in ("previous", "both"):
                # In "effusion? No", the answer stands.
                active, is_list, at_cue = active if at_cue and word == "?" else cue, False, True
            elif at_cue and (kind == "verb" or word in _LEADS_TO_CUE or word.endswith("ly")):
                is_list = is_list or word in ("are", "were", "have", ":")  # "effusions have now completely resolved"
            elif kind in ("ends", "verb") or word == ":" or self._ends_list(i, is_list or at_cue):
                active, at_cue = None, False
            else:
                is_list, at_cue = is_list or word in ("and", "or"), False
            found[i] = active
        return found

    def _ends_list(self, i: int, is_list: bool) -> bool:
        """Looking back from a cue, whether word i starts the statement that the cue is about."""
        word, following = self.words[i], self.words[i + 1 : i + 2]
        return word == "," and not is_list or word == "and" and following in (["the"], ["previously"])


def verdict(cue: Span) -> str:
    """What a cue does: "denies", "doubts" or "asks"."""
    return cue.kind.partition("_")[0]
