"""Writes shards and their indexes from the buckets that they span."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam import storage
from tokenbeam.core import masks, monitor
from tokenbeam.core.manifest import IndexFile, Shard, Stored
from tokenbeam.core.ragged import Array, Ragged, bounds_of, from_arrow, to_arrow, view_ranges
from tokenbeam.dataset.paths import (
    WORK,
    index_path,
    mask_paths,
    remainder_path,
    shard_path,
    sidecar_paths,
)
from tokenbeam.formats import BARE, index
from tokenbeam.formats.base import Page, ShardInfo
from tokenbeam.writer import output
from tokenbeam.writer.buckets import Bucket, LoadedBucket
from tokenbeam.writer.job import Job
from tokenbeam.writer.packing import clip, lay_out
from tokenbeam.writer.parts import key_sum


class Segment(msgspec.Struct):
    """A shard, a piece of a split's single file or, without a number, the split's remainder."""

    split: str
    number: int | None
    count: int
    start: int
    stop: int
    identity: str  # changes with anything that would change its bytes

    def receipt(self, job: Job) -> str:
        return f"{job.work}/shards/{self.identity}.json"

    @property
    def piece(self) -> str:
        """Where it waits to be joined with the others. It must be in the output's store."""
        return f"{WORK}/pieces/{self.identity}"


class Written(msgspec.Struct):
    """A segment's files, and totals that were taken from what went into them."""

    shard: Shard
    crc: int
    text_bytes: int
    padding: int
    key_sum: int
    trained_tokens: int


class _PackedBucket:
    """A bucket laid out. Fetches the tokens between two positions of the split on demand."""

    def __init__(self, job: Job, bucket: Bucket, start: int, stop: int) -> None:
        self.bucket, self._job, self._range = bucket, job, (start, stop)
        self._contents = LoadedBucket(job, bucket)
        self._pieces = lay_out(self._contents.entries, job.layout)
        self._bounds = bounds_of(self._pieces["length"])
        self._held: tuple[Array, Array] | None = None
        self._document_ids: Ragged | None = None

    def release(self) -> None:
        """Frees its memory for the next bucket, even if a format still holds one of its pages."""
        del self._held, self._contents, self._pieces, self._bounds, self._document_ids

    def _clip(self, start: int, stop: int) -> Array:
        return clip(self._pieces, self._bounds, start - self.bucket.start, stop - self.bucket.start)

    def _tokens(self) -> tuple[Array, Array]:
        """A buffer that ends in padding, and each needed document's start in it."""
        if self._held is None:
            pieces = self._clip(*self._range)
            is_padding = pieces["document"] < 0
            needed, room = pieces["document"][~is_padding], int(pieces["length"][is_padding].sum())
            starts = np.zeros(len(self._contents.entries), np.int64)
            values, starts[needed] = self._contents.tokens(needed, room)
            if room and self._job.pad:
                values[-room:] = self._job.pad.id
                if self._job.layout.train_on:
                    values[-room:] = masks.folded(values[-room:], np.zeros(room, np.uint8))
            self._held = values, starts
        return self._held

    def _values(self, pieces: Array) -> Iterator[Array]:
        """As the parts have them."""
        values, starts = self._tokens()
        starts, is_padding = starts[pieces["document"]] + pieces["offset"], pieces["document"] < 0
        starts[is_padding] = len(values) - bounds_of(pieces["length"][is_padding])[1:]
        view, items = view_ranges(values, starts, pieces["length"])
        return view.blocks(items)

    def mask(self, start: int, stop: int) -> Array:
        return np.concatenate(list(map(masks.mask_of, self._values(self._clip(start, stop)))))

    def _blocks(self, pieces: Array) -> Iterator[Array]:
        meter = monitor.Meter("write")
        for block in self._values(pieces):
            ids = masks.ids_of(block) if self._job.layout.train_on else block
            yield ids.astype(self._job.dtype, copy=False)
            meter.add(len(block), len(block))
        meter.add(0, 0, flush=True)

    def page(self, start: int, stop: int, schema: pa.Schema) -> Page:
        pieces = self._clip(start, stop)
        documents, is_text = pieces["document"], pieces["document"] >= 0
        entries = self._contents.entries
        columns = {
            "length": pieces["length"],
            "source": np.where(is_text, entries["source"][documents], -1),
            "row": np.where(is_text, entries["row"][documents], 0),
            "bytes": np.where(is_text, entries["bytes"][documents], 0),
            "offset": pieces["offset"],
            "next": np.where(pieces["next"] < 0, -1, pieces["next"] + self.bucket.start),
        }
        arrays = [to_arrow(columns[name]) for name in schema.names if name != "id"]
        if self._document_ids is None:
            self._document_ids = self._contents.document_ids()
        if self._document_ids is not None:  # with an empty one for padding
            ids = Ragged(
                self._document_ids.values,
                np.append(self._document_ids.bounds, self._document_ids.bounds[-1]),
            )
            ids = ids.take(np.where(is_text, documents, len(entries)))
            arrays.append(ids.binary(pa.large_string()))
        table = pa.Table.from_arrays(arrays, schema=schema)
        return Page(table, entries["key"][documents], functools.partial(self._blocks, pieces))


