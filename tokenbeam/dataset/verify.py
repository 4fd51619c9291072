"""Checks a finished dataset against its manifest, and its parts against one another.

`check_dataset` looks at all but the shards. `CHECK_SHARDS` then reads each
shard with its index. What passes both can be read whole, by every reader.
"""

import contextlib
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from tokenbeam import storage
from tokenbeam.core import monitor
from tokenbeam.core.hashing import KEYS, scramble
from tokenbeam.core.manifest import MANIFEST, Manifest, Stored, read_manifest, read_sources
from tokenbeam.core.passes import Pass
from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.dataset import ownership
from tokenbeam.dataset.consistency import file_faults, manifest_faults
from tokenbeam.dataset.reader import Dataset
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats import BARE, get_format, index
from tokenbeam.formats.base import ShardInfo

_BLOCK_TOKENS = 1 << 20
_MOST_SHOWN = 30
_MOST_SOURCES = 1 << 31


class Check(msgspec.Struct):
    """One shard to check, and what came of it."""

    folder: str
    split: str
    shard: int
    sources: int  # how many files the dataset was made from
    problem: str | None = None
    padding: int = 0
    text_bytes: int = 0
    links: int = 0  # see `_unmatched_links`


def _sized(folder: str, stored: Stored) -> storage.File:
    uri = f"{folder}/{stored.path}"
    file = storage.stat(uri)
    if file is None:
        raise TokenbeamError(f"{uri} is missing.")
    if file.size != stored.bytes:
        raise TokenbeamError(f"{uri} has {file.size:,} bytes, and should have {stored.bytes:,}.")
    return file


def _compare(file: storage.File, digest: storage.Digest, stored: Stored) -> None:
    if digest.checksum != stored.checksum:
        raise TokenbeamError(f"{file.uri} is damaged: its checksum differs from the manifest's.")


def check_file(folder: str, stored: Stored) -> None:
    file = _sized(folder, stored)
    _compare(file, storage.digest_of(file), stored)


def _blocks(dataset: Dataset, number: int) -> Iterator[Array]:
    """A shard's tokens. Its checksum, and its header, are checked on the same read."""
    manifest, shard = dataset.manifest, dataset.shards[number]
    format = (
        BARE if shard is manifest.splits[dataset.split].remainder else get_format(manifest.format)
    )
    start, stop = dataset.shard_starts[number : number + 2]
    if not format.is_flat:
        check_file(dataset.folder, shard)
        for at in range(start, stop, _BLOCK_TOKENS):
            yield dataset.tokens(at, min(at + _BLOCK_TOKENS, stop))
        return
    file, digest = _sized(dataset.folder, shard), storage.Digest()

    def lengths() -> Array:
        return np.diff(dataset.pieces(dataset.piece_at(start)[0]).bounds)

    header = format.header(ShardInfo(shard.tokens, dataset.dtype, manifest.options, lengths))
    fits = len(header) + shard.tokens * dataset.dtype.itemsize == file.size
    if not fits or storage.read(file.uri, 0, len(header)) != header:
        raise TokenbeamError(
            f"{file.uri}: its header or size is wrong for {shard.tokens:,} tokens."
        )
    digest.update(header)
    for block in storage.read_blocks(file, len(header)):
        digest.update(block)
        yield np.frombuffer(block, dataset.dtype)
    _compare(file, digest, shard)


def _read_columns(dataset: Dataset, number: int) -> dict[str, Array]:
    """An index file's numbers. Without rows, each piece is a whole document."""
    file, has_rows = dataset.indexes[number], bool(dataset.manifest.options.seq_len)
    try:
        table = index.read_index(dataset.folder, file)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise TokenbeamError(f"{dataset.folder}/{file.path} cannot be read: {error}") from error
    wanted = index.schema(has_rows, "id" in table.schema.names)
    has_nulls = any(column.null_count for column in table.columns)
    if has_nulls or (table.schema.names, table.schema.types) != (wanted.names, wanted.types):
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
    return leaving - hashed(pieces["offset"] != 0, starts, pieces["offset"])


def _check_index(dataset: Dataset, number: int, check: Check) -> tuple[Array, Array]:
    """Adds one index file to the totals. Returns where it puts markers, and their ids."""
    file, pieces = dataset.indexes[number], _read_columns(dataset, number)
    lengths, offsets, is_text = pieces["length"], pieces["offset"], pieces["source"] >= 0
    bounds = dataset.index_starts[number] + bounds_of(lengths)
    is_first, is_last = is_text & (offsets == 0), is_text & (pieces["next"] < 0)
    before, after = dataset.manifest.marker_counts
    may_pad = dataset.manifest.options.packing == "best-fit"
    if (
        (is_first.sum(), bounds[-1] - bounds[0]) != (file.documents, file.tokens)
        or (lengths < 1).any()
        or (offsets + lengths <= before + after)[is_last].any()
        or not (may_pad or is_text.all())
    ):
        raise TokenbeamError(f"{dataset.folder}/{file.path} is at odds with its shard's totals.")
    if pieces["source"].max() >= check.sources:
        raise TokenbeamError(f"{dataset.folder}/{file.path} names a source that is not listed.")
    check.padding += int(lengths[~is_text].sum(dtype=np.int64))
    check.text_bytes += int(pieces["bytes"][is_first].sum(dtype=np.int64))
    check.links += _unmatched_links(pieces, bounds[:-1])

    info, nowhere = dataset.manifest.tokenizer, np.zeros(0, np.int64)
    starts = bounds[:-1][is_first] if before else nowhere
    ends = bounds[1:][is_last] - 1 if after else nowhere
    ids = [-1 if id is None else id for id in (info.bos_id, info.eos_id)]
    positions = np.concatenate([starts, ends])
    order = np.argsort(positions, kind="stable")
    return positions[order], np.repeat(ids, [len(starts), len(ends)])[order]


