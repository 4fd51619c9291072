"""The elements that flow through a pipeline: batches of documents, as text and as tokens.

A step never changes the batch that it is given. It returns another.
"""

from __future__ import annotations

from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.ledger import BadRecord, Ledger
from tokenbeam.core.ragged import Array, Ragged

# Where a document came from. All is zero for one that was made in a pipeline.
PROVENANCE = np.dtype(
    [
        ("unit", "<i8"),  # the key of the unit that read it
        ("source", "<i8"),  # its file, by number
        ("row", "<i8"),  # its line or record, counted from the start of the unit's range
        ("place", "<i8"),  # its byte offset or row in the file
        ("identity", "<u8"),  # a hash of its file's name and its place
    ]
)


def provenance(documents: int, **columns: Any) -> Array:
    table = np.zeros(documents, PROVENANCE)
    for name, values in columns.items():
        table[name] = values
    return table


class Position(msgspec.Struct, frozen=True, kw_only=True):
    """Where a batch stands in the reading of its unit."""

    unit: int
    number: int  # of the batch within the unit
    progress: int = 0  # input bytes that this batch stands for
    ends_run: bool = False  # the unit's next batch does not follow this one in the input
    ends_unit: bool = False
    mid_file: bool = False  # the unit's rows do not count from its file's start


class Batch(msgspec.Struct, kw_only=True):
    """Documents of one split. `fields` has a list for each other field that was kept."""

    provenance: Array
    fields: dict[str, list[Any]] = {}
    split: str = "train"
    ledger: Ledger = Ledger()
    position: Position | None = None  # of a batch that a unit made

    def __len__(self) -> int:
        return len(self.provenance)

    def field(self, name: str) -> list[Any]:
        return self.fields.get(name) or [None] * len(self)

    def take(self, kept: Array) -> Self:
        """The documents with these numbers."""
        numbers = kept.tolist()
        fields = {name: [values[i] for i in numbers] for name, values in self.fields.items()}
        return replace(self, provenance=self.provenance[kept], fields=fields)

    def noting(self, ledger: Ledger) -> Self:
        return replace(self, ledger=self.ledger + ledger)

    def leave_out(self, reason: str, unwanted: Array) -> Self:
        """The batch without the documents that are marked, which are counted under a reason."""
        if not unwanted.any():
            return self
        loss = Ledger.of_loss(reason, self.provenance["source"][unwanted])
        return self.take(np.flatnonzero(~unwanted)).noting(loss)

    def bad_records(self) -> list[BadRecord]:
        """Those in the ledger, without any row that does not count from its file's start."""
        if self.position and self.position.mid_file:
            return [replace(record, row=None) for record in self.ledger.bad]
        return self.ledger.bad


class Documents(Batch, kw_only=True):
    """A batch of texts, or of conversations, each with what its messages say as its text."""

    texts: list[str]
    conversations: list[Conversation] | None = None

    @classmethod
    def empty(cls) -> Documents:
        return cls(texts=[], provenance=provenance(0))

    def take(self, kept: Array) -> Self:
        numbers = kept.tolist()
        return replace(
            super().take(kept),
            texts=[self.texts[i] for i in numbers],
            conversations=self.conversations and [self.conversations[i] for i in numbers],
        )


class Tokens(Batch, kw_only=True):
    """A batch of tokenized documents, without markers. Only conversations have a `mask`."""

    ids: Ragged
    text_bytes: Array
    mask: Array | None = None  # flags for each of `ids.values`: see masks.py
    keys: Array | None = None  # where present, these fix the documents' places in the shuffle
    tokenizer: str | None = None  # its SHA-256
    engine: str | None = None

    @classmethod
    def empty(cls) -> Tokens:
        return cls(ids=Ragged.of([]), text_bytes=np.zeros(0, np.int64), provenance=provenance(0))

    def take(self, kept: Array) -> Self:
        masks = None if self.mask is None else Ragged(self.mask, self.ids.bounds)
        return replace(
            super().take(kept),
            ids=self.ids.take(kept),
            mask=None if masks is None else masks.take(kept).values,
            text_bytes=self.text_bytes[kept],
            keys=None if self.keys is None else self.keys[kept],
        )


class TokenizedDocument(msgspec.Struct):
    """One document's ids, without markers, and its kept fields."""

    ids: Array
    fields: dict[str, Any] = {}
    text_bytes: int = 0
    split: str = "train"
    tokenizer: str | None = None  # its SHA-256
    source: tuple[int, int, int] = (0, 0, 0)  # the unit, source and row of its provenance
    mask: Array | None = None  # of a conversation: `mask & 1` says which ids are trained
