"""Parquet with an `input_ids` column, for `datasets`, cramming and MaxText."""

import bisect
import functools
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam import storage
from tokenbeam.core.manifest import Shard
from tokenbeam.core.ragged import Array, bounds_of, from_arrow, to_arrow
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats.base import Format, Page, ShardInfo, TokenFile

_GROUP_TOKENS = 1 << 18
_LIST = pa.list_(pa.field("element", pa.int32(), nullable=False))


def _lists(values: Array, bounds: Array) -> pa.Array:
    offsets = to_arrow((bounds - bounds[0]).astype(np.int32))
    return pa.ListArray.from_arrays(offsets, to_arrow(values), type=_LIST)


class _Tokens:
    """Hands out a page's tokens in any amounts, and keeps the rest for the next page."""

    def __init__(self) -> None:
        self.held: list[Array] = []
        self.blocks: Iterator[Array] = iter(())

    def take(self, count: int) -> Array:
        while sum(map(len, self.held)) < count:
            self.held.append(next(self.blocks))
        tokens = self.held[0] if len(self.held) == 1 else np.concatenate(self.held)
        self.held = [tokens[count:]] if count < len(tokens) else []
        return tokens[:count]


def _row_groups(shard: ShardInfo, pages: Iterator[Page]) -> Iterator[list[pa.Array]]:
    tokens, row = _Tokens(), shard.layout.seq_len
    for page in pages:
        tokens.blocks, lengths = iter(page.blocks()), from_arrow(page.index["length"])
        pieces = bounds_of(lengths)
        bounds = np.arange(0, sum(map(len, tokens.held)) + pieces[-1] + 1, row) if row else pieces
        cuts = np.searchsorted(bounds, np.arange(0, bounds[-1], _GROUP_TOKENS))
        cuts = np.unique([*cuts, len(bounds) - 1])
        if shard.layout.packing == "best-fit":  # whose pages are whole rows
            is_text = from_arrow(page.index["source"]) >= 0
            lengths, firsts = lengths[is_text], np.searchsorted(pieces[:-1][is_text], bounds)
        for a, b in pairwise(cuts):
            columns = [_lists(tokens.take(bounds[b] - bounds[a]), bounds[a : b + 1])]
            if shard.layout.packing == "best-fit":
                columns.append(_lists(lengths[firsts[a] : firsts[b]], firsts[a : b + 1]))
            yield columns
        tokens.held += tokens.blocks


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
        return f"data/{prefix and prefix + '-'}{split}-{number:05d}-of-{count:05d}.parquet"

    def write(
        self, shard: ShardInfo, pages: Iterator[Page], tokens: storage.Sink, *sidecars: storage.Sink
    ) -> None:
        names = ["input_ids", *["seq_lengths"] * (shard.layout.packing == "best-fit")]
        schema = pa.schema([pa.field(name, _LIST, nullable=False) for name in names])
        with pq.ParquetWriter(
            tokens, schema, compression="none", use_dictionary=False, write_statistics=False
        ) as writer:
            for columns in _row_groups(shard, pages):
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))

    def open(self, uri: str, shard: Shard, dtype: np.dtype[Any], mapped: bool) -> TokenFile:
        return _ParquetTokens(storage.File(uri, shard.bytes), shard.tokens)
