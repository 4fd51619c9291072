"""A corpus: its files, its units, and the documents of each unit."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import msgspec

from tokenbeam import storage
from tokenbeam.core.batches import BadRecord, Documents, Trail
from tokenbeam.core.coverage import Coverage
from tokenbeam.core.hashing import fingerprint, hash_text
from tokenbeam.core.options import Reading, Selection
from tokenbeam.core.origin import Origin, in_order
from tokenbeam.corpus.batcher import Batcher
from tokenbeam.corpus.filetypes import get_file_type, records_of
from tokenbeam.corpus.filetypes.scan import Bad, Records, Scan
from tokenbeam.corpus.matching.match import Matcher
from tokenbeam.corpus.units import Unit, cut_units, scan_of, weight_of
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import File

_FETCHED_FILES = 32
_MOST_RECOUNTED = {True: 4 << 30, False: 256 << 20}  # bytes, by whether the file is local


def check_unchanged(file: File) -> None:
    if not file.uri.startswith("hf://") and storage.stat(file.uri) != file:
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
        if offset <= _MOST_RECOUNTED[storage.is_local(file.uri)]:
            blocks = storage.read_blocks(File(file.uri, offset))
            line = 1 + sum(bytes(block).count(b"\n") for block in blocks)
    record = BadRecord(file.uri, line, offset, bad.reason, bad.detail)
    raise record.error("line" if scan.rows_are_lines else "record")


class Corpus(Origin, kw_only=True):
    units: Sequence[Unit] = ()
    is_unambiguous: bool = False  # its special tokens have been looked at

    def file(self, source: int) -> File:
        return self.sources[source].file(self.inputs)

    def check_unchanged(self) -> None:
        files = [source.file(self.inputs) for source in self.sources]
        storage.overlapped(files[0].uri, check_unchanged, files)

    def to_cover(self) -> list[str]:
        return [] if self.reading.max_documents else [source.name for source in self.sources]

    def scans(self, number: int) -> Iterator[tuple[int, Scan]]:
        """Small files are fetched some at a time, so that their waits overlap."""
        unit = self.units[number]
        for at in range(0, len(unit.sources), _FETCHED_FILES):
            sources = unit.sources[at : at + _FETCHED_FILES]
            scans = [scan_of(self.file(source), self.reading, unit) for source in sources]
            storage.overlapped(scans[0].file.uri, _fetch_if_small, scans)
            yield from zip(sources, scans)

    def read(self, number: int) -> Iterator[Documents]:
        """One unit's documents. The last batch says so, and may be empty."""
        batcher, tracker = Batcher(self.reading), Tracker(self, number)

        def take(ends_run: bool = False, ends_unit: bool = False) -> Documents:
            batch = batcher.take()
            tracker.mark(batch.trail, ends_run, ends_unit)
            return batch

        for source, scan in self.scans(number):
            salt, reject = hash_text(self.sources[source].name), functools.partial(_reject, scan)
            taken = 0
            for records in records_of(scan):
                if tracker.jumps_to(scan):
                    yield take(ends_run=True)
                taken += len(records.rows)
                batcher.add(records, reject, source, salt)
                if batcher.wanted == 0:
                    break
                if batcher.full:
                    yield take()
            tracker.passed(scan, taken)
            if batcher.wanted == 0:
                break
        yield take(ends_unit=True)

    def check_fields(self) -> None:
        """Fails at once on a field that the first records lack, even if bad records are skipped."""
        first = next((n for n, source in enumerate(self.sources) if source.size), None)
        if first is None or not (scan := scan_of(self.file(first), self.reading)).type.has_fields:
            return
        scan.peeks = True
        with contextlib.closing(records_of(scan)) as reader:  # type: ignore[type-var]
            columns = next(reader, Records([[]], (), (), 0)).columns
        texts = columns[0]
        if texts and all(
            isinstance(text, Bad) and text.reason == "missing_field" for text in texts
        ):
            raise TokenbeamError(f"{scan.file.uri}: {texts[0].detail}. Give --text-field.")
        for field, values in zip(scan.fields[1:], columns[1:]):
            if any(isinstance(text, str) for text in texts) and all(v is None for v in values):
                raise TokenbeamError(f"{scan.file.uri}: its first records have no field {field!r}.")


class Tracker:
    """Follows one unit's reading, and notes on each batch where it stands."""

    def __init__(self, corpus: Corpus, number: int) -> None:
        self._corpus, self._number, self._unit = corpus, number, corpus.units[number]
        self._scan: Scan | None = None
        self._run: int | None = None
        self._batches = self._passed = self._reported = self._lines = 0
        self._covered: list[Coverage] = []

    def jumps_to(self, scan: Scan) -> bool:
        """Whether the scan's latest records lie apart from those before."""
        before, self._scan, self._run = self._run, scan, scan.stripe.run
        return before is not None and before != self._run

    def passed(self, scan: Scan, records: int | None = None) -> None:
        """Ends a file. Without `records`, its spans count them."""
        if scan.content is None:  # or else it was checked when it was fetched
            check_unchanged(scan.file)
        if records is None:
            records = sum(stop - start for start, stop in scan.spans)
        source = self._unit.sources[len(self._covered)]
        self._covered.append(Coverage(source, scan.spans, scan.end, records))
        self._passed += scan.file.size
        self._scan, self._lines = None, scan.lines

    def mark(self, trail: Trail, ends_run: bool = False, ends_unit: bool = False) -> None:
        unit, done = self._unit, self._unit.weight
        if not ends_unit:
            read = self._passed + (self._scan.position - unit.start if self._scan else 0)
            file = msgspec.structs.replace(self._corpus.file(unit.sources[0]), size=read)
            done = min(done, weight_of(file, self._corpus.reading) // unit.stripe[1])
        trail.unit, trail.number, trail.lines = self._number, self._batches, self._lines
        trail.split = self._corpus.sources[unit.sources[0]].split
        trail.ends_run, trail.ends_unit, trail.continues = ends_run, ends_unit, unit.continues
        trail.covered = self._covered if ends_unit else []
        trail.progress = max(0, done - self._reported)
        self._batches, self._reported = self._batches + 1, self._reported + trail.progress


def find_corpus(
    inputs: Sequence[str],
    val_inputs: Sequence[str] = (),
    selection: Selection | None = None,
    reading: Reading | None = None,
    *,
    workers: int,
    unit_bytes: int | None = None,
    commits: dict[str, str] | None = None,
    ignore: Sequence[str] = (),
) -> Corpus:
    """Matches the inputs and cuts them into units for about this many workers."""
    reading = reading or Reading()
    if reading.file_type is not None:
        get_file_type(reading.file_type)  # which refuses an unknown name
    matcher = Matcher(selection or Selection(), reading, {} if commits is None else commits, ignore)
    matcher.match(inputs, val_inputs)
    sources = matcher.sources
    files = [source.file(matcher.inputs) for source in sources]
    names, splits = [source.name for source in sources], [source.split for source in sources]
    corpus = Corpus(
        identity=fingerprint(matcher.inputs, sources),
        inputs=matcher.inputs,
        sources=sources,
        splits=in_order(splits),
        units=cut_units(files, names, splits, reading, workers, unit_bytes),
        reading=reading,
        passed_over=matcher.passed_over,
        notes=matcher.notes,
    )
    corpus.check_fields()
    return corpus
