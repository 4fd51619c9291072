"""Checks a finished dataset against its manifest, and its parts against one another."""

from collections.abc import Iterator

import numpy as np

from tokenbeam import monitor, ownership, storage
from tokenbeam.dataset import Dataset
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats import BARE, get_format
from tokenbeam.formats.base import ShardInfo
from tokenbeam.index import read_index
from tokenbeam.manifest import Manifest, Stored
from tokenbeam.passes import Pass
from tokenbeam.ragged import Array, from_arrow

Check = tuple[str, str, int]  # a folder, a split, and a shard's number
_BLOCK_TOKENS = 1 << 20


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


def _expected_markers(dataset: Dataset, number: int) -> tuple[Array, Array]:
    """Checks one index file. Returns the positions at which it puts markers, and their ids."""
    manifest, file = dataset.manifest, dataset.indexes[number]
    bounds, firsts, links = dataset.pieces(number)
    starts, ends = bounds[:-1], bounds[1:]
    documents = len(starts) if firsts is None else len(firsts)
    if (documents, bounds[-1] - bounds[0]) != (file.documents, file.tokens) or (
        ends <= starts
    ).any():
        raise TokenbeamError(f"{dataset.folder}/{file.path} is at odds with its shard's totals.")
    if firsts is not None and links is not None:
        is_text = from_arrow(read_index(dataset.folder, file, ["source"])["source"]) >= 0
        starts, ends = starts[firsts], ends[is_text & (links < 0)]
    starts = starts[: len(starts) * (manifest.markers in ("bos", "both"))]
    ends = ends[: len(ends) * (manifest.markers in ("eos", "both"))]
    ids = np.repeat(
        [manifest.tokenizer.bos_id or 0, manifest.tokenizer.eos_id or 0], [len(starts), len(ends)]
    )
    positions = np.concatenate([starts, ends - 1])
    order = np.argsort(positions, kind="stable")
    return positions[order], ids[order]


def _check_shard(dataset: Dataset, number: int) -> None:
    shard, at = dataset.shards[number], dataset.shard_starts[number]
    for sidecar in shard.sidecars:
        check_file(dataset.folder, sidecar)
    uri, vocab_size = f"{dataset.folder}/{shard.path}", dataset.manifest.tokenizer.vocab_size
    index = dataset.index_starts.index(at)
    positions, ids = _expected_markers(dataset, index)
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
                path = dataset.indexes[index].path
                problem = f"{uri} has no marker where its index, {path}, puts a document's edge."
            if dataset.index_starts[index + 1] >= stop:
                break
            index += 1
            positions, ids = _expected_markers(dataset, index)
        at = stop
        meter.add(len(block), len(block))
    meter.add(0, 0, flush=True)
    if problem:
        raise TokenbeamError(problem)


def _checks(manifest: Manifest, folder: str) -> list[Check]:
    return [
        (folder, name, n)
        for name, split in manifest.splits.items()
        for n in range(len(split.stream))
    ]


def _problem(manifest: Manifest, check: Check) -> str | None:
    """What is wrong with one shard, its index or its sidecars."""
    folder, split, number = check
    try:
        _check_shard(Dataset(folder, manifest, split, mapped=False), number)
    except TokenbeamError as error:
        return str(error)
    return None


def _problems(manifest: Manifest, folder: str, results: list[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, results)))


CHECK_SHARDS: Pass[Manifest, str] = Pass("CheckShards", _checks, _problem, _problems)


def check_totals(folder: str, manifest: Manifest) -> None:
    for name, split in manifest.splits.items():
        sums = [(split.documents, [shard.documents for shard in split.stream])]
        sums.append((split.tokens, [shard.tokens for shard in split.shards]))
        for shard in split.stream:
            sums.append((shard.documents, [index.documents for index in shard.indexes]))
            sums.append((shard.tokens, [index.tokens for index in shard.indexes]))
        if any(total != sum(parts) for total, parts in sums):
            raise TokenbeamError(f"{folder}/manifest.json: the totals of {name} do not add up.")


def check_folder(folder: str, manifest: Manifest) -> list[str]:
    """What is wrong apart from the shards: strays, and the files about the whole dataset."""
    named = {file.path for file in manifest.stored()}
    strays = ownership.claimed_by_trainer(manifest.format, storage.walk(folder, 2)) - named
    problems = [
        f"{folder}/{name} is a stray: the manifest does not list it." for name in sorted(strays)
    ]

    def problem(stored: Stored) -> str | None:
        try:
            check_file(folder, stored)
        except TokenbeamError as error:
            return str(error)
        return None

    return problems + list(filter(None, storage.overlapped(folder, problem, manifest.files)))
