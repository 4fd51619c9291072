"""Gathers batches of tokens into parts, and sums up each unit or bundle of them."""

from __future__ import annotations

import uuid
from typing import cast

import msgspec
import numpy as np
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core import masks
from tokenbeam.core.batches import Tokens
from tokenbeam.core.counts import Totals, by_split
from tokenbeam.core.hashing import content_hashes, fingerprint, salted
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.origin import Collection, Unit, UnitOrigin
from tokenbeam.core.ragged import Array, Ragged
from tokenbeam.corpus.ids import LONG_ID, LONGEST_ID, id_bytes
from tokenbeam.errors import TokenbeamError
from tokenbeam.writer.buffer import Buffer
from tokenbeam.writer.job import Job
from tokenbeam.writer.lists import ListFile, write_list
from tokenbeam.writer.parts import ENTRY, Part, part_uri

PART_COST = 1 << 25
ROW_BITS = 36  # a collection's rows have their unit's number above these, until they are rekeyed
_MOST_LISTED = 100_000


class Summary(msgspec.Struct):
    """What came of a unit or, in a collection, of one bundle of batches."""

    name: str
    parts: list[Part] = []
    splits: dict[str, Totals] = {}
    ledger: Ledger = Ledger()  # whose two lists are in these files
    rejects: list[ListFile] = []
    removed: list[ListFile] = []
    engine: str | None = None


def summary_name(job: Job, unit: Unit) -> str:
    return fingerprint(job.parts_id, unit.name)


class Collector:
    """What the two kinds of origin have in common. They differ in how documents get their keys."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._buffers: dict[str, Buffer] = {}
        self._summary = Summary("")
        self._ledgers: list[Ledger] = []
        self._listed = 0

    def add(self, batch: Tokens) -> Summary | None:
        """Returns a summary if the batch completes one."""
        raise NotImplementedError

    def end_bundle(self) -> Summary | None:
        return None

    def _place(self, entries: Array, batch: Tokens, document_ids: Ragged | None) -> None:
        """Fills in the entries' keys, sources and rows."""
        raise NotImplementedError

    def _fitted(self, batch: Tokens) -> Tokens:
        """The batch with its conversations as the job wants them."""
        layout = self._job.layout
        if batch.mask is None:
            return batch
        if layout.train_on is None:
            raise TokenbeamError("These are conversations, so WriteTokenShards needs `train_on`.")
        batch = masks.train_on(batch, layout.train_on)
        return masks.fit(batch, layout.seq_len, layout.too_long) if layout.seq_len else batch

    def _with_mask_in_ids(self, batch: Tokens) -> Tokens:
        if batch.mask is not None:
            return replace(
                batch, ids=Ragged(masks.folded(batch.ids.values, batch.mask), batch.ids.bounds)
            )
        markers = self._job.plain_markers
        return masks.among_conversations(batch, markers.before, markers.after)

    def _hold(self, batch: Tokens, ledger: Ledger) -> None:
        job, summary = self._job, self._summary
        if batch.tokenizer not in (None, job.tokenizer.sha256):
            raise TokenbeamError(f"These tokens were not made by {job.tokenizer.name}.")
        summary.engine = batch.engine or summary.engine
        if ledger:
            self._ledgers.append(ledger)
            self._listed += len(ledger.bad) + len(ledger.removed)
        for documents in by_split(batch, job.layout.val_fraction):
            if len(documents):
                if job.layout.train_on:
                    documents = self._with_mask_in_ids(documents)
                totals = Totals.of(documents, job.markers.count)
                summary.splits.setdefault(documents.split, Totals()).add(totals)
                self._buffer(documents)
        is_full = sum(buffer.cost for buffer in self._buffers.values()) >= PART_COST
        if is_full or self._listed >= _MOST_LISTED:
            self._flush()

    def _buffer(self, batch: Tokens) -> None:
        job = self._job
        entries = np.zeros(len(batch), ENTRY)
        entries["length"] = batch.ids.lengths + job.markers.count
        entries["bytes"] = batch.text_bytes
        document_ids = None
        if job.id_field:
            document_ids = Ragged.of_bytes(list(map(id_bytes, batch.field(job.id_field))))
            if document_ids.lengths.max() > LONGEST_ID:
                raise TokenbeamError(f"A document cannot be written: {LONG_ID.detail}.")
        self._place(entries, batch, document_ids)
        if batch.split not in self._buffers:
            self._buffers[batch.split] = Buffer(job, PART_COST + (1 << 20))
        buffer = self._buffers[batch.split]
        if not buffer.cost:  # A dataset's places run through its split, and a corpus's by file.
            file = 0 if job.origin.ingredients else int(batch.provenance["source"][0])
            buffer.order = (file, int(batch.provenance["place"][0]))
        buffer.add(entries, batch.ids.values, document_ids)

    def _flush(self) -> None:
        # Every file has a name of its own, so that two attempts at one unit never mix their parts.
        summary = self._summary
        for split, buffer in self._buffers.items():
            if buffer.cost:
                name = f"{uuid.uuid4().hex}-{split}-{len(summary.parts)}"
                summary.parts.append(buffer.write(name, split))
        ledger = Ledger.total([summary.ledger, *self._ledgers])
        if ledger.bad:
            summary.rejects.append(write_list(self._job, ledger.bad))
        if ledger.removed:
            summary.removed.append(write_list(self._job, ledger.removed))
        summary.ledger = replace(ledger, bad=[], removed=[])
        self._ledgers, self._listed = [], 0

    def _sum_up(self, name: str) -> Summary:
        self._flush()
        summary, self._summary = self._summary, Summary("")
        return replace(summary, name=name)