class ShardWriter:
    """Writes neighbouring segments, which share the reading of their buckets."""

    def __init__(self, job: Job, segments: list[Segment], buckets: list[Bucket]) -> None:
        self._job, self._buckets = job, buckets
        self._range = (segments[0].start, segments[-1].stop)
        self._schema = index.schema(bool(job.layout.seq_len), bool(job.id_field))
        self._packed: _PackedBucket | None = None

    def _packed_buckets(self, segment: Segment) -> Iterator[_PackedBucket]:
        for bucket in self._buckets:
            if bucket.start < segment.stop and segment.start < bucket.start + bucket.tokens:
                if self._packed is None or self._packed.bucket is not bucket:
                    previous, self._packed = self._packed, None
                    if previous:
                        previous.release()
                    self._packed = _PackedBucket(self._job, bucket, *self._range)
                yield self._packed

    def write(self, segment: Segment) -> Written:
        job, split, number = self._job, segment.split, segment.number
        if number is None:
            format, path = BARE, remainder_path(split)
        else:
            format = job.format.for_layout(job.layout)
            path = shard_path(job.layout, split, number, segment.count)
        own = [index_path(split, number), *mask_paths(job.layout, split, number)]
        others = [*own, *sidecar_paths(format, job.layout, path)]
        totals = np.zeros(4, np.int64)  # documents, tokens, their text's bytes, and padding
        key_sums: list[int] = []
        trained_tokens: list[int] = []

        def page_of(packed: _PackedBucket) -> Page:
            return packed.page(segment.start, segment.stop, self._schema)

        def lengths() -> Array:
            pages = map(page_of, self._packed_buckets(segment))
            return np.concatenate([from_arrow(page.index["length"]) for page in pages])

        def indexed(
            writer: pq.ParquetWriter,
            mask_sinks: list[storage.Sink],
            mask_sidecars: list[storage.Sink],
        ) -> Iterator[Page]:
            for packed in self._packed_buckets(segment):
                page = page_of(packed)
                writer.write_table(page.index)
                for sink in mask_sinks:
                    sink.write(mask := packed.mask(segment.start, segment.stop))
                    trained = masks.is_trained(mask)
                    trained_tokens.append(int(np.count_nonzero(trained)))
                    page.trained = trained if job.layout.is_masked else None
                for sink in mask_sidecars:
                    sink.write(trained.view(np.uint8))
                firsts = index.starts_document(page.index)
                length, source, size = (
                    from_arrow(page.index[c]) for c in ("length", "source", "bytes")
                )
                totals[:] += [
                    firsts.sum(),
                    length.sum(),
                    size[firsts].sum(),
                    length[source < 0].sum(),
                ]
                key_sums.append(key_sum(page.keys[firsts]))
                yield page

        size = segment.stop - segment.start
        info = ShardInfo(size, job.dtype, job.layout, lengths, job.origin.sources)
        with (
            output.create(job, [segment.piece if format.single_file else path, *others]) as files,
            index.writer(files[1], self._schema) as writer,
        ):
            main, *sinks = files
            masks_at = len(own) + len(format.sidecars(path, job.layout))
            sidecars, mask_sidecars = sinks[len(own) : masks_at], sinks[masks_at:]
            for sink in mask_sidecars:
                sink.write(format.mask_header(info))
            format.write(info, indexed(writer, sinks[1 : len(own)], mask_sidecars), main, *sidecars)

        documents, tokens, text_bytes, padding = totals.tolist()
        digest = sinks[0].digest
        indexes = [IndexFile(others[0], digest.size, digest.checksum, documents, tokens)]
        stored = [Stored.of(other, sink.digest) for other, sink in zip(others, sinks)]
        shard = Shard(path, main.digest.size, main.digest.checksum, documents, tokens, indexes)
        shard.masks, shard.sidecars = stored[1 : len(own)], stored[len(own) :]
        written = Written(
            shard, main.digest.crc, text_bytes, padding, sum(key_sums), sum(trained_tokens)
        )
        storage.write_all(segment.receipt(job), msgspec.json.encode(written), durable=False)
        return written
