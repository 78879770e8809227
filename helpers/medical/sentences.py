"""From a report to the sentences that describe the image."""

import re
from collections.abc import Iterator

_ABOUT_THE_REQUEST = (
    "(?:clinical |patient |past medical |medical )?(?:history|indications?|information|data|details|question|condition)"
    "|reasons? for (?:this |the )?(?:exam|examination|study)|comparisons?|technique|exam|examination|procedure"
    "|recommendations?(?:\\(s\\))?|notification"
)
_ABOUT_THE_IMAGE = "findings?|impressions?|conclusions?|opinion|summary|interpretation|addendum"
_KNOWN = f"(?:(?P<request>{_ABOUT_THE_REQUEST})|{_ABOUT_THE_IMAGE})".replace(" ", r"\s{1,9}")
# A known heading with a colon or on a line of its own, or any few words with a colon at the start of a line.
_HEADING = re.compile(
    rf"(?:(?P<line>^)[ \t]{{0,40}}|\b){_KNOWN}[ \t]{{0,40}}(?::|(?(line)$|(?!)))|^(?P<other>[a-z ,/]{{2,60}}:)",
    re.IGNORECASE | re.MULTILINE,
)
_PARAGRAPH = re.compile(r"\n[ \t]*\n")
_BREAK = re.compile(
    r"(?i:(?<!\bvs)(?<!\bdr)(?<!\be\.g)(?<!\bi\.e)(?<!\be)(?<!\bi)(?<!\bapprox))\.(?!\d)|(?<!\d)\.|[!;•]"
    r"|\n(?=[ \t]{0,40}(?:\n|[-*]\s|\d{1,2}[.)]\s|[A-Za-z][A-Za-z /]{1,30}:))"
    # A line break is wrapping, unless the next line starts as a sentence does and this one could have ended.
    r"|(?<!,)(?<!\bor)(?<!\band)(?<!\b[Nn]o)(?<!\bof)(?<!\bwithout)(?<! )[ \t]{0,40}\n(?=[ \t]{0,40}[A-Z][a-z])"
)


def sentences(report: str) -> Iterator[str]:
    for part in _findings("\n".join(report.splitlines())):
        yield from filter(None, (" ".join(sentence.split()) for sentence in _BREAK.split(part)))


def _findings(text: str) -> Iterator[str]:
    """The text, less the sections that say why the image was taken or what to do next."""
    start, skipping, seen = 0, False, False
    for heading in [*_HEADING.finditer(text), None]:
        if heading and heading["other"] and not skipping:  # such as "Effusion: no"
            continue
        part = text[start : heading.start() if heading else None]
        if skipping:  # up to a blank line; if nothing at all marks the end of a report's only section, for a sentence
            first, *rest = _PARAGRAPH.split(part.lstrip(), 1)
            part = rest[0] if rest else "" if heading or seen else first.partition(". ")[2]
        seen = seen or bool(part.strip())
        yield part
        if heading:
            start, skipping = heading.start() if heading["other"] else heading.end(), bool(heading["request"])
