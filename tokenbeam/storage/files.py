"""File operations on any store, chosen by the address's scheme."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.storage.backoff import retry
from tokenbeam.storage.local import LocalStore
from tokenbeam.storage.remote import THREADS
from tokenbeam.storage.store import File, Store

T = TypeVar("T")
R = TypeVar("R")
_LOCAL = LocalStore()
_LOCK = threading.Lock()


def is_local(uri: str) -> bool:
    return "://" not in uri


def absolute(path: str | os.PathLike[str]) -> str:
    """The address by which a file or folder is known from here on."""
    uri = os.fspath(path).removeprefix("file://")
    if not uri:
        raise UsageError("A path is empty.")
    return os.path.abspath(os.path.expanduser(uri)) if is_local(uri) else uri.rstrip("/")


@functools.cache
def _remote_store(scheme: str, process: int) -> Store:
    """One client for each process, since a forked one would share its parent's sockets."""
    if scheme == "gs":
        from tokenbeam.storage.gcs import GcsStore

        return GcsStore()
    if scheme == "hf":
        from tokenbeam.storage.hub import HubStore

        return HubStore()
    if scheme != "s3":
        raise UsageError(f"{scheme}:// is not supported. Use a local path, gs://, s3:// or hf://.")
    try:
        from tokenbeam.storage.s3 import S3Store
    except ModuleNotFoundError as error:
        raise UsageError("s3:// needs tokenbeam's `s3` extra: pip install boto3") from error
    return S3Store()


def store(uri: str) -> Store:
    if is_local(uri):
        return _LOCAL
    with _LOCK:
        return _remote_store(uri.partition("://")[0], os.getpid())


def map_requests(uri: str, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Maps a function that makes requests to the store of `uri`, so that their waits overlap."""
    if is_local(uri):
        return [function(item) for item in items]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))


def walk(folder: str, depth: int | None = None) -> dict[str, File]:
    """The files below a folder by relative name, down to `depth` levels at least."""
    skip = len(folder.rstrip("/")) + 1
    return {file.uri[skip:]: file for file in retry(store(folder).walk, folder, depth)}


def stat(uri: str) -> File | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return retry(store(uri).stat, uri)
    return None


def _expect(uri: str, wanted: int, got: int) -> None:
    if got != wanted:
        raise TokenbeamError(f"{uri} is shorter than expected: it was cut off or has changed.")


def read(uri: str, start: int, size: int) -> bytes:
    data = retry(store(uri).read, uri, start, size) if size else b""
    _expect(uri, size, len(data))
    return data


def read_into(uri: str, start: int, buffer: memoryview) -> None:
    if buffer.nbytes:
        _expect(uri, buffer.nbytes, retry(store(uri).read_into, uri, start, buffer.cast("B")))


def read_all(uri: str) -> bytes | None:
    """A small file's content, or None if there is no such file."""
    file = stat(uri)
    if file is None:
        return None
    try:
        return read(uri, 0, file.size)
    except FileNotFoundError:  # it was deleted meanwhile
        return None


def delete(uris: Sequence[str]) -> None:
    """Deletes files of one folder."""
    if uris:
        retry(store(uris[0]).delete, uris)


def delete_folder(folder: str) -> None:
    retry(store(folder).delete_folder, folder)


def join(uri: str, pieces: Sequence[File], last_check: Callable[[], None]) -> None:
    retry(store(uri).join, uri, pieces, last_check)
