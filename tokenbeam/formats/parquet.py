"""Parquet with an `input_ids` column, for `datasets`, cramming and MaxText."""

import bisect
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam import storage
from tokenbeam.core.manifest import Shard
from tokenbeam.core.ragged import Array, bounds_of, from_arrow, runs, to_arrow
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats.base import Format, Page, ShardInfo, TokenFile

_GROUP_TOKENS = 1 << 18
_LIST = pa.list_(pa.field("element", pa.int32(), nullable=False))


def _lists(values: Array, bounds: Array) -> pa.Array:
    offsets = to_arrow((bounds - bounds[0]).astype(np.int32))
    return pa.ListArray.from_arrays(offsets, to_arrow(values), type=_LIST)


class _TokenQueue:
    """Hands out a page's tokens in any amounts, and keeps the rest for the next page."""

    def __init__(self) -> None:
        self._held: list[Array] = []
        self._blocks: Iterator[Array] = iter(())

    @property
    def held(self) -> int:
        return sum(map(len, self._held))

    def start_page(self, page: Page) -> None:
        self._blocks = iter(page.blocks())

    def end_page(self) -> None:
        self._held.extend(self._blocks)

    def take(self, count: int) -> Array:
        while self.held < count:
            self._held.append(next(self._blocks))
        tokens = self._held[0] if len(self._held) == 1 else np.concatenate(self._held)
        self._held = [tokens[count:]] if count < len(tokens) else []
        return tokens[:count]


def _row_groups(shard: ShardInfo, pages: Iterator[Page]) -> Iterator[list[pa.Array]]:
    """The columns of each row group: `input_ids` and, with best-fit packing, `seq_lengths`."""
    queue, seq_len = _TokenQueue(), shard.layout.seq_len
    is_best_fit = shard.layout.packing == "best-fit"
    for page in pages:
        queue.start_page(page)
        lengths = from_arrow(page.index["length"])
        piece_bounds = bounds_of(lengths)
        if seq_len:  # the first row may have begun on the page before
            row_bounds = np.arange(0, queue.held + piece_bounds[-1] + 1, seq_len)
        else:
            row_bounds = piece_bounds
        if is_best_fit:  # whose pages are whole rows
            is_text = from_arrow(page.index["source"]) >= 0
            text_lengths = lengths[is_text]
            first_pieces = np.searchsorted(piece_bounds[:-1][is_text], row_bounds)
        for rows in runs(row_bounds, _GROUP_TOKENS):
            bounds = row_bounds[rows.start : rows.stop + 1]
            columns = [_lists(queue.take(bounds[-1] - bounds[0]), bounds)]
            if is_best_fit:
                pieces = first_pieces[rows.start : rows.stop + 1]
                columns.append(_lists(text_lengths[pieces[0] : pieces[-1]], pieces))
            yield columns
        queue.end_page()


class _ParquetTokens:
    def __init__(self, file: storage.File, tokens: int) -> None:
        self._file = file
        with storage.Stream(file) as stream:
            self._footer = pq.read_metadata(stream)
        groups = map(self._footer.row_group, range(self._footer.num_row_groups))
        self._starts = bounds_of([group.column(0).num_values for group in groups]).tolist()
        if self._starts[-1] != tokens:
            raise TokenbeamError(f"{file.uri} has {self._starts[-1]:,} tokens, not {tokens:,}.")

    def read(self, first: int, stop: int) -> Array:
        with storage.Stream(self._file) as stream:
            parquet = pq.ParquetFile(stream, metadata=self._footer, pre_buffer=False)
            table = parquet.read_row_groups(range(first, stop), ["input_ids"], use_threads=False)
        return from_arrow(pa.chunked_array([chunk.flatten() for chunk in table[0].chunks]))

    def __getitem__(self, range: slice) -> Array:
        first = bisect.bisect_right(self._starts, range.start) - 1
        stop = bisect.bisect_left(self._starts, range.stop)
        # Short reads tend to be followed by their neighbours. Long ones would flood the cache.
        tokens = _read_cached(self, first, stop) if stop - first <= 2 else self.read(first, stop)
        return tokens[range.start - self._starts[first] : range.stop - self._starts[first]]


_read_cached = functools.lru_cache(32)(_ParquetTokens.read)


class Parquet(Format):
    trainer = "datasets"
    prefix = ""
    claims = r"data/[^/]*-\d{5}-of-\d{5}\.parquet"
    is_flat = False

    def dtype(self, vocab_size: int) -> str:
        return "int32"

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        stem = f"{prefix}-{split}" if prefix else split
        return f"data/{stem}-{number:05d}-of-{count:05d}.parquet"

    def write(
        self, shard: ShardInfo, pages: Iterator[Page], tokens: storage.Sink, *sidecars: storage.Sink
    ) -> None:
        names = ["input_ids"]
        if shard.layout.packing == "best-fit":
            names.append("seq_lengths")
        schema = pa.schema([pa.field(name, _LIST, nullable=False) for name in names])
        with pq.ParquetWriter(
            tokens, schema, compression="none", use_dictionary=False, write_statistics=False
        ) as writer:
            for columns in _row_groups(shard, pages):
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))

    def open(self, uri: str, shard: Shard, dtype: np.dtype[Any], mapped: bool) -> TokenFile:
        return _ParquetTokens(storage.File(uri, shard.bytes), shard.tokens)
