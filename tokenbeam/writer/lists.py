"""The dataset's lists of bad and of removed records, and the work files that they are made from."""

import heapq
import io
import uuid
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.batches import provenance
from tokenbeam.core.ledger import BadRecord, Removal
from tokenbeam.core.manifest import RemovedDocument
from tokenbeam.core.origin import Origin
from tokenbeam.core.ragged import bounds_of, runs
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import part_uri

_SORTED_AT_ONCE = 16 << 20  # bytes


class ListFile(msgspec.Struct):
    """Some records of a list, beside the parts."""

    name: str
    size: int
    checksum: str
    row_base: int = 0  # for bad records: the lines before their unit


def write_list(job: Job, records: Sequence[msgspec.Struct]) -> ListFile:
    name, lines = f"{uuid.uuid4().hex}-list", msgspec.json.Encoder().encode_lines(records)
    digest = storage.write_all(part_uri(job, name), lines, durable=False)
    return ListFile(name, digest.size, digest.checksum)


def _read(job: Job, file: ListFile) -> bytes:
    return storage.read(part_uri(job, file.name), 0, file.size)


def rejects_lines(job: Job, files: Sequence[ListFile]) -> Iterator[bytes]:
    for file in files:
        records = msgspec.json.Decoder(BadRecord).decode_lines(_read(job, file))
        placed = [replace(bad, row=bad.row + file.row_base) if bad.row else bad for bad in records]
        yield msgspec.json.Encoder().encode_lines(placed)


def _placed(
    removals: list[Removal], origin: Origin, row_bases: dict[int, int | None]
) -> Iterator[RemovedDocument]:
    units, sources = [one.unit for one in removals], [one.source for one in removals]
    numbers = origin.source_numbers(provenance(len(removals), unit=units, source=sources))
    for one, number in zip(removals, numbers.tolist()):
        base = row_bases.get(one.unit, 0)
        yield RemovedDocument(
            file=origin.sources[number].name,
            row=0 if base is None else base + one.row,
            reason=one.reason,
            partner_file=one.partner_file,
            partner_row=one.partner_row,
            score=one.score,
            match=one.match,
        )


def _in_groups(files: Sequence[ListFile]) -> list[list[ListFile]]:
    groups = runs(bounds_of([file.size for file in files]), _SORTED_AT_ONCE)
    return [list(files[group]) for group in groups]


def _stream(job: Job, file: ListFile) -> Iterator[RemovedDocument]:
    with storage.Stream(storage.File(part_uri(job, file.name), file.size)) as stream:
        lines = io.BufferedReader(stream, 1 << 18)
        yield from map(msgspec.json.Decoder(RemovedDocument).decode, lines)


def removed_lines(
    job: Job, files: Sequence[ListFile], row_bases: dict[int, int | None]
) -> Iterator[bytes]:
    """By file and row. They are sorted a group at a time, and then merged."""
    ordered = []
    for group in _in_groups(files):
        data = b"".join(_read(job, file) for file in group)
        removals = msgspec.json.Decoder(Removal).decode_lines(data)
        ordered.append(write_list(job, sorted(_placed(removals, job.origin, row_bases))))
    merged = heapq.merge(*(_stream(job, file) for file in ordered))
    while some := list(islice(merged, 10_000)):
        yield msgspec.json.Encoder().encode_lines(some)
