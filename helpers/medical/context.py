"""What the cues of one sentence say of each of its words. A few sweeps settle it, so the time is linear."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from helpers.base.text import load_yaml
from helpers.medical.lexicon import Phrases, Span

_JOINS = (",", "and", "or", "/")
# After these, a word such as "enlarged" or "resolved" has no noun of its own to describe.
_CLOSERS = frozenset(
    [*_JOINS, ")", "(", ":", "in", "on", "for", "as", "at", "to", "by", "from", "compared", "when", "than", "now"]
    + ["again", "today", "bilaterally", "size", "appearing", "similar", "unchanged", "stable", "given", "after"]
)
_LEADS_TO_CUE = (":", "(", "been", "now", "also", "since", "still")
_ENDS = ("ends", "ends_cause", "ends_subject")
_GAP = 9  # words, at most, between "cannot" and "excluded", or "may" and "due to"
_FILLER = re.compile(
    r"[a-z]+ly|be|been|being|is|are|was|were|have|also|well|either|or|all|in|part|fact|just|even|still|at|least|to"
    r"|however|,"
)
_ADJECTIVE = re.compile(
    r"[a-z]+(al|ar|ic|ous|ive|ble|ant|[^m]ent)|acute|definite|discrete|diffuse|dense|frank|gross|overt|patchy|other"
)
# A clause with one of these says that something is there, and so cannot be the end of a denied list.
_ASSERTS = re.compile(
    r"persists?|remains?|again|still|stable|unchanged|develop(s|ed)|increases|worsen(s|ed)|progressed"
    r"|improve[sd]|predominates?"
)


@cache
def _cues() -> Phrases:
    content = load_yaml(Path(__file__).with_name("cues.yaml"))
    return Phrases((kind, phrase) for kind, phrases in content.items() for phrase in phrases)


class Context:
    """`cue[i]` is the cue that word i belongs to. `before[i]` and `after[i]` reach it from the left and the right.

    `fields` are the words at which a second "name: value" pair starts, which no cue reaches across.
    """

    def __init__(self, words: Sequence[str], mentioned: set[int], fields: set[int]) -> None:
        self.words, self.mentioned, self.fields = words, mentioned, fields
        self.cue: list[Span | None] = [None] * len(words)
        spans = list(_cues().find(words))
        spans = [*self._left_open(spans), *(span for span in spans if not span.kind.startswith("open_"))]
        for span in sorted(spans, key=lambda span: (span.start, -span.stop)):
            own = range(span.start, span.stop)
            # "Free" in a user's "free air" is part of the finding, and no cue.
            within = span.kind not in _ENDS and mentioned.issuperset(own)
            if not (within or any(self.cue[span.start : span.stop]) or fields.intersection(own[1:])):
                self.cue[span.start : span.stop] = [span] * len(own)
        reaches = {self._reach(cue) for cue in set(self.cue) if cue}  # most sentences need one sweep, or none
        nothing: list[Span | None] = [None] * len(words)
        self.before = self._sweep_right() if reaches & {"next", "both"} else nothing
        self.after = self._sweep_left() if reaches & {"previous", "both"} else nothing

    def kind(self, i: int) -> str:
        return cue.kind if 0 <= i < len(self.words) and (cue := self.cue[i]) else ""

    def ends(self, i: int) -> bool:
        """Whether a clause or a field is over at word i."""
        return self.kind(i) in _ENDS or i in self.fields

    def closes(self, i: int) -> bool:
        """Whether the phrase that ends before word i stands by itself."""
        return (
            i >= len(self.words)
            or i in self.fields
            or self.words[i] in _CLOSERS
            or self.kind(i) not in ("", "affirms", "affirms_last", "normal")
        )

    def _left_open(self, spans: list[Span]) -> Iterator[Span]:
        """Cues of two parts with other words between, such as "cannot ... be excluded" or "hard to ... assess"."""
        denials = {span.start for span in spans if span.kind == "denies_previous"}  # "not seen" is whole as it is
        starts = {span.start for span in spans if span.kind == "open_start"} - denials
        neither = [span for span in spans if self.words[span.start] in ("neither", "nor")]
        for verb in (span for span in spans if span.kind in ("open_active", "open_passive")):
            start, stop = self._opening(verb.start, starts), verb.stop
            while stop < min(len(self.words), verb.stop + 2) and self.words[stop].endswith("ly"):
                if stop in self.mentioned:
                    break
                stop += 1
            if start is not None and verb.kind == "open_passive":
                yield Span(start, stop, "doubts_previous")
            elif start is not None:  # "edema is hard to exclude", but "it is hard to exclude edema"
                yield Span(start, stop, "doubts_either" if "to" in self.words[start : verb.start] else "doubts_next")
            elif verb.kind == "open_passive" and neither and self.words[neither[0].start] == "neither":
                yield from (span._replace(kind="doubts_next") for span in neither if span.start < verb.start)
                yield Span(verb.start, verb.stop, "doubts_previous")
                neither = []

    def _opening(self, verb: int, starts: set[int]) -> int | None:
        """Where the doubt starts, in the verb's own clause. An aside between two commas is part of that."""
        found, commas = None, 0
        for i in reversed(range(max(0, verb - _GAP - 1), verb)):
            word = self.words[i]
            if i in self.mentioned or word in ("and", "but", ":", "is", "are", "was", "were") or found and word == ",":
                break
            commas += word == ","
            found = i if i in starts and not commas % 2 else found
        # In "effusion, not well assessed", the effusion is there.
        is_remark = found and self.words[found - 1] == "," and self.words[verb].startswith(("assess", "evalu"))
        return None if is_remark else found

    def _reach(self, cue: Span) -> str:
        reach = cue.kind.partition("_")[2] if cue.kind not in _ENDS else ""
        is_value = self.words[cue.start - 1 : cue.start] == [":"]  # "effusion: no"
        if cue.start - 1 in self.mentioned and self.words[cue.start : cue.start + 2] == ["no", ","]:
            return "previous"  # "edema no, effusion yes"
        if reach == "value":
            return "previous" if is_value and self.closes(cue.stop) else ""
        if reach == "either" or reach == "next" and (is_value or cue.stop == len(self.words)):
            if self._leads_to_cause(cue):
                return "next"
            if self.closes(cue.stop) and cue.start:
                return "previous"
            # In "edema: no pleural effusion: yes", it is not known where the second name starts.
            for i in range(cue.stop, cue.stop + 3 * is_value):
                if i in self.fields or i in self.mentioned:
                    return "both" if i in self.fields else "next"
            return "next"
        return reach

    def _after_filler(self, cue: Span) -> int:
        """The first word after a cue that is more than "be", "also" or "in part"."""
        i = cue.stop
        while i < min(len(self.words), cue.stop + _GAP) and i not in self.mentioned:
            if self.kind(i) == "ends_cause" or not _FILLER.fullmatch(self.words[i]):
                break
            i += 1
        return i

    def _leads_to_cause(self, cue: Span) -> bool:
        """As "likely" does in "blunting likely due to effusion", where it doubts the cause and not the effect."""
        if self.kind(cue.stop) == "ends_subject":
            return verdict(cue) == "doubts"
        i = self._after_filler(cue)
        return self.kind(i) == "ends_cause" and self.words[cue.stop : i].count(",") % 2 == 0 and self._is_hedge(cue)

    def _is_hedge(self, cue: Span) -> bool:
        """Of those that can go before "due to": "possibly" can, but "is possible" ends its own clause."""
        last = self.words[cue.stop - 1]
        return (
            last == "not" or verdict(cue) == "doubts" and not last.endswith(("ble", "al", "ate", "ain", "ful", "ude"))
        )

    def _carries(self, active: Span, i: int) -> bool:
        """Whether a cue is about the very clause that word i starts: "may be due to", or "whether there is"."""
        is_cause = self.kind(i) == "ends_cause"
        if verdict(active) == "doubts" and is_cause and self.words[i - 1] == "or":
            return True
        return i <= self._after_filler(active) and (verdict(active) == "doubts" or is_cause and self._is_hedge(active))

    def _statements(self) -> list[int]:
        """For each comma or "and": 2 if a new statement starts there, and 1 if the words after it have a verb.

        "No effusion, small pneumothorax" is two statements. "No effusion, large mass or edema" is one list.
        """
        found, or_ahead, comma_ahead, verb = [0] * len(self.words), False, False, 0
        for i, word in reversed(list(enumerate(self.words))):
            cue, following = self.cue[i], self.kind(i + 1)
            if word in (",", "and") and not or_ahead and not cue:
                opens = following == "affirms" or not comma_ahead and following.startswith(("affirms", "doubts"))
                is_article = word == "and" and self.words[i + 1 : i + 2] in (["a"], ["an"])
                found[i] = 2 if opens and not is_article else verb
            if self.ends(i) or self.kind(i) == "denies_next":
                or_ahead, comma_ahead, verb = False, False, 0
            elif self._is_predicate(i):
                verb, or_ahead = 2, False
            elif _ASSERTS.fullmatch(word):
                verb = 2
            elif word in ("present", "noted") and not cue:
                verb = max(verb, 1)
            elif word in _JOINS and self.words[i - 1 : i + 1] != ["one", "or"]:
                or_ahead, comma_ahead, verb = or_ahead or word == "or", comma_ahead or word in (",", "and"), 0
            elif (self.kind(i) == "verb" or word in ("can", "could")) and self.words[i - 1] != "that":
                # "Is seen" may close a denied list, but "is unchanged" does not. An "or" after it joins other things.
                verb, or_ahead, comma_ahead = 2 if following.startswith("affirms") else max(verb, 1), False, False
        return found

    def _is_predicate(self, i: int) -> bool:
        """Whether word i is a hedge that does a verb's work: "may", "cannot exclude", or a closing "likely"."""
        cue = self.cue[i]
        if not cue or verdict(cue) != "doubts" or cue.kind == "doubts_both":
            return False
        return cue.stop - cue.start > 1 or self.words[i] in ("may", "might") or self._reach(cue) == "previous"

    def _sweep_right(self) -> list[Span | None]:
        found: list[Span | None] = []
        active = outside = waiting = None
        statements, n_commas = self._statements(), 0
        had_verb = had_join = had_noun = is_closed = False  # the last three are since the active cue
        for i, word in enumerate(self.words):
            cue, kind = self.cue[i], self.kind(i)
            # A list of two has no comma, and a list is over after its "or". So the verb after such a comma is its own.
            is_whole = had_verb or word == "," and (had_join or had_noun and not n_commas)
            is_whole = is_whole or self.words[i - 1 : i + 1] == [",", "and"] and n_commas == 1
            is_over = word == "," and is_closed and self.words[i + 1 : i + 2] != ["or"]  # "no effusion is seen, ..."
            if self.ends(i) or is_over or statements[i] > (not is_whole):
                if kind == "ends_subject":  # in "a possible cause of the haze is edema", the doubt waits for the verb
                    active, waiting = None, active or waiting
                elif not (active and cue and kind in _ENDS and self._carries(active, cue.start)) or i in self.fields:
                    active, waiting, had_verb = None, None, False
            elif kind == "verb" and (waiting or active and verdict(active) == "asks"):
                # In "assessment of the lungs shows edema", the question is over.
                active, waiting = waiting if waiting and verdict(waiting) == "doubts" else None, None
            elif word in ("(", ")"):  # a cue in brackets stays in them
                active, outside = (active, active) if word == "(" else (outside, None)
            if cue and cue.start == i and self._reach(cue) in ("next", "both"):
                # In "no opacity to suggest effusion", the denial stands.
                if not (active and verdict(active) == "denies" and verdict(cue) == "doubts"):
                    active, n_commas = cue, 0
                    had_join = had_noun = is_closed = False
            elif word in _JOINS:
                n_commas += word == "," and had_noun
                had_join = had_join or word in ("or", "and") and had_noun
            elif i in self.mentioned or not (kind or _ADJECTIVE.fullmatch(word)):  # "no focal, dense opacity is seen"
                had_noun = True
            had_verb = had_verb or kind == "verb"
            is_closed = bool(active and verdict(active) == "denies" and (is_closed or had_noun and kind == "verb"))
            found.append(active)
        return found

    def _sweep_left(self) -> list[Span | None]:
        found: list[Span | None] = [None] * len(self.words)
        active, is_list, at_cue = None, False, False
        for i in reversed(range(len(self.words))):
            cue, kind, word = self.cue[i], self.kind(i), self.words[i]
            if i + 1 in self.fields:
                active, at_cue = None, False
            if cue and self._reach(cue) in ("previous", "both"):
                # In "effusion? No" and "effusion is not seen but cannot be excluded", the later cue stands.
                stands = at_cue and (word == "?" or self.words[cue.stop : cue.stop + 1] == ["but"])
                active, is_list, at_cue = active if stands else cue, False, True
            elif at_cue and word == "but" and self.kind(i - 1) == "denies_previous":
                pass
            elif at_cue and i not in self.mentioned and (kind == "verb" or _leads_to_cue(word)):
                is_list = is_list or word in ("are", "were", "have", ":")  # "effusions have now completely resolved"
            elif at_cue and "however" in self.words[max(0, i - 1) : i + 2] and word in (",", "however"):
                pass  # "edema, however, cannot be excluded"
            elif kind in (*_ENDS, "verb") or word == ":" or self._ends_list(i, is_list or at_cue):
                active, at_cue = None, False
            else:
                is_list, at_cue = is_list or word in ("and", "or"), False
            found[i] = active
        return found

    def _ends_list(self, i: int, is_list: bool) -> bool:
        """Looking back from a cue, whether word i starts the statement that the cue is about."""
        word, following = self.words[i], self.words[i + 1 : i + 2]
        return word == "," and not is_list or word == "and" and following in (["the"], ["previously"])


def _leads_to_cue(word: str) -> bool:
    return word in _LEADS_TO_CUE or word.endswith("ly")


def verdict(cue: Span) -> str:
    """What a cue does: "denies", "doubts" or "asks"."""
    return cue.kind.partition("_")[0]
