"""What the cues of one sentence say of each of its words. Two sweeps settle it, so the time is linear."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from helpers.files import parse_yaml
from helpers.medical.lexicon import Phrases, Span

_JOINS = (",", "and", "or", "/")
# After these, a word such as "enlarged" or "resolved" has no noun of its own to describe.
_CLOSERS = frozenset(
    [*_JOINS, ")", "(", ":", "in", "on", "for", "as", "at", "to", "by", "from", "compared", "when", "than", "now"]
    + ["again", "today", "bilaterally", "size", "appearing", "similar", "unchanged", "stable", "given", "after"]
)


@cache
def _cues() -> Phrases:
    content = parse_yaml(Path(__file__).with_name("cues.yaml").read_bytes(), "cues.yaml")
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
        return i >= len(self.words) or self.words[i] in _CLOSERS or self.kind(i) not in ("", "affirms", "normal")

    def _reach(self, cue: Span) -> str:
        reach = cue.kind.partition("_")[2]
        is_answer = self.words[cue.start - 1 : cue.start] == [":"] or cue.stop == len(self.words)  # "effusion: no"
        if reach == "either" or reach == "next" and is_answer:
            return "previous" if self.closes(cue.stop) and cue.start else "next"
        return reach

    def _sweep_right(self) -> list[Span | None]:
        open_list, verb_ahead = [False] * (len(self.words) + 1), [False] * (len(self.words) + 1)
        for i in reversed(range(len(self.words))):
            new = self.kind(i) in ("ends", "denies_next")
            open_list[i] = self.words[i] in ("or", "nor") or open_list[i + 1] and not new
            verb_ahead[i] = self.kind(i) == "verb" or verb_ahead[i + 1] and not new and self.words[i] not in _JOINS
        found: list[Span | None] = []
        active, had_verb = None, False
        for i, word in enumerate(self.words):
            cue, kind = self.cue[i], self.kind(i)
            starts_anew = self.kind(i + 1) == "affirms" or had_verb and verb_ahead[i + 1]
            if (
                kind == "ends"
                or word == ")"
                and "(" in self.words[max(0, i - 8) : i]
                and active
                and self._bracketed(active, i)
            ):
                active = None
            elif word in (",", "and") and starts_anew and not open_list[i]:
                active, had_verb = None, False
            elif cue and cue.start == i and self._reach(cue) in ("next", "both"):
                # In "no opacity to suggest effusion", the denial stands. In "no effusion, possible edema" it has ended.
                if not (active and active.kind.startswith("denies") and kind.startswith("doubts")) or (
                    self.words[i - 1] in (",", "and")
                ):
                    active = cue
            had_verb = had_verb or kind == "verb"
            found.append(active)
        return found

    def _bracketed(self, cue: Span, close: int) -> bool:
        return "(" not in self.words[cue.start : close]

    def _sweep_left(self) -> list[Span | None]:
        found: list[Span | None] = [None] * len(self.words)
        active, is_list, at_cue = None, False, False
        for i in reversed(range(len(self.words))):
            cue, kind, word = self.cue[i], self.kind(i), self.words[i]
            if cue and self._reach(cue) in ("previous", "both"):
                active, is_list, at_cue = cue, False, True
            elif at_cue and (
                kind == "verb" or word in (":", "(", "been", "now", "also", "since", "which") or word.endswith("ly")
            ):
                pass  # "effusion has now completely resolved"
            elif kind in ("ends", "verb") or word == ":" or word == "," and not (is_list or at_cue):
                active = None
            else:
                is_list, at_cue = is_list or word in ("and", "or"), False
            found[i] = active
        return found