def _check_shard(dataset: Dataset, check: Check) -> None:
    number = check.shard
    shard, at = dataset.shards[number], dataset.shard_starts[number]
    for sidecar in shard.sidecars:
        check_file(dataset.folder, sidecar)
    uri, vocab_size = f"{dataset.folder}/{shard.path}", dataset.manifest.tokenizer.vocab_size
    described = dataset.index_starts.index(at)
    positions, ids = _check_index(dataset, described, check)
    meter, problem = monitor.Meter("verify"), None
    for block in _blocks(dataset, number):  # to the end, since a wrong checksum explains the rest
        unsigned, stop = block.view(f"u{block.itemsize}"), at + len(block)
        if unsigned.max() >= vocab_size and not problem:
            i = int(np.argmax(unsigned >= vocab_size))
            place = at + i - dataset.shard_starts[number]
            problem = (
                f"{uri}: token {place:,} is {block[i]}, outside the vocabulary of {vocab_size:,}."
            )
        while True:
            here = slice(*positions.searchsorted([at, stop]))
            if (block[positions[here] - at] != ids[here]).any() and not problem:
                path = dataset.indexes[described].path
                problem = f"{uri} has no marker where its index, {path}, puts a document's edge."
            if dataset.index_starts[described + 1] >= stop:
                break
            described += 1
            positions, ids = _check_index(dataset, described, check)
        at = stop
        meter.add(len(block), len(block))
    meter.add(0, 0, flush=True)
    if problem:
        raise TokenbeamError(problem)


def _checks(datasets: dict[str, Manifest], _: object) -> Iterator[Check]:
    for folder, manifest in datasets.items():
        sources = _MOST_SOURCES  # if their list is damaged, which `check_dataset` reports
        with contextlib.suppress(TokenbeamError, ValueError, msgspec.DecodeError):
            sources = len(read_sources(folder))
        for name, split in manifest.splits.items():
            yield from (Check(folder, name, n, sources) for n in range(len(split.stream)))


def _run_check(datasets: dict[str, Manifest], task: Check) -> Check:
    check = msgspec.structs.replace(task)
    try:
        _check_shard(Dataset(task.folder, datasets[task.folder], task.split, mapped=False), check)
    except TokenbeamError as error:
        check.problem = str(error)
    return check


def _problems(datasets: dict[str, Manifest], _: object, checks: list[Check]) -> list[str]:
    if problems := [check.problem for check in checks if check.problem]:
        return list(dict.fromkeys(problems))
    for folder, manifest in datasets.items():
        for name, split in manifest.splits.items():
            own = [check for check in checks if (check.folder, check.split) == (folder, name)]
            totals = sum(check.padding for check in own), sum(check.text_bytes for check in own)
            if totals != (split.padding, split.text_bytes):
                problems.append(f"{folder}/{MANIFEST}: the totals of {name} differ from its index.")
            if sum(check.links for check in own) % KEYS:
                problems.append(f"{folder}/index: the pieces of {name} do not link up.")
    return problems


CHECK_SHARDS: Pass[dict[str, Manifest], object] = Pass(
    "CheckShards", _checks, _run_check, _problems
)


def check_dataset(folder: str, manifest: Manifest) -> list[str]:
    """What is wrong apart from the shards. Raises if the manifest cannot even be followed."""
    refuse_damage([f"{folder}/{MANIFEST}: {fault}." for fault in manifest_faults(manifest)])

    def problem(stored: Stored) -> str | None:
        try:
            check_file(folder, stored)
        except TokenbeamError as error:
            return str(error)
        return None

    problems = list(filter(None, storage.overlapped(folder, problem, manifest.files)))
    problems = problems or [f"{folder}/{MANIFEST}: {f}." for f in file_faults(folder, manifest)]
    named = {file.path for file in manifest.stored()}
    strays = ownership.claimed_by_trainer(manifest.format, storage.walk(folder, 2)) - named
    lines = [f"{folder}/{name} is a stray: the manifest does not list it." for name in strays]
    return problems + sorted(lines)


def checked_manifest(folder: str) -> Manifest:
    """The manifest of a dataset that passes `check_dataset`."""
    manifest = read_manifest(folder)
    refuse_damage(check_dataset(folder, manifest))
    return manifest


def refuse_damage(problems: Sequence[str]) -> None:
    if problems:
        lines = list(problems[:_MOST_SHOWN])
        if len(problems) > _MOST_SHOWN:
            lines.append(f"and {len(problems) - _MOST_SHOWN:,} more")
        raise TokenbeamError("\n  ".join(["The dataset is not whole:", *lines]))
