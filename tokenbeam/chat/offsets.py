"""Finds the tokens that overlap stretches of text.

Where the tokens' bytes, joined, are exactly the text's, their lengths give their places. That holds
for nearly all text under BPE. Other text is tokenized again by `tokenizers`, which is slow.
"""

from __future__ import annotations

import functools
import re

import numpy as np
from tokenizers import Tokenizer

from tokenbeam.chat.conversation import Rejected
from tokenbeam.chat.turns import Span
from tokenbeam.core.ragged import Array, Ragged, bounds_of
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import Definition, Reference, added_tokens, load

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level vocabularies spell the bytes that are not printable as the characters from 256 on.
_UNPRINTABLE = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
_TO_LATIN_1 = dict(enumerate(_UNPRINTABLE, 256))


@functools.lru_cache(2)
def _token_bytes(tokenizer: FrozenTokenizer) -> Ragged:
    """A guess at the bytes of each token, which is checked wherever it is used."""
    table, pieces = [b""] * tokenizer.vocab_size, Definition(tokenizer).pieces()
    is_byte_level = "Ġ" in pieces and "▁" not in pieces
    for piece, id in pieces.items():
        if is_byte_level:
            table[id] = piece.translate(_TO_LATIN_1).encode("latin-1", "replace")
        elif byte := _BYTE.fullmatch(piece):
            table[id] = bytes.fromhex(byte[1])
        else:
            table[id] = piece.replace("▁", " ").encode()
    for token in added_tokens(tokenizer):
        table[token["id"]] = token["content"].encode()
    return Ragged.of_bytes(table)


def _in_bytes(text: str, spans: list[Span]) -> list[int]:
    """The start and the stop of each span, counted in UTF-8."""
    places = [place for start, stop, _ in spans for place in (start, stop)]
    if text.isascii():
        return places
    found, characters, size = [], 0, 0
    for place in places:
        size += len(text[characters:place].encode()) - len(text[place:characters].encode())
        characters = place
        found.append(size)
    return found


def by_lengths(
    tokenizer: FrozenTokenizer, texts: list[str], ids: Ragged, spans: list[list[Span]]
) -> list[Array | None]:
    """For each text, the first and the stop token of each span, or None if lengths do not tell."""
    spelled = _token_bytes(tokenizer).take(ids.values)
    data, starts = spelled.values.tobytes(), spelled.bounds[ids.bounds].tolist()
    places, fits = [], []
    for text, own, start, stop in zip(texts, spans, starts, starts[1:]):
        fits.append(data[start:stop] == text.encode())
        places += [start + place for place in _in_bytes(text, own)]
    edges, counts = np.array(places, np.int64).reshape(-1, 2), list(map(len, spans))
    edges[:, 0] = spelled.bounds.searchsorted(edges[:, 0], "right") - 1
    edges[:, 1] = spelled.bounds.searchsorted(edges[:, 1])
    edges -= np.repeat(ids.bounds[:-1], counts)[:, None]
    bounds = bounds_of(counts).tolist()
    return [edges[a:b] if fit else None for a, b, fit in zip(bounds, bounds[1:], fits)]


@functools.lru_cache(2)
def _with_offsets(tokenizer: FrozenTokenizer) -> Tokenizer:
    return load(Reference(tokenizer).definition)


def by_offsets(tokenizer: FrozenTokenizer, text: str, ids: Array, spans: list[Span]) -> Array:
    encoding = _with_offsets(tokenizer).encode(text, add_special_tokens=False)
    if encoding.ids != ids.tolist():
        raise Rejected("tokenizer_failed", "the places of its tokens in the text cannot be told")
    starts, stops = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
    edges = np.array(spans, np.int64).reshape(-1, 3)
    return np.stack([stops.searchsorted(edges[:, 0], "right"), starts.searchsorted(edges[:, 1])], 1)
