"""Megatron-Bridge's packed Parquet, for fine-tuning: a pack of sequences a row.

Its `loss_mask` is shifted: entry i says whether token i + 1 is trained. It pads by itself, and
would take our padding for a sequence. So that is left out, and the footer says how to put it back.
"""

import glob
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest, Shard
from tokenbeam.core.masks import NO_LOSS
from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.formats.base import Format, Page, ShardInfo, TokenFile
from tokenbeam.formats.parquet import ParquetTokens
from tokenbeam.formats.parquet_rows import RowGroup, groups_of, list_of, lists
from tokenbeam.formats.recipes import SEQ_LEN, has_shards, literal, main_split

_COLUMNS = {"input_ids": pa.int32(), "loss_mask": pa.int8(), "seq_start_id": pa.int32()}
_SCHEMA = pa.schema([pa.field(name, list_of(kind), False) for name, kind in _COLUMNS.items()])
_ROW, _PAD = b"tokenbeam.seq_len", b"tokenbeam.pad_id"


def _packs(group: RowGroup) -> pa.RecordBatch:
    # No piece's first token has a label, so after the shift no piece's last has a loss.
    loss_mask = np.roll(group.labels() != NO_LOSS, -1).astype(np.int8)
    lengths, is_sequence = np.diff(group.piece_bounds), ~group.is_padding
    kept = np.repeat(is_sequence, lengths)
    firsts = np.searchsorted(group.piece_bounds[:-1][is_sequence], group.row_bounds)
    bounds = bounds_of(lengths[is_sequence])
    row_bounds = bounds[firsts]
    starts = bounds[:-1] - np.repeat(row_bounds[:-1], np.diff(firsts))
    columns = [
        lists(group.tokens[kept], row_bounds),
        lists(loss_mask[kept], row_bounds),
        lists(starts.astype(np.int32), firsts),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)


class _PaddedTokens(ParquetTokens):
    def _number(self, key: bytes) -> int:
        return int(self._footer.metadata.get(key, 0))

    def _count(self, group: pq.RowGroupMetaData) -> int:
        row = self._number(_ROW)
        return int(group.num_rows * row) if row else super()._count(group)

    def _tokens(self, rows: pa.ChunkedArray) -> Array:
        tokens, row = super()._tokens(rows), self._number(_ROW)
        if not row:
            return tokens
        lengths = from_arrow(pa.chunked_array([chunk.value_lengths() for chunk in rows.chunks]))
        padded = np.full((len(rows), row), self._number(_PAD), tokens.dtype)
        padded[np.arange(row) < lengths[:, None]] = tokens
        padded.flags.writeable = False
        return padded.ravel()


class MegatronBridge(Format):
    trainer = "Megatron-Bridge"
    claims = r"[^/]+/[^/]*\.idx\.parquet"
    reads_buckets = False
    takes_mask = True
    is_flat = False

    def dtype(self, vocab_size: int) -> str:
        return "int32"

    def notes(self, manifest: Manifest) -> list[str]:
        if manifest.options.seq_len:
            return []
        return [
            "Each pack is one document, and Megatron-Bridge fails on one that is longer than its "
            "seq_length. With --seq-len, packs are full and none is too long."
        ]

    def recipe(self, manifest: Manifest, folder: str) -> list[str]:
        length, has_val = manifest.options.seq_len or SEQ_LEN, has_shards(manifest, "val")
        splits = {"train": main_split(manifest.splits)}
        if has_val:
            splits["val"] = "val"
        patterns = {
            key: f"{glob.escape(folder)}/{name}/*.idx.parquet" for key, name in splits.items()
        }
        return [
            "from megatron.bridge.data.builders import GPTSFTDatasetConfig",
            "from megatron.bridge.data.packing import PackedSequenceSpecs",
            "",
            "dataset = GPTSFTDatasetConfig(",
            f"    dataset_root={literal(folder)},",
            f"    seq_length={length},",
            "    enable_offline_packing=True,",
            "    offline_packing_specs=PackedSequenceSpecs(",
            f"        packed_sequence_size={length},",
            *(f"        packed_{key}_data_path={literal(one)}," for key, one in patterns.items()),
            "    ),",
            f"    do_validation={has_val},",
            "    do_test=False,",
            ")",
        ]

    def path(self, prefix: str, split: str, number: int, count: int) -> str:
        return f"{split}/{prefix}_{number:05d}.idx.parquet"

    def write(
        self, shard: ShardInfo, pages: Iterator[Page], tokens: storage.Sink, *sidecars: storage.Sink
    ) -> None:
        footer = {_ROW: str(shard.layout.seq_len or 0)}
        with pq.ParquetWriter(
            tokens, _SCHEMA, compression="zstd", use_dictionary=False, write_statistics=False
        ) as writer:
            for group in groups_of(shard.layout, pages):
                writer.write_batch(_packs(group))
                if len(padding := group.piece_bounds[:-1][group.is_padding]):
                    footer[_PAD] = str(group.tokens[padding[0]])
            writer.add_key_value_metadata(footer)

    def open(self, uri: str, shard: Shard, dtype: np.dtype[Any], mapped: bool) -> TokenFile:
        return _PaddedTokens(storage.File(uri, shard.bytes), shard.tokens)
