"""A batch's documents as records: dicts of their text and their kept fields."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.batches import Documents
from tokenbeam.core.ledger import Ledger
from tokenbeam.core.options import Reading
from tokenbeam.corpus.batcher import repaired, repaired_conversation
from tokenbeam.corpus.conversations import ChatLayouts, record_of, text_of
from tokenbeam.corpus.filetypes.scan import Bad
from tokenbeam.errors import TokenbeamError

Record = dict[str, Any]
SPLIT_KEY = "__split__"  # in a record that is not for training
SOURCE_KEY = "__source__"  # in a record that has left its batch


def to_records(batch: Documents) -> list[Record]:
    records: list[Record] = [{"text": text} for text in batch.texts]
    for record, conversation in zip(records, batch.conversations or ()):
        record.update(record_of(conversation))
    for name, values in batch.fields.items():
        for record, value in zip(records, values):
            record.setdefault(name, value)
    if batch.split != "train":
        for record in records:
            record[SPLIT_KEY] = batch.split
    return records


def filter_documents(batch: Documents, keep: Callable[[Record], object], reason: str) -> Documents:
    unwanted = np.array([not keep(record) for record in to_records(batch)], bool)
    return batch.leave_out(reason, unwanted)


def _changed(record: Record, change: Callable[[Record], Record | str]) -> Record:
    result = change(dict(record))
    if isinstance(result, str):
        return record | {"text": result}
    if not isinstance(result, dict):
        raise TokenbeamError(
            f"MapDocuments' function must return a text or a record, not {type(result).__name__}. "
            "To leave documents out, use FilterDocuments."
        )
    changed = record | result
    if not isinstance(changed["text"], str):
        raise TokenbeamError(f"MapDocuments' function gave a {type(changed['text'])} as the text.")
    if changed.get(SPLIT_KEY) != record.get(SPLIT_KEY):
        raise TokenbeamError("MapDocuments cannot move a document to another split.")
    return changed


def _changed_conversation(before: Record, after: Record, layouts: ChatLayouts) -> Conversation:
    if after["text"] != before["text"]:
        raise TokenbeamError("A conversation's text comes from its `messages`, so change those.")
    found = layouts.read({name: after.get(name) for name in layouts.fields})
    if isinstance(found, Bad):
        raise TokenbeamError(f"MapDocuments' function gave a bad conversation: {found.detail}.")
    return found or Conversation([])


def _map_conversations(batch: Documents, change: Callable[[Record], Record | str]) -> Documents:
    layouts, before = ChatLayouts(Reading(chat=True, chat_layout="messages")), to_records(batch)
    records = [_changed(copy.deepcopy(record), change) for record in before]
    given = [_changed_conversation(*pair, layouts) for pair in zip(before, records)]
    found = [repaired_conversation(conversation)[0] for conversation in given]
    fields = _fields_of(records, but=record_of(Conversation([])))
    changed = replace(batch, conversations=found, texts=list(map(text_of, found)), fields=fields)
    changed = changed.noting(Ledger(repaired=sum(a is not b for a, b in zip(given, found))))
    return changed.leave_out("empty", np.array([not one.messages for one in found], bool))


def _fields_of(records: list[Record], but: Iterable[str] = ()) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record)
    kept = [name for name in names if name not in ("text", SPLIT_KEY, *but)]
    return {name: [record.get(name) for record in records] for name in kept}


def map_documents(batch: Documents, change: Callable[[Record], Record | str]) -> Documents:
    """Fields that the function does not return stay as they were."""
    if batch.conversations:
        return _map_conversations(batch, change)
    records = [_changed(record, change) for record in to_records(batch)]
    fields = _fields_of(records)
    texts = [repaired(record["text"]) for record in records]
    mended = sum(text is not record["text"] for text, record in zip(texts, records))
    changed = replace(batch, texts=texts, fields=fields).noting(Ledger(repaired=mended))
    return changed.leave_out("empty", np.array([not text for text in texts], bool))
