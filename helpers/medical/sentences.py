"""From a report to the sentences that describe the image."""

import re
from collections.abc import Iterator

_REQUEST = (
    "(?:clinical |patient |past medical |medical |admitting )?"
    "(?:history|indications?|information|data|details|question|condition|notes?|statement|diagnosis|reasons?)"
    "(?: for (?:this |the )?(?:exam|examination|study|request))?|recommendations?(?:\\(s\\))?|notification|wet read"
)
_METHOD = "comparisons?|technique|exam|examination|procedure"
_IMAGE = "findings?|impressions?|conclusions?|opinion|summary|interpretation|addendum|final report"
_KNOWN = f"(?:(?P<request>{_REQUEST})|(?P<method>{_METHOD})|{_IMAGE})".replace(" ", r"\s{1,9}")
# A known heading with a colon or on a line of its own, or any few words with a colon at the start of a line.
_HEADING = re.compile(
    rf"(?:(?P<line>^)[ \t]{{0,40}}|\b){_KNOWN}[ \t]{{0,40}}(?::|(?(line)$|(?!)))"
    r"|^(?P<other>[a-z\d ,/()]{{2,60}}:(?!\d))",
    re.IGNORECASE | re.MULTILINE,
)
_IN_A_PHRASE = re.compile(r"\b(?:the|prior|previous|last|this|that|of|for|to|with|on|in)\s+\Z", re.IGNORECASE)
_PARAGRAPH, _LINE = re.compile(r"\n[ \t]*\n"), re.compile(r"\.\s|\n")
_BREAK = re.compile(
    r"(?i:(?<!\bvs)(?<!\bdr)(?<!\be\.g)(?<!\bi\.e)(?<!\be)(?<!\bi)(?<!\bapprox))\.(?!\d)|(?<!\d)\.|[!;•]| \d\) "
    r"|(?<!:)(?<!:\n)\n(?=[ \t]{0,40}(?:\n|[-*]\s|\d{1,2}[.)]\s))|\n(?=[ \t]{0,40}[A-Za-z][A-Za-z /]{1,30}:)"
    # A line break is wrapping, unless the next line starts as a sentence does and this one could have ended.
    r"|(?<![,: \n])(?<!\bor)(?<!\band)(?<!\b[Nn]o)(?<!\bof)(?<!\bwithout)[ \t]{0,40}\n(?=[ \t]{0,40}[A-Z][a-z])"
)


def sentences(report: str) -> Iterator[str]:
    for part in _findings("\n".join(report.splitlines())):
        yield from filter(None, (" ".join(sentence.split()) for sentence in _BREAK.split(part)))


def _findings(text: str) -> Iterator[str]:
    """The text, less the sections that say why and how the image was taken, or what to do next."""
    start, section, seen = 0, "", False
    for heading in [*_HEADING.finditer(text), None]:
        # Neither "Effusion: no" nor "since the prior exam:" starts a section.
        if heading and (heading["other"] and not section or _is_in_a_phrase(text, heading)):
            continue
        part = text[start : heading.start() if heading else None]
        if section:  # it lasts to a blank line; if nothing marks its end, or it is about the method, for a sentence
            first, *rest = _PARAGRAPH.split(part.lstrip(), 1)
            brief = section == "method" or not (rest or heading or seen)
            part = "\n\n".join([*_LINE.split(first, 1)[1:] * brief, *rest])
        seen = seen or bool(part.strip())
        yield part
        if heading:
            start = heading.start() if heading["other"] else heading.end()
            section = "request" if heading["request"] else "method" if heading["method"] else ""


def _is_in_a_phrase(text: str, heading: re.Match[str]) -> bool:
    return bool(_IN_A_PHRASE.search(text[max(0, heading.start() - 20) : heading.start()]))
