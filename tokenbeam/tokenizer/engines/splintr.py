"""The splintr engine, for tokenizers built like T5's, XLM-R's and BERT's."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np

from tokenbeam.core.ragged import Ragged
from tokenbeam.tokenizer.engines.steps import SQUEEZE_SPACES, marks_every_word, steps_of
from tokenbeam.tokenizer.engines.word_cache import WordCache
from tokenbeam.tokenizer.reference import Definition, Reference

# The reference's BERT steps have older Unicode tables, and so know these marks and signs otherwise.
_BERT_DISPUTED = """
    61D 7FD 890-891 897-89F 8CA-8E2 9FD-9FE A76 AFA-AFF B55 C04 C3C C77 C84 D00 D3B-D3C D81 EBA
    ECE 166D 1734 180F 1885-1886 1ABF-1ACE 1B4E-1B4F 1B7D-1B7F 1DF6-1DFB 2E43-2E4F 2E52-2E5D
    A82C A8C5 A8FF A9BD 105C9 105E4 10D24-10D27 10D69-10D6E 10EAB-10EAD 10EFC-10EFF 10F46-10F50
    10F55-10F59 10F82-10F89 11070 11073-11074 110C2 110CD 111C9 111CF 1123E 11241 1133B
    11383-11FFF 12FF1-12FF2 13430-13455 1611E-1612F 16D68-16D6F 16E97-16E9A 16F4F 16FE2 16FE4
    1CF00-1CF46 1E000-1E02A 1E08F 1E130-1E136 1E2AE 1E2EC-1E2EF 1E4EC-1E4EF 1E5EE-1E5EF 1E5FF
    1E944-1E94A 1E95E-1E95F 2B820-2B91F
"""
# splintr knows the unknown token by this name alone, and would also match the name in a text. The
# trap is an extra piece that wins wherever that could happen, and so gives such a text away.
_UNKNOWN, _TRAP = "<UNK>", ["<UNK", 1000.0]
_GIANT_WORD = 1_000_000  # characters. The word cache knows how long a word fits in memory.


def _has_giant_word(text: str) -> bool:
    return len(text) > _GIANT_WORD and max(map(len, text.split(" "))) > _GIANT_WORD


def _characters(ranges: str) -> str:
    ends = ([int(end, 16) for end in one.split("-")] for one in ranges.split())
    return "".join(chr(code) for one in ends for code in range(one[0], one[-1] + 1))


def _is_like_t5(definition: Definition) -> bool:
    normalizers = steps_of(definition.normalizer, "normalizers")
    *before, last = steps_of(definition.pre_tokenizer, "pretokenizers") or [{"type": None}]
    return (
        definition.kind == "Unigram"
        and [step["type"] for step in normalizers if step != SQUEEZE_SPACES] == ["Precompiled"]
        and before in ([], [{"type": "WhitespaceSplit"}])
        and marks_every_word(last)
    )


def _is_like_bert(definition: Definition) -> bool:
    swept = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    return (
        definition.kind == "WordPiece"
        and swept.items() <= (definition.normalizer or {}).items()
        and definition.pre_tokenizer == {"type": "BertPreTokenizer"}
    )


def _with_trap(model: dict[str, Any], reference: Reference) -> dict[str, Any] | None:
    """None if text can spell the model's own unknown token, or if it falls back on bytes."""
    vocab, unknown = model["vocab"], model.get("unk_id")
    if unknown is None or model.get("byte_fallback") or reference.model.token_to_id(_UNKNOWN):
        return None
    if not reference.definition.is_hidden(vocab[unknown][0]):
        return None
    renamed = [*vocab[:unknown], [_UNKNOWN, vocab[unknown][1]], *vocab[unknown + 1 :], _TRAP]
    return model | {"vocab": renamed}


class Splintr:
    name = "splintr"

    def __init__(
        self, reference: Reference, definition: Definition, trap: int | None, disputed: str
    ) -> None:
        import splintr

        self._reference = reference
        self._tokenizer = splintr.from_json_bytes(definition.text().encode())
        self._trap, self.disputed = trap, disputed

    @classmethod
    def for_reference(cls, reference: Reference) -> Splintr | None:
        definition = copy.copy(reference.definition)
        if reference.name != "tokenizers" or definition.ordinary_tokens:
            return None
        definition.added_tokens = []  # all are special, and text cannot spell those
        if _is_like_bert(definition):
            definition.model = definition.model | {"type": "WordPiece"}
            return cls(reference, definition, None, _characters(_BERT_DISPUTED))
        if _is_like_t5(definition) and (model := _with_trap(definition.plain_model(), reference)):
            definition.model = model | {"type": "Unigram"}
            return cls(reference, definition, len(model["vocab"]) - 1, "")
        return None

    @functools.cached_property
    def _word_cache(self) -> WordCache | None:
        return WordCache.for_reference(self._reference)

    def encode(self, texts: list[str]) -> Ragged:
        if any(map(_has_giant_word, texts)) and self._word_cache:
            return self._word_cache.encode(texts)
        values, bounds = self._tokenizer.encode_batch_flat(texts)
        ids = Ragged(np.frombuffer(values, "<u4"), np.frombuffer(bounds, "<i8"))
        if self._trap is not None and ids.values.max(initial=0) == self._trap:
            raise ValueError("a text may spell the unknown token")
        return ids
