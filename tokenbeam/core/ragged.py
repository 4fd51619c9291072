"""Many arrays of different lengths held as one, and moved about without a Python loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
_BLOCK_VALUES = 1 << 19


def bounds_of(lengths: Array | Sequence[int]) -> Array:
    """Where each item starts, and after those where the last one ends."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    bounds[1:] = lengths  # far faster than having the sum convert them as it goes
    bounds.cumsum(out=bounds)
    return bounds


def runs(bounds: Array, size: int) -> Iterator[slice]:
    """Cuts items into consecutive runs of about `size` values."""
    firsts = np.searchsorted(bounds, np.arange(bounds[0], bounds[-1], size))
    cuts = np.unique([*firsts, len(bounds) - 1]).tolist()
    return (slice(start, stop) for start, stop in pairwise(cuts))


def starts_run(values: Array) -> Array:
    """Whether each value differs from the one before it."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def equal_runs(values: Array) -> tuple[Array, Array]:
    """Where each run of equal values starts, and its length."""
    starts = starts_run(values).nonzero()[0]
    lengths = np.full_like(starts, len(values))
    lengths[:-1] = starts[1:]
    return starts, lengths - starts


def ranges(starts: Array, lengths: Array) -> Array:
    """So many consecutive numbers from each start on."""
    bounds = bounds_of(lengths)
    return np.asarray((starts - bounds[:-1]).repeat(lengths) + np.arange(bounds[-1]))


def to_arrow(values: Array) -> pa.Array:
    """As `pyarrow.array`, which would import pandas where that is installed."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def from_arrow(array: pa.Array | pa.ChunkedArray) -> Array:
    """The inverse of `to_arrow`, for numbers without nulls."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return np.from_dlpack(array)


class Ragged(msgspec.Struct):
    """Item `i` is `values[bounds[i]:bounds[i + 1]]`."""

    values: Array
    bounds: Array

    @classmethod
    def of(cls, items: Sequence[Sequence[int]]) -> Ragged:
        bounds = bounds_of([len(item) for item in items])
        return cls(np.fromiter(chain.from_iterable(items), np.uint32, bounds[-1]), bounds)

    @classmethod
    def of_bytes(cls, items: Sequence[bytes], dtype: Any = np.uint8) -> Ragged:
        values = np.frombuffer(b"".join(items), dtype)
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls(values, bounds_of(lengths) // values.itemsize)

    @classmethod
    def of_binary(cls, array: pa.Array, dtype: Any = np.uint8) -> Ragged:
        """Views an Arrow `large_binary` or `large_string` array."""
        _, offsets, data = array.buffers()
        size = np.dtype(dtype).itemsize
        bounds = (
            np.frombuffer(offsets, np.int64, count=len(array) + 1, offset=array.offset * 8) // size
        )
        values = np.frombuffer(data or b"", dtype, count=bounds[-1])
        return cls(values[bounds[0] :], bounds - bounds[0])

    @classmethod
    def concat(cls, many: Sequence[Ragged]) -> Ragged:
        values = np.concatenate([one.values for one in many])
        return cls(values, bounds_of(np.concatenate([one.lengths for one in many])))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, i: int) -> Array:
        return self.values[self.bounds[i] : self.bounds[i + 1]]

    @property
    def lengths(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    def astype(self, dtype: Any) -> Ragged:
        return Ragged(self.values.astype(dtype, copy=False), self.bounds)

    def binary(self, kind: pa.DataType | None = None) -> pa.Array:
        """Each item's bytes as one Arrow value, which Arrow copies whole and off the GIL."""
        buffers = [
            None,
            pa.py_buffer(self.bounds * self.values.itemsize),
            pa.py_buffer(self.values),
        ]
        return pa.Array.from_buffers(kind or pa.large_binary(), len(self), buffers)

    def take(self, order: Array) -> Ragged:
        return Ragged.of_binary(self.binary().take(to_arrow(order)), self.values.dtype)

    def blocks(self, order: Array) -> Iterator[Array]:
        """The values of `take(order)`, in blocks that stay in the processor's cache."""
        binary = self.binary()
        lengths = self.bounds[order + 1] - self.bounds[order]
        for run in runs(bounds_of(lengths), _BLOCK_VALUES):
            yield Ragged.of_binary(binary.take(to_arrow(order[run])), self.values.dtype).values


def view_ranges(values: Array, starts: Array, lengths: Array) -> tuple[Ragged, Array]:
    """Views ranges that are not empty and do not overlap as items.

    The ranges are the even items, and the gaps after them the odd ones. Returns the view, and each
    range's item number.
    """
    order = np.argsort(starts)
    bounds = np.empty(2 * len(order) + 1, np.int64)
    bounds[:-1:2] = starts[order]
    bounds[1::2] = (starts + lengths)[order]
    bounds[-1] = len(values)
    items = np.empty(len(order), np.int64)
    items[order] = np.arange(0, 2 * len(order), 2)
    return Ragged(values, bounds), items


def copy_ranges(values: Array, starts: Array, lengths: Array) -> Ragged:
    """Copies out ranges that do not overlap."""
    view, items = view_ranges(values, starts, lengths)
    return view.take(items)
