"""Checks records and gathers the good ones into batches of documents."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.batches import Documents, provenance
from tokenbeam.core.hashing import scramble
from tokenbeam.core.ledger import BadRecord, Ledger
from tokenbeam.core.options import Reading
from tokenbeam.corpus.conversations import text_of
from tokenbeam.corpus.filetypes.scan import CHAT_ADVICE, FILTERED, Bad, Records, too_large
from tokenbeam.corpus.ids import LONG_ID, long_ids

BATCH = 1 << 20  # bytes. With fewer, steps push each other's tables out of the processor's cache.


def repaired(text: str) -> str:
    """The same object, unless it holds a lone surrogate, which becomes U+FFFD."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def _repaired_within(value: Any) -> Any:
    if isinstance(value, dict):
        return {_repaired_within(key): _repaired_within(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_repaired_within(one) for one in value]
    return repaired(value) if isinstance(value, str) else value


def repaired_conversation(conversation: Conversation) -> tuple[Conversation, int]:
    """As `repaired`, with its size in bytes as JSON."""
    try:
        return conversation, len(msgspec.json.encode(conversation, enc_hook=str))
    except UnicodeEncodeError:
        parts = map(_repaired_within, msgspec.structs.astuple(conversation))
        return repaired_conversation(Conversation(*parts))


class Batcher:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._wanted = reading.max_documents  # still to be read, if there is a limit
        self._clear()

    def _clear(self) -> None:
        self._columns: list[list[Any]] = [[] for _ in range(1 + len(self._reading.extra_fields))]
        self._rows: list[int] = []
        self._places: list[int] = []
        self._files: list[tuple[int, int, int]] = []  # number, hash of name, documents
        self._skipped: Counter[str] = Counter()
        self._bad: list[BadRecord] = []
        self._filtered: list[int] = []  # the source of each
        self._repaired = self.size = 0

    @property
    def full(self) -> bool:
        return self.size >= BATCH or len(self._bad) > 1000

    @property
    def has_enough(self) -> bool:
        return self._wanted == 0

    def add(
        self,
        records: Records,
        reject: Callable[[int, int, Bad], BadRecord],
        source: int = 0,
        salt: int = 0,
    ) -> None:
        """`reject` gets a bad record's row and place, and raises or describes it."""
        texts = records.columns[0]
        limit = self._reading.max_document_bytes
        if self._reading.id_field is not None:
            for i in long_ids(records.columns[1]):
                if isinstance(texts[i], str | Conversation) and texts[i]:
                    texts[i] = LONG_ID
        if (
            records.is_unicode
            and set(map(type, texts)) == {str}
            and all(texts)
            and (self._wanted is None and max(map(len, texts)) * 4 <= limit)
        ):
            columns, rows, places = records.columns, records.rows, records.places
        else:
            kept = self._sift(records, reject, source)
            columns = [[column[i] for i in kept] for column in records.columns]
            rows, places = [records.rows[i] for i in kept], [records.places[i] for i in kept]
        for column, values in zip(self._columns, columns):
            column += values
        self._rows += rows
        self._places += places
        self._files.append((source, salt, len(rows)))
        self.size += records.size

    def _sift(
        self, records: Records, reject: Callable[[int, int, Bad], BadRecord], source: int
    ) -> list[int]:
        texts, limit = records.columns[0], self._reading.max_document_bytes
        kept: list[int] = []
        for i, text in enumerate(texts):
            if len(kept) == self._wanted:
                break
            if text is FILTERED:
                self._filtered.append(source)
                continue
            if isinstance(text, str):
                texts[i] = text if records.is_unicode else repaired(text)
                if len(text) * 4 > limit and len(texts[i].encode()) > limit:
                    text = too_large(limit)
                elif text:
                    if texts[i] is not text:
                        self._repaired += 1
                    kept.append(i)
                    continue
            elif isinstance(text, Conversation):
                texts[i], size = repaired_conversation(text)
                if size <= limit:
                    self._repaired += texts[i] is not text
                    kept.append(i)
                    continue
                text = too_large(limit)
            if text is None or (isinstance(text, str) and not text):
                self._skipped["empty"] += 1
                continue
            if not isinstance(text, Bad):
                kind = "number" if isinstance(text, int | float) else type(text).__name__
                detail = f"{self._reading.text_field!r} is a {kind}, not text"
                if isinstance(text, list) and text and isinstance(text[0], dict):
                    detail += CHAT_ADVICE
                text = Bad("not_text", detail)
            self._bad.append(reject(records.rows[i], records.places[i], text))
            self._skipped[text.reason] += 1
        if self._wanted is not None:
            self._wanted -= len(kept)
        return kept

    def take(self) -> Documents:
        sources, salts, counts = np.array(self._files, np.uint64).reshape(-1, 3).T
        counts, places = counts.astype(np.int64), np.array(self._places, np.uint64)
        table = provenance(
            len(places),
            source=np.repeat(sources, counts),
            row=self._rows,
            place=places,
            identity=scramble(places) ^ np.repeat(salts, counts),
        )
        ledger = Ledger(skipped=dict(self._skipped), bad=self._bad, repaired=self._repaired)
        ledger += Ledger.of_loss("filtered", np.array(self._filtered))
        texts, *others = self._columns
        fields = dict(zip(self._reading.extra_fields, others))
        self._clear()
        batch = Documents(texts=texts, fields=fields, provenance=table, ledger=ledger)
        if self._reading.chat:
            batch.conversations, batch.texts = texts, list(map(text_of, texts))
        return batch
