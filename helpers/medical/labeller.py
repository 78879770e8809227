"""Labels from free-text reports, in CheXpert's manner: find mentions, read their cues, and let the strongest win."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from helpers.base.messages import progress
from helpers.medical.context import Context, verdict
from helpers.medical.fields import field_starts, with_colons
from helpers.medical.lexicon import WORD, Lexicon, Phrases, Span, folded, read_lexicon
from helpers.medical.sentences import sentences

Texts = str | Iterable[str | None]
POSITIVE, NEGATIVE, UNCERTAIN = 1, 0, -1
_LABELS = {"denies": NEGATIVE, "doubts": UNCERTAIN}
_BEFORE, _AFTER = 6, 16  # how many words from a part its state may stand
_BETWEEN = frozenset(
    [
        "of",
        "the",
        "in",
        "size",
        "sized",
        "appearing",
        "appearance",
        "left",
        "right",
        "both",
        "bilateral",
        "pulmonary",
        "central",
    ]
)
_LEADS_TO_NOUN = ("a", "an", "the", "by", "given", "of")
_LEADS_TO_STATE = ("within", "not", "again", "still", "now", "at")


class _Mention(NamedTuple):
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
    index, concepts, mentions = _read(texts, lexicon)
    labels, columns = np.full((len(index), len(concepts)), np.nan), {name: i for i, name in enumerate(concepts)}
    for label in (NEGATIVE, UNCERTAIN, POSITIVE):
        for row, mention in mentions:
            if mention.label == label:
                labels[row, columns[mention.concept]] = label
    return pd.DataFrame(labels, index, concepts)


def find_mentions(texts: Texts, lexicon: Lexicon = "chest") -> pd.DataFrame:
    """Show why `helpers.label_reports` gave its labels.

    The table has a row for each mention, with its report, concept, label, phrase, cue and sentence. A cue is the
    wording that denies or doubts the phrase, such as "no" or "cannot exclude".
    """
    index, _, mentions = _read(texts, lexicon)
    return pd.DataFrame([(index[row], *found) for row, found in mentions], columns=["report", *_Mention._fields])


def _read(texts: Texts, lexicon: Lexicon) -> tuple[pd.Index, list[str], list[tuple[int, _Mention]]]:
    if isinstance(texts, pd.DataFrame | dict | bytes):
        raise TypeError(f"Give a list or one column of report texts, not a {type(texts).__name__}.")
    reports = texts if isinstance(texts, pd.Series) else pd.Series([texts] if isinstance(texts, str) else list(texts))
    reports = reports.astype(object).fillna("")
    if odd := [(key, text) for key, text in reports.items() if not isinstance(text, str)][:1]:
        raise TypeError(f"Report {odd[0][0]!r} is a {type(odd[0][1]).__name__}, not text.")
    entries = read_lexicon(lexicon)
    phrases = Phrases(((name, field), x) for name, entry in entries.items() for field in entry for x in entry[field])
    mentions = []
    with progress("Labelling", len(reports), "report") as bar:
        for row, text in enumerate(reports):
            mentions += [(row, found) for sentence in sentences(text) for found in _mentions(sentence, phrases)]
            bar.update()
    return reports.index, list(entries), mentions


def _mentions(sentence: str, phrases: Phrases) -> Iterator[_Mention]:
    sentence = unicodedata.normalize("NFC", sentence)
    tokens = list(WORD.finditer(with_colons(sentence)))
    words = [folded(token[0]) for token in tokens]
    spans = list(phrases.find(words))
    if not (subjects := _subjects(spans)):
        return
    mentioned = {i for span in subjects for i in range(span.start, span.stop)}
    fields = field_starts(words, [token[0] for token in tokens], subjects) if ":" in words else set()
    context = Context(words, mentioned, fields)
    states: dict[str, dict[int, Span]] = defaultdict(dict)
    for span in sorted(spans, key=lambda span: span.stop - span.start):
        if span.kind[1] in ("abnormal", "doubtful"):
            states[span.kind[0]].update(dict.fromkeys(range(span.start, span.stop), span))

    def text(*parts: Span) -> str:
        return sentence[tokens[min(x.start for x in parts)].start() : tokens[max(x.stop for x in parts) - 1].end()]

    for span in subjects:
        concept, field = span.kind
        state = span if field == "phrases" else _state(span, states[concept], context)
        if state is None:
            continue
        cue = _cue(span, state, context)
        if cue and verdict(cue) == "asks":
            continue
        label = _LABELS[verdict(cue)] if cue else POSITIVE
        if state.kind == "normal":
            label, cue = (
                (UNCERTAIN, cue) if cue and cue.stop == state.start and label == NEGATIVE else (NEGATIVE, state)
            )
        elif state.kind[1] == "doubtful" and label == POSITIVE:
            label, cue = UNCERTAIN, state
        yield _Mention(concept, label, text(span, state), text(cue) if cue else "", sentence)


def _subjects(spans: list[Span]) -> list[Span]:
    """The findings and parts that lie within neither a look-alike nor a longer match of the same concept."""
    found, reached = [], defaultdict(int)  # type: ignore[var-annotated]
    for span in sorted(spans, key=lambda span: (span.start, -span.stop, span.kind[1] != "unless")):
        concept, field = span.kind
        if field in ("phrases", "parts", "unless") and span.stop > reached[concept]:
            reached[concept] = span.stop
            found += [span] * (field != "unless")
    return found


def _state(part: Span, own: dict[int, Span], context: Context) -> Span | None:
    """The word that calls a part abnormal, doubtful or normal: just before it, or else later in its clause."""

    def at(i: int) -> Span | None:
        normal = context.cue[i] if context.kind(i) == "normal" else None
        return max(filter(None, [own.get(i), normal]), key=lambda span: span.stop - span.start, default=None)

    for i in reversed(range(max(0, part.start - _BEFORE), part.start)):
        if (state := at(i)) and not _has_its_own(part, context):
            return state
        if context.words[i] not in _BETWEEN:
            break
    had_verb = after_join = False
    for i in range(part.stop, min(len(context.words), part.stop + _AFTER)):
        word, kind = context.words[i], context.kind(i)
        if i in context.fields:
            break
        if state := at(i):
            # "Large" in "heart size is stable, large hernia" has a noun of its own.
            alone = context.closes(state.stop) or state.stop in own
            is_next = (had_verb or i == part.stop) and not after_join
            if alone or is_next and context.words[i - 1] not in _LEADS_TO_NOUN or had_verb and state.kind == "normal":
                hedged = context.words[state.stop : state.stop + 1] in (["or"], ["to"]) and state.kind == "normal"
                later = [own[j] for j in range(state.stop, state.stop + 4) if j in own]
                return Span(state.start, later[0].stop, (part.kind[0], "doubtful")) if hedged and later else state
        elif word in (",", "and", "but", "though", "although"):
            after_join = True
        elif (
            context.ends(i)
            or had_verb
            and after_join
            and not (kind == "verb" or word in _LEADS_TO_STATE or word.endswith("ly"))
        ):
            break  # in "the heart is stable and the aorta is enlarged", at the second "the"
        elif kind == "verb":
            had_verb, after_join = True, False
    return None


def _has_its_own(part: Span, context: Context) -> bool:
    """As in "Lungs: clear Heart: enlarged", where the word before the part belongs to another field."""
    return context.words[part.stop : part.stop + 1] == [":"]


def _cue(subject: Span, state: Span, context: Context) -> Span | None:
    before, after = context.before[state.start], context.after[max(subject.stop, state.stop) - 1]
    # "The heart is enlarged" is a statement of its own, which an earlier "no" does not reach.
    if before and before.start < subject.start and "verb" in map(context.kind, range(subject.stop, state.start)):
        before = None
    return before if before and not (after and verdict(before) == "doubts") else after
