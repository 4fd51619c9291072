"""Turns a shard's pages into the columns that Hugging Face's trainers take.

A piece is a document, the part of one that lies in a row, or a row's padding. `Trainer` finds the
pieces by `position_ids`, and TRL by `seq_lengths`, which must add up to the row's length.
"""

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from tokenbeam.core.masks import NO_LOSS
from tokenbeam.core.options import Layout
from tokenbeam.core.ragged import Array, bounds_of, from_arrow, runs, to_arrow
from tokenbeam.formats.base import Page

_GROUP_TOKENS = 1 << 18


def list_of(kind: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", kind, nullable=False))


def schema_of(layout: Layout) -> pa.Schema:
    names = ["input_ids", "labels"]
    if layout.seq_len:
        names += ["position_ids", "seq_lengths"]
    return pa.schema([pa.field(name, list_of(pa.int32()), nullable=False) for name in names])


def lists(values: Array, bounds: Array) -> pa.Array:
    offsets = to_arrow(bounds.astype(np.int32))
    return pa.ListArray.from_arrays(
        offsets, to_arrow(values), type=list_of(pa.from_numpy_dtype(values.dtype))
    )


class RowGroup(msgspec.Struct):
    """The rows of one row group. Bounds count from its first token."""

    tokens: Array
    row_bounds: Array
    piece_bounds: Array
    is_padding: Array  # for each piece
    trained: Array | None  # for each token, where some are masked

    def labels(self) -> Array:
        """Aligned with the tokens. Nothing in its own piece comes before a piece's first token."""
        labels = self.tokens.copy()
        labels[self.piece_bounds[:-1]] = NO_LOSS
        if self.is_padding.any():
            labels[np.repeat(self.is_padding, np.diff(self.piece_bounds))] = NO_LOSS
        if self.trained is not None:
            labels[~self.trained] = NO_LOSS
        return labels

    def columns(self, layout: Layout) -> list[pa.Array]:
        columns = [lists(self.tokens, self.row_bounds), lists(self.labels(), self.row_bounds)]
        if layout.seq_len:
            bounds = self.piece_bounds.astype(np.int32)
            lengths = np.diff(bounds)
            positions = np.arange(bounds[-1], dtype=np.int32) - np.repeat(bounds[:-1], lengths)
            columns.append(lists(positions, self.row_bounds))
            columns.append(lists(lengths, np.searchsorted(bounds, self.row_bounds)))
        return columns


class _TokenQueue:
    """Hands out a page's tokens in any amounts, and keeps the rest for the next page."""

    def __init__(self) -> None:
        self._held: list[Array] = []
        self._blocks: Iterator[Array] = iter(())

    @property
    def held(self) -> int:
        return sum(map(len, self._held))

    def start_page(self, page: Page) -> None:
        self._blocks = iter(page.blocks())

    def end_page(self) -> None:
        self._held.extend(self._blocks)

    def take(self, count: int) -> Array:
        while self.held < count:
            self._held.append(next(self._blocks))
        tokens = self._held[0] if len(self._held) == 1 else np.concatenate(self._held)
        self._held = [tokens[count:]] if count < len(tokens) else []
        return tokens[:count]


def row_groups(layout: Layout, pages: Iterator[Page]) -> Iterator[pa.RecordBatch]:
    schema = schema_of(layout)
    for group in groups_of(layout, pages):
        yield pa.RecordBatch.from_arrays(group.columns(layout), schema=schema)


def groups_of(layout: Layout, pages: Iterator[Page]) -> Iterator[RowGroup]:
    queue = _TokenQueue()
    # The pieces of a row that began on an earlier page. Only `concat` has any, so none is padding
    # or has a mask.
    carried = np.empty(0, np.int64)
    for page in pages:
        queue.start_page(page)
        bounds = bounds_of(np.concatenate([carried, from_arrow(page.index["length"])]))
        padding_starts = bounds[len(carried) : -1][from_arrow(page.index["source"]) < 0]
        row_bounds = np.arange(0, bounds[-1] + 1, layout.seq_len) if layout.seq_len else bounds
        piece_bounds = np.union1d(bounds, row_bounds)
        is_padding = np.isin(piece_bounds[:-1], padding_starts)
        first_pieces = np.searchsorted(piece_bounds, row_bounds)
        for rows in runs(row_bounds, _GROUP_TOKENS):
            start, stop = row_bounds[rows.start], row_bounds[rows.stop]
            first, last = first_pieces[rows.start], first_pieces[rows.stop]
            yield RowGroup(
                tokens=queue.take(stop - start),
                row_bounds=row_bounds[rows.start : rows.stop + 1] - start,
                piece_bounds=piece_bounds[first : last + 1] - start,
                is_padding=is_padding[first:last],
                trained=None if page.trained is None else page.trained[start:stop],
            )
        carried = np.diff(piece_bounds[first_pieces[-1] :])
        queue.end_page()
