"""Lexicons: the phrases of each concept, read from YAML, and found in a sentence's words."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from helpers.base.files import PROJECT, StrPath
from helpers.base.messages import check_choice, check_limit
from helpers.base.text import load_yaml, read_text

Lexicon = StrPath | Mapping[str, Any]

FIELDS = ("phrases", "unless", "parts", "abnormal", "doubtful")
MAX_CONCEPTS = 2_000
MAX_PHRASES = 20_000

WORD = re.compile(r"[^\W_]+(?:['’]t)?|[,:/?()]|(?<![<>])=", re.IGNORECASE)  # some punctuation counts as a word
_WORD_IN_PHRASE = re.compile(r"(?:[^\W_]|'(?=t)|[*|])+|[,:/?()]")
_BETWEEN_PHRASES = re.compile(r"[,;\t\n]")


def read_lexicon(source: Lexicon) -> dict[str, dict[str, list[str]]]:
    """By concept, the phrases in each of FIELDS. `source` is a built-in name, a YAML file or a mapping."""
    name = "The lexicon"
    content = source
    if not isinstance(source, Mapping):
        built_in = {path.stem: path for path in sorted((PROJECT / "data/lexicons").glob("*.yaml"))}
        path = built_in.get(str(source), Path(source).expanduser())
        if not path.is_file():
            raise FileNotFoundError(f"The lexicon {str(source)!r} is neither a file nor one of {list(built_in)}.")
        name = str(path)
        content = load_yaml(path)
        _refuse_joined_lines(path)
    if not isinstance(content, Mapping) or not content:
        raise ValueError(f"{name} must map each concept's name to its phrases, such as `pleural_fluid: [effusion]`.")
    check_limit("concepts in a lexicon", len(content), f"{name} must be split.", limit=MAX_CONCEPTS)

    entries = {}
    n_phrases = 0
    for concept, entry in content.items():
        fields = _read_entry(f"{name}, concept {concept!r}", entry)
        entries[str(concept)] = fields
        n_phrases += sum(map(len, fields.values()))
        check_limit("phrases in a lexicon", n_phrases, f"{name} passes it at {concept!r}.", limit=MAX_PHRASES)
    return entries


def _refuse_joined_lines(path: Path) -> None:
    """YAML joins lines that no comma or dash parts, and the phrase that results would never be found."""
    text = read_text(path)
    for token in yaml.scan(text):
        if not isinstance(token, yaml.ScalarToken) or token.style == "|":  # which keeps its line breaks
            continue
        lines = text[token.start_mark.index : token.end_mark.index].strip().splitlines()
        if token.style == ">":
            lines = lines[1:]
        if any(not line.rstrip().endswith((",", ";", "|")) for line in lines[:-1]):
            raise ValueError(
                f"{path}, line {token.start_mark.line + 1}: YAML joins several lines into the one phrase "
                f"{token.value[:100]!r}. Put a comma between phrases, and keep each on one line."
            )


def _read_entry(place: str, entry: Any) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = defaultdict(list)
    for key, texts in (entry if isinstance(entry, Mapping) else {"phrases": entry}).items():
        field = str(key).casefold()
        check_choice(f"field in {place}:", field, FIELDS)
        for text in texts if isinstance(texts, list | tuple) else [texts]:
            phrases = _phrases_in(text) if isinstance(text, str) else []
            if not phrases or not all(re.search(r"[^\W_]", phrase) for phrase in phrases):
                raise ValueError(f"{place}: {field} must be a list of phrases, but holds {reprlib.repr(text)[:100]}.")
            fields[field] += phrases
    if bool(fields["parts"]) != bool(fields["abnormal"]) or not (fields["phrases"] or fields["parts"]):
        raise ValueError(f"{place}: give phrases, or parts together with the words that call them abnormal.")
    return dict(fields)


def _phrases_in(text: str) -> list[str]:
    """`a, b` without brackets is two phrases, as it would be with them."""
    text = re.sub(r"\s*\|\s*", "|", text)
    return [phrase for phrase in _BETWEEN_PHRASES.split(text) if phrase.strip()]


# Finding phrases


class WordSpan(NamedTuple):
    """Words `start` to `stop` of a sentence match a phrase."""

    start: int
    stop: int
    kind: str  # one of FIELDS, or a kind of cue
    concept: str = ""  # a cue has none

    @property
    def length(self) -> int:
        return self.stop - self.start


class Phrases:
    """In a phrase, `a|b` is either word and `enlarg*` any that starts so. Case, hyphens and plurals do not matter."""

    def __init__(self, phrases: Iterable[tuple[str, str, str]]) -> None:
        """Each comes as its text, its kind and its concept."""
        patterns = [
            ([_word_pattern(word) for word in _WORD_IN_PHRASE.findall(folded(text))], kind, concept)
            for text, kind, concept in phrases
        ]

        @cache
        def starting_with(word: str) -> list[tuple[list[re.Pattern[str]], str, str]]:
            return [(words, kind, concept) for words, kind, concept in patterns if words[0].fullmatch(word)]

        self._starting_with = starting_with

    def find(self, words: Sequence[str]) -> Iterator[WordSpan]:
        for start, word in enumerate(words):
            for patterns, kind, concept in self._starting_with(word):
                stop = start + len(patterns)
                if stop <= len(words) and all(map(re.Pattern.fullmatch, patterns[1:], words[start + 1 : stop])):
                    yield WordSpan(start, stop, kind, concept)


@lru_cache(100_000)
def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("=", ":")


def _word_pattern(word: str) -> re.Pattern[str]:
    options = []
    for option in word.split("|"):
        plural = "(?:e?s)?" if len(option) > 3 else "s?" if len(option) == 3 else ""  # "as" is no plural of "a"
        options.append(re.escape(option).replace(r"\*", ".*") + plural)
        if option.endswith("y"):
            options.append(re.escape(option[:-1]) + "ies")
    return re.compile("|".join(options))
