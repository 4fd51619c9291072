"""The dataset's lists of bad and of removed records, and the work files that they are made from."""

import uuid
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.batches import provenance
from tokenbeam.core.ledger import BadRecord, Removal
from tokenbeam.core.manifest import RemovedDocument
from tokenbeam.core.origin import Origin
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import part_uri

_MOST_SORTED_BYTES = 128 << 20  # a longer list stays in the order of its files


class ListFile(msgspec.Struct):
    """Some records of a list, beside the parts."""

    name: str
    size: int
    checksum: str
    row_base: int = 0  # for bad records: the lines before their unit


def write_list(job: Job, records: Sequence[BadRecord] | Sequence[Removal]) -> ListFile:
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


def removed_lines(
    job: Job, files: Sequence[ListFile], row_bases: dict[int, int | None]
) -> Iterator[bytes]:
    is_short = sum(file.size for file in files) <= _MOST_SORTED_BYTES
    for group in [files] if is_short else [[file] for file in files]:
        data = b"".join(_read(job, file) for file in group)
        removals = msgspec.json.Decoder(Removal).decode_lines(data)
        yield msgspec.json.Encoder().encode_lines(sorted(_placed(removals, job.origin, row_bases)))
