"""Checks one shard against its index files, on a single read."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokenbeam import storage
from tokenbeam.core import monitor
from tokenbeam.core.hashing import scramble
from tokenbeam.core.masks import TRAINED, TURN_END, is_trained
from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.dataset.checksums import check_digest, check_file, check_size
from tokenbeam.dataset.reader import Dataset
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats import index
from tokenbeam.formats.base import ShardInfo

_BLOCK_TOKENS = 1 << 20


class Check(msgspec.Struct):
    """One shard to check, and what came of it."""

    folder: str
    split: str
    shard: int
    sources: int  # how many files the dataset was made from
    problem: str | None = None
    padding: int = 0
    text_bytes: int = 0
    trained_tokens: int = 0
    links: int = 0  # see `_unmatched_links`


class _ExpectedMarkers(NamedTuple):
    """The token positions at which an index file puts markers, in order, and their ids."""

    positions: Array
    ids: Array

    def are_in(self, block: Array, start: int) -> bool:
        """Whether a block of tokens that begins at `start` has those that fall within it."""
        first, stop = self.positions.searchsorted([start, start + len(block)])
        return bool((block[self.positions[first:stop] - start] == self.ids[first:stop]).all())


def _blocks(dataset: Dataset, number: int) -> Iterator[Array]:
    """A shard's tokens. Its checksum, and its header, are checked on the same read."""
    manifest, shard = dataset.manifest, dataset.shards[number]
    format = dataset.format_of(number)
    start, stop = dataset.shard_starts[number : number + 2]
    if not format.is_flat:
        check_file(dataset.folder, shard)
        for at in range(start, stop, _BLOCK_TOKENS):
            yield dataset.tokens(at, min(at + _BLOCK_TOKENS, stop))
        return
    file, digest = check_size(dataset.folder, shard), storage.Digest()

    def lengths() -> Array:
        index_number, _ = dataset.piece_at(start)
        return np.diff(dataset.pieces(index_number).bounds)

    header = format.header(
        ShardInfo(
            tokens=shard.tokens, dtype=dataset.dtype, layout=manifest.options, lengths=lengths
        )
    )
    fits = len(header) + shard.tokens * dataset.dtype.itemsize == file.size
    if not fits or storage.read(file.uri, 0, len(header)) != header:
        raise TokenbeamError(
            f"{file.uri}: its header or size is wrong for {shard.tokens:,} tokens."
        )
    digest.update(header)
    for block in storage.read_blocks(file, len(header)):
        digest.update(block)
        yield np.frombuffer(block, dataset.dtype)
    check_digest(file, digest, shard)


def _read_columns(dataset: Dataset, number: int) -> dict[str, Array]:
    """An index file's numbers. Without rows, each piece is a whole document."""
    file, has_rows = dataset.indexes[number], bool(dataset.manifest.options.seq_len)
    try:
        table = index.read_index(dataset.folder, file)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the system failed, and the file may be sound
            raise
        raise TokenbeamError(f"{dataset.folder}/{file.path} cannot be read: {error}") from error
    wanted = index.schema(has_rows, has_ids="id" in table.schema.names)
    is_as_wanted = table.schema.names == wanted.names and table.schema.types == wanted.types
    has_nulls = any(column.null_count for column in table.columns)
    if has_nulls or not is_as_wanted:
        raise TokenbeamError(f"{dataset.folder}/{file.path} has the wrong columns.")
    whole = {"offset": np.zeros(len(table), np.int32), "next": np.full(len(table), -1)}
    return whole | {name: from_arrow(table[name]) for name in wanted.names if name != "id"}


def _unmatched_links(pieces: dict[str, Array], starts: Array) -> int:
    """The sum of a hash of each link that leaves a piece, less that of each that one expects.

    Over a split it is zero if every later piece of a document is linked to once, by the piece that
    ends where it begins. Links then lead forward within a document, and so never in a circle.
    """

    def hashed(chosen: Array, positions: Array, offsets: Array) -> int:
        hashes = scramble(positions[chosen])
        for column in (offsets, pieces["source"], pieces["row"]):
            hashes = scramble(hashes ^ scramble(column[chosen]))
        return int(hashes.sum())

    leaving = hashed(pieces["next"] >= 0, pieces["next"], pieces["offset"] + pieces["length"])
    expected = hashed(pieces["offset"] != 0, starts, pieces["offset"])
    return leaving - expected


