"""The sizes of an Arrow column's values, and those values as JSON would give them."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenbeam.core.ragged import Array, bounds_of, from_arrow
from tokenbeam.corpus.filetypes.scan import NOT_UTF8


def is_text(kind: pa.DataType) -> bool:
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def as_bytes(column: pa.Array) -> pa.Array:
    return column.cast(pa.large_binary())


def _filled(numbers: pa.Array, filler: int) -> Array:
    if numbers.null_count:  # only then, since fill_null imports pandas
        numbers = numbers.cast(pa.int64()).fill_null(filler)
    return from_arrow(numbers).astype(np.int64)


def row_sizes(column: pa.Array) -> Array:
    """About the bytes of each value, whatever the batch that it is in."""
    if pa.types.is_dictionary(column.type):
        sizes = np.append(row_sizes(column.dictionary), 0)  # the last is for nulls
        return sizes[_filled(column.indices, -1)]
    if is_text(column.type):
        return _filled(pc.binary_length(as_bytes(column)), 0)
    if pa.types.is_struct(column.type):
        return sum(map(row_sizes, column.flatten()), np.zeros(len(column), np.int64))
    if hasattr(column, "value_lengths") and not pa.types.is_map(column.type):
        lengths = _filled(column.value_lengths(), 0)
        if pa.types.is_primitive(column.type.value_type):
            return 4 * lengths
        return np.diff(bounds_of(row_sizes(column.flatten()))[bounds_of(lengths)])
    return np.zeros(len(column), np.int64)


def _decoded(data: bytes | None) -> Any:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return NOT_UTF8


def _texts(column: pa.Array) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not is_text(column.type):
        return list(column.to_pylist())
    if "string" in str(column.type):
        with contextlib.suppress(UnicodeDecodeError):
            return list(column.to_pylist())
    return [_decoded(data) for data in as_bytes(column).to_pylist()]


def values_in(column: pa.Array) -> list[Any]:
    """A 32-bit 0.7 is widened to 0.7, as it would be written in JSON, and not to 0.699999988."""
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    return _texts(column)


def without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: without_nulls(one) for key, one in value.items() if one is not None}
    if type(value) is list:
        if value and type(value[0]) is tuple:  # the pairs of a map
            return {key: without_nulls(one) for key, one in value}
        return [without_nulls(one) for one in value]
    return value


def differs_from_json(column: pa.Array) -> bool:
    """Arrow gives each object every key that any in its column has, and a map as pairs."""
    if pa.types.is_struct(column.type):
        return any(inner.null_count or differs_from_json(inner) for inner in column.flatten())
    if pa.types.is_map(column.type):
        return True
    return hasattr(column, "value_lengths") and differs_from_json(column.flatten())
