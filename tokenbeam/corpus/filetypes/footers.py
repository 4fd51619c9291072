"""Keeps the footers of Parquet files on the Hub, which never change, so that each is read once.

Processes on one machine share them through the user's cache. Others get them with the corpus.
"""

import contextlib
import io
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam import storage
from tokenbeam.core.hashing import fingerprint
from tokenbeam.storage import File, Stream
from tokenbeam.storage.addresses import on_hub

_MOST_CACHED = 1 << 30  # bytes
_MOST_HANDED_ON = 64 << 20
_received: dict[str, bytes] = {}


def _folder() -> Path:
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tokenbeam/footers"
    )


def _kept(file: File) -> bytes:
    with contextlib.suppress(OSError):
        return _received.get(file.uri) or (_folder() / fingerprint(file.uri)).read_bytes()
    return b""


def _keep(file: File, footer: pq.FileMetaData) -> None:
    sink = io.BytesIO()
    footer.write_metadata_file(sink)
    with contextlib.suppress(OSError):
        _folder().mkdir(0o700, parents=True, exist_ok=True)  # statistics quote the data
        path = str(_folder() / fingerprint(file.uri))
        storage.write_all(path, zlib.compress(sink.getvalue(), 1), durable=False)


def read_footer(file: File) -> pq.FileMetaData:
    if on_hub(file.uri):
        with contextlib.suppress(zlib.error):  # none is kept, or it fails its checksum
            return pq.read_metadata(pa.BufferReader(zlib.decompress(_kept(file))))
    with Stream(file) as stream:
        footer = pq.read_metadata(stream)
    if on_hub(file.uri):
        _keep(file, footer)
    return footer


def to_hand_on(files: Iterable[File]) -> dict[str, bytes]:
    """Those that have been read, as far as every worker can afford to hold them."""
    found, size = {}, 0
    for file in files:
        if data := _kept(file):
            size += len(data)
            if size > _MOST_HANDED_ON:
                break
            found[file.uri] = data
    return found


def receive(footers: dict[str, bytes]) -> None:
    global _received
    _received = footers


def trim_cache() -> None:
    """Deletes the oldest beyond the cache's size."""
    size = 0
    with contextlib.suppress(OSError):
        for path in sorted(_folder().iterdir(), key=os.path.getmtime, reverse=True):
            size += path.stat().st_size
            if size > _MOST_CACHED:
                path.unlink()
