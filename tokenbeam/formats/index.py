"""A shard's index: a Parquet table with a row for each piece of a document, in the shard's order.

length   the piece's tokens, markers included
source   its file's place in `index/sources.json`, or -1 for padding
row      its line or record in that file, from 1; 0 if no file is behind it
bytes    the whole document's UTF-8 size
offset   with fixed-length rows: where in its document the piece starts
next     with fixed-length rows: the next piece's token position in the split, or -1
id       with `--id-field`: the document's id
"""

import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam import storage
from tokenbeam.core.manifest import IndexFile
from tokenbeam.core.ragged import Array, from_arrow
from tokenbeam.errors import TokenbeamError

_NUMBERS = {"length": "int32", "source": "int32", "row": "int64", "bytes": "int32"}
_LINKS = {"offset": "int32", "next": "int64"}


def schema(has_rows: bool, has_ids: bool) -> pa.Schema:
    types = dict(_NUMBERS)
    if has_rows:
        types |= _LINKS
    if has_ids:
        types["id"] = "large_string"
    return pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])


def writer(sink: storage.Sink, columns: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        sink, columns, compression="zstd", use_dictionary=False, write_statistics=False
    )


def read_index(folder: str, file: IndexFile, columns: list[str] | None = None) -> pa.Table:
    """Reads those of the columns that the index has."""
    uri = f"{folder}/{file.path}"
    data = storage.read_all(uri) or b""
    if storage.Digest.of(data).checksum != file.checksum:
        raise TokenbeamError(f"{uri} is {'damaged: its checksum differs' if data else 'missing'}.")
    parquet = pq.ParquetFile(pa.BufferReader(data))
    names = [name for name in parquet.schema_arrow.names if columns is None or name in columns]
    return parquet.read(names, use_threads=False)


def starts_document(index: pa.Table) -> Array:
    """Which pieces are a document's first."""
    starts: Array = from_arrow(index["source"]) >= 0
    if "offset" in index.schema.names:
        starts &= from_arrow(index["offset"]) == 0
    return starts
