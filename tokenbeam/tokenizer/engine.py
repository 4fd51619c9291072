"""Gives each document the reference's ids, by the fastest engine that is known to make them.

An engine is admitted for a tokenizer by its own rules and by fixed probes. A document goes to the
reference instead if it holds a character that the two dispute, or if the engine fails on it. As a
last guard, a sample of the rest is compared with the reference. Nothing here depends on chance.
"""

import functools
import threading

import numpy as np

from tokenbeam.core.ragged import Ragged
from tokenbeam.errors import EngineMismatch
from tokenbeam.tokenizer.engines.fastokens import Fastokens
from tokenbeam.tokenizer.engines.interface import FastEngine, OverLimit
from tokenbeam.tokenizer.engines.probes import probes_for
from tokenbeam.tokenizer.engines.sample import sample
from tokenbeam.tokenizer.engines.screen import Screen
from tokenbeam.tokenizer.engines.splintr import Splintr
from tokenbeam.tokenizer.engines.word_cache import WordCache
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import Reference

FAST_ENGINES: list[type[FastEngine]] = [Fastokens, Splintr, WordCache]  # the fastest first
_LOCK = threading.Lock()


def _attempt(engine: FastEngine | Reference, texts: list[str]) -> Ragged | BaseException:
    """The ids, or what went wrong."""
    try:
        return engine.encode(texts)
    except BaseException as error:  # a panic in Rust is no Exception
        if isinstance(error, KeyboardInterrupt | SystemExit | MemoryError):
            raise
        return error.with_traceback(None)  # whose frames would keep a large text's arrays alive


def _passes_probes(engine: FastEngine, reference: Reference) -> bool:
    """It may fail on a few, as on a byte with no token, since such texts go to the reference."""
    without_disputed = dict.fromkeys(map(ord, engine.disputed))
    probes, passed = probes_for(reference.definition), 0
    for probe in probes:
        texts = [probe.translate(without_disputed)]
        got, expected = _attempt(engine, texts), _attempt(reference, texts)
        if not isinstance(got, Ragged):
            continue
        if not isinstance(expected, Ragged) or not np.array_equal(got.values, expected.values):
            return False
        passed += 1
    return passed > len(probes) / 2


def admit(reference: Reference) -> FastEngine | None:
    """The first fast engine whose rules allow the tokenizer, and that passes the probes."""
    for kind in FAST_ENGINES:
        engine = kind.for_reference(reference)
        if engine and _passes_probes(engine, reference):
            return engine
    return None


class Engine:
    """Safe to share between threads."""

    def __init__(self, frozen: FrozenTokenizer, reference_only: bool) -> None:
        self._reference = Reference(frozen)
        self._fast = None if reference_only else admit(self._reference)
        self._screen = Screen(self._fast.disputed if self._fast else "")
        self.name, self.sha256 = (self._fast or self._reference).name, frozen.sha256
        # Every copy of a sampled document is sampled too, and a corpus can hold very many.
        self._expected = functools.lru_cache(64)(lambda text: _attempt(self._reference, [text]))

    def encode(self, texts: list[str]) -> tuple[Ragged, dict[int, str]]:
        """Each text's ids, and why there are none for those that could not be tokenized."""
        ids = self._encode_together(texts)
        if isinstance(ids, Ragged):
            return ids, {}
        each = [self._encode_alone(text) for text in texts]
        failures = {i: str(ids) for i, ids in enumerate(each) if not isinstance(ids, Ragged)}
        nothing = Ragged.of([[]])
        rows = [ids if isinstance(ids, Ragged) else nothing for ids in each]
        return Ragged.concat(rows), failures

    def _encode_together(self, texts: list[str]) -> Ragged | BaseException:
        disputed = self._screen.find(texts)
        if not self._fast or len(disputed) == len(texts):
            return _attempt(self._reference, texts)
        if not disputed:
            return self._encode_fast(self._fast, texts)
        others = np.delete(np.arange(len(texts)), disputed).tolist()
        fast = self._encode_fast(self._fast, [texts[i] for i in others])
        if not isinstance(fast, Ragged):
            return fast
        slow = _attempt(self._reference, [texts[i] for i in disputed])
        if not isinstance(slow, Ragged):
            return slow
        return Ragged.concat([fast, slow]).take(np.argsort(others + disputed))

    def _encode_alone(self, text: str) -> Ragged | BaseException:
        """The engine has its turn again, so a text's ids do not depend on a bad neighbour."""
        if self._fast and not self._screen.find([text]):
            ids = self._encode_fast(self._fast, [text])
            if isinstance(ids, Ragged | OverLimit):
                return ids
        return _attempt(self._reference, [text])

    def _encode_fast(self, fast: FastEngine, texts: list[str]) -> Ragged | BaseException:
        """Raises `EngineMismatch` if a sampled text's ids are not the reference's."""
        ids = _attempt(fast, texts)
        if not isinstance(ids, Ragged):
            return ids
        for i, text in sample(texts, ids):
            is_whole = len(text) == len(texts[i])
            got = ids.take(np.array([i])) if is_whole else _attempt(fast, [text])
            expected = self._expected(text)
            if not isinstance(got, Ragged) or not isinstance(expected, Ragged):
                continue
            if not np.array_equal(got.values, expected.values):
                raise EngineMismatch(
                    f"{self.name} disagrees with {self._reference.name} on a document that begins "
                    f"{texts[i][:60]!r}, so this needs engine='reference'."
                )
        return ids


_load = functools.lru_cache(4)(Engine)


def load_engine(frozen: FrozenTokenizer, reference_only: bool = False) -> Engine:
    """One engine for each tokenizer in a process."""
    with _LOCK:
        return _load(frozen, reference_only)
