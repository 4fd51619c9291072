"""A batch's documents as records: dicts of their text and their kept fields."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokenbeam.core.batches import Documents
from tokenbeam.core.ledger import Ledger
from tokenbeam.corpus.batcher import repaired
from tokenbeam.errors import TokenbeamError

Record = dict[str, Any]
SPLIT_KEY = "__split__"  # in a record that is not for training
SOURCE_KEY = "__source__"  # in a record that has left its batch


def to_records(batch: Documents) -> list[Record]:
    records: list[Record] = [{"text": text} for text in batch.texts]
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


def map_documents(batch: Documents, change: Callable[[Record], Record | str]) -> Documents:
    """Fields that the function does not return stay as they were."""
    records = [_changed(record, change) for record in to_records(batch)]
    names = dict.fromkeys(name for record in records for name in record)
    fields = {
        name: [record.get(name) for record in records]
        for name in names
        if name not in ("text", SPLIT_KEY)
    }
    texts = [repaired(record["text"]) for record in records]
    mended = sum(text is not record["text"] for text, record in zip(texts, records))
    changed = replace(batch, texts=texts, fields=fields).noting(Ledger(repaired=mended))
    return changed.leave_out("empty", np.array([not text for text in texts], bool))
