import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from helpers.base.text import load_yaml, parse_yaml

WORDS = st.text("ab 1.é:#-", max_size=5)


@given(st.recursive(WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3)))
def test_what_a_library_writes_comes_back_with_its_aliases(value):
    assert parse_yaml(yaml.safe_dump([value, value]), "it") == [value, value]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_in_each_encoding(encoding, tmp_path):
    (tmp_path / "a.yaml").write_bytes("target: zèbre\r\nlayer: 1.10\r\n".encode(encoding))
    assert load_yaml(tmp_path / "a.yaml") == {"target": "zèbre", "layer": "1.10"}


def test_defaults_are_merged():
    assert parse_yaml("- &one {a: 1, b: 2}\n- {b: 3, <<: *one}", "it") == [{"a": "1", "b": "2"}, {"a": "1", "b": "3"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "line 16 .* alias"),
        (f"- &long {'x' * 10_000}\n" + "- *long\n" * 600, "5,000,000 characters"),
        ("a: &a [*a]", "recursive"),
        ("[" * 60 + "]" * 60, "50 deep"),
    ],
    ids=["doubling", "long", "circular", "deep"],
)
def test_a_small_text_cannot_stand_for_a_huge_one(text, message):
    with pytest.raises(ValueError, match=message):
        parse_yaml(text, "it")


@pytest.mark.parametrize("text", ["a:\n\tb: c", "a:\xa0b\nc: d"])
def test_an_invisible_cause_is_named(text):
    with pytest.raises(ValueError, match="plain spaces"):
        parse_yaml(text, "it")


def test_a_long_list_is_read():
    names = [f"concept {i}" for i in range(2000)]
    assert parse_yaml(json.dumps(names), "it") == names
