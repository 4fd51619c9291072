"""Picks about one in six of a text's runs of `GRAM` letters, each by its own content alone.

A run is an anchor if the smallest hash of its four-letter pieces is the first or the last (a
"closed syncmer"). Any 27 letters then hold one, and two texts that share them have it in common.
"""

from collections.abc import Iterator

import numpy as np

from tokenbeam.core.ragged import Array

GRAM = 16
_BLOCK = 1 << 17  # bytes that stay in the processor's cache


def grams_at(letters: bytes, starts: Array) -> Array:
    """The runs that start here, each as two 64-bit numbers."""
    every = np.ndarray(len(letters) - GRAM + 1, f"V{GRAM}", letters, strides=(1,))
    return every[starts].view("<u8").reshape(-1, 2)


def _starts(block: Array) -> Array:
    pairs = block[:-1] * np.uint8(37) + block[1:]
    pieces = (pairs[:-2] * np.uint8(101) + pairs[2:]) * np.uint8(157)
    least = pieces
    for step in (1, 2, 4, 5):  # to the least of 2, 4, 8 and then all 13 pieces
        least = np.minimum(least[:-step], least[step:])
    return np.flatnonzero(np.minimum(pieces[:-12], pieces[12:]) == least)


def anchors_of(letters: bytes) -> Iterator[tuple[Array, Array]]:
    """The anchors' starts and 32-bit keys, a block at a time."""
    values = np.frombuffer(letters, np.uint8)
    for at in range(0, len(letters) - GRAM + 1, _BLOCK):
        starts = _starts(values[at : at + _BLOCK + GRAM - 1])
        starts += at
        grams = grams_at(letters, starts)
        keys = grams[:, 0] * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(32)
        keys += grams[:, 1]
        keys *= np.uint64(0xBF58476D1CE4E5B9)
        keys >>= np.uint64(32)
        yield starts, keys.astype(np.uint32)


def owners(bounds: Array, starts: Array) -> tuple[Array, Array]:
    """Of texts that were joined, the one that each anchor starts in, and whether it ends there."""
    numbers = np.searchsorted(bounds, starts, "right") - 1
    return numbers, starts + GRAM <= bounds[numbers + 1]
