"""Parquet or Arrow files whose `input_ids` were tokenized elsewhere."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenbeam.core.batches import Tokens, Trail
from tokenbeam.core.hashing import hash_text, scramble
from tokenbeam.core.ragged import Ragged, bounds_of, from_arrow
from tokenbeam.corpus.corpus import Corpus, Tracker
from tokenbeam.corpus.ids import LONG_ID, long_ids
from tokenbeam.errors import TokenbeamError

# Columns by which trainers leave tokens out of the loss.
_LABELS = ("labels", "label_ids")
_MASKS = (
    *_LABELS,
    "attention_mask",
    "assistant_mask",
    "assistant_masks",
    "completion_mask",
    "label_mask",
    "labels_mask",
    "loss_mask",
    "loss_masks",
    "loss_weights",
)


def _ids(column: pa.Array, vocab_size: int, uri: str, before: int) -> Ragged:
    if not pa.types.is_integer(getattr(column.type, "value_type", pa.null())):
        raise TokenbeamError(f"{uri}: the ids are {column.type}, not lists of whole numbers.")
    values = column.flatten()
    if values.null_count:
        raise TokenbeamError(f"{uri}: some ids are null, after record {before:,}.")
    ids = Ragged(from_arrow(values), bounds_of(from_arrow(column.value_lengths().fill_null(0))))
    if len(wrong := np.flatnonzero((ids.values < 0) | (ids.values >= vocab_size))):
        row = before + np.searchsorted(ids.bounds, wrong[0], "right")
        raise TokenbeamError(
            f"{uri}, record {row:,}: id {ids.values[wrong[0]]} is outside the tokenizer's "
            f"{vocab_size:,}. Is --tokenizer the one that made these ids?"
        )
    return ids.astype(np.uint32)


def _trains_on_all(name: str, mask: pa.Array, ids: pa.Array) -> bool:
    if not hasattr(mask, "value_lengths"):  # absent, or one value a row, such as a class
        return True
    ids = ids.filter(mask.is_valid())
    mask = mask.drop_null()
    if mask.value_lengths().to_pylist() != ids.value_lengths().fill_null(0).to_pylist():
        return False
    try:
        values = mask.flatten().cast(pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False
    same = pc.equal(values, ids.flatten() if name in _LABELS else 1)
    return bool(pc.all(same.fill_null(False), min_count=0).as_py())


def _check_masks(ids: pa.Array, masks: list[pa.Array], uri: str, before: int) -> None:
    for name, mask in zip(_MASKS, masks):
        if not _trains_on_all(name, mask, ids):
            rows = range(len(ids))
            i = next(i for i in rows if not _trains_on_all(name, mask[i : i + 1], ids[i : i + 1]))
            raise TokenbeamError(
                f"{uri}, record {before + i + 1:,}: the column {name!r} changes which tokens are "
                "trained on, and shards cannot carry it. To train on every token, remove the "
                "column, and any padding."
            )


def read_ids(corpus: Corpus, number: int, vocab_size: int) -> Iterator[Tokens]:
    """One unit's rows, each as a document."""
    tracker, extra = Tracker(corpus, number), corpus.reading.extra_fields

    def end(ends_run: bool = False, ends_unit: bool = False) -> Tokens:
        batch = Tokens.empty()
        tracker.mark(batch.trail, ends_run, ends_unit)
        return batch

    for source, scan in corpus.scans(number):
        slices = scan.type.read_columns
        if slices is None:
            raise TokenbeamError(
                f"{scan.file.uri} is not a dataset, nor Parquet or Arrow with ids."
            )
        salt = np.uint64(hash_text(corpus.sources[source].name))
        scan.fields = (*scan.fields, *_MASKS)
        for before, (column, *others) in slices(scan):
            if tracker.jumps_to(scan):
                yield end(ends_run=True)
            ids = _ids(column, vocab_size, scan.file.uri, before)
            _check_masks(column, others[len(extra) :], scan.file.uri, before)
            rows = before + 1 + np.arange(len(ids))
            trail = Trail(np.full(len(ids), source), rows, rows, scramble(rows) ^ salt)
            tracker.mark(trail)
            fields = {field: other.to_pylist() for field, other in zip(extra, others)}
            if corpus.reading.id_field and (long := long_ids(fields[corpus.reading.id_field])):
                raise TokenbeamError(
                    f"{scan.file.uri}, record {rows[long[0]]:,}: {LONG_ID.detail}."
                )
            batch = Tokens(ids, np.zeros_like(rows), fields, trail)
            yield batch.leave_out("empty", ids.lengths == 0)
        tracker.passed(scan)
    yield end(ends_unit=True)
