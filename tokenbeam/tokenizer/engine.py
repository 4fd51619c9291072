"""Runs the fastest exact engine for a tokenizer, and keeps checking it against the reference."""

import contextlib
import functools
import random
import threading

import numpy as np

from tokenbeam.errors import EngineMismatch
from tokenbeam.ragged import Ragged
from tokenbeam.tokenizer.fast import Fastokens
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import Reference
from tokenbeam.tokenizer.suits import suits_fastokens
from tokenbeam.tokenizer.words import WordCache

# The reference is some hundred times slower, so this share of the text costs about 1% of the time.
_CHECKED_SHARE = 1 / 10_000
_LONGEST_CHECKED = 16_000
_LOCK = threading.Lock()


def _fastest(reference: Reference) -> Fastokens | WordCache | Reference:
    if suits_fastokens(reference.definition):
        with contextlib.suppress(ValueError):
            return Fastokens(reference.definition)
    return (reference.name == "tokenizers" and WordCache.for_definition(reference)) or reference


def _attempt(engine: Fastokens | WordCache | Reference, texts: list[str]) -> Ragged | str:
    """The ids, or what went wrong."""
    try:
        return engine.encode(texts)
    except BaseException as error:  # a panic in Rust is no Exception
        if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
            raise
        return str(error)


class Engine:
    """Safe to share between threads."""

    def __init__(self, frozen: FrozenTokenizer, reference_only: bool) -> None:
        self._reference = Reference(frozen)
        self._fast = self._reference if reference_only else _fastest(self._reference)
        self.name, self.sha256 = self._fast.name, frozen.sha256
        self._credit = 2.0 * _LONGEST_CHECKED

    def encode(self, texts: list[str]) -> tuple[Ragged, dict[int, str]]:
        """Each text's ids, and why there are none for those that no engine could tokenize."""
        ids = _attempt(self._fast, texts)
        if isinstance(ids, Ragged):
            if self._fast is not self._reference and texts:
                self._check(texts, ids)
            return ids, {}
        each = [_attempt(self._reference, [text]) for text in texts]
        failures = {i: ids for i, ids in enumerate(each) if isinstance(ids, str)}
        nothing = Ragged.of([[]])
        return Ragged.concat([nothing if isinstance(ids, str) else ids for ids in each]), failures

    def _check(self, texts: list[str], ids: Ragged) -> None:
        self._credit += 4 * len(ids.values) * _CHECKED_SHARE  # a token is some four characters
        if self._credit <= 0:
            return
        for i in random.sample(range(len(texts)), min(len(texts), 256)):
            text, got = texts[i], ids[i]
            if len(text) > _LONGEST_CHECKED:
                start = random.randrange(len(text) - _LONGEST_CHECKED)
                text = text[start : start + _LONGEST_CHECKED]
                got = self._fast.encode([text]).values
            if not np.array_equal(got, self._reference.encode([text]).values):
                raise EngineMismatch(
                    f"{self.name} disagrees with {self._reference.name} on a document that begins "
                    f"{texts[i][:60]!r}, so this needs engine='reference'."
                )
            self._credit -= len(text) + 50
            if self._credit <= 0:
                return


_load = functools.lru_cache(4)(Engine)


def load_engine(frozen: FrozenTokenizer, reference_only: bool = False) -> Engine:
    """One engine for each tokenizer in a process."""
    with _LOCK:
        return _load(frozen, reference_only)
