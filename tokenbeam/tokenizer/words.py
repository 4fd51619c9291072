"""A fast, exact engine for tokenizers that never join text across a space.

Text is cut into words, the reference tokenizes each distinct word once, and a bounded cache keeps
the answers. `for_definition` admits a tokenizer only if every one of its steps is known to treat
the two sides of a cut separately.
"""

from __future__ import annotations

import string
from typing import Any

import numpy as np
import pyarrow as pa

from tokenbeam.ragged import Array, Ragged, from_arrow
from tokenbeam.tokenizer.reference import Reference

_CACHED_WORDS = 1_000_000
_LONGEST_CACHED = 64
# These act on one character or one grapheme at a time, and a space starts a grapheme.
_LOCAL_NORMALIZERS = {"BertNormalizer", "Precompiled", "Lowercase", "StripAccents"}
_LOCAL_NORMALIZERS |= {"NFC", "NFD", "NFKC", "NFKD"}
_WHITESPACE_DROPPERS = {"WhitespaceSplit", "Whitespace", "BertPreTokenizer"}
_SQUEEZE_SPACES = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
# A space does not start a grapheme after these (Grapheme_Cluster_Break=Prepend).
_PREPEND = [*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E]


def _steps(part: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if part is None:
        return []
    return [step for inner in part[key] for step in _steps(inner, key)] if key in part else [part]


def _marks_every_word(step: dict[str, Any]) -> bool:
    scheme = step.get("prepend_scheme", "always" if step.get("add_prefix_space", True) else "never")
    return (step["type"], scheme, step.get("split", True)) == ("Metaspace", "always", True)


def _pairs(characters: str) -> Array:
    """A table, by the last two bytes of some UTF-8, of whether it may end in one of these."""
    table = np.zeros((256, 256), bool)
    for data in map(str.encode, characters):
        table[data[-2] if len(data) > 1 else slice(None), data[-1]] = True
    return table


class WordCache:
    name = "word cache over tokenizers"

    def __init__(self, reference: Reference, spaces: str, punctuation: str, glued: str) -> None:
        """Cuts before `spaces` and around `punctuation`, but never after a `glued` character."""
        self._reference = reference
        self._kind = np.zeros(256, np.uint8)
        self._kind[[*spaces.encode()]], self._kind[[*punctuation.encode()]] = 1, 2
        self._glued = _pairs(glued)
        self._cache: dict[bytes, bytes] = {}

    @classmethod
    def for_definition(cls, reference: Reference) -> WordCache | None:
        definition = reference.definition
        normalizers = _steps(definition.normalizer, "normalizers")
        first, *rest = _steps(definition.pre_tokenizer, "pretokenizers") or [{"type": None}]
        if (
            any(s["type"] not in _LOCAL_NORMALIZERS and s != _SQUEEZE_SPACES for s in normalizers)
            or not all(token["special"] for token in definition.added_tokens)
            or not all(_marks_every_word(step) for step in rest)
        ):
            return None
        kinds = [step["type"] for step in normalizers]
        if kinds == ["BertNormalizer"] and first["type"] == "BertPreTokenizer":
            return cls(reference, " \n\t", string.punctuation, "")
        normalize = reference.normalize
        if normalize("a b") != f"{normalize('a')} {normalize('b')}":
            return None
        glued = "".join(map(chr, _PREPEND)) + "\r"
        if first["type"] in _WHITESPACE_DROPPERS:
            spaces = "".join(c for c in " \n\t" if normalize(c).isspace())
            return cls(reference, spaces, "", glued)
        if _marks_every_word(first):
            # Spaces count here, so a run of them must stay whole, whatever turns into one.
            # After a no-break space, a combining mark can vanish into it.
            blank = "".join(
                c
                for c in map(chr, (*range(0xD800), *range(0xE000, 0x10000)))
                if normalize(c)[-1:] in ("", " ") or normalize("\xa0" + c)[-1:] == " "
            )
            return cls(reference, " ", "", glued + blank)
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

    def _look_up(self, words: list[bytes]) -> Ragged:
        found = list(map(self._cache.get, words))
        missing = [i for i, ids in enumerate(found) if ids is None]
        if len(self._cache) + len(missing) > _CACHED_WORDS:
            self._cache = {}
        encoded = self._reference.encode([words[i].decode() for i in missing])
        for i, ids in zip(missing, encoded.binary().to_pylist()):
            found[i] = ids
            if len(words[i]) <= _LONGEST_CACHED:
                self._cache[words[i]] = ids
        return Ragged.of_bytes(found, np.uint32)  # type: ignore[arg-type]

    def encode(self, texts: list[str]) -> Ragged:
        text = Ragged.of_bytes([text.encode() for text in texts])
        cuts = self._cut(text)
        words: pa.DictionaryArray = Ragged(text.values, cuts).binary().dictionary_encode()
        ids = self._look_up(words.dictionary.to_pylist()).take(from_arrow(words.indices))
        return Ragged(ids.values, ids.bounds[np.searchsorted(cuts, text.bounds)])
