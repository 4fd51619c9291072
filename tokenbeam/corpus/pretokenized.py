"""Parquet or Arrow files whose `input_ids` were tokenized elsewhere."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenbeam.core.batches import Tokens, provenance
from tokenbeam.core.hashing import scramble
from tokenbeam.core.options import Reading
from tokenbeam.core.ragged import Ragged, bounds_of, from_arrow
from tokenbeam.corpus.filetypes.scan import Scan
from tokenbeam.corpus.ids import LONG_ID, long_ids
from tokenbeam.errors import TokenbeamError, UsageError

Block = tuple[int, list[pa.Array]]  # the count of rows before, and a column for each field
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


class IdsBatcher:
    """Makes a batch of each block of rows, and a document of each row."""

    has_enough = False

    def __init__(self, reading: Reading, vocab_size: int) -> None:
        if reading.where is not None or reading.template is not None:
            raise UsageError("--where and --template apply to text, not to files of ids.")
        self._reading, self._vocab_size = reading, vocab_size
        self._batch: Tokens | None = None

    @property
    def full(self) -> bool:
        return self._batch is not None

    def blocks(self, scan: Scan) -> Iterator[Block]:
        if scan.type.read_columns is None:
            raise TokenbeamError(
                f"{scan.file.uri} is not a dataset, nor Parquet or Arrow with ids."
            )
        scan.fields = (*scan.fields, *_MASKS)
        return scan.type.read_columns(scan)

    def add_block(self, block: Block, scan: Scan, source: int, salt: int) -> int:
        before, (column, *others) = block
        uri, names, id_field = scan.file.uri, self._reading.extra_fields, self._reading.id_field
        ids = _ids(column, self._vocab_size, uri, before)
        _check_masks(column, others[len(names) :], uri, before)
        rows = before + 1 + np.arange(len(ids))
        fields = {name: other.to_pylist() for name, other in zip(names, others)}
        if id_field and (long := long_ids(fields[id_field])):
            raise TokenbeamError(f"{uri}, record {rows[long[0]]:,}: {LONG_ID.detail}.")
        identities = scramble(rows) ^ np.uint64(salt)
        table = provenance(len(ids), source=source, row=rows, place=rows, identity=identities)
        batch = Tokens(ids=ids, text_bytes=np.zeros_like(rows), fields=fields, provenance=table)
        self._batch = batch.leave_out("empty", ids.lengths == 0)
        return len(ids)

    def take(self) -> Tokens:
        batch, self._batch = self._batch, None
        return Tokens.empty() if batch is None else batch