def _check_mask(dataset: Dataset, number: int, pieces: dict[str, Array], bounds: Array) -> int:
    """Checks the mask that goes with an index file, and returns its count of trained tokens."""
    flags, starts = dataset.flags(int(bounds[0]), int(bounds[-1])), bounds[:-1] - bounds[0]
    some, every = (op.reduceat(flags, starts) for op in (np.bitwise_or, np.bitwise_and))
    is_padding = pieces["source"] < 0
    is_plain = (some == TRAINED) & (every == TRAINED)
    is_whole = (pieces["offset"] == 0) & (pieces["next"] < 0)
    ends_turn = flags[starts + pieces["length"] - 1] & TURN_END > 0
    is_conversation = is_whole & ends_turn & (some == TRAINED | TURN_END)
    if not np.where(is_padding, some == 0, is_plain | is_conversation).all():
        path = dataset.indexes[number].path
        raise TokenbeamError(f"{dataset.folder}/{path} is at odds with its mask.")
    return int(np.count_nonzero(is_trained(flags)))


def _check_index(dataset: Dataset, number: int, check: Check) -> _ExpectedMarkers:
    """Checks one index file on its own, and adds it to the totals of `check`."""
    file, pieces = dataset.indexes[number], _read_columns(dataset, number)
    lengths, offsets = pieces["length"], pieces["offset"]
    bounds = dataset.index_starts[number] + bounds_of(lengths)
    is_text = pieces["source"] >= 0
    is_first = is_text & (offsets == 0)
    is_last = is_text & (pieces["next"] < 0)

    totals_agree = is_first.sum() == file.documents and bounds[-1] - bounds[0] == file.tokens
    document_lengths = (offsets + lengths)[is_last]
    has_empty = (lengths < 1).any() or (
        document_lengths <= dataset.manifest.marker_counts.total
    ).any()
    has_stray_padding = dataset.manifest.options.packing != "best-fit" and not is_text.all()
    if not totals_agree or has_empty or has_stray_padding:
        raise TokenbeamError(f"{dataset.folder}/{file.path} is at odds with its shard's totals.")
    if pieces["source"].max() >= check.sources:
        raise TokenbeamError(f"{dataset.folder}/{file.path} names a source that is not listed.")

    check.padding += int(lengths[~is_text].sum(dtype=np.int64))
    check.text_bytes += int(pieces["bytes"][is_first].sum(dtype=np.int64))
    check.links += _unmatched_links(pieces, bounds[:-1])
    if dataset.manifest.options.train_on:
        check.trained_tokens += _check_mask(dataset, number, pieces, bounds)
    return _markers_at(dataset, firsts=bounds[:-1][is_first], lasts=bounds[1:][is_last] - 1)


def _markers_at(dataset: Dataset, firsts: Array, lasts: Array) -> _ExpectedMarkers:
    """Takes the positions of documents' first tokens, and those of their last."""
    info, counts = dataset.manifest.tokenizer, dataset.manifest.marker_counts
    if not counts.before:
        firsts = firsts[:0]
    if not counts.after:
        lasts = lasts[:0]
    # A marker that the manifest does not name gets an id that no token has.
    bos, eos = (-1 if id is None else id for id in (info.bos_id, info.eos_id))
    positions = np.concatenate([firsts, lasts])
    ids = np.repeat([bos, eos], [len(firsts), len(lasts)])
    order = np.argsort(positions, kind="stable")
    return _ExpectedMarkers(positions[order], ids[order])


def _first_outside(block: Array, vocab_size: int) -> int | None:
    """The place of the first id that is outside the vocabulary."""
    unsigned = block.view(f"u{block.itemsize}")  # in which negative ids are very large
    return int(np.argmax(unsigned >= vocab_size)) if unsigned.max() >= vocab_size else None


def check_shard(dataset: Dataset, check: Check) -> None:
    """Adds the shard to the totals of `check`, or raises its first problem."""
    shard, shard_start = dataset.shards[check.shard], dataset.shard_starts[check.shard]
    uri, vocab_size = f"{dataset.folder}/{shard.path}", dataset.manifest.tokenizer.vocab_size
    for sidecar in (*shard.sidecars, *shard.masks):
        check_file(dataset.folder, sidecar)

    index_number = dataset.index_starts.index(shard_start)
    markers = _check_index(dataset, index_number, check)
    meter = monitor.Meter("verify")
    # A problem waits until the whole shard is read, since a wrong checksum would explain it.
    problem = None
    start = shard_start
    for block in _blocks(dataset, check.shard):
        stop = start + len(block)
        if not problem and (i := _first_outside(block, vocab_size)) is not None:
            place = start + i - shard_start
            problem = (
                f"{uri}: token {place:,} is {block[i]}, outside the vocabulary of {vocab_size:,}."
            )
        while True:  # over the index files that describe this block
            if not problem and not markers.are_in(block, start):
                path = dataset.indexes[index_number].path
                problem = f"{uri} has no marker where its index, {path}, puts a document's edge."
            if dataset.index_starts[index_number + 1] >= stop:
                break
            index_number += 1
            markers = _check_index(dataset, index_number, check)
        start = stop
        meter.add(len(block), len(block))
    meter.add(0, 0, flush=True)
    if problem:
        raise TokenbeamError(problem)
