"""Find a sentence's cues, and the words that each reaches. A sweep in each direction does it, so the time is linear.

A cue's kind, from cues.yaml, is its effect and its direction: "no" is `denies_next`, and "has resolved" looks back.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path

from helpers.base.text import load_yaml
from helpers.medical.lexicon import Phrases, WordSpan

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


class _Sequel(IntEnum):
    """What follows a comma or an "and"."""

    ITEM = 0  # more of a list
    VERB = 1  # words with a verb, which the list may share
    STATEMENT = 2  # a statement of its own


@dataclass
class _List:
    """What has been read of the list that a cue governs."""

    n_commas: int = 0
    has_noun: bool = False
    has_join: bool = False
    has_its_verb: bool = False  # as a denial has in "no effusion is seen"


def effect_of(cue: WordSpan | None) -> str:
    """What a cue does: "denies", "doubts" or "asks"."""
    return cue.kind.partition("_")[0] if cue else ""


@cache
def _cues() -> Phrases:
    content = load_yaml(Path(__file__).with_name("cues.yaml"))
    return Phrases((text, kind, "") for kind, texts in content.items() for text in texts)


class Context:
    """`cue[i]` is the cue that word i belongs to. `before[i]` and `after[i]` reach it from the left and the right.

    `mentioned` are the words of findings and parts. `fields` are the words at which a second "name: value" pair
    starts, which no cue reaches across.
    """

    def __init__(self, words: Sequence[str], mentioned: set[int], fields: set[int]) -> None:
        self.words = words
        self.mentioned = mentioned
        self.fields = fields
        self.cue = self._find_cues()

        directions = {self._direction(cue) for cue in set(self.cue) if cue}  # most sentences need one sweep, or none
        nothing: list[WordSpan | None] = [None] * len(words)
        self.before = self._sweep_right() if directions & {"next", "both"} else nothing
        self.after = self._sweep_left() if directions & {"previous", "both"} else nothing

    def word(self, i: int) -> str:
        return self.words[i] if 0 <= i < len(self.words) else ""

    def kind(self, i: int) -> str:
        cue = self.cue[i] if 0 <= i < len(self.words) else None
        return cue.kind if cue else ""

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

    # Finding the cues

    def _find_cues(self) -> list[WordSpan | None]:
        """Where two overlap, the one that starts first wins, and then the longer."""
        spans = list(_cues().find(self.words))
        whole = [span for span in spans if not span.kind.startswith("open_")]
        cue_at: list[WordSpan | None] = [None] * len(self.words)
        for span in sorted([*self._two_part_doubts(spans), *whole], key=lambda span: (span.start, -span.stop)):
            own = range(span.start, span.stop)
            # "Free" in a user's "free air" is part of the finding, and no cue.
            is_in_finding = span.kind not in _ENDS and self.mentioned.issuperset(own)
            if not (is_in_finding or any(cue_at[span.start : span.stop]) or self.fields.intersection(own[1:])):
                cue_at[span.start : span.stop] = [span] * span.length
        return cue_at

    def _two_part_doubts(self, spans: list[WordSpan]) -> Iterator[WordSpan]:
        """Cues with other words in their middle, such as "cannot ... be excluded" or "hard to ... assess"."""
        denials = {span.start for span in spans if span.kind == "denies_previous"}  # "not seen" is whole as it is
        starts = {span.start for span in spans if span.kind == "open_start"} - denials
        neither_nor = [span for span in spans if self.words[span.start] in ("neither", "nor")]
        for verb in spans:
            if verb.kind not in ("open_active", "open_passive"):
                continue
            is_passive = verb.kind == "open_passive"
            start = self._start_of_doubt(verb.start, starts)
            stop = verb.stop
            while stop < verb.stop + 2 and self.word(stop).endswith("ly") and stop not in self.mentioned:
                stop += 1  # "excluded radiographically"

            if start is not None and is_passive:
                yield WordSpan(start, stop, "doubts_previous")
            elif start is not None:  # "edema is hard to exclude", but "it is hard to exclude edema"
                yield WordSpan(
                    start, stop, "doubts_either" if "to" in self.words[start : verb.start] else "doubts_next"
                )
            elif is_passive and neither_nor and self.words[neither_nor[0].start] == "neither":
                # "Neither edema nor effusion can be excluded."
                yield from (span._replace(kind="doubts_next") for span in neither_nor if span.start < verb.start)
                yield WordSpan(verb.start, verb.stop, "doubts_previous")
                neither_nor = []

    def _start_of_doubt(self, verb: int, starts: set[int]) -> int | None:
        """Where the doubt starts, in the verb's own clause. An aside between two commas is part of that."""
        found = None
        is_in_aside = False
        for i in reversed(range(max(0, verb - _GAP - 1), verb)):
            word = self.words[i]
            if i in self.mentioned or word in ("and", "but", ":", "is", "are", "was", "were"):
                break
            if word == ",":
                if found:
                    break
                is_in_aside = not is_in_aside
            if i in starts and not is_in_aside:
                found = i
        # In "effusion, not well assessed", the effusion is there.
        is_remark = found and self.words[found - 1] == "," and self.words[verb].startswith(("assess", "evalu"))
        return None if is_remark else found

    # Which way a cue looks

    def _direction(self, cue: WordSpan) -> str:
        """One of "next", "previous" and "both", or else it reaches nothing."""
        if cue.start - 1 in self.mentioned and self.word(cue.start) == "no" and self.word(cue.start + 1) == ",":
            return "previous"  # "edema no, effusion yes"
        direction = "" if cue.kind in _ENDS else cue.kind.partition("_")[2]
        is_value = self.word(cue.start - 1) == ":"  # "effusion: no"
        if direction == "value":
            return "previous" if is_value and self.closes(cue.stop) else ""
        may_look_back = direction == "either" or (direction == "next" and (is_value or cue.stop == len(self.words)))
        if not may_look_back:
            return direction

        if self._leads_to_cause(cue):
            return "next"
        if self.closes(cue.stop) and cue.start:
            return "previous"
        if is_value:  # in "edema: no pleural effusion: yes", it is not known where the second name starts
            for i in range(cue.stop, cue.stop + 3):
                if i in self.fields:
                    return "both"
                if i in self.mentioned:
                    break
        return "next"

    def _leads_to_cause(self, cue: WordSpan) -> bool:
        """As "likely" does in "blunting likely due to effusion", where it doubts the cause and not the effect."""
        if self.kind(cue.stop) == "ends_subject":
            return effect_of(cue) == "doubts"
        i = self._after_filler(cue)
        is_in_aside = self.words[cue.stop : i].count(",") % 2 == 1
        return self.kind(i) == "ends_cause" and not is_in_aside and self._is_hedge(cue)

    def _after_filler(self, cue: WordSpan) -> int:
        """The first word after a cue that is more than "be", "also" or "in part"."""
        i = cue.stop
        while i < min(len(self.words), cue.stop + _GAP) and i not in self.mentioned:
            if self.kind(i) == "ends_cause" or not _FILLER.fullmatch(self.words[i]):
                break
            i += 1
        return i

    def _is_hedge(self, cue: WordSpan) -> bool:
        """Whether it can go before "due to": "possibly" can, but "is possible" ends its own clause."""
        last = self.words[cue.stop - 1]
        ends_clause = last.endswith(("ble", "al", "ate", "ain", "ful", "ude"))
        return last == "not" or (effect_of(cue) == "doubts" and not ends_clause)

    # Cues that look ahead

    def _sweep_right(self) -> list[WordSpan | None]:
        found: list[WordSpan | None] = []
        active: WordSpan | None = None
        waiting: WordSpan | None = None  # for its verb, as the doubt is in "a possible cause of the haze is edema"
        outside: WordSpan | None = None  # what was active before a bracket
        listed = _List()
        had_verb = False  # in this clause
        sequels = self._sequels()
        for i, word in enumerate(self.words):
            cue = self.cue[i]
            kind = self.kind(i)

            # Does the active cue stop here?
            if self.ends(i) or self._starts_statement(i, sequels[i], listed, had_verb):
                if kind == "ends_subject":
                    waiting = active or waiting
                    active = None
                elif i in self.fields or not (active and cue and kind in _ENDS and self._carries(active, cue.start)):
                    active = None
                    waiting = None
                    had_verb = False
            elif kind == "verb" and (waiting or effect_of(active) == "asks"):
                # In "assessment of the lungs shows edema", the question is over.
                active = waiting if effect_of(waiting) == "doubts" else None
                waiting = None
            elif word == "(":  # a cue in brackets stays in them
                outside = active
            elif word == ")":
                active = outside
                outside = None

            # Does another start, or does its list go on?
            if cue and cue.start == i and self._direction(cue) in ("next", "both"):
                # In "no opacity to suggest effusion", the denial stands.
                if not (effect_of(active) == "denies" and effect_of(cue) == "doubts"):
                    active = cue
                    listed = _List()
            elif word in _JOINS:
                if listed.has_noun and word == ",":
                    listed.n_commas += 1
                if listed.has_noun and word in ("or", "and"):
                    listed.has_join = True
            elif i in self.mentioned or not (kind or _ADJECTIVE.fullmatch(word)):  # "no focal, dense opacity is seen"
                listed.has_noun = True

            if kind == "verb":
                had_verb = True
            if effect_of(active) != "denies":
                listed.has_its_verb = False
            elif kind == "verb" and listed.has_noun:
                listed.has_its_verb = True
            found.append(active)
        return found

    def _starts_statement(self, i: int, sequel: _Sequel, listed: _List, had_verb: bool) -> bool:
        """Whether a comma or an "and" at word i ends the list that was read so far."""
        is_comma = self.words[i] == ","
        if is_comma and listed.has_its_verb and self.word(i + 1) != "or":  # "no effusion is seen, ..."
            return True
        if sequel != _Sequel.VERB:
            return sequel == _Sequel.STATEMENT
        # A list of two has no comma, and a list is over after its "or". So the verb after such a comma is its own.
        if had_verb or (is_comma and (listed.has_join or (listed.has_noun and listed.n_commas == 0))):
            return True
        return self.word(i - 1) == "," and self.words[i] == "and" and listed.n_commas == 1

    def _carries(self, active: WordSpan, i: int) -> bool:
        """Whether a cue is about the very clause that word i starts: "may be due to", or "whether there is"."""
        doubts = effect_of(active) == "doubts"
        is_cause = self.kind(i) == "ends_cause"
        if doubts and is_cause and self.words[i - 1] == "or":
            return True
        return i <= self._after_filler(active) and (doubts or (is_cause and self._is_hedge(active)))

    def _sequels(self) -> list[_Sequel]:
        """What follows each comma or "and", found from the right.

        "No effusion, small pneumothorax" is two statements. "No effusion, large mass or edema" is one list.
        """
        found = [_Sequel.ITEM] * len(self.words)
        sequel = _Sequel.ITEM
        or_ahead = False
        comma_ahead = False
        for i in reversed(range(len(self.words))):
            word = self.words[i]
            cue = self.cue[i]
            following = self.kind(i + 1)
            if word in (",", "and") and not or_ahead and not cue:
                opens = following == "affirms" or (not comma_ahead and following.startswith(("affirms", "doubts")))
                is_article = word == "and" and self.word(i + 1) in ("a", "an")
                found[i] = _Sequel.STATEMENT if opens and not is_article else sequel

            if self.ends(i) or self.kind(i) == "denies_next":
                sequel = _Sequel.ITEM
                or_ahead = comma_ahead = False
            elif self._is_predicate(i):
                sequel = _Sequel.STATEMENT
                or_ahead = False
            elif _ASSERTS.fullmatch(word):
                sequel = _Sequel.STATEMENT
            elif word in ("present", "noted") and not cue:
                sequel = max(sequel, _Sequel.VERB)
            elif word in _JOINS and (self.word(i - 1), word) != ("one", "or"):  # "one or both lungs" is no list
                sequel = _Sequel.ITEM
                or_ahead = or_ahead or word == "or"
                comma_ahead = comma_ahead or word in (",", "and")
            elif (self.kind(i) == "verb" or word in ("can", "could")) and self.word(i - 1) != "that":
                # "Is seen" may close a denied list, but "is unchanged" does not. An "or" after it joins other things.
                sequel = _Sequel.STATEMENT if following.startswith("affirms") else max(sequel, _Sequel.VERB)
                or_ahead = comma_ahead = False
        return found

    def _is_predicate(self, i: int) -> bool:
        """Whether word i is a hedge that does a verb's work: "may", "cannot exclude", or a closing "likely"."""
        cue = self.cue[i]
        if not cue or effect_of(cue) != "doubts" or cue.kind == "doubts_both":
            return False
        return cue.length > 1 or self.words[i] in ("may", "might") or self._direction(cue) == "previous"

    # Cues that look back

    def _sweep_left(self) -> list[WordSpan | None]:
        found: list[WordSpan | None] = [None] * len(self.words)
        active: WordSpan | None = None
        is_list = False  # whether the cue is about several things, so that a comma does not stop it
        at_cue = False  # whether nothing but its verb and adverbs has been read since the cue
        for i in reversed(range(len(self.words))):
            word = self.words[i]
            cue = self.cue[i]
            kind = self.kind(i)
            if i + 1 in self.fields:
                active = None
                at_cue = False

            if cue and self._direction(cue) in ("previous", "both"):
                # In "effusion? No" and "effusion is not seen but cannot be excluded", the later cue stands.
                if not (at_cue and (word == "?" or self.word(cue.stop) == "but")):
                    active = cue
                is_list = False
                at_cue = True
            elif at_cue and self._leads_to_cue(i):
                is_list = is_list or word in ("are", "were", "have", ":")  # "effusions have now completely resolved"
            elif kind in (*_ENDS, "verb") or word == ":" or self._ends_list(i, is_list or at_cue):
                active = None
                at_cue = False
            else:
                is_list = is_list or word in ("and", "or")
                at_cue = False
            found[i] = active
        return found

    def _leads_to_cue(self, i: int) -> bool:
        """Whether word i only links a subject to the cue that follows it."""
        word = self.words[i]
        if word == "but" and self.kind(i - 1) == "denies_previous":
            return True
        if word == "however" or (word == "," and "however" in (self.word(i - 1), self.word(i + 1))):
            return True  # "edema, however, cannot be excluded"
        return i not in self.mentioned and (self.kind(i) == "verb" or word in _LEADS_TO_CUE or word.endswith("ly"))

    def _ends_list(self, i: int, is_list: bool) -> bool:
        """Looking back from a cue, whether word i starts the statement that the cue is about."""
        if self.words[i] == ",":
            return not is_list
        return self.words[i] == "and" and self.word(i + 1) in ("the", "previously")
