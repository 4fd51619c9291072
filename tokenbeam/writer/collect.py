"""Gathers batches of tokens into parts, and keeps each finished unit as a checkpoint."""

from __future__ import annotations

import contextlib
import uuid

import msgspec
import numpy as np

from tokenbeam import storage
from tokenbeam.core.batches import BadRecord, Tokens
from tokenbeam.core.counts import Counts, by_split
from tokenbeam.core.coverage import Coverage
from tokenbeam.core.hashing import content_hashes, fingerprint, salted
from tokenbeam.core.ragged import Array, Ragged, bounds_of
from tokenbeam.corpus.ids import LONG_ID, LONGEST_ID, id_bytes
from tokenbeam.errors import TokenbeamError
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import DOCUMENT_COST, ENTRY, Part, Pile, part_uri, write_part

PART_COST = 1 << 25
_HELD_REJECTS = 100_000
_ID_BYTES_A_TOKEN = 2


class Rejects(msgspec.Struct):
    """A file of bad records, beside the parts."""

    name: str
    size: int
    checksum: str


class Summary(msgspec.Struct):
    """What came of a unit or, where there are no units, of one bundle of batches."""

    name: str
    parts: list[Part] = []
    counts: Counts = msgspec.field(default_factory=Counts)
    rejects: list[Rejects] = []
    lines: int = 0
    covered: list[Coverage] = []
    engine: str | None = None


def summary_name(job: Job, unit: int) -> str:
    return fingerprint(job.parts_id, job.origin.units[unit].name)


