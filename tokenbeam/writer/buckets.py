"""Buckets: stretches of a split's final order that fit in memory.

Their bounds depend on the split's documents alone, and not on the parts that happen to hold them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.hashing import KEYS
from tokenbeam.core.ragged import Array, Ragged, bounds_of, copy_ranges, view_ranges
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import (
    DOCUMENT_COST,
    Part,
    key_order,
    part_uri,
    read_entries,
    write_part,
)

BUCKET_COST = 1 << 25  # best-fit packs a bucket at a time, so this is part of its output


class Bucket(msgspec.Struct):
    """The keys from `low` to `high` or, unshuffled, the documents that start at those costs."""

    split: str
    parts: list[Part]
    low: int = 0
    high: int = KEYS - 1
    start: int = 0  # once surveyed: its token position in the split
    tokens: int = 0  # and its length, with padding


def depth_for(cost: int) -> int:
    """How many times a key range must be halved for its share of this cost to fit in a bucket."""
    return max(0, (cost - 1) // BUCKET_COST).bit_length()


def key_buckets(parts: list[Part], depth: int) -> list[Bucket]:
    """Buckets of this depth over the ranges of the parts, which share a split and a depth."""
    groups = defaultdict(list)
    for part in parts:
        groups[part.prefix].append(part)
    width, count = KEYS >> depth, 1 << (depth - parts[0].depth)
    return [
        Bucket(parts[0].split, groups[prefix], n * width, (n + 1) * width - 1)
        for prefix in sorted(groups)
        for n in range(prefix * count, (prefix + 1) * count)
    ]


def split_buckets(parts: list[Part], shuffled: bool) -> list[Bucket]:
    if shuffled:
        return key_buckets(parts, depth_for(sum(part.cost for part in parts)))
    groups, position = defaultdict(list), 0
    for part in sorted(parts, key=lambda part: part.order):
        for n in range(position // BUCKET_COST, (position + part.cost - 1) // BUCKET_COST + 1):
            groups[n].append(msgspec.structs.replace(part, position=position))
        position += part.cost
    return [
        Bucket(parts[0].split, group, n * BUCKET_COST, (n + 1) * BUCKET_COST - 1)
        for n, group in groups.items()
    ]


class LoadedBucket:
    """A bucket's entries, in order. Ids and tokens are fetched on demand, a request a part."""

    def __init__(self, job: Job, bucket: Bucket) -> None:
        self._job, self._parts = job, bucket.parts

        def read(part: Part) -> Array:
            if job.layout.shuffle:
                return read_entries(job, part, bucket.low, bucket.high)
            entries = read_entries(job, part)
            costs = part.position + bounds_of(entries["length"] + DOCUMENT_COST)[:-1]
            return entries[(costs >= bucket.low) & (costs <= min(bucket.high, costs[-1]))]

        found = storage.map_requests(job.work, read, bucket.parts)
        self.entries = np.concatenate(found)
        self._owners = np.repeat(np.arange(len(found)), [len(entries) for entries in found])
        if job.layout.shuffle:
            self.keep(key_order(self.entries))

    def keep(self, numbers: Array) -> None:
        self.entries, self._owners = self.entries.take(numbers), self._owners[numbers]

    def _fetch(
        self,
        section: Callable[[Part], int],
        dtype: np.dtype[Any],
        owners: Array,
        starts: Array,
        lengths: Array,
        room: int = 0,
    ) -> tuple[Array, Array]:
        """Reads the span of each part that holds these ranges. Returns that, and their starts."""
        starts = starts.astype(np.int64)
        lows = np.full(len(self._parts), np.iinfo(np.int64).max)
        highs = np.zeros(len(self._parts), np.int64)
        np.minimum.at(lows, owners, starts)
        np.maximum.at(highs, owners, starts + lengths)
        bounds = bounds_of(np.maximum(highs - lows, 0))
        values = np.empty(bounds[-1] + room, dtype)

        def read(n: int) -> None:
            part = self._parts[n]
            at = section(part) + int(lows[n]) * dtype.itemsize
            storage.read_into(
                part_uri(self._job, part.name), at, values[bounds[n] : bounds[n + 1]].data
            )

        storage.map_requests(self._job.work, read, np.flatnonzero(highs > lows).tolist())
        return values, starts + (bounds[:-1] - lows)[owners]

    def tokens(self, numbers: Array | slice, room: int = 0) -> tuple[Array, Array]:
        """A buffer with these documents' tokens and `room` more, and where each starts in it."""
        starts, lengths = self.entries["start"][numbers], self.entries["length"][numbers]
        dtype, owners = self._job.part_dtype, self._owners[numbers]
        return self._fetch(lambda part: part.tokens_at, dtype, owners, starts, lengths, room)

    def document_ids(self) -> Ragged | None:
        if self._job.id_field is None:
            return None
        lengths = self.entries["id_length"]
        given = np.flatnonzero(lengths)
        starts, owners = self.entries["id_start"][given], self._owners[given]
        values, starts = self._fetch(
            lambda p: p.ids_at, np.dtype("u1"), owners, starts, lengths[given]
        )
        return Ragged(copy_ranges(values, starts, lengths[given]).values, bounds_of(lengths))

    def write_part(self, name: str, depth: int) -> Part:
        """Writes the documents as one new part."""
        tokens, items = view_ranges(*self.tokens(slice(None)), self.entries["length"])

        def tokens_of(order: Array) -> Iterator[Array]:
            return tokens.blocks(items[order])

        split, document_ids = self._parts[0].split, self.document_ids()
        return write_part(self._job, name, split, self.entries, tokens_of, document_ids, depth)
