"""Label free-text reports in CheXpert's manner: find mentions, read their cues, and let the strongest win.

A mention is a finding's phrase ("cardiomegaly"), or a part with its state ("heart" and "enlarged").
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from helpers.base.messages import progress
from helpers.medical.context import Context, effect_of
from helpers.medical.lexicon import WORD, Lexicon, Phrases, WordSpan, folded, read_lexicon
from helpers.medical.sentences import field_starts, sentences, with_colons

Texts = str | Iterable[str | None]

POSITIVE = 1
NEGATIVE = 0
UNCERTAIN = -1

_MAX_BEFORE = 6  # how many words before a part its state may stand
_MAX_AFTER = 16
# What may stand between a state and its part, as in "enlargement of the left hilum".
_BETWEEN = ("of", "the", "in", "size", "sized", "appearing", "appearance")
_PLACES = ("left", "right", "both", "bilateral", "pulmonary", "central")
_LEADS_TO_NOUN = ("a", "an", "the", "by", "given", "of")
_LEADS_TO_STATE = ("within", "not", "again", "still", "now", "at")


class _Mention(NamedTuple):
    row: int
    concept: str
    label: int
    phrase: str
    cue: str
    sentence: str


def label_reports(texts: Texts, lexicon: Lexicon = "chest") -> pd.DataFrame:
    """Label the concepts that radiology reports mention.

    The table has a row for each report and a column for each concept: 1 (present), 0 (denied), -1 (uncertain), or NaN
    if it is not mentioned.

    Positive beats uncertain, which beats negative. `lexicon` is "chest" (the paper's 16 concepts), "covid", a YAML
    file or a mapping; docs/medical.md gives its form. A Series keeps its index.
    """
    reports = _as_reports(texts)
    entries = read_lexicon(lexicon)
    columns = {concept: i for i, concept in enumerate(entries)}
    labels = np.full((len(reports), len(columns)), np.nan)
    # The strongest are written last.
    strength = [NEGATIVE, UNCERTAIN, POSITIVE].index
    for mention in sorted(_mentions(reports, entries), key=lambda mention: strength(mention.label)):
        labels[mention.row, columns[mention.concept]] = mention.label
    return pd.DataFrame(labels, reports.index, list(columns))


def find_mentions(texts: Texts, lexicon: Lexicon = "chest") -> pd.DataFrame:
    """Show why `helpers.label_reports` gave its labels.

    The table has a row for each mention, with its report, concept, label, phrase, cue and sentence. A cue is the
    wording that denies or doubts the phrase, such as "no" or "cannot exclude".
    """
    reports = _as_reports(texts)
    rows = [(reports.index[row], *rest) for row, *rest in _mentions(reports, read_lexicon(lexicon))]
    return pd.DataFrame(rows, columns=["report", *_Mention._fields[1:]])


def _as_reports(texts: Texts) -> pd.Series:
    if isinstance(texts, pd.DataFrame | dict | bytes):
        raise TypeError(f"Give a list or one column of report texts, not a {type(texts).__name__}.")
    reports = texts if isinstance(texts, pd.Series) else pd.Series([texts] if isinstance(texts, str) else list(texts))
    reports = reports.astype(object).fillna("")
    for key, text in reports.items():
        if not isinstance(text, str):
            raise TypeError(f"Report {key!r} is a {type(text).__name__}, not text.")
    return reports


def _mentions(reports: pd.Series, entries: dict[str, dict[str, list[str]]]) -> Iterator[_Mention]:
    phrases = Phrases(
        (text, field, concept) for concept, entry in entries.items() for field in entry for text in entry[field]
    )
    with progress("Labelling", len(reports), "report") as bar:
        for row, report in enumerate(reports):
            for sentence in sentences(report):
                yield from _mentions_in(row, unicodedata.normalize("NFC", sentence), phrases)
            bar.update()


def _mentions_in(row: int, sentence: str, phrases: Phrases) -> Iterator[_Mention]:
    tokens = list(WORD.finditer(with_colons(sentence)))
    written = [token[0] for token in tokens]
    words = [folded(word) for word in written]
    spans = list(phrases.find(words))
    subjects = _subjects(spans)
    if not subjects:
        return

    mentioned = {i for span in subjects for i in range(span.start, span.stop)}
    fields = field_starts(words, written, subjects) if ":" in words else set()
    context = Context(words, mentioned, fields)
    # For each concept, the longest state that covers each word.
    states: dict[str, dict[int, WordSpan]] = defaultdict(dict)
    for span in sorted(spans, key=lambda span: span.length):
        if span.kind in ("abnormal", "doubtful"):
            states[span.concept].update(dict.fromkeys(range(span.start, span.stop), span))

    def text_of(*parts: WordSpan) -> str:
        first = tokens[min(part.start for part in parts)]
        last = tokens[max(part.stop for part in parts) - 1]
        return sentence[first.start() : last.end()]

    for subject in subjects:
        state = subject if subject.kind == "phrases" else _state_of(subject, states[subject.concept], context)
        if state is None:
            continue
        cue = _cue_of(subject, state, context)
        if effect_of(cue) == "asks":
            continue
        label, cue = _label(state, cue)
        yield _Mention(row, subject.concept, label, text_of(subject, state), text_of(cue) if cue else "", sentence)


def _subjects(spans: list[WordSpan]) -> list[WordSpan]:
    """The findings and parts that lie within neither a look-alike nor a longer match of the same concept."""
    found = []
    covered_to: dict[str, int] = defaultdict(int)
    for span in sorted(spans, key=lambda span: (span.start, -span.stop, span.kind != "unless")):
        if span.kind in ("phrases", "parts", "unless") and span.stop > covered_to[span.concept]:
            covered_to[span.concept] = span.stop
            if span.kind != "unless":
                found.append(span)
    return found


def _label(state: WordSpan, cue: WordSpan | None) -> tuple[int, WordSpan | None]:
    """A mention's label, and the words that decide it."""
    if state.kind == "normal":
        is_not_normal = cue and effect_of(cue) == "denies" and cue.stop == state.start
        return (UNCERTAIN, cue) if is_not_normal else (NEGATIVE, state)
    if cue:
        return NEGATIVE if effect_of(cue) == "denies" else UNCERTAIN, cue
    return (UNCERTAIN, state) if state.kind == "doubtful" else (POSITIVE, None)


def _cue_of(subject: WordSpan, state: WordSpan, context: Context) -> WordSpan | None:
    before = context.before[state.start]
    after = context.after[max(subject.stop, state.stop) - 1]
    # "The heart is enlarged" is a statement of its own, which an earlier "no" does not reach.
    if before and before.start < subject.start and "verb" in map(context.kind, range(subject.stop, state.start)):
        before = None
    # "Possible effusion has resolved" is denied.
    return after if before is None or (after and effect_of(before) == "doubts") else before


def _state_of(part: WordSpan, states: dict[int, WordSpan], context: Context) -> WordSpan | None:
    """The words that call a part abnormal, doubtful or normal: just before it, or else later in its clause."""
    # In "Lungs: clear Heart: enlarged", the word before the part belongs to another field.
    if context.word(part.stop) != ":":
        for i in reversed(range(max(0, part.start - _MAX_BEFORE), part.start)):
            if state := _state_at(i, states, context):
                return state
            if context.words[i] not in _BETWEEN + _PLACES:
                break
    return _state_after(part, states, context)


def _state_after(part: WordSpan, states: dict[int, WordSpan], context: Context) -> WordSpan | None:
    had_verb = False
    had_join = False  # since the last verb
    for i in range(part.stop, min(len(context.words), part.stop + _MAX_AFTER)):
        word = context.words[i]
        is_verb = context.kind(i) == "verb"
        if i in context.fields:
            break
        if state := _state_at(i, states, context):
            # "Large" in "heart size is stable, large hernia" has a noun of its own.
            stands_alone = context.closes(state.stop) or state.stop in states
            follows_part = (had_verb or i == part.stop) and not had_join and context.words[i - 1] not in _LEADS_TO_NOUN
            if stands_alone or follows_part or (had_verb and state.kind == "normal"):
                return _with_hedge(state, states, context)
        elif word in (",", "and", "but", "though", "although"):
            had_join = True
        elif context.ends(i):
            break
        elif had_verb and had_join and not (is_verb or word in _LEADS_TO_STATE or word.endswith("ly")):
            break  # in "the heart is stable and the aorta is enlarged", at the second "the"
        elif is_verb:
            had_verb = True
            had_join = False
    return None


def _state_at(i: int, states: dict[int, WordSpan], context: Context) -> WordSpan | None:
    normal = context.cue[i] if context.kind(i) == "normal" else None
    return max(filter(None, [states.get(i), normal]), key=lambda span: span.length, default=None)


def _with_hedge(state: WordSpan, states: dict[int, WordSpan], context: Context) -> WordSpan:
    """A state such as "normal or mildly enlarged" is doubtful as a whole."""
    if state.kind == "normal" and context.word(state.stop) in ("or", "to"):
        for i in range(state.stop, state.stop + 4):
            if i in states:
                return WordSpan(state.start, states[i].stop, "doubtful")
    return state
