"""Part files: documents sorted by key, in the job's work folder.

A part is its fences, its entries, its documents' ids and its tokens, in that order. The fences give
the first entry in each of 1,024 equal cells of the part's key range, so that a narrower range can
be read without the rest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from itertools import chain

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.hashing import KEYS, fingerprint
from tokenbeam.core.ragged import Array, Ragged, bounds_of
from tokenbeam.writer.job import Job

ENTRY = np.dtype(
    [
        ("key", "<u8"),
        ("content", "<i8"),  # in a collection: the half of its content's hash that is not the key
        ("row", "<i8"),
        ("start", "<u4"),  # of its tokens, among the part's
        ("length", "<i4"),
        ("source", "<i4"),
        ("bytes", "<i4"),
        ("id_start", "<u4"),
        ("id_length", "<i4"),
    ]
)
CELL_BITS = 10
_FENCE_BYTES = 4 * ((1 << CELL_BITS) + 1)
DOCUMENT_COST = 48  # a document's entries and pieces take as much memory as this many tokens


class Part(msgspec.Struct, gc=False):
    """Its keys all begin with the `depth` bits of `prefix`. Unshuffled, it is in input order."""

    name: str
    split: str
    documents: int
    tokens: int
    id_bytes: int
    size: int
    checksum: str
    key_sum: int
    depth: int = 0
    prefix: int = 0
    order: tuple[int, int] = (0, 0)  # of its first document in the input
    row_base: int = 0  # lines of its file before its unit
    position: int = 0  # unshuffled: the cost of the parts before it
    ingredient: int | None = None
    is_checkpoint: bool = False  # a later run may resume from it
    dropped: int = 0  # entries that no longer count, in `documents` or anywhere else
    dropped_name: str = ""  # of the file with their numbers

    @property
    def cost(self) -> int:
        return self.tokens + DOCUMENT_COST * self.documents

    @property
    def ids_at(self) -> int:
        return _FENCE_BYTES + (self.documents + self.dropped) * ENTRY.itemsize

    @property
    def tokens_at(self) -> int:
        return self.ids_at + self.id_bytes


def part_uri(job: Job, name: str) -> str:
    return f"{job.work}/parts/{name}"


def key_order(entries: Array) -> Array:
    """By key, then by content, file and row."""
    keys = np.ascontiguousarray(entries["key"])
    order = np.argsort(keys)
    ordered = keys[order]
    if (ordered[1:] == ordered[:-1]).any():
        return np.lexsort((entries["row"], entries["source"], entries["content"], keys))
    return order


def key_sum(keys: Array) -> int:
    """The same for any order of the same documents, and another if one is lost or doubled."""
    return int((keys >> np.uint64(32)).sum())


def _cells(keys: Array, depth: int) -> Array:
    return (keys << np.uint64(depth) >> np.uint64(64 - CELL_BITS)).astype(np.int64)


def write_part(
    job: Job,
    name: str,
    split: str,
    entries: Array,
    tokens_of: Callable[[Array], Iterable[Array]],
    document_ids: Ragged | None,
    depth: int = 0,
) -> Part:
    """`tokens_of` gives the tokens of the documents with some numbers, in blocks."""
    order = key_order(entries) if job.layout.shuffle else np.arange(len(entries))
    entries = entries.take(order)
    entries["start"] = bounds_of(entries["length"])[:-1]
    id_bytes = np.zeros(0, np.uint8)
    if document_ids is not None:
        ordered = document_ids.take(order)
        entries["id_start"], entries["id_length"] = ordered.bounds[:-1], ordered.lengths
        id_bytes = ordered.values
    fences = bounds_of(np.bincount(_cells(entries["key"], depth), minlength=1 << CELL_BITS))
    head = (fences.astype("<u4"), entries.view(np.uint8), id_bytes)

    def write() -> storage.Digest:
        # Not synced: parts that outlive their run are checked before they are used again.
        return storage.write(part_uri(job, name), chain(head, tokens_of(order)), durable=False)

    digest = storage.retry(write)
    return Part(
        name=name,
        split=split,
        documents=len(entries),
        tokens=int(entries["length"].sum(dtype=np.int64)),
        id_bytes=len(id_bytes),
        size=digest.size,
        checksum=digest.checksum,
        key_sum=key_sum(entries["key"]),
        depth=depth,
        prefix=int(entries["key"][0]) >> (64 - depth),
    )


@functools.lru_cache(2048)
def _fences(uri: str, checksum: str) -> Array:
    return np.frombuffer(storage.read(uri, 0, _FENCE_BYTES), "<u4")


def drop_entries(job: Job, part: Part, numbers: Array, entries: Array) -> Part:
    """A whole part without these entries of it, whose numbers ascend. Its file stays as it is."""
    data = numbers.astype("<u4").tobytes()
    name = f"{part.name}-{fingerprint(data)}"
    storage.write_all(part_uri(job, name), data, durable=False)
    return msgspec.structs.replace(
        part,
        documents=part.documents - len(entries),
        tokens=part.tokens - int(entries["length"].sum(dtype=np.int64)),
        key_sum=part.key_sum - key_sum(entries["key"]),
        dropped=len(entries),
        dropped_name=name,
    )


@functools.lru_cache(128)
def _dropped(uri: str, count: int) -> Array:
    return np.frombuffer(storage.read(uri, 0, 4 * count), "<u4")


def read_entries(job: Job, part: Part, low: int = 0, high: int = KEYS - 1) -> Array:
    """The entries with keys from `low` to `high`, which must lie within the part's range."""
    uri, first, stop = part_uri(job, part.name), 0, part.documents + part.dropped
    narrower = high - low + 1 < KEYS >> part.depth
    if narrower:
        cells = _cells(np.array([low, high], np.uint64), part.depth)
        first, stop = _fences(uri, part.checksum)[cells + np.array([0, 1])].tolist()
    entries = np.empty(stop - first, ENTRY)
    storage.read_into(uri, _FENCE_BYTES + first * ENTRY.itemsize, entries.view(np.uint8).data)
    entries["row"] += part.row_base
    if part.dropped:
        numbers = _dropped(part_uri(job, part.dropped_name), part.dropped)
        entries = np.delete(entries, numbers[slice(*numbers.searchsorted([first, stop]))] - first)
    if narrower:
        keys = entries["key"]
        start = np.searchsorted(keys, np.uint64(low))
        return entries[start : np.searchsorted(keys, np.uint64(high), "right")]
    return entries
