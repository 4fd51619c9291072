"""The elements that flow through a pipeline: batches of documents, as text and as tokens."""

from __future__ import annotations

from collections import Counter
from typing import Any

import msgspec
import numpy as np

from tokenbeam.core.coverage import Coverage
from tokenbeam.core.ragged import Array, Ragged
from tokenbeam.errors import TokenbeamError


class BadRecord(msgspec.Struct, frozen=True):
    """A record that could not become a document.

    `row` counts lines or records from 1. It is None in the middle of a large JSON Lines file until
    the lines before are counted; `offset`, in bytes, is always known for JSON Lines.
    """

    file: str
    row: int | None
    offset: int | None
    reason: str
    detail: str

    def placed(self, trail: Trail) -> BadRecord:
        """Drops a row that does not count from the file's start."""
        return msgspec.structs.replace(self, row=None) if trail.continues else self

    def error(self, rows: str = "record") -> TokenbeamError:
        place = (
            f"{rows} {self.row:,}" if self.row else f"byte {self.offset:,}" if self.offset else ""
        )
        raise_limit = "Raise --max-document-bytes to read it. " * (self.reason == "too_large")
        return TokenbeamError(
            f"{', '.join(filter(None, (self.file, place)))}: {self.detail}. {raise_limit}"
            "To leave out and list such records, pass --on-bad-record skip."
        )


class Trail(msgspec.Struct):
    """Where a batch's documents came from, and what was left out on the way.

    Without files behind the batch, `unit` is None and the arrays hold zeros.
    """

    sources: Array  # each document's file, by number
    rows: Array  # its line or record, counted from the start of the unit's range
    places: Array  # its byte offset or row
    identities: Array  # a hash of its file's name and its place
    unit: int | None = None
    number: int = 0  # of the batch within its unit
    split: str = "train"
    ends_run: bool = False  # the unit's next batch does not follow this one in the input
    ends_unit: bool = False
    continues: bool = False  # `rows` do not count from the file's start
    lines: int = 0  # that the unit passed; set on its last batch
    progress: int = 0  # input bytes that this batch stands for
    skipped: Counter[str] = msgspec.field(default_factory=Counter)
    covered: list[Coverage] = []  # by the unit; set on its last batch
    repaired: int = 0
    spelled_special: int = 0
    bad: list[BadRecord] = []

    @classmethod
    def loose(cls, documents: int) -> Trail:
        zeros = np.zeros(documents, np.int64)
        return cls(zeros, zeros, zeros, zeros)

    def take(self, kept: Array) -> Trail:
        names = ("sources", "rows", "places", "identities")
        return msgspec.structs.replace(self, **{name: getattr(self, name)[kept] for name in names})


class Documents(msgspec.Struct):
    """A batch of texts. `fields` has a list for each other field that was kept."""

    texts: list[str]
    fields: dict[str, list[Any]]
    trail: Trail


class Tokens(msgspec.Struct):
    """A batch of tokenized documents, without markers.

    `keys`, where present, fixes the documents' places in the shuffled order.
    """

    ids: Ragged
    text_bytes: Array
    fields: dict[str, list[Any]]
    trail: Trail
    keys: Array | None = None
    tokenizer: str | None = None  # its SHA-256
    engine: str | None = None

    @classmethod
    def empty(cls) -> Tokens:
        return cls(Ragged.of([]), np.zeros(0, np.int64), {}, Trail.loose(0))

    def field(self, name: str) -> list[Any]:
        return self.fields.get(name) or [None] * len(self.ids)

    def take(self, kept: Array) -> Tokens:
        """The documents with these numbers."""
        numbers = kept.tolist()
        return msgspec.structs.replace(
            self,
            ids=self.ids.take(kept),
            text_bytes=self.text_bytes[kept],
            fields={name: [values[i] for i in numbers] for name, values in self.fields.items()},
            trail=self.trail.take(kept),
            keys=None if self.keys is None else self.keys[kept],
        )

    def leave_out(self, reason: str, unwanted: Array) -> Tokens:
        if not unwanted.any():
            return self
        kept = self.take(np.flatnonzero(~unwanted))
        kept.trail.skipped = kept.trail.skipped + Counter({reason: int(unwanted.sum())})
        return kept


class TokenizedDocument(msgspec.Struct):
    """One document's ids, without markers, and its kept fields."""

    ids: Array
    fields: dict[str, Any] = {}
    text_bytes: int = 0
    split: str = "train"
    tokenizer: str | None = None  # its SHA-256
