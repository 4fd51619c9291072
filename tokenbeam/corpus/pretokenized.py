"""Parquet or Arrow files whose `input_ids` were tokenized elsewhere."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokenbeam.batches import Tokens, Trail
from tokenbeam.corpus import columnar
from tokenbeam.corpus.corpus import Corpus, Tracker
from tokenbeam.errors import TokenbeamError
from tokenbeam.hashing import hash_text, scramble
from tokenbeam.ragged import Ragged, bounds_of, from_arrow

_SLICES = {"parquet": columnar.parquet_slices, "arrow": columnar.arrow_slices}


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


def read_ids(corpus: Corpus, number: int, vocab_size: int) -> Iterator[Tokens]:
    """One unit's rows, each as a document."""
    tracker, extra = Tracker(corpus, number), corpus.reading.extra_fields

    def end(ends_run: bool = False, ends_unit: bool = False) -> Tokens:
        batch = Tokens.empty()
        tracker.mark(batch.trail, ends_run, ends_unit)
        return batch

    for source, scan in corpus.scans(number):
        slices = _SLICES.get(scan.kind)
        if slices is None:
            raise TokenbeamError(
                f"{scan.file.uri} is not a dataset, nor Parquet or Arrow with ids."
            )
        salt = np.uint64(hash_text(corpus.sources[source].name))
        for before, (column, *others) in slices(scan):
            if tracker.jumps_to(scan):
                yield end(ends_run=True)
            ids = _ids(column, vocab_size, scan.file.uri, before)
            rows = before + 1 + np.arange(len(ids))
            trail = Trail(np.full(len(ids), source), rows, rows, scramble(rows) ^ salt)
            tracker.mark(trail)
            fields = {field: other.to_pylist() for field, other in zip(extra, others)}
            yield Tokens(ids, np.zeros_like(rows), fields, trail).leave_out(
                "empty", ids.lengths == 0
            )
        tracker.passed(scan)
    yield end(ends_unit=True)
