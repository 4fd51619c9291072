"""A fast, exact engine for tokenizers that never join text across a space.

Text is cut into words, the reference's steps tokenize each distinct word once, and a bounded cache
keeps the answers. `for_reference` admits a tokenizer only if every one of its steps is known to
treat the two sides of a cut separately.
"""

from __future__ import annotations

import string
from array import array
from itertools import chain
from operator import attrgetter

import numpy as np
import pyarrow as pa

from tokenbeam.core.ragged import Array, Ragged, from_arrow
from tokenbeam.tokenizer.engines.interface import OverLimit
from tokenbeam.tokenizer.engines.steps import SQUEEZE_SPACES, marks_every_word, steps_of
from tokenbeam.tokenizer.reference import Reference

_CACHED_WORDS = 1_000_000
_LONGEST_CACHED = 64
# The reference's steps must see a word whole. They take some 200 bytes for each character that it
# has once normalized, and twice that for each piece that they split it into.
_LONGEST_WORD = 4_000_000
_SLICE = 50_000
_ID = attrgetter("id")
_IDEOGRAPHS = bytes(range(0xE5, 0xEA))  # the first bytes of U+5000 to U+9FFF
# These act on one character or one grapheme at a time, and a space starts a grapheme.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Precompiled", "Lowercase", "StripAccents"}
_LOCAL_NORMALIZERS |= {"NFC", "NFD", "NFKC", "NFKD"}
_WHITESPACE_DROPPERS = {"WhitespaceSplit", "Whitespace", "BertPreTokenizer"}
# A space does not start a grapheme after these (Grapheme_Cluster_Break=Prepend).
_PREPEND = [*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E]


def _pairs(characters: str) -> Array:
    """A table, by the last two bytes of some UTF-8, of whether it may end in one of these."""
    table = np.zeros((256, 256), bool)
    for data in map(str.encode, characters):
        table[data[-2] if len(data) > 1 else slice(None), data[-1]] = True
    return table


class _Words(dict[bytes, bytes]):
    """Each word's ids. When it is full, its words are set aside, and those not used again go."""

    def __init__(self, reference: Reference) -> None:
        self._pieces, self._model = reference.pieces, reference.model.tokenize
        self._older: dict[bytes, bytes] = {}
        # A word of these characters is one piece, which spares it the steps before the model.
        self._mark = "".join(self._pieces("a"))[:-1]
        self._lowers = self._pieces("A") == [f"{self._mark}a"]
        self._plain = bytes(
            byte
            for byte in range(0x21, 0x7F)
            if self._pieces(word := f"a{byte:c}a") == [self._piece(word)]
        )

    def _piece(self, word: str) -> str:
        return self._mark + (word.lower() if self._lowers else word)

    def _check_size(self, word: str) -> None:
        """Measures a long word slice by slice, which takes little memory."""
        size = 0
        for start in range(0, len(word), _SLICE):
            pieces = self._pieces(word[start : start + _SLICE])
            size += sum(map(len, pieces)) + 2 * len(pieces)
            if size > _LONGEST_WORD:
                raise OverLimit(
                    f"it has {len(word):,} characters with no space, too many for a worker's "
                    "memory; engine='reference' has no such limit"
                )

    def __missing__(self, word: bytes) -> bytes:
        if (ids := self._older.get(word)) is None:
            if len(word) > _SLICE:
                self._check_size(word.decode())
            bare = word.removeprefix(b" ")
            if bare and not bare.translate(None, self._plain):
                tokens = self._model(self._piece(bare.decode()))
            else:
                tokens = chain.from_iterable(map(self._model, self._pieces(word.decode())))
            ids = array("I", map(_ID, tokens)).tobytes()
        if len(word) <= _LONGEST_CACHED:
            if len(self) >= _CACHED_WORDS:
                self._older = self.copy()
                self.clear()
            self[word] = ids
        return ids


class WordCache:
    name = "word cache over tokenizers"
    disputed = ""  # the reference's own steps see every character

    def __init__(self, reference: Reference, spaces: bytes, punctuation: str, glued: str) -> None:
        """Cuts before `spaces` and around `punctuation`, but never after a `glued` character."""
        self._kind = np.zeros(256, np.uint8)
        self._kind[[*spaces]], self._kind[[*punctuation.encode()]] = 1, 2
        self._glued = _pairs(glued)
        self._words = _Words(reference)

    @classmethod
    def for_reference(cls, reference: Reference) -> WordCache | None:
        if reference.name != "tokenizers":
            return None
        definition = reference.definition
        normalizers = steps_of(definition.normalizer, "normalizers")
        first, *rest = steps_of(definition.pre_tokenizer, "pretokenizers") or [{"type": None}]
        if (
            any(s["type"] not in _LOCAL_NORMALIZERS and s != SQUEEZE_SPACES for s in normalizers)
            or definition.ordinary_tokens
            or not all(marks_every_word(step) for step in rest)
        ):
            return None
        kinds = [step["type"] for step in normalizers]
        if kinds == ["BertNormalizer"] and first["type"] == "BertPreTokenizer":
            spaced = _IDEOGRAPHS if normalizers[0]["handle_chinese_chars"] else b""
            return cls(reference, b" \n\t" + spaced, string.punctuation, "")
        normalize = reference.normalize
        if normalize("a b") != f"{normalize('a')} {normalize('b')}":
            return None
        glued = "".join(map(chr, _PREPEND)) + "\r"
        if first["type"] in _WHITESPACE_DROPPERS:
            spaces = "".join(c for c in " \n\t" if normalize(c).isspace())
            return cls(reference, spaces.encode(), "", glued)
        if marks_every_word(first):
            # Spaces count here, so a run of them must stay whole, whatever turns into one.
            # After a no-break space, a combining mark can vanish into it.
            blank = "".join(
                c
                for c in map(chr, (*range(0xD800), *range(0xE000, 0x10000)))
                if normalize(c)[-1:] in ("", " ") or normalize("\xa0" + c)[-1:] == " "
            )
            return cls(reference, b" ", "", glued + blank)
        return None

    def _cut(self, text: Ragged) -> Array:
        """Where words start, and after those where the last one ends."""
        data = text.values
        kind = self._kind.take(data)
        space = kind == 1
        cut = np.zeros(len(data) + 1, bool)
        cut[:-1] = kind
        cut[1:-1] |= kind[:-1] == 2
        cut[1:-2] &= ~(space[:-2] & space[1:-1] & space[2:])  # the inside of an indent is one word
        at = np.flatnonzero(cut[:-1])
        # Characters of four bytes are not in the table, and are never cut after.
        last, before, lead = (data.take(at - n, mode="clip") for n in (1, 2, 4))
        cut[at[self._glued[before, last] | (lead >= 0xF0)]] = False
        cut[text.bounds] = True
        return np.flatnonzero(cut)

    def encode(self, texts: list[str]) -> Ragged:
        text = Ragged.of_bytes([text.encode() for text in texts])
        cuts = self._cut(text)
        words: pa.DictionaryArray = Ragged(text.values, cuts).binary().dictionary_encode()
        found = list(map(self._words.__getitem__, words.dictionary.to_pylist()))
        ids = Ragged.of_bytes(found, np.uint32).take(from_arrow(words.indices))
        return Ragged(ids.values, ids.bounds[np.searchsorted(cuts, text.bounds)])
