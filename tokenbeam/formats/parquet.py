"""Parquet with an `input_ids` column, for `Trainer`, TRL, cramming and MaxText."""

import bisect
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Shard
from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats import parquet_recipe
from tokenbeam.formats.base import Format, Page, ShardInfo, TokenFile
from tokenbeam.formats.parquet_rows import row_groups, schema_of

# `input_ids` stays plain, which is quickest to read. Bit-packing halves `labels` in less time than
# compressing them takes, and compression leaves almost nothing of `position_ids`.
_ENCODING = {"labels.list.element": "DELTA_BINARY_PACKED"}
_COMPRESSION = {"position_ids.list.element": "zstd"}


class ParquetTokens:
    def __init__(self, file: storage.File, tokens: int) -> None:
        self._file = file
        with storage.Stream(file) as stream:
            self._footer = pq.read_metadata(stream)
        groups = map(self._footer.row_group, range(self._footer.num_row_groups))
        self._starts = bounds_of(list(map(self._count, groups))).tolist()
        if self._starts[-1] != tokens:
            raise TokenbeamError(f"{file.uri} has {self._starts[-1]:,} tokens, not {tokens:,}.")

    def _count(self, group: pq.RowGroupMetaData) -> int:
        return int(group.column(0).num_values)

    def _tokens(self, rows: pa.ChunkedArray) -> Array:
        return from_arrow(pa.chunked_array([chunk.flatten() for chunk in rows.chunks]))

    def read(self, first: int, stop: int) -> Array:
        with storage.Stream(self._file) as stream:
            parquet = pq.ParquetFile(stream, metadata=self._footer, pre_buffer=False)
            table = parquet.read_row_groups(range(first, stop), ["input_ids"], use_threads=False)
        return self._tokens(table[0])

    def __getitem__(self, range: slice) -> Array:
        first = bisect.bisect_right(self._starts, range.start) - 1
        stop = bisect.bisect_left(self._starts, range.stop)
        # Short reads tend to be followed by their neighbours. Long ones would flood the cache.
        tokens = _read_cached(self, first, stop) if stop - first <= 2 else self.read(first, stop)
        return tokens[range.start - self._starts[first] : range.stop - self._starts[first]]


_read_cached = functools.lru_cache(32)(ParquetTokens.read)


class Parquet(Format):
    trainer = "Trainer or TRL"
    prefix = ""
    claims = r"data/[^/]*-\d{5}-of-\d{5}\.parquet"
    takes_mask = True
    is_flat = False

    def dtype(self, vocab_size: int) -> str:
        return "int32"

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        stem = f"{prefix}-{split}" if prefix else split
        return f"data/{stem}-{number:05d}-of-{count:05d}.parquet"

    def write(
        self, shard: ShardInfo, pages: Iterator[Page], tokens: storage.Sink, *sidecars: storage.Sink
    ) -> None:
        with pq.ParquetWriter(
            tokens,
            schema_of(shard.layout),
            compression=_COMPRESSION,
            column_encoding=_ENCODING,
            use_dictionary=False,
            write_statistics=False,
        ) as writer:
            for group in row_groups(shard.layout, pages):
                writer.write_batch(group)

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        return parquet_recipe.recipe(manifest, folder)

    def open(self, uri: str, shard: Shard, dtype: np.dtype[Any], mapped: bool) -> TokenFile:
        return ParquetTokens(storage.File(uri, shard.bytes), shard.tokens)