class UnitCollector(Collector):
    """Takes the batches of one unit after another, and keeps each summary as a checkpoint."""

    def __init__(self, job: Job, origin: UnitOrigin) -> None:
        super().__init__(job)
        self._origin = origin
        self._expected: tuple[int, int] | None = None  # the unit at hand, and its next batch

    def add(self, batch: Tokens) -> Summary | None:
        position = batch.position
        if position is None:  # it only wakes the steps below, since every unit was finished
            return Summary("")
        if (position.unit, position.number) != (self._expected or (position.unit, 0)):
            raise TokenbeamError("This runner did not keep a work unit's batches together.")
        self._expected = None if position.ends_unit else (position.unit, position.number + 1)
        batch = self._fitted(batch)
        self._hold(batch, batch.ledger)
        if position.ends_unit:
            summary = self._sum_up(summary_name(self._job, self._origin.units[position.unit]))
            for part in summary.parts:
                part.is_checkpoint = True
            uri = part_uri(self._job, f"{summary.name}.json")
            storage.write_all(uri, msgspec.json.encode(summary), durable=False)
            return summary
        if position.ends_run and not self._job.layout.shuffle:  # such a part must have no gap
            self._flush()
        return None

    def _place(self, entries: Array, batch: Tokens, document_ids: Ragged | None) -> None:
        provenance, seed = batch.provenance, self._job.layout.seed
        entries["key"] = salted(provenance["identity"], seed) if batch.keys is None else batch.keys
        entries["source"], entries["row"] = provenance["source"], provenance["row"]


class BundleCollector(Collector):
    """Takes a collection's batches in any order. Its parts are sorted by content, to be rekeyed."""

    def __init__(self, job: Job, origin: Collection) -> None:
        super().__init__(job)
        self._origin = origin

    def add(self, batch: Tokens) -> None:
        tokenizer = self._job.tokenizer
        if batch.ids.values.max(initial=0) >= tokenizer.vocab_size:
            raise TokenbeamError(f"Some ids are outside the vocabulary of {tokenizer.name}.")
        batch = self._fitted(batch)
        self._hold(batch, replace(batch.ledger, bad=batch.bad_records(), covered=[], losses={}))

    def end_bundle(self) -> Summary:
        return self._sum_up(uuid.uuid4().hex)

    def _place(self, entries: Array, batch: Tokens, document_ids: Ragged | None) -> None:
        hashes = content_hashes(batch.ids.astype("<u4"))
        if document_ids is not None:
            hashes = hashes ^ content_hashes(document_ids)
        entries["key"], entries["content"] = hashes[:, 0], hashes[:, 1].view(np.int64)
        entries["source"] = self._origin.source_numbers(batch.provenance)
        units = self._origin.unit_numbers(batch.provenance)
        entries["row"] = units << ROW_BITS | batch.provenance["row"]


def collector_for(job: Job) -> Collector:
    if isinstance(job.origin, UnitOrigin):
        return UnitCollector(job, job.origin)
    return BundleCollector(job, cast(Collection, job.origin))