class _Buffer:
    """One split's documents on their way into a part. Its memory serves part after part.

    The markers come first in it, and are put around each document as the part is gathered.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._values = np.empty(PART_COST + (1 << 20), job.part_dtype)
        self._values[: job.markers.count] = [*job.markers.before, *job.markers.after]
        self.clear()

    def clear(self) -> None:
        self._entries: list[Array] = []
        self._ids: list[Ragged] = []
        self._used, self.cost, self.order = self._job.markers.count, 0, (0, 0)

    def add(self, batch: Tokens) -> None:
        job, trail, values = self._job, batch.trail, batch.ids.values
        end = self._used + len(values)
        if end > len(self._values):
            self._values = np.resize(self._values, end)
        self._values[self._used : end] = values
        entries = np.zeros(len(batch.ids), ENTRY)
        entries["length"] = batch.ids.lengths + job.markers.count
        entries["bytes"] = batch.text_bytes
        if job.id_field:
            self._ids.append(Ragged.of_bytes(list(map(id_bytes, batch.field(job.id_field)))))
            if not job.origin.units and self._ids[-1].lengths.max() > LONGEST_ID:
                raise TokenbeamError(f"An element cannot be written: {LONG_ID.detail}.")
        if job.origin.units:
            keys = salted(trail.identities, job.layout.seed) if batch.keys is None else batch.keys
            entries["key"], entries["source"], entries["row"] = keys, trail.sources, trail.rows
        else:  # sorted by content for now, so that copies meet and can be numbered
            hashes = content_hashes(batch.ids.astype("<u4"))
            hashes = hashes ^ content_hashes(self._ids[-1]) if job.id_field else hashes
            entries["key"], entries["row"] = hashes[:, 0], hashes[:, 1].view(np.int64)
        if not self._entries:
            file = 0 if job.origin.ingredients else int(trail.sources[0])
            self.order = (file, int(trail.places[0]))
        self._entries.append(entries)
        self._used, self.cost = end, self.cost + len(values) + DOCUMENT_COST * len(entries)
        if job.id_field:
            self.cost += len(self._ids[-1].values) // _ID_BYTES_A_TOKEN

    def pile(self) -> Pile:
        entries, markers = np.concatenate(self._entries), self._job.markers
        lengths = np.concatenate(
            [np.ones(markers.count, np.int32), entries["length"] - markers.count]
        )
        items = np.tile(np.arange(markers.count), (len(entries), 1))
        items = np.insert(
            items, len(markers.before), np.arange(markers.count, len(lengths)), axis=1
        )
        ids = Ragged.concat(self._ids) if self._ids else None
        return Pile(entries, Ragged(self._values, bounds_of(lengths)), items, ids)


class Collector:
    """Takes the batches of one unit after another, each unit's in order."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._buffers: dict[str, _Buffer] = {}
        self.reset()

    def reset(self) -> None:
        self._summary: Summary | None = None
        self._expected: tuple[int | None, int] = (None, 0)
        self._bad: list[BadRecord] = []
        for buffer in self._buffers.values():
            buffer.clear()

    def _begin(self, unit: int | None) -> Summary:
        job = self._job
        name = (
            summary_name(job, unit) if job.origin.units and unit is not None else uuid.uuid4().hex
        )
        self._expected = (unit, 0)
        return Summary(name)

    def add(self, batch: Tokens) -> Summary | None:
        """Returns the unit's summary if the batch ends it."""
        job, trail = self._job, batch.trail
        if batch.tokenizer not in (None, job.tokenizer.sha256):
            raise TokenbeamError(f"These tokens were not made by {job.tokenizer.name}.")
        summary = self._summary = self._summary or self._begin(trail.unit)
        if job.origin.units:
            if (trail.unit, trail.number) != self._expected:
                raise TokenbeamError("This runner did not keep a work unit's batches together.")
            self._expected = (trail.unit, trail.number + 1)
        elif batch.ids.values.max(initial=0) >= job.tokenizer.vocab_size:
            raise TokenbeamError(f"Some ids are outside the vocabulary of {job.tokenizer.name}.")
        splits = list(by_split(batch, job.layout.val_fraction))
        summary.counts.add(Counts.of(batch, job.markers.count, splits))
        summary.lines, summary.engine = trail.lines, batch.engine or summary.engine
        summary.covered = summary.covered + trail.covered
        self._bad += trail.bad if job.origin.units else [bad.placed(trail) for bad in trail.bad]
        for split, documents in splits:
            if len(documents.ids):
                buffer = self._buffers.get(split) or self._buffers.setdefault(split, _Buffer(job))
                buffer.add(documents)
        if job.origin.units and trail.ends_unit:
            return self.finish()
        full = sum(buffer.cost for buffer in self._buffers.values()) >= PART_COST
        if full or len(self._bad) >= _HELD_REJECTS or (trail.ends_run and not job.layout.shuffle):
            self._flush(summary)
        return None

    def _flush(self, summary: Summary) -> None:
        stem = summary.name
        for split, buffer in self._buffers.items():
            if buffer.cost:
                part = write_part(
                    self._job, f"{stem}-{split}-{len(summary.parts)}", split, buffer.pile()
                )
                part.order = buffer.order
                summary.parts.append(part)
                buffer.clear()
        if self._bad:
            name = f"{stem}-rejects-{len(summary.rejects)}"
            lines = msgspec.json.Encoder().encode_lines(self._bad)
            digest = storage.write_all(part_uri(self._job, name), lines, durable=False)
            summary.rejects.append(Rejects(name, digest.size, digest.checksum))
            self._bad = []

    def finish(self) -> Summary | None:
        """Writes out what is held."""
        summary = self._summary
        if summary:
            self._flush(summary)
            if self._job.origin.units:
                uri = part_uri(self._job, f"{summary.name}.json")
                storage.write_all(uri, msgspec.json.encode(summary), durable=False)
        self.reset()
        return summary


def read_summary(job: Job, name: str) -> Summary | None:
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(
            storage.read_all(part_uri(job, f"{name}.json")) or b"", type=Summary
        )
    return None


def finished_units(job: Job) -> set[int]:
    """The units whose parts an earlier run left whole, and that this run would make alike."""
    files = storage.walk(f"{job.work}/parts")
    reading = job.origin.reading

    def is_whole(part: Part | Rejects) -> bool:
        file = files.get(part.name)
        if file is None or file.size != part.size:
            return False
        return not storage.is_local(file.uri) or storage.digest_of(file).checksum == part.checksum

    def is_finished(unit: int) -> bool:
        name = summary_name(job, unit)
        summary = read_summary(job, name) if f"{name}.json" in files else None
        if summary is None or (summary.rejects and reading.on_bad_record == "fail"):
            return False
        return all(map(is_whole, summary.parts)) and all(map(is_whole, summary.rejects))

    units = range(len(job.origin.units))
    return {n for n, done in zip(units, storage.overlapped(job.work, is_finished, units)) if done}
