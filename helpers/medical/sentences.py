"""Divide a report into the sentences that describe the image, and a template's sentence into its fields."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from helpers.medical.lexicon import WordSpan

# Headings of sections: on why the image was taken, on how, and on what it shows.
_REQUEST = (
    "(?:clinical |patient |past medical |medical |admitting )?"
    "(?:history|indications?|information|data|details|question|condition|notes?|statement|diagnosis|reasons?)"
    "(?: for (?:this |the )?(?:exam|examination|study|request))?|recommendations?(?:\\(s\\))?|notification|wet read"
).replace(" ", r"\s{1,9}")
_METHOD = "comparisons?|technique|exam|examination|procedure"
_IMAGE = r"findings?|impressions?|conclusions?|opinion|summary|interpretation|addendum|final\s{1,9}report"

_INDENT = r"[ \t]{0,40}"
# A known heading has a colon, or a line of its own.
_KNOWN_HEADING = (
    rf"(?:(?P<line>^){_INDENT}|\b)(?:(?P<request>{_REQUEST})|(?P<method>{_METHOD})|{_IMAGE})"
    rf"{_INDENT}(?::|(?(line)$|(?!)))"
)
# Any other is a few words and a colon that start a line, as "Lungs:" does. They must not swallow a known one.
_ENDS_IN_KNOWN = rf"[^:\n]{{0,60}}\b(?:{_REQUEST}|{_METHOD}|{_IMAGE}){_INDENT}:"
_OTHER_HEADING = r"^(?=[a-z\d ,/()]{2,60}:(?!\d))" + rf"(?!{_ENDS_IN_KNOWN})(?P<other>[^:]+:)"
_HEADING = re.compile(f"{_KNOWN_HEADING}|{_OTHER_HEADING}", re.IGNORECASE | re.MULTILINE)
_IN_A_PHRASE = re.compile(r"\b(?:the|prior|previous|last|this|that|of|for|to|with|on|in)\s+\Z", re.IGNORECASE)

_PARAGRAPH_END = re.compile(r"\n[ \t]*\n")
_LINE_END = re.compile(r"\.\s|\n")
_SENTENCE_ENDS = [
    r"(?i:(?<!\bvs)(?<!\bdr)(?<!\be\.g)(?<!\bi\.e)(?<!\be)(?<!\bi)(?<!\bapprox))\.(?!\d)",  # not an abbreviation's stop
    r"(?<!\d)\.",  # nor a decimal point
    r"[!;•]| \d\) ",
    rf"(?<!:)(?<!:\n)\n(?={_INDENT}(?:\n|[-*]\s|\d{{1,2}}[.)]\s))",  # before a blank line or a bullet
    rf"\n(?={_INDENT}[A-Za-z][A-Za-z /]{{1,30}}:)",  # before a field's name
    # Any other line break is wrapping, unless the next line starts as a sentence does and this one could have ended.
    rf"(?<![,: \n])(?<!\bor)(?<!\band)(?<!\b[Nn]o)(?<!\bof)(?<!\bwithout){_INDENT}\n(?={_INDENT}[A-Z][a-z])",
]
_SENTENCE_END = re.compile("|".join(_SENTENCE_ENDS))


def sentences(report: str) -> Iterator[str]:
    for part in _about_the_image("\n".join(report.splitlines())):
        for sentence in _SENTENCE_END.split(part):
            if sentence.strip():
                yield " ".join(sentence.split())


def _about_the_image(text: str) -> Iterator[str]:
    """The text, less the sections that say why and how the image was taken, or what to do next."""
    start = 0
    skipped = ""  # the kind of the section that starts there, if it is to be skipped
    has_findings = False
    for heading in [*_HEADING.finditer(text), None]:
        # Neither "Effusion: no" among the findings nor "since the prior exam:" starts a section.
        if heading and ((heading["other"] and not skipped) or _is_in_a_phrase(text, heading)):
            continue
        part = text[start : heading.start() if heading else None]
        if skipped:
            # It lasts to a blank line. If nothing marks its end, or it is about the method, it lasts for a sentence.
            first, *rest = _PARAGRAPH_END.split(part.lstrip(), 1)
            if skipped == "method" or not (rest or heading or has_findings):
                rest = _LINE_END.split(first, 1)[1:] + rest
            part = "\n\n".join(rest)
        has_findings = has_findings or bool(part.strip())
        yield part
        if heading:
            start = heading.start() if heading["other"] else heading.end()  # "Heart:" is part of its finding
            skipped = "request" if heading["request"] else "method" if heading["method"] else ""


def _is_in_a_phrase(text: str, heading: re.Match[str]) -> bool:
    return bool(_IN_A_PHRASE.search(text[max(0, heading.start() - 20) : heading.start()]))


# Fields: a template may put several "name: value" pairs on a line.

_YES = ("yes", "present", "positive")
_ANSWERS = (*_YES, "no", "none", "absent", "negative")
_GRADES = "possible|probable|likely|trace|small|large|mild|moderate|severe|enlarged|not seen|not present"
_DASH = re.compile(r"(?<=[^\W\d])( ?(?:[–—]|--|\?)| -|-(?= ))(?= ?[^\W\d])")  # or a question mark, between two words
_WHOLE_VALUE = re.compile(rf"{_DASH.pattern} ?(?:{'|'.join(_ANSWERS)}|{_GRADES}) ?(?:[,|/]|$)", re.IGNORECASE)
_IN_BRACKETS = re.compile(r"\((yes|no)\)", re.IGNORECASE)


def with_colons(sentence: str) -> str:
    """Fields written "Edema - no", "Edema? No" or "Edema (no)" get a colon, and every word keeps its place.

    Prose has dashes too, as in "cardiomegaly - no edema", so some dash must lead to a value and nothing more.
    """
    if _WHOLE_VALUE.search(sentence):
        sentence = _DASH.sub(lambda dash: ":".ljust(len(dash[0])), sentence)
    return _IN_BRACKETS.sub(r":\1 ", sentence)


def field_starts(words: Sequence[str], written: Sequence[str], subjects: Sequence[WordSpan]) -> set[int]:
    """The first word of each name that follows other text. `written` is `words` with their capitals."""
    colons = [i for i, word in enumerate(words) if word == ":" and not _is_in_a_time(words, i)]
    subject_at = {i: span for span in sorted(subjects, reverse=True) for i in range(span.start, span.stop)}
    starts = set()
    for previous, colon in pairwise([-1, *colons]):
        if colon - previous < 3:  # "Chest: Effusion: no" has no value between its names
            continue
        if previous < 0:  # "No edema Effusion: yes"
            subject = subject_at.get(colon - 1)
            if subject and subject.start > 1 and "".join(words[colon + 1 : colon + 2]) in _YES:
                starts.add(subject.start)
        elif words[previous + 1] in _ANSWERS and words[previous + 2] == ",":  # "Edema: no, effusion: yes"
            starts.add(previous + 3)
        else:
            start = _name_start(range(max(previous + 2, colon - 4), colon), written, subject_at)
            starts.add(subject_at[start].start if start in subject_at else start)
    return starts


def _is_in_a_time(words: Sequence[str], colon: int) -> bool:
    return "".join(words[colon - 1 : colon + 2 : 2]).isdecimal()  # "10:30"


def _name_start(window: range, written: Sequence[str], subject_at: dict[int, WordSpan]) -> int:
    """A name starts at its part, as "heart enlarged" does, or else at its last capital, or else at its last word."""
    part = subject_at.get(window[-1] - 1)
    if part and part.kind == "parts" and part.start >= window.start:
        return part.start
    for i in reversed(window):
        if written[i] == ",":
            break
        if written[i].istitle():
            return i
    return window[-1]
