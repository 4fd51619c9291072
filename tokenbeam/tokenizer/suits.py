"""The kinds of tokenizer that fastokens loads, and then runs differently from the reference."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from tokenbeam.tokenizer.reference import Definition

_PLAIN_ESCAPE = re.compile(r"\\(?:[pP]\{[A-Z][a-z]?\}|[sSdrnt\W])")
_PLAIN_CLASS = re.compile(r"\[(?:[^][\\&]|&(?!&))+\]")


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
    return not re.search(r"[][\\^$]|\}\+|\(\?(?![:!=]|i:)", rest)


def _has_awkward_edges(token: dict[str, Any]) -> bool:
    strips = token["lstrip"] or token["rstrip"]
    return bool(token["single_word"] or (strips and token["content"] != token["content"].strip()))


def _drops_characters(definition: Definition) -> bool:
    """With no token for an unknown character, the reference merges across the gap."""
    covers = (definition.model.get(key) for key in ("unk_token", "byte_fallback"))
    is_covered = any(msgspec.json.decode(msgspec.json.encode(value)) for value in covers)
    return not is_covered and "ByteLevel" not in _values(definition.pre_tokenizer, "type")


def suits_fastokens(definition: Definition) -> bool:
    patterns = _values([definition.normalizer, definition.pre_tokenizer], "Regex")
    return (
        definition.kind == "BPE"
        and all(map(_is_portable, patterns))
        and not any(map(_has_awkward_edges, definition.ordinary_tokens))
        and not _drops_characters(definition)
    )
