"""The fastokens engine, and the rewrites that let it take more tokenizers, or take them faster."""

from __future__ import annotations

import copy

import fastokens
import numpy as np

from tokenbeam.core.ragged import Ragged
from tokenbeam.tokenizer.engines.fastokens_rules import disputed_characters, fastokens_can_take
from tokenbeam.tokenizer.reference import Definition, Reference
from tokenbeam.tokenizer.tiktoken_ranks import pre_tokenizer_for

# GPT-2's pattern where each digit is a text of its own. One pattern is thrice as fast as two steps.
_SINGLE_DIGITS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"


def _splits_digits(definition: Definition) -> bool:
    """Whether the pre-tokenizer isolates digits and then is GPT-2's, as SmolLM2's does."""
    match (definition.pre_tokenizer or {}).get("pretokenizers"):
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        ]:
            return True
    return False


def _is_plain_metaspace(definition: Definition) -> bool:
    """Whether the pre-tokenizer only marks spaces and the text's start, as Mistral's does."""
    step = definition.pre_tokenizer or {}
    scheme, ordinary = step.get("prepend_scheme"), definition.ordinary_tokens
    return (
        (step.get("type"), step.get("replacement"), step.get("split")) == ("Metaspace", "▁", False)
        and definition.normalizer is None
        and (scheme == "first" or (scheme == "always" and not ordinary))
        and not any(t["lstrip"] or {" ", "▁"} & {*t["content"]} for t in ordinary)
    )


class Fastokens:
    name = "fastokens"

    def __init__(self, definition: Definition) -> None:
        self.disputed = disputed_characters(definition)
        definition = copy.copy(definition)
        ordinary = definition.ordinary_tokens
        # If Metaspace is rewritten, a text gets a space first unless it starts with one of these.
        self._needs_no_space: tuple[str, ...] = ()
        if _splits_digits(definition):
            definition.pre_tokenizer = pre_tokenizer_for(_SINGLE_DIGITS)
        elif _is_plain_metaspace(definition):
            definition.pre_tokenizer = None
            definition.normalizer = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
            self._needs_no_space = (" ", "▁", *(token["content"] for token in ordinary))
        if ordinary and definition.normalizer is None:
            # With a normalizer, it matches added tokens in two rounds as the reference does.
            definition.normalizer = {"type": "Sequence", "normalizers": []}
        self._tokenizer = fastokens.Tokenizer.from_json_str(definition.text())

    @classmethod
    def for_reference(cls, reference: Reference) -> Fastokens | None:
        if not fastokens_can_take(reference.definition):
            return None
        try:
            return cls(reference.definition)
        except ValueError:  # it has a step or a setting that fastokens lacks
            return None

    def encode(self, texts: list[str]) -> Ragged:
        if self._needs_no_space:
            texts = [" " + t if t and not t.startswith(self._needs_no_space) else t for t in texts]
        ids, bounds = self._tokenizer.encode_batch_flat(texts, split_special_tokens=True)
        return Ragged(np.frombuffer(ids, "<u4"), np.frombuffer(bounds, "<i8"))
