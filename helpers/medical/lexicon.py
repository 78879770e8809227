"""Lexicons: the phrases of each concept, read from YAML, and found in a sentence's words."""

import re
import reprlib
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from helpers.base.files import PROJECT, StrPath
from helpers.base.messages import check_choice
from helpers.base.text import load_yaml, read_text

Lexicon = StrPath | Mapping[str, Any]
FIELDS = ("phrases", "unless", "parts", "abnormal", "doubtful")
MAX_CONCEPTS, MAX_PHRASES = 2_000, 20_000

WORD = re.compile(r"[^\W_]+(?:['’]t)?|[,:/?()]|(?<![<>])=", re.IGNORECASE)
_PATTERN_WORD = re.compile(r"(?:[^\W_]|'(?=t)|[*|])+|[,:/?()]")
_BETWEEN_PHRASES = re.compile(r"[,;\t\n]")


class Span(NamedTuple):
    """Words `start` to `stop` of a sentence match a phrase that is filed under `kind`."""

    start: int
    stop: int
    kind: Any


class Phrases:
    """In a phrase, `a|b` is either word and `enlarg*` any that starts so. Case, hyphens and plurals do not matter."""

    def __init__(self, phrases: Iterable[tuple[Any, str]]) -> None:
        self._patterns = [(kind, *map(_word, _PATTERN_WORD.findall(folded(text)))) for kind, text in phrases]
        self._starting = cache(lambda word: [pattern for pattern in self._patterns if pattern[1](word)])

    def find(self, words: Sequence[str]) -> Iterator[Span]:
        for start, word in enumerate(words):
            for kind, _, *rest in self._starting(word):
                following = words[start + 1 : start + 1 + len(rest)]
                if len(following) == len(rest) and all(fits(x) for fits, x in zip(rest, following, strict=True)):
                    yield Span(start, start + 1 + len(rest), kind)


@lru_cache(100_000)
def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("=", ":")


def _word(pattern: str) -> Any:
    options = [
        re.escape(x).replace(r"\*", ".*") + ("(?:e?s)?" if len(x) > 3 else "s?" * (len(x) > 2))
        for x in pattern.split("|")
    ]
    options += [re.escape(x[:-1]) + "ies" for x in pattern.split("|") if x.endswith("y")]
    return re.compile("|".join(options)).fullmatch


def read_lexicon(source: Lexicon) -> dict[str, dict[str, list[str]]]:
    """By concept, the phrases in each of FIELDS. `source` is a built-in name, a YAML file or a mapping."""
    name, content = "The lexicon", source
    if not isinstance(source, Mapping):
        built_in = {path.stem: path for path in sorted((PROJECT / "data/lexicons").glob("*.yaml"))}
        path = built_in.get(str(source), Path(source).expanduser())
        if not path.is_file():
            raise FileNotFoundError(f"The lexicon {str(source)!r} is neither a file nor one of {list(built_in)}.")
        name, content = str(path), load_yaml(path)
        _warn_of_joined_lines(name, read_text(path))
    if not isinstance(content, Mapping) or not content:
        raise ValueError(f"{name} must map each concept's name to its phrases, such as `pleural_fluid: [effusion]`.")
    if len(content) > MAX_CONCEPTS:
        raise ValueError(f"{name} has {len(content):,} concepts, past the limit of {MAX_CONCEPTS:,}. Split it.")
    entries, n_phrases = {}, 0
    for concept, entry in content.items():
        entries[str(concept)] = fields = _entry(f"{name}, concept {concept!r}", entry)
        if (n_phrases := n_phrases + sum(map(len, fields.values()))) > MAX_PHRASES:
            raise ValueError(
                f"{name} passes the limit of {MAX_PHRASES:,} phrases at the concept {concept!r}. Split it."
            )
    return entries


def _warn_of_joined_lines(name: str, text: str) -> None:
    """YAML joins lines that no comma or dash parts, and the phrase that results is never found."""
    for token in yaml.scan(text):
        if isinstance(token, yaml.ScalarToken) and token.style != "|":
            lines = text[token.start_mark.index : token.end_mark.index].strip().splitlines()[token.style == ">" :]
            if any(not line.rstrip().endswith((",", ";", "|")) for line in lines[:-1]):
                warnings.warn(
                    f"{name}, line {token.start_mark.line + 1}: several lines are read as the one phrase "
                    f"{token.value[:100]!r}. If they are several phrases, put a comma between them.",
                    stacklevel=5,
                )


def _entry(place: str, entry: Any) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = defaultdict(list)
    for key, phrases in (entry if isinstance(entry, Mapping) else {"phrases": entry}).items():
        check_choice(f"field in {place}:", field := str(key).casefold(), FIELDS)
        # `a, b` without brackets is two phrases, as it would be with them.
        for text in phrases if isinstance(phrases, list | tuple) else [phrases]:
            parts = _BETWEEN_PHRASES.split(re.sub(r"\s*\|\s*", "|", text)) if isinstance(text, str) else []
            parts = [part for part in parts if part.strip()]
            if not parts or not all(re.search(r"[^\W_]", part) for part in parts):
                shown = reprlib.repr(text)[:100]
                raise ValueError(f"{place}: {field} must be a list of phrases, but holds {shown}.")
            fields[field] += parts
    if bool(fields["parts"]) != bool(fields["abnormal"]) or not (fields["phrases"] or fields["parts"]):
        raise ValueError(f"{place}: give phrases, or parts together with the words that call them abnormal.")
    return dict(fields)
