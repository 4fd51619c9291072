"""Reads Parquet and Arrow, a few rows at a time and only the columns asked for."""

import contextlib
import functools
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenbeam.corpus.filetypes.arrow_values import (
    as_bytes,
    differs_from_json,
    is_text,
    row_sizes,
    values_in,
    without_nulls,
)
from tokenbeam.corpus.filetypes.base import FileType
from tokenbeam.corpus.filetypes.footers import read_footer
from tokenbeam.corpus.filetypes.scan import BLOCK, Records, Scan, missing
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import Stream

Slices = Iterator[tuple[int, list[pa.Array]]]  # the count of rows before, and a column a field
_MOST_ROWS = 128  # that are decoded in one step
_ROW_COST = 4  # bytes that even an empty row takes
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@contextlib.contextmanager
def _opened(scan: Scan) -> Iterator[Stream]:
    if scan.codec:
        raise TokenbeamError(f"{scan.file.uri} is compressed twice over. Unpack it first.")
    try:
        with Stream(scan.file) as stream:
            yield stream
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise scan.damaged(str(error).strip()) from error


def _path(schema: pa.Schema, field: str, scan: Scan) -> list[str] | None:
    """The steps to a field, if it is there."""
    for steps in (field.split("."), [field]):
        kind = pa.struct(list(schema))
        for step in steps:
            count = getattr(kind, "names", []).count(step)
            if count > 1:
                raise TokenbeamError(f"{scan.file.uri}: {count} columns are named {step!r}.")
            kind = kind.field(step).type if count else None
        if kind is not None:
            return steps
    return None


def _outline(fields: Iterable[pa.Field]) -> dict[str, Any]:
    return {f.name: _outline(f.type) if pa.types.is_struct(f.type) else None for f in fields}


def _paths(schema: pa.Schema, scan: Scan) -> list[list[str] | None]:
    scan.note_names(_outline(schema))
    if not any(_path(schema, field, scan) for field in scan.needed):
        detail = missing(scan.fields[0], schema.names).detail
        raise TokenbeamError(f"{scan.file.uri}: {detail}. {scan.advice}.")
    return [_path(schema, field, scan) for field in scan.fields]


def _columns(batch: pa.RecordBatch, paths: list[list[str] | None]) -> list[pa.Array]:
    return [
        pa.nulls(len(batch))
        if path is None
        else functools.reduce(pc.struct_field, path[1:], batch.column(path[0]))
        for path in paths
    ]


_footer = functools.lru_cache(2)(read_footer)


