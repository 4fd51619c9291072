"""Where fastokens differs from the reference: on whole kinds of tokenizer, and on some characters.

Five regex engines are involved: Oniguruma in `tokenizers`, Rust's in tiktoken, and in fastokens
PCRE2, Rust's, and scanners of its own for well-known patterns. They agree on every general
category, and the two libraries agree on NFC and on lower case.
tests/tokenizer/test_unicode.py shows both.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenbeam.tokenizer.reference import Definition

_PLAIN_ESCAPE = re.compile(r"\\(?:[pP]\{[A-Z][a-z]?\}|[sSdrnt]|[^\w<>])")
_PLAIN_CLASS = re.compile(r"\[(?:(?!&&|--|~~)[^][\\])+\]")  # with no set operations
_CASELESS = re.compile(r"\(\?i:([^)]*)\)")
_PLAIN_CASELESS = re.compile(r"(?:[A-Za-z'’|+]|\[[A-Za-z]+\])*")
# Oniguruma alone lets one character match two letters, as ß does "ss".
_FOLDED_PAIR = re.compile("ss|st|ff|fi|fl", re.IGNORECASE)
# PCRE2 alone counts this as a space, as Unicode did before version 6.3.
_MONGOLIAN_VOWEL_SEPARATOR = "\u180e"


def _values(part: Any, key: str) -> Iterator[Any]:
    """Every value of a key, at any depth."""
    if isinstance(part, dict):
        if key in part:
            yield part[key]
        yield from _values(list(part.values()), key)
    elif isinstance(part, list):
        for inner in part:
            yield from _values(inner, key)


def _is_portable(pattern: str) -> bool:
    """Regex dialects differ in anchors, word characters, scripts, nested classes and flags."""
    rest = _PLAIN_CLASS.sub("x", _PLAIN_ESCAPE.sub("x", pattern))
    return not re.search(r"[][\\^$]|\}\+|\{\d+\}\?|\(\?(?![:!=]|i:)", rest)


def _folds_case_plainly(pattern: str) -> bool:
    """Dialects also differ in what ignoring case does to anything but single ASCII letters."""
    return all(
        _PLAIN_CASELESS.fullmatch(group) and not _FOLDED_PAIR.search(re.sub(r"[][]", "", group))
        for group in _CASELESS.findall(pattern)
    )


def _has_awkward_edges(token: dict[str, Any]) -> bool:
    strips = token["lstrip"] or token["rstrip"]
    return bool(token["single_word"] or (strips and token["content"] != token["content"].strip()))


def _drops_characters(definition: Definition) -> bool:
    """With no token for an unknown character, the reference merges across the gap."""
    covers = (definition.model.get(key) for key in ("unk_token", "byte_fallback"))
    is_covered = any(msgspec.json.decode(msgspec.json.encode(value)) for value in covers)
    return not is_covered and "ByteLevel" not in _values(definition.pre_tokenizer, "type")


def _patterns(definition: Definition) -> list[str]:
    return list(_values([definition.normalizer, definition.pre_tokenizer], "Regex"))


def _newest_numerals() -> str:
    """Those that the reference's `Digits` step knows, from Rust's tables, and its regexes do not.

    Only the plane to which Unicode adds scripts is searched, which takes some 15 ms.
    """
    plane = np.arange(0x10000, 0x20000, dtype="<u4").tobytes().decode("utf-32-le")
    runs = pre_tokenizers.Digits(individual_digits=False).pre_tokenize_str(plane)
    numerals = "".join(run for run, _ in runs[1::2])  # the plane starts with a letter
    return str(normalizers.Replace(Regex(r"\p{N}"), "").normalize_str(numerals))


def disputed_characters(definition: Definition) -> str:
    """The characters that fastokens may split at differently from the reference.

    It chooses among its regex engines itself, so every pattern is taken to run on PCRE2.
    """
    has_digits = "Digits" in _values(definition.pre_tokenizer, "type")  # which become a pattern
    disputed = _newest_numerals() if has_digits else ""
    if has_digits or any(re.search(r"\\[sS]", pattern) for pattern in _patterns(definition)):
        disputed += _MONGOLIAN_VOWEL_SEPARATOR
    return disputed


def _writes_disputed_characters(definition: Definition) -> bool:
    """Text is screened before it is normalized, so a character put in later would be missed."""
    steps = [definition.normalizer, definition.pre_tokenizer]
    keys = ("content", "prepend", "replacement")
    written = "".join(text for key in keys for text in _values(steps, key))
    return _MONGOLIAN_VOWEL_SEPARATOR in written or max(written, default="") > "\uffff"


def fastokens_can_take(definition: Definition) -> bool:
    patterns = _patterns(definition)
    return (
        definition.kind == "BPE"
        and all(map(_is_portable, patterns))
        and all(map(_folds_case_plainly, patterns))
        and not _writes_disputed_characters(definition)
        and not any(map(_has_awkward_edges, definition.ordinary_tokens))
        and not _drops_characters(definition)
    )
