"""Takes one unit through its files, and notes on each batch where in the unit it stands."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.batches import Batch, Position
from tokenbeam.core.hashing import hash_text
from tokenbeam.core.ledger import BadRecord, Coverage, Ledger
from tokenbeam.core.manifest import Input, Source
from tokenbeam.core.options import Reading
from tokenbeam.corpus.batcher import Batcher
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.filetypes.scan import Bad, Records, Scan
from tokenbeam.corpus.units import FileUnit, scan_of, weight_of
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import File
from tokenbeam.storage.addresses import on_hub

B = TypeVar("B", bound=Batch, covariant=True)
_FETCHED_FILES = 32
_MOST_RECOUNTED_ON_DISK, _MOST_RECOUNTED_REMOTELY = 4 << 30, 256 << 20  # bytes


class BatchMaker(Protocol[B]):
    """Makes batches of what is in a unit's files: text, or ids."""

    @property
    def full(self) -> bool: ...

    @property
    def has_enough(self) -> bool:
        """Whether no more is wanted of the unit."""

    def blocks(self, scan: Scan) -> Iterator[Any]:
        """The scan's records, some at a time."""

    def add_block(self, block: Any, scan: Scan, source: int, salt: int) -> int:
        """Returns how many records the block has."""

    def take(self) -> B: ...


def check_unchanged(file: File) -> None:
    if not on_hub(file.uri) and storage.stat(file.uri) != file:
        raise TokenbeamError(
            f"{file.uri} changed while the job ran. Run it again once it is settled."
        )


def _fetch_if_small(scan: Scan) -> None:
    if scan.is_small_text:
        scan.content = storage.read(scan.file.uri, 0, scan.file.size)
        check_unchanged(scan.file)


def _reject(scan: Scan, row: int, place: int, bad: Bad) -> BadRecord:
    file, offset = scan.file, scan.byte_offset(place)
    if scan.reading.on_bad_record == "skip":
        return BadRecord(file.uri, row, offset, bad.reason, bad.detail)
    check_unchanged(file)
    line: int | None = row
    if offset and scan.start:  # `row` counts from the start of the range
        line = None
        is_local = storage.is_local(file.uri)
        if offset <= (_MOST_RECOUNTED_ON_DISK if is_local else _MOST_RECOUNTED_REMOTELY):
            blocks = storage.read_blocks(File(file.uri, offset))
            line = 1 + sum(bytes(block).count(b"\n") for block in blocks)
    record = BadRecord(file.uri, line, offset, bad.reason, bad.detail)
    raise record.error("line" if scan.rows_are_lines else "record")


class TextBatcher(Batcher):
    def blocks(self, scan: Scan) -> Iterator[Records]:
        return records_of(scan)

    def add_block(self, block: Records, scan: Scan, source: int, salt: int) -> int:
        self.add(block, functools.partial(_reject, scan), source, salt)
        return len(block.rows)


def _scans(unit: FileUnit, files: list[File], reading: Reading) -> Iterator[Scan]:
    """Small files are fetched some at a time, so that their waits overlap."""
    for at in range(0, len(files), _FETCHED_FILES):
        scans = [scan_of(file, reading, unit) for file in files[at : at + _FETCHED_FILES]]
        storage.map_requests(scans[0].file.uri, _fetch_if_small, scans)
        yield from scans


def read_unit(
    number: int,
    unit: FileUnit,
    sources: Sequence[Source],
    inputs: list[Input],
    reading: Reading,
    maker: BatchMaker[B],
) -> Iterator[B]:
    """The last batch says that it is, and may be empty."""
    files = [sources[source].file(inputs) for source in unit.sources]
    weight_of_byte = weight_of(replace(files[0], size=1), reading) / unit.stripe[1]
    batches = reported = 0

    def take(bytes_read: int, ends_run: bool = False, ends_unit: bool = False) -> B:
        nonlocal batches, reported
        done = unit.weight if ends_unit else min(unit.weight, int(bytes_read * weight_of_byte))
        position = Position(
            unit=number,
            number=batches,
            progress=max(0, done - reported),
            ends_run=ends_run,
            ends_unit=ends_unit,
            mid_file=unit.continues,
        )
        batches, reported = batches + 1, reported + position.progress
        batch = maker.take()
        batch.provenance["unit"] = unit.key
        return replace(batch, split=sources[unit.sources[0]].split, position=position)

    covered: list[Coverage] = []
    unread = Ledger()
    passed = lines = 0
    run = None  # of the stripe, for the records that were added last
    for source, scan in zip(unit.sources, _scans(unit, files, reading)):
        salt, records = hash_text(sources[source].name), 0
        for block in maker.blocks(scan):
            bytes_read = passed + scan.position - unit.start
            if run not in (None, scan.stripe.run):
                yield take(bytes_read, ends_run=True)
            run = scan.stripe.run
            records += maker.add_block(block, scan, source, salt)
            if maker.has_enough:
                break
            if maker.full:
                yield take(bytes_read)
        if scan.content is None:  # or else it was checked when it was fetched
            check_unchanged(scan.file)
        for count in scan.ruled_out:
            unread += Ledger.of_loss("filtered", np.full(count, source))
            records += count
        covered.append(Coverage(source, scan.spans, scan.end, records))
        passed, lines = passed + scan.file.size, scan.lines
        if maker.has_enough:
            break
    ledger = unread + Ledger(covered=covered, lines={unit.key: lines})
    yield take(passed, ends_unit=True).noting(ledger)
