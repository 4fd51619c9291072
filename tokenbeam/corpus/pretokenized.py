"""Parquet or Arrow files whose `input_ids` were tokenized elsewhere."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import asdict, replace

from tokenbeam.core.batches import Tokens, provenance
from tokenbeam.core.hashing import scramble
from tokenbeam.core.masks import from_trained
from tokenbeam.core.options import Reading
from tokenbeam.core.ragged import Array, Ragged, bounds_of, from_arrow, to_arrow
from tokenbeam.corpus.corpus import B, Corpus
from tokenbeam.corpus.filetypes.scan import Scan
from tokenbeam.corpus.ids import LONG_ID, long_ids
from tokenbeam.corpus.mask_columns import COLUMNS, ColumnError, Sequences, sequences_of
from tokenbeam.corpus.reading import BatchMaker
from tokenbeam.corpus.units import scan_of
from tokenbeam.errors import TokenbeamError, UsageError

Block = tuple[int, list[pa.Array]]  # the count of rows before, and a column for each field
_SAMPLED_FILES = 32
_PLACE_AT = 40  # the bit of an identity at which a sequence's place in its row starts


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


class MaskUse(msgspec.Struct, frozen=True):
    """With neither, a mask stops the job."""

    are_kept: bool = False  # sequences that have one are conversations
    are_dropped: bool = False  # every token is to be trained


class IdsBatcher:
    """Makes a batch of each block of rows, and a document of each sequence in a row."""

    has_enough = False
    masks = MaskUse()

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
        scan.fields = (*scan.fields, *COLUMNS)
        return scan.type.read_columns(scan)

    def sequences(self, block: Block, scan: Scan) -> Sequences:
        before, (column, *others) = block
        ids = _ids(column, self._vocab_size, scan.file.uri, before)
        try:
            return sequences_of(ids, others[-len(COLUMNS) :], is_strict=not self.masks.are_dropped)
        except ColumnError as error:
            place = f"{scan.file.uri}, record {before + error.row + 1:,}"
            raise TokenbeamError(f"{place}: {error}.") from None

    def _mask(self, found: Sequences, uri: str, before: int) -> Array | None:
        if self.masks.are_kept and found.trained is not None:
            return from_trained(found.trained, found.ids.bounds)
        if found.first_masked and not self.masks.are_dropped:
            row, name = found.first_masked
            raise TokenbeamError(
                f"{uri}, record {before + row + 1:,}: the column {name!r} leaves tokens out of the "
                "loss, though it does not in the first records. Pass --train-on assistant to keep "
                "the masks, or --train-on all to drop them."
            )
        return None

    def add_block(self, block: Block, scan: Scan, source: int, salt: int) -> int:
        before, (_, *others) = block
        uri, names, id_field = scan.file.uri, self._reading.extra_fields, self._reading.id_field
        found = self.sequences(block, scan)
        ids, rows = found.ids, before + 1 + found.rows
        fields = {
            name: other.take(to_arrow(found.rows)).to_pylist() for name, other in zip(names, others)
        }
        if id_field and (long := long_ids(fields[id_field])):
            raise TokenbeamError(f"{uri}, record {rows[long[0]]:,}: {LONG_ID.detail}.")
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        identities = scramble(rows | (places << _PLACE_AT)) ^ np.uint64(salt)
        table = provenance(len(ids), source=source, row=rows, place=rows, identity=identities)
        batch = Tokens(
            ids=ids,
            mask=self._mask(found, uri, before),
            text_bytes=np.zeros_like(rows),
            fields=fields,
            provenance=table,
        )
        self._batch = batch.leave_out("empty", ids.lengths == 0)
        return len(ids)

    def take(self) -> Tokens:
        batch, self._batch = self._batch, None
        return Tokens.empty() if batch is None else batch


class IdsCorpus(Corpus, kw_only=True):
    """Files of ids, with what the job does with their masks."""

    masks: MaskUse

    def read_with(self, number: int, maker: BatchMaker[B]) -> Iterator[B]:
        if isinstance(maker, IdsBatcher):
            maker.masks = self.masks
        return super().read_with(number, maker)


def _first_rows(corpus: Corpus, batcher: IdsBatcher) -> Iterator[Sequences]:
    """Those of some files from all over the corpus."""
    files = [corpus.file(n) for n, source in enumerate(corpus.sources) if source.size]
    for file in files[:: max(1, math.ceil(len(files) / _SAMPLED_FILES))]:
        scan = scan_of(file, corpus.reading)
        scan.peeks = True
        if block := next(batcher.blocks(scan), None):
            yield batcher.sequences(block, scan)


def settle_masks(
    corpus: Corpus, vocab_size: int, asked: str | None
) -> tuple[IdsCorpus, str | None]:
    """The corpus, and its layout's `train_on`: None unless it is to be read as conversations."""
    batcher = IdsBatcher(corpus.reading, vocab_size)
    batcher.masks = MaskUse(are_dropped=asked == "all")
    has_column = is_masked = False
    for found in _first_rows(corpus, batcher):
        has_column |= found.trained is not None
        is_masked |= found.first_masked is not None
    train_on = (asked or "assistant") if is_masked else None
    if asked not in (None, "all"):
        if not has_column:
            raise UsageError(f"--train-on {asked} needs a mask, such as a column 'labels'.")
        train_on = asked
    masks = replace(batcher.masks, are_kept=train_on is not None)
    return IdsCorpus(**asdict(corpus), masks=masks), train_on