def _extent(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return start, start + chunk.total_compressed_size


def row_group_starts(scan: Scan) -> list[int]:
    with _opened(scan):
        footer = _footer(scan.file)
    groups = (footer.row_group(i) for i in range(footer.num_row_groups))
    return sorted(_extent(group.column(0))[0] for group in groups if group.num_rows)


def _row_group(parquet: pq.ParquetFile, number: int, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Batches of about a block each.

    The footer does not tell how large rows are: a few may be huge, or all be one entry of a
    dictionary. So each step goes by the size of the last, and is short in case that changes.
    """
    held, size = [], 0
    for batch in parquet.iter_batches(1, [number], names, use_threads=False):
        batch_size = batch.get_total_buffer_size()
        rows_size, most_rows = batch_size, _MOST_ROWS
        if batch_size > BLOCK and any(map(pa.types.is_dictionary, batch.schema.types)):
            # Each batch has a copy of the whole dictionary, so short steps would be slow.
            rows_size = sum(getattr(column, "indices", column).nbytes for column in batch)
            most_rows = 16 * _MOST_ROWS
        parquet.reader.set_batch_size(min(len(batch) * BLOCK // (rows_size + 1) + 1, most_rows))
        held.append(batch)
        size += batch_size
        if size >= BLOCK // 2:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, size = [], 0
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def _parquet_batches(scan: Scan) -> Slices:
    """Reads the row groups that start within the scan's range."""
    with _opened(scan) as stream:
        footer = _footer(scan.file)
        parquet = pq.ParquetFile(
            stream,
            metadata=footer,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        paths = _paths(parquet.schema_arrow, scan)
        names = list(dict.fromkeys(".".join(path) for path in paths if path))
        prefixes = tuple(f"{name}." for name in names)
        leaves = [i for i, leaf in enumerate(footer.schema) if f"{leaf.path}.".startswith(prefixes)]
        groups, before = [], 0
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            start = _extent(group.column(0))[0]
            if group.num_rows and scan.start <= start < (scan.stop or scan.file.size):
                is_ruled_out = scan.recipe is not None and scan.recipe.rules_out(group)
                chunks = [] if is_ruled_out else [group.column(i) for i in leaves]
                groups.append((number, before, group.num_rows, chunks))
            before += group.num_rows
        scan.end = before
        scan.expect(stream, (_extent(chunk) for *_, chunks in groups for chunk in chunks))
        for number, first, rows, chunks in groups:
            if not chunks:
                scan.rule_out(first, first + rows)
                continue
            start, stop = _extent(chunks[0])
            done = 0
            for batch in _row_group(parquet, number, names):
                scan.position = start + (stop - start) * done // rows
                yield first + done, _columns(batch, paths)
                done += len(batch)
            if done != rows:
                raise scan.damaged(f"row group {number} has {done:,} rows, not {rows:,}")


def _arrow_batches(scan: Scan) -> Slices:
    with _opened(scan) as stream:
        is_file = stream.read(6) == b"ARROW1"
        stream.seek(max(0, scan.file.size - 8))
        if not is_file and stream.read(8) != _END_OF_STREAM:
            raise scan.damaged("it does not end as an Arrow file does")
        scan.expect(stream, [(0, scan.file.size)])
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
        paths = _paths(reader.schema, scan)
        before = 0
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        for batch in batches:
            scan.position = stream.tell()
            columns = _columns(batch, paths)
            for column in columns:  # offsets are used as they stand in the file
                (as_bytes(column) if is_text(column.type) else column).validate(full=True)
            yield before, columns
            before += len(batch)
        scan.end = before


def _text_columns(columns: list[pa.Array], scan: Scan) -> list[pa.Array]:
    """Those that the size of a document goes by."""
    return columns if scan.reading.chat or scan.reading.template is not None else columns[:1]


def _cut(scan: Scan, batches: Slices) -> Slices:
    """The rows of the scan's stripe, in slices of about a block each."""
    offset = 0
    for before, columns in batches:
        sizes = sum(map(row_sizes, _text_columns(columns, scan)))
        edges = [offset, *(offset + np.cumsum(sizes + _ROW_COST)).tolist()]
        offset = edges[-1]
        for taken in scan.take(edges[:-1], range(before, before + len(edges))):
            at = taken.start
            while at < taken.stop:
                stop = bisect_left(edges, edges[at] + 2 * BLOCK, at + 1, taken.stop)
                yield before + at, [column[at:stop] for column in columns]
                at = stop


def parquet_slices(scan: Scan) -> Slices:
    return _cut(scan, _parquet_batches(scan))


def arrow_slices(scan: Scan) -> Slices:
    return _cut(scan, _arrow_batches(scan))


def _records(slices: Slices, scan: Scan) -> Iterator[Records]:
    kept = range(1, 1 + len(scan.reading.extra_fields))
    for before, columns in slices:
        rows = range(before + 1, before + 1 + len(columns[0]))
        values = [one.to_pylist() if i in kept else values_in(one) for i, one in enumerate(columns)]
        if scan.reading.chat:  # whose templates test whether a key is there
            for i, column in enumerate(columns):
                if i not in kept and differs_from_json(column):
                    values[i] = list(map(without_nulls, values[i]))
        size = sum(column.nbytes for column in _text_columns(columns, scan))
        yield Records(values, rows, rows, size)


def read_parquet(scan: Scan) -> Iterator[Records]:
    return _records(parquet_slices(scan), scan)


def read_arrow(scan: Scan) -> Iterator[Records]:
    return _records(arrow_slices(scan), scan)


PARQUET = FileType(
    name="parquet",
    extensions=("parquet", "pq", "parq"),
    read=read_parquet,
    read_columns=parquet_slices,
    is_sequential=False,
    weight=2,
    skips_quickly=True,
    group_starts=row_group_starts,
)
ARROW = FileType(
    name="arrow",
    extensions=("arrow", "arrows", "feather", "ipc"),
    read=read_arrow,
    read_columns=arrow_slices,
    is_sequential=False,
    skips_quickly=True,
)
