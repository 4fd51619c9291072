"""Local disks, `gs://`, `s3://` and `hf://` behind one set of functions.

`store` says what a place that holds files must do, and `local`, `gcs`, `s3` and `hub` each do it.
The last three share `remote`, and are imported only when an address needs them. `files` has the
functions that choose a store by an address's scheme, and repeats what fails through `backoff`. On
top of those, `stream` reads a file with ranges fetched ahead, and `sink` writes one whole or not at
all. `payers` knows which buckets may bill the user, and `buckets` reads one's settings.
`hub_limits` waits out the Hub's quotas, and `hub_token` finds the token for it. `hub_http`,
`gcs_client` and `s3_parts` each serve one store.
"""

from tokenbeam.storage.backoff import retry
from tokenbeam.storage.files import (
    absolute,
    delete,
    delete_folder,
    is_local,
    join,
    map_requests,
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
    "map_requests",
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
