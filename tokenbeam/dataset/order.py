"""The order in which a loader gives rows, computed for any position with no list of all rows.

Consecutive rows form *blocks*. Each epoch permutes the blocks, takes them a *group* at a time, and
permutes the rows of that group. So a reader needs only one group's blocks at once. Changing
anything here changes the batches of a run that is resumed.
"""

import functools

import numpy as np

from tokenbeam.core.hashing import scramble
from tokenbeam.core.ragged import Array

GROUP_BLOCKS = 16
_CHUNK_ROWS = 4096  # computed at once, since a call to NumPy costs more than a row
_ROUNDS = 8


def permute(values: Array, size: int, key: tuple[int, ...]) -> Array:
    """Where a permutation of `range(size)`, chosen by the key, sends these values.

    A Feistel network permutes the numbers of an even count of bits. It is applied again to each
    result that is out of range, which keeps it one-to-one.
    """
    round_keys = np.arange(_ROUNDS, dtype=np.uint64)
    for part in key:
        round_keys = scramble(scramble(round_keys) ^ np.uint64(part))
    half_bits = max(2, ((size - 1).bit_length() + 1) // 2)
    shift, mask = np.uint64(half_bits), np.uint64((1 << half_bits) - 1)
    result = values.astype(np.uint64)
    waiting = np.arange(len(result))
    while len(waiting):
        left, right = result[waiting] >> shift, result[waiting] & mask
        for round_key in round_keys:
            left, right = right, left ^ (scramble(right ^ round_key) & mask)
        result[waiting] = (left << shift) | right
        waiting = waiting[result[waiting] >= size]
    return result.astype(np.int64)


class Order:
    """An endless sequence of row numbers: one epoch after another, each with every row once."""

    def __init__(self, rows: int, block_rows: int, seed: int) -> None:
        self._rows, self._block_rows, self._seed = rows, block_rows, seed
        self._group_rows = block_rows * GROUP_BLOCKS
        self._chunk = functools.lru_cache(2)(self._compute_chunk)

    def between(self, start: int, stop: int) -> list[int]:
        found: list[int] = []
        while len(found) < stop - start:
            position = start + len(found)
            epoch, in_epoch = divmod(position, self._rows)
            group, in_group = divmod(in_epoch, self._group_rows)
            chunk, in_chunk = divmod(in_group, _CHUNK_ROWS)
            found += self._chunk(epoch, group, chunk)[in_chunk : in_chunk + stop - position]
        return found

    def _compute_chunk(self, epoch: int, group: int, chunk: int) -> list[int]:
        first = group * self._group_rows
        size = min(self._group_rows, self._rows - first)
        places = np.arange(chunk * _CHUNK_ROWS, min(size, (chunk + 1) * _CHUNK_ROWS))
        places = permute(places, size, (self._seed, epoch, group))

        blocks = np.arange(first, first + size, self._block_rows) // self._block_rows
        whole_blocks = self._rows // self._block_rows
        is_whole = blocks < whole_blocks  # a short last block stays in the last group
        blocks[is_whole] = permute(blocks[is_whole], whole_blocks, (self._seed, epoch))

        slots, in_block = np.divmod(places, self._block_rows)
        rows: list[int] = (blocks[slots] * self._block_rows + in_block).tolist()
        return rows
