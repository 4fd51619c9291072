"""Hashes of each run of five words, from ids and without decoding them.

A word is a run of letters and digits with the punctuation after it, or one token of Chinese or
Japanese. A hash depends on the text and not on how it was cut into tokens, which changes with case
and spacing. Counting tokens instead would make unrelated texts alike wherever a tokenizer spends
several on each letter.
"""

import functools

import msgspec
import numpy as np

from tokenbeam.core.ragged import Array, Ragged, bounds_of, ranges
from tokenbeam.select.dedup.pieces import BASE, Pieces

WORDS = 5
_LONGEST_WORD = 40  # bytes
_INVERSE = np.uint64(pow(int(BASE), -1, 1 << 64))
_TABLE_BITS = 19


class Shingles(msgspec.Struct):
    hashes: Ragged  # for each document, of the shingle that starts at each word
    void: Array  # places in `hashes.values` that hold no shingle, as near a document's end
    wholes: Array  # a hash of each document's whole text


@functools.cache
def _table_of_powers(base: np.uint64) -> Array:
    factors = np.full(1 << _TABLE_BITS, base)
    factors[0] = 1
    return np.cumprod(factors)


def _powers(base: np.uint64, exponents: Array) -> Array:
    """For exponents in rising order."""
    table = _table_of_powers(base)
    if exponents[-1] < len(table):
        return table.take(exponents)
    high = base ** (np.arange((exponents[-1] >> _TABLE_BITS) + 1) << _TABLE_BITS).astype(np.uint64)
    return np.asarray(
        table.take(exponents & (len(table) - 1)) * high.take(exponents >> _TABLE_BITS)
    )


def _word_starts(ids: Array, shapes: Array, bounds: Array, offsets: Array, pieces: Pieces) -> Array:
    """The token at which each word starts, and then the end."""
    is_start = np.ones(len(ids) + 1, bool)
    np.greater(shapes["opens"][1:], shapes["ends_in_letter"][:-1], out=is_start[1:-1])
    is_start[bounds] = True
    starts = np.flatnonzero(is_start)
    long = np.flatnonzero(np.diff(offsets.take(starts)) > _LONGEST_WORD)
    if not len(long):
        return starts
    # Thai, Base64 or a drawing must weigh as much as other text of its length. It is cut at one
    # in four pairs of tokens, chosen by their hash, so that an edit moves no other cut.
    inner = ranges(starts[long] + 1, starts[long + 1] - starts[long] - 1)
    pairs = pieces.hash.take(ids[inner]) * (pieces.hash.take(ids[inner - 1]) | np.uint64(1))
    is_start[inner[pairs >> np.uint64(62) == 1]] = True
    return np.flatnonzero(is_start)


def shingles_of(documents: Ragged, pieces: Pieces) -> Shingles:
    ids = documents.values.astype(np.intp)
    shapes = pieces.shape.take(ids)
    offsets = bounds_of(shapes["size"])
    starts = _word_starts(ids, shapes, documents.bounds, offsets, pieces)
    bounds, word_offsets = np.searchsorted(starts, documents.bounds), offsets.take(starts)

    # A stretch's hash is a difference of two running sums, divided by the power at its start.
    terms = _powers(BASE, offsets)[:-1]
    terms *= pieces.hash.take(ids)
    sums = bounds_of(terms.view(np.int64)).view(np.uint64).take(starts)
    inverses = _powers(_INVERSE, word_offsets)
    hashes, count = np.zeros(len(starts) - 1, np.uint64), max(0, len(starts) - WORDS)
    np.subtract(sums[WORDS:], sums[:count], out=hashes[:count])
    hashes *= inverses[:-1]

    firsts = bounds[:-1][documents.lengths > 0]
    blanks = firsts[word_offsets[firsts] == word_offsets[firsts + 1]]
    lasts = (bounds[1:, None] - np.arange(1, WORDS)).ravel()
    return Shingles(
        hashes=Ragged(hashes, bounds),
        void=np.concatenate([blanks, lasts[lasts >= 0]]),
        wholes=np.diff(sums[bounds]) * inverses[bounds[:-1]],
    )
