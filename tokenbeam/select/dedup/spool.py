"""Batches that wait in files while their duplicates are searched for, and then go on."""

import pickle
import uuid
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.batches import Tokens
from tokenbeam.core.counts import is_for_training
from tokenbeam.core.hashing import hash_text
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.origin import Origin, lines_before
from tokenbeam.core.ragged import Array
from tokenbeam.errors import TokenbeamError
from tokenbeam.select.dedup.cards import REMOVED, Chunks
from tokenbeam.writer.parts import DOCUMENT_COST

CHUNK_COST = 1 << 24


class Chunk(msgspec.Struct):
    """A file of batches."""

    name: str
    run: str  # the same for the chunks of one unit or bundle, which go on together and in order
    documents: int
    units: list[int]  # the keys of those that read its documents
    lines: dict[int, int]  # from its batches' ledgers
    row_bases: dict[int, int | None] = {}  # the lines before each of its units
    removed: int = 0


class Spool(Chunks, kw_only=True):
    origin: Origin
    val_fraction: float

    def write(self, run: str, batches: list[Tokens]) -> Chunk:
        name = uuid.uuid4().hex
        storage.write_all(f"{self.folder}/{name}", pickle.dumps(batches, 5), durable=False)
        return Chunk(
            name=name,
            run=run,
            documents=sum(map(len, batches)),
            units=np.unique(np.concatenate([b.provenance["unit"] for b in batches])).tolist(),
            lines={key: n for batch in batches for key, n in batch.ledger.lines.items()},
        )

    def _load(self, name: str) -> bytes:
        if (data := storage.read_all(f"{self.folder}/{name}")) is None:
            raise TokenbeamError(f"Work files in {self.folder} are gone, or cannot be reached.")
        return data

    def _batches(self, chunk: Chunk) -> list[Tokens]:
        return list(pickle.loads(self._load(chunk.name)))

    def of(self, whole: list[Chunk]) -> list[Chunk]:
        lines = {key: count for chunk in whole for key, count in chunk.lines.items()}
        before = lines_before(self.origin.units_read, lines)
        return [replace(c, row_bases={key: before.get(key) for key in c.units}) for c in whole]

    def _cards(self, batch: Tokens, row_bases: dict[int, int | None]) -> Array:
        table = batch.provenance
        rows = np.zeros(len(batch), np.int64)
        for key in np.unique(table["unit"]).tolist():
            if (base := row_bases[key]) is not None:
                rows[table["unit"] == key] = base + table["row"][table["unit"] == key]
        ties = table["identity"]
        if batch.position is None and batch.fields:  # copies may differ in their other fields
            ties = np.array([hash_text(ascii(row)) for row in zip(*batch.fields.values())], "u8")
        return self.make_cards(
            batch.ids.astype("<u4"),
            for_training=is_for_training(batch, self.val_fraction),
            sources=self.origin.source_numbers(table),
            rows=rows,
            ties=ties,
        )

    def cards(self, chunk: Chunk) -> Array:
        return np.concatenate([self._cards(one, chunk.row_bases) for one in self._batches(chunk)])

    def remove(self, chunk: Chunk, removed: Array) -> Chunk:
        if len(removed):
            uri = f"{self.folder}/{chunk.name}-removed"
            storage.write_all(uri, removed.tobytes(), durable=False)
        return replace(chunk, removed=len(removed))

    def without_removed(self, whole: list[Chunk], results: Sequence[Chunk]) -> list[Chunk]:
        return list(results)

    def read(self, chunk: Chunk) -> Iterator[Tokens]:
        """The chunk's batches without their duplicates, which their ledgers count and list."""
        data = self._load(f"{chunk.name}-removed") if chunk.removed else b""
        removed, first = np.frombuffer(data, REMOVED), 0
        for batch in self._batches(chunk):
            own = removed[slice(*np.searchsorted(removed["number"], [first, first + len(batch)]))]
            numbers, first = own["number"].astype(np.int64) - first, first + len(batch)
            is_exact, is_near = np.zeros((2, len(batch)), bool)
            is_exact[numbers], is_near[numbers] = own["is_exact"], ~own["is_exact"]
            listed = batch.noting(Ledger(removed=self.removals(batch.provenance[numbers], own)))
            distinct = listed.leave_out("duplicate", is_exact)
            yield distinct.leave_out("near_duplicate", is_near[~is_exact])


class Spooler:
    """Writes the batches of one unit after another, or of one bundle, as chunks."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._run, self._cost = uuid.uuid4().hex, 0
        self._held: list[Tokens] = []
        self._chunks: list[Chunk] = []

    def add(self, batch: Tokens) -> None:
        self._held.append(batch)
        self._cost += len(batch.ids.values) + DOCUMENT_COST * len(batch)
        if self._cost >= CHUNK_COST:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._chunks.append(self._spool.write(self._run, self._held))
        self._held, self._cost = [], 0

    def end_run(self) -> list[Chunk]:
        self._flush()
        chunks, self._chunks, self._run = self._chunks, [], uuid.uuid4().hex
        return chunks
