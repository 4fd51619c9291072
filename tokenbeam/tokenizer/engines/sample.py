"""Chooses the text that the running check compares with the reference.

The choice follows from a document's own ids, so a corpus has the same text checked in every run,
whatever the workers, and however its documents fall into batches.
"""

from collections.abc import Iterator

import numpy as np

from tokenbeam.core.ragged import Array, Ragged

# The reference is some hundred times slower, so this share of the text costs about 1% of the time.
ONE_IN = 10_000
WINDOW = 16_000  # characters: of a longer document, no more than this is checked
_WINDOW_TOKENS = WINDOW // 4
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _hashes(ids: Ragged) -> Array:
    """32 bits for each document, from its length and four of its ids."""
    lengths, starts = ids.lengths, ids.bounds[:-1]
    hashes = lengths.astype(np.uint64)
    last = lengths - 1
    for place in (0, last >> 2, last >> 1, last):
        hashes <<= np.uint64(1)
        hashes += ids.values.take(starts + place, mode="clip")
        hashes *= _ODD
        hashes ^= hashes >> np.uint64(32)
    return (hashes * _ODD >> np.uint64(32)).view(np.int64)


def sample(texts: list[str], ids: Ragged) -> Iterator[tuple[int, str]]:
    """The position of each chosen document, with all of its text or one window of it."""
    if not len(ids.values):
        return
    hashes, lengths = _hashes(ids), ids.lengths
    # A document that is many windows long is that many times as likely to be chosen.
    odds = np.maximum(lengths, _WINDOW_TOKENS) * (2**32 / (_WINDOW_TOKENS * ONE_IN))
    # An empty document's hash is made of its neighbours' ids.
    for i in np.flatnonzero((hashes < odds) & (lengths > 0)).tolist():
        start = int(hashes[i]) % max(1, len(texts[i]) - WINDOW + 1)
        yield i, texts[i][start : start + WINDOW]
