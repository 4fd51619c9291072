"""What each of a tokenizer's ids spells, without its case and spacing."""

import functools
import re
from typing import Any

import msgspec
import numpy as np

from tokenbeam.core.hashing import scramble
from tokenbeam.core.ragged import Array, Ragged
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.tiktoken_ranks import BYTE_OF_CHARACTER

BASE = np.uint64(0x9E3779B97F4A7C15 + 6)  # 3 modulo 8, so that its powers are slow to repeat

# Parts of a character are decoded as surrogates, and count as letters.
_LETTER = "[^\\W_]|[\u0300-\u036f\u0900-\u0dff\udc80-\udcff]"
_IS_LETTER = re.compile(_LETTER).match
# Chinese, Japanese and emoji, whole or by their first byte: each begins a word.
_STANDS_ALONE = re.compile("[\u3040-\u9fff\U00010000-\U0003ffff\udce3-\udce9\udcf0]").match
_HAS_LETTER = re.compile(_LETTER).search
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>").fullmatch


# One look-up gives all three. `size` is in bytes, and `opens` says whether the piece begins a word:
# 0 never, 1 unless it follows a letter, 2 always.
SHAPE = np.dtype([("size", "u2"), ("opens", "u1"), ("ends_in_letter", "u1")])


class Pieces(msgspec.Struct):
    """Arrays by id. The hash of two pieces joined is `hash[a] + BASE ** size[a] * hash[b]`."""

    hash: Array  # a polynomial in `BASE` of the piece's bytes
    shape: Array  # of `SHAPE`


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None


class _Definition(msgspec.Struct):
    model: _Model
    added_tokens: list[dict[str, Any]] = []
    pre_tokenizer: Any = None
    decoder: Any = None


def _texts(tokenizer: FrozenTokenizer) -> list[str]:
    """Each id's text, with a space wherever the vocabulary marks the edge of a word."""
    definition = msgspec.json.decode(tokenizer.definition.decode("utf-8-sig"), type=_Definition)
    model, vocab = definition.model, definition.model.vocab
    if isinstance(vocab, list):
        vocab = {text: id for id, (text, _) in enumerate(vocab)}
    is_byte_level = "'ByteLevel'" in repr([definition.pre_tokenizer, definition.decoder])
    prefix, suffix = model.continuing_subword_prefix, model.end_of_word_suffix
    texts = [""] * tokenizer.vocab_size
    for text, id in vocab.items():
        if prefix:
            text = text.removeprefix(prefix) if text.startswith(prefix) else f" {text}"
        if suffix and text.endswith(suffix):
            text = f"{text.removesuffix(suffix)} "
        if is_byte_level:
            data = text.translate(BYTE_OF_CHARACTER).encode("latin-1", "backslashreplace")
        elif byte := _BYTE_TOKEN(text):
            data = bytes.fromhex(byte[1])
        else:
            data = text.replace("▁", " ").encode()
        texts[id] = data.decode(errors="surrogateescape")
    for token in definition.added_tokens:
        if not texts[token["id"]]:
            texts[token["id"]] = token["content"].replace("▁", " ")
    return texts


def _opens(text: str) -> int:
    if not (letter := _HAS_LETTER(text)):
        return 0
    return 2 if letter.start() or _STANDS_ALONE(text) else 1


@functools.lru_cache(4)
def pieces_of(tokenizer: FrozenTokenizer) -> Pieces:
    texts = _texts(tokenizer)
    bare = Ragged.of_bytes(
        ["".join(text.casefold().split()).encode(errors="surrogateescape") for text in texts]
    )
    places = np.arange(len(bare.values)) - np.repeat(bare.bounds[:-1], bare.lengths)
    powers = BASE ** np.arange(bare.lengths.max() + 1, dtype=np.uint64)
    sums = np.zeros(len(bare.values) + 1, np.uint64)
    np.cumsum(scramble(bare.values) * powers[places], out=sums[1:])
    shape = np.empty(len(texts), SHAPE)
    shape["size"], shape["opens"] = bare.lengths, [_opens(text) for text in texts]
    shape["ends_in_letter"] = [bool(_IS_LETTER(text[-1:])) for text in texts]
    return Pieces(hash=np.diff(sums[bare.bounds]), shape=shape)
