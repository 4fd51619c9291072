"""MinHash signatures of documents, from their ids."""

import numpy as np

from tokenbeam.core.hashing import scramble
from tokenbeam.core.ragged import Array, Ragged
from tokenbeam.tokenizer.frozen import FrozenTokenizer

SIZE = 256  # bytes of a signature


def sign(ids: Ragged, tokenizer: FrozenTokenizer) -> Array:
    """A row of `SIZE` bytes for each document, which depends on that document alone."""
    signatures = np.zeros((len(ids), SIZE), np.uint8)
    for n in range(len(ids)):
        values = ids[n].astype(np.uint64)
        shingles = values[: max(1, len(values) - 4)]
        for k in range(1, min(5, len(values))):
            shingles = scramble(shingles) + values[k : k + len(shingles)]
        signatures[n] = scramble(scramble(shingles)[:, None] + scramble(np.arange(SIZE))).min(0)
    return signatures


def bands(signatures: Array, threshold: float) -> Array:
    """Some 64-bit keys for each document. Two that are this similar very likely share one."""
    return scramble(signatures.view(np.uint64)[:, :16]) + np.arange(16, dtype=np.uint64)


def similarity(first: Array, second: Array) -> Array:
    """The Jaccard similarity of each pair of rows, as estimated."""
    return np.asarray((first == second).mean(axis=1))
