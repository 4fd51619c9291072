"""Local disks, `gs://`, `s3://` and `hf://` behind one set of functions."""

from tokenbeam.storage.backoff import retry
from tokenbeam.storage.files import (
    absolute,
    delete,
    delete_folder,
    is_local,
    join,
    overlapped,
    read,
    read_all,
    read_into,
    stat,
    walk,
)
from tokenbeam.storage.sink import Digest, Sink, create, digest_of, write, write_all
from tokenbeam.storage.store import File
from tokenbeam.storage.stream import Stream, read_blocks

__all__ = [
    "Digest",
    "File",
    "Sink",
    "Stream",
    "absolute",
    "create",
    "delete",
    "delete_folder",
    "digest_of",
    "is_local",
    "join",
    "overlapped",
    "read",
    "read_all",
    "read_blocks",
    "read_into",
    "retry",
    "stat",
    "walk",
    "write",
    "write_all",
]
