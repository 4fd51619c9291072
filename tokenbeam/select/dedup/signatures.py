"""MinHash signatures of documents, from their ids.

Each of a document's `shingles` falls into one of `SIZE` bins by its hash. A signature has a byte of
the least hash in each bin, or 0 if the bin is empty (one-permutation hashing).
"""

import numpy as np

from tokenbeam.core.hashing import scramble
from tokenbeam.core.ragged import Array, Ragged, bounds_of, runs
from tokenbeam.select.dedup.pieces import BASE, Pieces, pieces_of
from tokenbeam.select.dedup.shingles import shingles_of
from tokenbeam.tokenizer.frozen import FrozenTokenizer

SIZE = 256  # bytes of a signature
_EMPTY = np.uint32(0xFFFFFFFF)
_FEWEST_BINS = 8  # fewer bytes than this would match by chance in a large corpus
# So that the arrays stay in the processor's cache.
_TOKENS_AT_ONCE, _ROWS_AT_ONCE = 1 << 16, 1 << 9


def _sign(ids: Ragged, pieces: Pieces) -> Array:
    shingles = shingles_of(ids, pieces)
    hashes = shingles.hashes.values
    hashes ^= hashes >> np.uint64(32)
    hashes *= BASE
    bins = np.repeat(np.arange(len(ids)) * SIZE, shingles.hashes.lengths)
    bins += (hashes >> np.uint64(56)).view(np.int64)
    values = (hashes >> np.uint64(24)).astype(np.uint32)
    values[shingles.void] = _EMPTY
    least = np.full((len(ids), SIZE), _EMPTY)
    np.minimum.at(least.ravel(), bins, values)

    is_filled, signatures = least != _EMPTY, least.astype(np.uint8)
    signatures += signatures == 0
    signatures *= is_filled
    # A document with too few shingles matches only those with the same text.
    short = is_filled.sum(axis=1, dtype=np.uint16) < _FEWEST_BINS
    noise = scramble(scramble(shingles.wholes[short])[:, None] + np.arange(SIZE // 8, dtype="u8"))
    signatures[short] = noise.astype("<u8").view(np.uint8)
    return signatures


def sign(ids: Ragged, tokenizer: FrozenTokenizer) -> Array:
    """A row of `SIZE` bytes for each document, which depends on that document alone."""
    signatures, pieces = np.empty((len(ids), SIZE), np.uint8), pieces_of(tokenizer)
    for run in runs(bounds_of(ids.lengths + 1), _TOKENS_AT_ONCE):
        bounds = ids.bounds[run.start : run.stop + 1]
        some = Ragged(ids.values[bounds[0] : bounds[-1]], bounds - bounds[0])
        signatures[run] = _sign(some, pieces)
    return signatures


def _band_shape(threshold: float) -> tuple[int, int]:
    """How many bands, of how many bins, pair 95% of documents that are just this similar."""
    # Wider bands would miss short documents, and more than 32 would slow the search.
    width = max([4, *(n for n in range(4, 13) if threshold**n >= 0.16)])
    count = next((n for n in range(16, 32) if (1 - threshold**width) ** n <= 0.05), 32)
    return count, width


def _bands(signatures: Array, count: int, width: int) -> Array:
    is_filled = signatures != 0
    filled = np.add.reduceat(is_filled, np.arange(count) * SIZE // count, axis=1, dtype=np.intp)
    totals = filled.sum(axis=1, keepdims=True)
    ends = np.cumsum(totals, axis=0)
    places = np.cumsum(filled).reshape(filled.shape) - filled
    values = signatures.ravel().take(np.flatnonzero(is_filled))
    keys = np.tile(scramble(np.arange(count)), (len(signatures), 1))
    for _ in range(width):
        np.subtract(places, totals, out=places, where=places == ends)
        keys *= BASE
        keys += values.take(places)
        places += 1
    return scramble(keys)


def bands(signatures: Array, threshold: float) -> Array:
    """Some 64-bit keys for each document. Two that are this similar very likely share one.

    A band is the next few filled bins from its own place on, going round at the end. Fixed bins
    would be mostly empty in a short document, and so be shared with unrelated ones.
    """
    count, width = _band_shape(threshold)
    keys = np.empty((len(signatures), count), np.uint64)
    for at in range(0, len(keys), _ROWS_AT_ONCE):
        keys[at : at + _ROWS_AT_ONCE] = _bands(signatures[at : at + _ROWS_AT_ONCE], count, width)
    return keys


def similarity(first: Array, second: Array) -> Array:
    """The Jaccard similarity of each pair of rows, as estimated from bins that either one fills."""
    filled = ((first | second) != 0).sum(axis=1, dtype=np.uint16)
    different = (first != second).sum(axis=1, dtype=np.uint16)
    return np.asarray((filled - different) / filled)
