"""Reads rows of a split with the boundaries of their documents, in bounded memory.

The boundaries come from the index, since markers may be absent or may occur within a text. They
are kept for the last few blocks of rows, which is all that order.py asks for at a time.
"""

from __future__ import annotations

import bisect
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tokenbeam import storage
from tokenbeam.core.masks import is_trained
from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.dataset.order import GROUP_BLOCKS
from tokenbeam.formats import get_format
from tokenbeam.formats.index import read_index, starts_document

if TYPE_CHECKING:
    from tokenbeam.dataset.reader import Dataset

# These sizes decide the order of the rows, so a run that is resumed relies on them.
_FLAT_BLOCK_TOKENS = 1 << 25
_DECODED_BLOCK_TOKENS = 1 << 20  # smaller, since such a block's tokens are held in memory
_MOST_BLOCK_ROWS = 1 << 16


class Rows(NamedTuple):
    """Rows of tokens, cut into *sequences*: a document, the part of one in a row, or padding."""

    tokens: Array
    lengths: Array  # of each sequence, through all the rows
    is_padding: Array  # for each sequence
    trained: Array | None  # for each token, where some are masked


class _Block(NamedTuple):
    lengths: Array
    is_padding: Array
    firsts: Array  # each row's first sequence, and then the count of sequences
    tokens: Array | None  # None where a row can be read from its file alone


class RowReader:
    def __init__(self, dataset: Dataset, seq_len: int) -> None:
        self._dataset, self._seq_len = dataset, seq_len
        self._is_flat = (
            get_format(dataset.manifest.format).for_layout(dataset.manifest.options).is_flat
        )
        block_tokens = _FLAT_BLOCK_TOKENS if self._is_flat else _DECODED_BLOCK_TOKENS
        self.count = dataset.num_tokens // seq_len
        self.block_rows = min(max(1, block_tokens // seq_len), _MOST_BLOCK_ROWS)
        # A batch may end one group and begin the next.
        self._block = functools.lru_cache(2 * GROUP_BLOCKS)(self._read_block)

    def read(self, numbers: list[int]) -> Rows:
        folder, seq_len = self._dataset.folder, self._seq_len
        wanted = list({number // self.block_rows for number in numbers})
        blocks = dict(zip(wanted, storage.map_requests(folder, self._block, wanted)))

        def tokens_of(number: int) -> Array:
            held, row = blocks[number // self.block_rows].tokens, number % self.block_rows
            if held is None:
                return self._dataset.tokens(number * seq_len, (number + 1) * seq_len)
            return held[row * seq_len : (row + 1) * seq_len]

        tokens = np.concatenate(storage.map_requests(folder, tokens_of, numbers), dtype=np.int64)
        lengths, is_padding = [], []
        for number in numbers:
            block, row = blocks[number // self.block_rows], number % self.block_rows
            sequences = slice(block.firsts.item(row), block.firsts.item(row + 1))
            lengths.append(block.lengths[sequences])
            is_padding.append(block.is_padding[sequences])
        return Rows(
            tokens.reshape(-1, seq_len),
            np.concatenate(lengths),
            np.concatenate(is_padding),
            self._trained(numbers) if self._dataset.manifest.options.is_masked else None,
        )

    def _trained(self, numbers: list[int]) -> Array:
        def flags_of(number: int) -> Array:
            return self._dataset.flags(number * self._seq_len, (number + 1) * self._seq_len)

        found = storage.map_requests(self._dataset.folder, flags_of, numbers)
        return is_trained(np.concatenate(found))

    def _read_block(self, number: int) -> _Block:
        start = number * self.block_rows * self._seq_len
        stop = min((number + 1) * self.block_rows, self.count) * self._seq_len
        index_starts = self._dataset.index_starts
        indexes = range(
            bisect.bisect_right(index_starts, start) - 1, bisect.bisect_left(index_starts, stop)
        )
        starts, padding_starts = zip(*(self._starts_in(n, start, stop) for n in indexes))
        row_bounds = np.arange(start, stop + 1, self._seq_len)
        bounds = np.sort(np.concatenate([row_bounds, *starts]), kind="stable")
        is_padding = np.zeros(len(bounds) - 1, bool)
        is_padding[bounds.searchsorted(np.concatenate(padding_starts))] = True
        return _Block(
            lengths=np.diff(bounds).astype(np.int32),
            is_padding=is_padding,
            firsts=bounds.searchsorted(row_bounds),
            tokens=None if self._is_flat else self._dataset.tokens(start, stop),
        )

    def _starts_in(self, number: int, start: int, stop: int) -> tuple[Array, Array]:
        """Where one index file starts a sequence inside a row, and where it starts padding."""
        dataset = self._dataset
        index = read_index(dataset.folder, dataset.indexes[number], ["length", "source", "offset"])
        starts = dataset.index_starts[number] + bounds_of(from_arrow(index["length"]))[:-1]
        first, last = starts.searchsorted([start, stop]).tolist()
        index, starts = index.slice(first, last - first), starts[first:last]
        if first == last:  # one document covers the whole range
            return starts, starts
        padding_starts = starts[from_arrow(index["source"]) < 0]
        if dataset.manifest.options.packing != "best-fit":
            starts = starts[starts_document(index)]  # other pieces go on from the one before
        return starts[starts % self._seq_len != 0], padding_starts
